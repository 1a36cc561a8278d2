"""Muster's `sbatch` beside Slurm's: until a script starts, and an array of short jobs.

sudo ../shared/tools/slurm/with-slurm .venv/bin/python -m benchmarks.slurm

That Slurm is tuned to schedule at once. The two take turns, so that noise falls on both.
"""

import argparse
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

from tests.support.cluster import Cluster


def start_s(sbatch: Path, cluster: Cluster) -> float:
    """From running `sbatch` until its script opens a FIFO that we wait on."""
    began = time.monotonic()
    submit(sbatch, cluster, "--wrap=: >started")
    (cluster.work / "started").read_bytes()
    took_s = time.monotonic() - began
    time.sleep(1.3)  # Each job meets an idle cluster, at another point of Slurm's one-second loop.
    return took_s


def submit(sbatch: Path, cluster: Cluster, *flags: str) -> None:
    env = cluster.env | {"SLURM_CONF": os.environ["SLURM_CONF"]}
    command = [sbatch, "--quiet", "--output=/dev/null", *flags]
    subprocess.run(command, cwd=cluster.work, env=env, check=True)


def seconds_for(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=21)
    parser.add_argument("--rounds", type=int, default=5, help="of Muster's arrays")
    parser.add_argument("--size", type=int, default=1000)
    given = parser.parse_args()
    with closing(Cluster()) as cluster:
        cluster.start_server()
        for name in ("n1", "n2"):
            cluster.start_agent(name, "--cpu", 4)
        cluster.muster("slurm", "install", cluster.work / "bin")
        os.mkfifo(cluster.work / "started")
        ours, theirs = cluster.work / "bin/sbatch", Path(shutil.which("sbatch"))
        turns = [[start_s(each, cluster) for each in (ours, theirs)] for _ in range(given.starts)]
        muster_s, slurm_s = map(median, zip(*turns, strict=True))
        print(
            f"To the script's start: Muster {muster_s * 1000:.0f} ms, Slurm {slurm_s * 1000:.0f} ms"
        )

        def native() -> None:
            name = cluster.muster("run", "-d", "--count", given.size, "--", "true").stdout.strip()
            cluster.muster("wait", name)

        flags = ("--wait", f"--array=1-{given.size}", "--wrap=true")
        ways = (partial(submit, ours, cluster, *flags), native)
        turns = [list(map(seconds_for, ways)) for _ in range(given.rounds)]
        array_s, native_s = map(median, zip(*turns, strict=True))
        print(f"An array: sbatch {array_s:.2f} s, native {native_s:.2f} s", flush=True)
        print(f"Slurm: {seconds_for(partial(submit, theirs, cluster, *flags)):.0f} s")


if __name__ == "__main__":
    main()
