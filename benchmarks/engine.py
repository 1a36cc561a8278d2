"""Placements a second in `muster simulate`, with kube-scheduler in the same run.

.venv/bin/python -m benchmarks.engine [--no-kube] [CASE...]
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import msgspec

from benchmarks import kube_objects

KUBE_BASELINE = Path(__file__).resolve().parents[2] / "shared" / "tools" / "kube" / "baseline.py"
MUSTER = Path(sys.executable).with_name("muster")


class Summary(msgspec.Struct):
    seconds: float
    placements: list[msgspec.Raw]


class Run(NamedTuple):
    per_second: float
    wall_s: float
    peak_mib: float


def write(path: Path, items: Iterable[dict]) -> Path:
    with path.open("wb") as file:
        file.write(b'{"apiVersion": "v1", "kind": "List", "items": [')
        for number, item in enumerate(items):
            file.write(
                b"," * (number > 0) + msgspec.json.format(msgspec.json.encode(item), indent=4)
            )
        file.write(b"]}")
    return path


def simulate(path: Path, *flags: str, all_must_fit: bool = True) -> Run:
    output, began = path.with_suffix(".out"), time.perf_counter()
    with output.open("wb") as file:
        command = ["taskset", "-c", str(max(os.sched_getaffinity(0))), MUSTER, "simulate", path]
        process = subprocess.Popen([*command, "-o", "json", *flags], stdout=file)
        _, status, usage = os.wait4(process.pid, 0)
    wall_s, text = time.perf_counter() - began, output.read_bytes()
    assert status == 0
    assert not (all_must_fit and b'"node":null' in text)
    summary = msgspec.json.decode(text, type=Summary)
    return Run(len(summary.placements) / summary.seconds, wall_s, usage.ru_maxrss / 1024)


def kube_per_second(scenario: str) -> float:
    """By its algorithm's time alone, with its default sampling of nodes."""
    script = f'ip link set lo up; exec "$0" {KUBE_BASELINE} {scenario}'
    command = ["unshare", "--net", "--map-root-user", "sh", "-c", script, sys.executable]
    return 1000 / json.loads(subprocess.check_output(command))["algorithm_ms_per_pod"]


def against_kube(directory: Path, scenario: str, with_kube: bool) -> str:
    pods = (kube_objects.pod(index, scenario) for index in range(5000))
    path = write(directory / "input.json", [*map(kube_objects.node, range(5000)), *pods])
    ours = median(simulate(path).per_second for _ in range(5))
    if not with_kube:
        return f"{ours:,.0f} a second"
    theirs = kube_per_second(scenario)
    return f"{ours:,.0f} a second; kube-scheduler {theirs:,.0f}; {ours / theirs:.0f} x"


def large(directory: Path, kind: str) -> str:
    """As pods the shapes are interleaved. As services each also spreads its own instances."""
    nodes = {
        "kind": "node",
        "name": "n",
        "count": 50_000,
        "resources": {"cpu": 32, "memory": "128G"},
    }
    if kind == "pods":
        work = (kube_objects.pod(index, "basic") for index in range(500_000))
    else:
        work = (kube_objects.service(shape, 25_000) for shape in range(20))
    run = simulate(
        write(directory / "input.json", (item for part in ([nodes], work) for item in part))
    )
    return f"{run.per_second:,.0f} a second, peak {run.peak_mib:,.0f} MiB"


def all_different(directory: Path) -> str:
    pods = [kube_objects.pod(index, "basic", cpu_milli=100 + index) for index in range(10_000)]
    path = write(directory / "input.json", [*map(kube_objects.node, range(5000)), *pods])
    pairs = [(simulate(path).per_second, simulate(path, "--no-cache").per_second) for _ in range(5)]
    cached, uncached = map(median, zip(*pairs, strict=True))
    return f"{cached:,.0f} a second; --no-cache {uncached:,.0f}; {cached / uncached - 1:+.0%}"


def dump(directory: Path) -> str:
    parts = [map(kube_objects.node, range(5000)), map(kube_objects.running_pod, range(150_000))]
    parts.append([kube_objects.pod(0, "anti-affinity")])
    path = write(directory / "input.json", (item for part in parts for item in part))
    run = simulate(path)
    size_mib = path.stat().st_size / 2**20
    return f"{run.wall_s:.1f} s for {size_mib:,.0f} MiB, peak {run.peak_mib:,.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--no-kube", action="store_true")
    arguments = parser.parse_args()
    with_kube = not arguments.no_kube
    if with_kube and not (shutil.which("kube-scheduler") and KUBE_BASELINE.exists()):
        parser.error(f"needs etcd, kube-apiserver and kube-scheduler on PATH, and {KUBE_BASELINE}")
    cases = {
        "basic": lambda d: against_kube(d, "basic", with_kube),
        "spread": lambda d: against_kube(d, "spread", with_kube),
        "anti-affinity": lambda d: against_kube(d, "anti-affinity", with_kube),
        "large-pods": lambda d: large(d, "pods"),
        "large-services": lambda d: large(d, "services"),
        "all-different": all_different,
        "dump": dump,
    }
    for name in arguments.cases or cases:
        with tempfile.TemporaryDirectory() as directory:
            print(f"{name}: {cases[name](Path(directory))}", flush=True)


if __name__ == "__main__":
    main()
