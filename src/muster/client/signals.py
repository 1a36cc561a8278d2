"""Sends a signal into a job's running instances."""

import asyncio
import signal
from collections.abc import Iterable
from itertools import chain

from muster.client.calls import Calls
from muster.client.streams import Streams
from muster.errors import BadInput, Refused
from muster.model.api.jobs import INSTANCES, JOB, InstancesQuery
from muster.model.wire.streams import Addressee, Ended, Signal
from muster.stream_end import StreamEnd

_AT_ONCE = 16  # Each is one of the user's streams.
_HAS_ENDED = ("attempt_ended", "not_running")


def signal_named(text: str) -> signal.Signals:
    """Reads `USR1`, `sigusr1` or `10`."""
    try:
        if text.isdecimal():
            return signal.Signals(int(text))
        return signal.Signals["SIG" + text.upper().removeprefix("SIG")]
    except (KeyError, ValueError):
        raise BadInput(f"expected a signal, such as USR1 or 10, got {text!r}") from None


def running_indexes(calls: Calls, job_id: str) -> list[int]:
    """Those with an attempt on a node, lowest first. Raises `Refused` if there is none."""
    query = InstancesQuery(job=job_id, state="starting,running,stopping,unreachable", fold=True)
    found = {one.index for one in chain.from_iterable(calls.pages(INSTANCES, query)) if one.node}
    if not found:
        raise Refused("not_running", f"{calls.call(JOB, job=job_id).name} is not running")
    return sorted(found)


def send_signal(
    calls: Calls,
    job: str,
    number: signal.Signals,
    *,
    to: Addressee = "command",
    indexes: Iterable[int] | None = None,
) -> list[int]:
    """Signals these instances, or all that run, and returns the indexes that it reached.

    It tries each once, since a signal is not safe to repeat. One that has ended is passed over.
    If another cannot be reached, or none was, it raises `Refused` after it has tried them all.
    """
    job_id, opening = calls.call(JOB, job=job).id, Signal(number.name, to)
    wanted = running_indexes(calls, job_id) if indexes is None else list(dict.fromkeys(indexes))
    endings = dict(zip(wanted, asyncio.run(_send_all(calls, job_id, wanted, opening)), strict=True))
    reached = [index for index, ended in endings.items() if not ended.reason]
    for index, ended in endings.items():
        if ended.reason and not (reached and ended.reason in _HAS_ENDED):
            others = f"; {len(reached)} of {len(wanted)} got it" if reached else ""
            raise Refused(ended.reason, f"cannot signal index {index}: {ended.message}{others}")
    return reached


async def _send_all(calls: Calls, job_id: str, indexes: list[int], opening: Signal) -> list[Ended]:
    turns = asyncio.Semaphore(_AT_ONCE)

    async def pass_nothing(end: StreamEnd) -> None:
        """The opening says it all."""

    async def send(index: int) -> Ended:
        async with turns:
            return await Streams(calls, job_id, index).run(opening, pass_nothing)

    return await asyncio.gather(*map(send, indexes))
