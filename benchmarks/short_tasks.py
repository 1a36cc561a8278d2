"""3,000 x `true` on 8 slots: Muster, its released commit, HyperQueue and xargs, in turns.

sudo .venv/bin/python -m benchmarks.short_tasks [--hyperqueue PYTHON] [--no-release]

PYTHON is one that has `pip install hyperqueue==0.27.*`.
"""

import argparse
import subprocess
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import psutil

from benchmarks import sandbox
from benchmarks.orchestrators import Muster, running
from benchmarks.release import released_code

TASKS, SLOTS = 3000, 8
_WITH_HYPERQUEUE = f"""
import time
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

with LocalCluster(worker_config=WorkerConfig(cores={SLOTS})) as cluster:
    client = cluster.client()
    for count in (100, {TASKS}):
        job = Job()
        for _ in range(count):
            job.program(["true"], stdout=None, stderr=None)
        began = time.perf_counter()
        client.wait_for_jobs([client.submit(job)])
    print(time.perf_counter() - began)
"""


def by_muster(**env: str) -> float:
    with running(Muster, slots=SLOTS, **env) as system:
        for count in (100, TASKS):  # The first warms it up.
            before = [sum(daemon.cpu_times()[:2]) for daemon in system.daemons]
            began, idle_s = time.perf_counter(), _idle_s()
            system.submit(f"burst-{count}", ["true"], count=count)
            system.wait_for_success(f"burst-{count}", count)
        took_s = time.perf_counter() - began
        server, agent = (
            sum(d.cpu_times()[:2]) - s for d, s in zip(system.daemons, before, strict=True)
        )
        rest = took_s * psutil.cpu_count() - (_idle_s() - idle_s) - server - agent
        parts = "server {:.2f}, agent {:.2f}, the rest {:.2f}"
        print(
            "  ms of CPU a task:", parts.format(*(1000 * s / TASKS for s in (server, agent, rest)))
        )
        return took_s


def by_hyperqueue(python: str) -> float:
    done = subprocess.run([python, "-c", _WITH_HYPERQUEUE], capture_output=True, check=True)
    return float(done.stdout.split()[-1])


def by_xargs() -> float:
    began = time.perf_counter()
    subprocess.run(["xargs", "-n1", f"-P{SLOTS}", "true"], input=b"x\n" * TASKS, check=True)
    return time.perf_counter() - began


def _idle_s() -> float:
    times = psutil.cpu_times()
    return times.idle + times.iowait + times.steal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--hyperqueue", metavar="PYTHON")
    parser.add_argument("--no-release", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    sandbox.enter()
    with released_code() as env:
        ways: dict[str, Callable[[], float]] = {"Muster": by_muster, "xargs": by_xargs}
        if not options.no_release:
            ways["The release"] = partial(by_muster, **env)
        if options.hyperqueue:
            ways["HyperQueue"] = partial(by_hyperqueue, options.hyperqueue)
        rates = {name: [] for name in ways}
        for _ in range(options.rounds):
            for name, way in ways.items():
                rates[name].append(TASKS / way())
                print(f"  {name}: {rates[name][-1]:,.0f}", flush=True)
    for name, each in rates.items():
        print(f"{name:<12} {median(each):,.0f} a second")


if __name__ == "__main__":
    main()
