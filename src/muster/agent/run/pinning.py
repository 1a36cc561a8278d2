"""Which CPUs and memory nodes each attempt may use, as granted cores come and go."""

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

import psutil

from muster.model.hardware import Hardware
from muster.model.wire.attempts import Grant


class Confinement(NamedTuple):
    cpu_ids: tuple[int, ...]
    numa_nodes: tuple[int, ...]


class CpuPool:
    """The CPUs for jobs with a share: all that have not been granted to a job with cores."""

    def __init__(self, hardware: Hardware, grants: Iterable[Grant]) -> None:
        self._hardware = hardware
        self._granted: set[int] = set()
        self.everything = Confinement(
            tuple(hardware.cpu_ids), tuple(n.id for n in hardware.numa_nodes if n.memory_bytes)
        )
        self.update(grants)

    def update(self, grants: Iterable[Grant]) -> bool:
        before, self._granted = self._granted, {cpu for grant in grants for cpu in grant.cpu_ids}
        return before != self._granted

    def confinement(self, grant: Grant) -> Confinement:
        cpus: Iterable[int] = self.everything.cpu_ids
        if grant.share_in is not None:
            cpus = self._hardware.cpu_ids_of([grant.share_in]) or cpus
        shared = tuple(cpu for cpu in cpus if cpu not in self._granted) or tuple(cpus)
        # The driver takes a card's memory from these, and fails if the cpuset leaves them out.
        memory = (grant.numa_nodes or self.everything.numa_nodes) + self._hardware.card_memory_nodes
        return Confinement(grant.cpu_ids or shared, memory)


def move_family(pid: int, cpu_ids: tuple[int, ...]) -> None:
    """Sets the affinity of each thread under the keeper of `pid`, where there is no cpuset."""
    moved: set[int] = set()
    with contextlib.suppress(psutil.Error):
        keeper = psutil.Process(pid).parent()
        if not keeper or keeper.name() != "muster-keeper":
            return
        for _ in range(5):  # Until a pass finds no new thread.
            threads: set[int] = set()
            for process in keeper.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    threads.update(thread.id for thread in process.threads())
            if threads <= moved:
                break
            for thread in threads - moved:
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(thread, cpu_ids)
            moved |= threads
