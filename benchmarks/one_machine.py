"""Latency, throughput and footprint on one machine, with Nomad in the same run.

sudo .venv/bin/python -m benchmarks.one_machine [--no-nomad]
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import psutil

from benchmarks import sandbox
from benchmarks.orchestrators import (
    Muster,
    Nomad,
    Orchestrator,
    chosen,
    running,
    wait_until,
)

MIB = 2**20
SLEEPERS = 100
IDLE_S = 30


class Bell:
    """A FIFO that a job writes its pid to as its first act."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / "bell"
        os.mkfifo(self.path)
        self._descriptor = os.open(self.path, os.O_RDWR)

    def command(self, then: str = "") -> list[str]:
        return ["/bin/sh", "-c", f"echo $$ > {self.path}; {then}"]

    def wait(self) -> int:
        return int(os.read(self._descriptor, 100))


def submit_to_start_ms(system: Orchestrator, bell: Bell) -> float:
    samples = []
    for number in range(21):
        began = time.perf_counter()
        system.submit(f"latency-{number}", bell.command())
        bell.wait()
        samples.append(time.perf_counter() - began)
        system.wait_for_success(f"latency-{number}", 1)
        time.sleep(0.1)
    return 1000 * median(samples)


def burst_s(system: Orchestrator, rounds: int) -> float:
    samples = []
    for number in range(rounds):
        began = time.perf_counter()
        system.submit(f"burst-{number}", ["/bin/true"], count=500)
        system.wait_for_success(f"burst-{number}", 500)
        samples.append(time.perf_counter() - began)
    return median(samples)


def restart_ms(system: Orchestrator, bell: Bell) -> float:
    """A new service each time, since a second crash in a row rightly backs off."""
    samples = []
    for number in range(9):
        system.submit(f"phoenix-{number}", bell.command("exec sleep 600"), service=True, tuned=True)
        pid = bell.wait()
        time.sleep(1)
        began = time.perf_counter()
        os.kill(pid, signal.SIGKILL)
        bell.wait()
        samples.append(time.perf_counter() - began)
        system.remove(f"phoenix-{number}")
    return 1000 * median(samples)


def command_ms(command: list[str], env: dict[str, str]) -> float:
    samples = []
    for _ in range(31):
        began = time.perf_counter()
        subprocess.run(command, env=env, check=True, capture_output=True)
        samples.append(time.perf_counter() - began)
    return 1000 * median(samples)


def status_ms(system: Orchestrator) -> float:
    system.submit("web", ["/bin/sleep", "600"], count=3, service=True)
    wait_until(lambda: len(_sleepers(system)) == 3)
    took_ms = command_ms(system.status_command, system.env)
    system.remove("web")
    return took_ms


def footprint(system: Orchestrator) -> Iterator[tuple[str, float]]:
    """The tasks' own processes are not counted; everything else under the daemons is."""
    standing = _family(system)
    before = sum(process.memory_full_info().pss for process in standing)
    system.submit("asleep", ["/bin/sleep", "600"], count=SLEEPERS, slots=0.25)
    wait_until(lambda: len(_sleepers(system)) == SLEEPERS, poll_s=0.5)
    time.sleep(5)
    overhead = set(_family(system)) - set(_sleepers(system))
    after = sum(process.memory_full_info().pss for process in overhead)
    yield "Extra PSS a running task, MiB", (after - before) / SLEEPERS / MIB
    yield "Idle daemons' RSS, MiB", sum(process.memory_info().rss for process in standing) / MIB
    cpu_before = _cpu_s(overhead)
    time.sleep(IDLE_S)
    yield "Idle CPU, % of a core", 100 * (_cpu_s(overhead) - cpu_before) / IDLE_S
    system.remove("asleep")


def measure(kind: type[Muster] | type[Nomad]) -> dict[str, float]:
    with running(kind) as system:
        bell = Bell(system.directory)
        figures = dict(footprint(system))
        figures["Status command, ms"] = status_ms(system)
        figures["Submit to process start, ms"] = submit_to_start_ms(system, bell)
        figures["Killed service back, ms"] = restart_ms(system, bell)
        figures["500 x true, 50 at a time, s"] = burst_s(system, 5 if kind is Muster else 1)
    return figures


def _family(system: Orchestrator) -> list[psutil.Process]:
    return [p for daemon in system.daemons for p in (daemon, *daemon.children(recursive=True))]


def _sleepers(system: Orchestrator) -> list[psutil.Process]:
    found = []
    for process in _family(system):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [process] if process.name() == "sleep" else []
    return found


def _cpu_s(processes: set[psutil.Process]) -> float:
    """From the scheduler's own count, since clock ticks are too coarse for an idle process."""
    files = [file for p in processes for file in Path(f"/proc/{p.pid}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9


def main() -> None:
    kinds = chosen(__doc__)
    sandbox.enter()
    columns = {"Muster": measure(Muster)}
    if Nomad in kinds:
        columns[Nomad.version()] = measure(Nomad)
    print(f"| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for figure in columns["Muster"]:
        print(f"| {figure} | {' | '.join(f'{c[figure]:.3g}' for c in columns.values())} |")
    print(f"\nA bare Python starts in {command_ms([sys.executable, '-c', ''], {}):.0f} ms.")


if __name__ == "__main__":
    main()
