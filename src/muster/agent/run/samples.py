"""Measures what live attempts really use, for the heartbeat to carry.

Only a few are measured for each beat, in turn, and only those that have changed are sent. So a
node whose jobs sleep sends nothing, and a busy one sends no more for having more jobs.
"""

import asyncio
import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import psutil

from muster.agent.hardware.cgroups import Cgroup
from muster.agent.keeper.peak import own_and_mapped
from muster.model.wire.attempts import GpuUse, Sample
from muster.model.wire.protocol import SAMPLES_A_BEAT

_CPU_STEP_MS, _MEMORY_STEP = 50, 0.02


class Measurable(Protocol):
    @property
    def is_running(self) -> bool: ...

    def measure(self) -> Sample: ...


class Sampler:
    """It serves one connection, since a server that has restarted knows no sample."""

    def __init__(self, attempts: Mapping[str, Measurable]) -> None:
        self._attempts = attempts
        self._sent: dict[str, Sample | None] = {}  # Those that have waited longest come first.

    async def changed(self) -> dict[str, Sample]:
        live = {key: each for key, each in self._attempts.items() if each.is_running}
        sent = self._sent = {
            key: self._sent.get(key) for key in (*self._sent, *live) if key in live
        }
        turn = {key: live[key] for key in list(sent)[:SAMPLES_A_BEAT]}
        try:
            samples = await asyncio.to_thread(_measure_all, turn) if turn else {}
        except (OSError, RuntimeError):  # The node has no thread to spare.
            return {}
        changed = {key: sample for key, sample in samples.items() if _differs(sent[key], sample)}
        for key in turn:
            sent[key] = changed.get(key, sent.pop(key))
        return changed


def measure(cgroup: Cgroup, pid: int, peak_bytes: int) -> Sample:
    """Reads an attempt's cgroup or, for what that does not count, its processes."""
    cpu_s, stat_file = cgroup.cpu_used_s(), cgroup.memory_stat_file
    memory_bytes = own_and_mapped(Path(stat_file).read_bytes())[0] if stat_file else None
    if cpu_s is None or memory_bytes is None:
        their_cpu_s, their_bytes = _use_of_family(pid)
        cpu_s, memory_bytes = cpu_s or their_cpu_s, memory_bytes or their_bytes
    return Sample(round(cpu_s * 1000), memory_bytes, max(peak_bytes, memory_bytes))


def _use_of_family(pid: int) -> tuple[float, int]:
    keeper = psutil.Process(pid).parent()
    if not keeper or keeper.name() != "muster-keeper":
        raise psutil.NoSuchProcess(pid)
    cpu_s, memory_bytes = sum(keeper.cpu_times()[2:4]), 0  # Of those that it has reaped.
    for process in keeper.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            memory = process.memory_info()
            cpu_s += sum(process.cpu_times()[:4])
            memory_bytes += memory.rss - memory.shared
    return cpu_s, memory_bytes


def _measure_all(attempts: Mapping[str, Measurable]) -> dict[str, Sample]:
    samples = {}
    for key, attempt in attempts.items():
        with contextlib.suppress(OSError, psutil.Error):  # It may have just ended.
            samples[key] = attempt.measure()
    return samples


def _differs(old: Sample | None, new: Sample) -> bool:
    return (
        old is None
        or new.cpu_ms - old.cpu_ms >= _CPU_STEP_MS
        or abs(new.memory_bytes - old.memory_bytes) > _MEMORY_STEP * old.memory_bytes
        or new.peak_memory_bytes > (1 + _MEMORY_STEP) * old.peak_memory_bytes
        or _in_steps(old.gpu) != _in_steps(new.gpu)
    )


def _in_steps(use: GpuUse | None) -> object:
    return use and (round(use.load * 20), use.memory_bytes >> 26, use.measured_s // 60)
