"""Ends what is left of an attempt whose keeper was killed, so that its grant can be reused."""

import asyncio
import contextlib
import os
import signal
from functools import partial

import psutil

from muster.agent.hardware.cgroups import Cgroup
from muster.daemon.threads import in_thread
from muster.processes.family import start_ticks

_POLL_S = 0.02


async def empty_cgroup(cgroup: Cgroup) -> bool:
    """Returns whether there was anything in it."""
    had_any = False
    while pids := cgroup.pids():
        had_any = True
        await _kill(pids)
    return had_any


async def end_strays(attempt_id: str, status: dict[str, str]) -> None:
    """Kills an attempt's processes, found by descent and environment: there may be no cgroup."""
    while pids := await in_thread(partial(_find_strays, attempt_id, status)):
        await _kill(pids)


def _find_strays(attempt_id: str, status: dict[str, str]) -> set[int]:
    leader = int(status.get("pid", 0))
    is_same_process = leader and str(start_ticks(leader)) == status["start_ticks"]
    strays: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            in_session = is_same_process and os.getsid(process.pid) == leader
            if in_session or process.environ().get("MUSTER_ATTEMPT_ID") == attempt_id:
                strays.update([process, *process.children(recursive=True)])
    alive = set()
    for process in strays:
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                alive.add(process.pid)
    return alive


async def _kill(pids: set[int]) -> None:
    # A process in another pid namespace is listed as 0, which would mean our own group.
    for pid in pids - {0, os.getpid()}:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    await asyncio.sleep(_POLL_S)
