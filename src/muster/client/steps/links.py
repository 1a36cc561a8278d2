"""The launcher's line to one runner: its own child, or one that it reaches through the server."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import muster
from muster.client.calls import Calls
from muster.errors import MusterError
from muster.model.wire.streams import LINK_LOST, STEP_DATA_BYTES, Data, Ended, Step
from muster.steps import channel
from muster.stream_end import StreamEnd

_RUNNER = "import sys; sys.path.append(sys.argv[1]); import muster.steps.runner as r; r.main()"
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 2.0
_LAST_WORDS_S = 2.0
# Before a runner exists, only an outage is waited out. After, all that is not final.
_OUTAGES = (LINK_LOST, "no_leader", "store_away", "outcome_unknown")
_FINAL = ("attempt_ended", "not_running", "not_found", "unauthorized", "forbidden", "old_agent")


@dataclass(frozen=True)
class Remote:
    calls: Calls
    job_id: str
    step_id: str
    command: str  # For the event that it leaves.
    on_outage: Callable[[int, str], None]  # With the instance's index, and the cause.


class Link:
    _deadline: asyncio.Timeout  # Of `run`.

    def __init__(
        self, index: int, handle: Callable[["Link", list[channel.Message]], Awaitable[None]]
    ) -> None:
        self.index = index
        self.opened = asyncio.Event()
        self.input_taken = asyncio.Event()
        self._handle = handle
        self._channel, self._has_outgoing = channel.Channel(), asyncio.Event()
        self._is_finished = False

    def send(self, kind: int, rank: int = 0, data: bytes = b"") -> None:
        self._channel.send(kind, rank, data)
        self._has_outgoing.set()

    async def run(self, remote: Remote) -> Ended:
        """Returns once the runner has finished, or with the reason why it never will."""
        own = os.environ.get("MUSTER_JOB_ID"), os.environ.get("MUSTER_INDEX")
        ended = Ended()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as self._deadline:
                is_own = own == (remote.job_id, str(self.index))
                ended = await (self._run_here() if is_own else self._run_remotely(remote))
        self.input_taken.set()
        return Ended() if self._is_finished else ended

    async def _run_here(self) -> Ended:
        """The runner is a process of its own, so that it can end the ranks if we are killed."""
        ours, theirs = socket.socketpair()
        with theirs:
            runner = subprocess.Popen(
                [sys.executable, "-S", "-P", "-c", _RUNNER, Path(muster.__file__).parent.parent],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        reader, writer = await asyncio.open_connection(sock=ours)

        async def transmit() -> None:
            with contextlib.suppress(ConnectionError):
                while True:
                    writer.write(await self._next_outgoing())
                    await writer.drain()

        self.opened.set()
        with contextlib.closing(writer):
            transmitting = asyncio.create_task(transmit())
            try:
                while data := await _read(reader):
                    await self._take(data)
            finally:
                transmitting.cancel()
        code = await asyncio.to_thread(runner.wait)
        return Ended(None, "attempt_ended", f"the step's runner ended, with code {code}")

    async def _run_remotely(self, remote: Remote) -> Ended:
        from muster.client.streams import Streams  # aiohttp is slow to load.

        streams, pause_s = Streams(remote.calls, remote.job_id, self.index), _FIRST_PAUSE_S

        async def work(end: StreamEnd) -> None:
            nonlocal pause_s
            pause_s = _FIRST_PAUSE_S
            self._channel.begin_connection()
            self.opened.set()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(end.write_all(take))
                tasks.create_task(end.send_all(self._next_outgoing))

        async def take(piece: Data) -> None:
            await self._take(piece.data)

        while True:
            resume = self.opened.is_set()
            try:
                ended = await streams.run(Step(remote.step_id, remote.command, resume), work)
            except MusterError as error:
                ended = Ended(None, error.reason, error.message)
            is_final = ended.reason in _FINAL if resume else ended.reason not in _OUTAGES
            if is_final or self._is_finished:
                return ended
            if pause_s == 2 * _FIRST_PAUSE_S:  # Once in an outage, and not for a mere hiccup.
                remote.on_outage(self.index, ended.message)
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    async def _next_outgoing(self) -> bytes:
        while not self._channel.outgoing:
            self._has_outgoing.clear()
            await self._has_outgoing.wait()
        data = bytes(self._channel.outgoing[:STEP_DATA_BYTES])
        del self._channel.outgoing[:STEP_DATA_BYTES]
        return data

    async def _take(self, data: bytes) -> None:
        messages = self._channel.receive(data)
        self._has_outgoing.set()
        await self._handle(self, messages)
        if any(kind == channel.FINISHED for kind, _, _ in messages):
            # It leaves on our acknowledgement, which is not worth waiting out an outage for.
            self._is_finished = True
            self._deadline.reschedule(asyncio.get_running_loop().time() + _LAST_WORDS_S)


async def _read(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.read(4 * STEP_DATA_BYTES)
    except ConnectionError:
        return b""
