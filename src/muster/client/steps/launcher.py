"""Runs a step: opens a link to each instance, starts all ranks or none, and sees them end."""

import asyncio
import contextlib
import gc
import os
import select
import shlex
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from muster.client.calls import Calls
from muster.client.steps.links import Link, Remote
from muster.client.steps.output import OnOutput, Output
from muster.client.steps.pmi import Pmi
from muster.client.steps.ranks import Ending, Rank, encode_order, encode_variables
from muster.errors import BadInput, Refused
from muster.model.given_variables import without_given
from muster.model.wire.streams import LONGEST_QUOTE
from muster.steps import channel
from muster.steps.runner import FORWARDED

MOST_RANKS_PER_INSTANCE = 1024
_INPUT_BYTES = 65536


def run_step(
    calls: Calls,
    job_id: str,
    ranks: Sequence[Rank],
    *,
    on_output: OnOutput,
    env: Mapping[str, str] | None = None,
    whole_lines: bool = False,
    stop_on_failure: bool = False,
    on_end: Callable[[int, Ending], None] = lambda rank, ending: None,
    on_outage: Callable[[int, str], None] = lambda index, cause: None,
) -> list[Ending]:
    """Runs the ranks in a live job's instances, and returns how each one ended.

    A rank's variables are its instance's, then `env`, then its own. `env` may be the caller's whole
    environment: what Muster gave the caller's instance is left out. `calls` is not used for ranks
    in the caller's own attempt. If any instance refuses, this raises `Refused` and no rank starts.

    The callbacks run one at a time in another thread, and may block. If one raises, the step is
    stopped and the error is raised here. Called from the main thread, this passes signals on to
    the ranks; a second SIGINT raises `KeyboardInterrupt` without waiting for them.
    """
    if not ranks:
        raise BadInput("a step needs at least one rank")
    if max(Counter(rank.index for rank in ranks).values()) > MOST_RANKS_PER_INSTANCE:
        raise BadInput(f"a step may have at most {MOST_RANKS_PER_INSTANCE} ranks in one instance")
    gc.enable()  # Commands turn it off, but this one may run for weeks.
    output = Output(on_output, whole_lines=whole_lines)
    launcher = _Launcher(ranks, without_given(env or {}), output, on_end, stop_on_failure)
    quote = ascii(shlex.join(ranks[0].argv))[1:-1][:LONGEST_QUOTE]
    tell = partial(launcher.tell, on_outage)
    return asyncio.run(launcher.run(Remote(calls, job_id, os.urandom(8).hex(), quote, tell)))


class _Launcher:
    def __init__(
        self,
        ranks: Sequence[Rank],
        env: Mapping[str, str],
        output: Output,
        on_end: Callable[[int, Ending], None],
        stop_on_failure: bool,
    ) -> None:
        self._ranks, self._output, self._on_end = ranks, output, on_end
        self._stop_on_failure = stop_on_failure
        self._pmi = Pmi([rank.index for rank in ranks])
        self._variables = encode_variables(env)
        self._orders = [encode_order(r, self._pmi.variables_for(n)) for n, r in enumerate(ranks)]
        indexes = dict.fromkeys(rank.index for rank in ranks)
        self._links = {index: Link(index, self._handle) for index in indexes}
        self._live = set(self._links.values())
        self._endings: dict[int, Ending] = {}
        self._has_started = self._is_stopping = self._was_interrupted = False
        self._early_signal: int | None = None
        self._callbacks = ThreadPoolExecutor(1)
        self._callback_error: Exception | None = None
        self._tasks: list[asyncio.Task[None]] = []

    async def run(self, remote: Remote) -> list[Ending]:
        if threading.current_thread() is threading.main_thread():
            for number in FORWARDED:
                if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                    asyncio.get_running_loop().add_signal_handler(number, self._forward, number)
        self._tasks = [asyncio.create_task(self._keep(link, remote)) for link in self._live]
        starting = asyncio.create_task(self._start())
        try:
            await asyncio.gather(*self._tasks)
        except asyncio.CancelledError:
            if self._early_signal is None:
                raise
            return [Ending(-self._early_signal)] * len(self._ranks)
        finally:
            starting.cancel()
        await self._call(self._output.finish)
        if self._callback_error:
            raise self._callback_error
        return [self._endings[number] for number in range(len(self._ranks))]

    def tell(self, callback: Callable[..., None], *arguments: object) -> None:
        self._call(partial(callback, *arguments))

    async def _start(self) -> None:
        for link in self._links.values():
            await link.opened.wait()
        self._has_started = True
        self._send_to_all(channel.VARIABLES, self._variables)
        for number, rank in enumerate(self._ranks):
            self._links[rank.index].send(channel.START, number, self._orders[number])
        self._send_to_all(channel.ALL_STARTED)
        takers = {self._links[rank.index] for rank in self._ranks if rank.takes_input}
        data = b"."
        while data and takers & self._live:
            data = await _read_input()
            for link in takers & self._live:
                link.input_taken.clear()
                link.send(channel.INPUT, data=data)
            for link in takers & self._live:
                await link.input_taken.wait()

    async def _keep(self, link: Link, remote: Remote) -> None:
        ended = await link.run(remote)
        self._live.discard(link)
        if not self._has_started:
            cause = ended.message or "its attempt is ending"
            message = f"cannot start a step in index {link.index}: {cause}"
            raise Refused(ended.reason or "attempt_ended", message)
        for number, rank in enumerate(self._ranks):
            if rank.index == link.index and number not in self._endings:
                self._end(number, None, ended.message or "its attempt ended before it started")

    async def _handle(self, link: Link, messages: list[channel.Message]) -> None:
        written = None
        for kind, number, data in messages:
            if kind in (channel.STDOUT, channel.STDERR):
                descriptor = 1 if kind == channel.STDOUT else 2
                written = self._call(partial(self._output.take, number, descriptor, data))
            elif kind == channel.INPUT_TAKEN:
                link.input_taken.set()
            elif kind == channel.EXITED:
                self._end(number, int(data))
            elif kind == channel.PMI:
                for other, answer in self._pmi.take(number, data):
                    self._links[self._ranks[other].index].send(channel.PMI, other, answer)
                if self._pmi.is_broken:
                    self._stop()
        if written:
            await written  # So a slow reader slows the ranks.

    def _end(self, number: int, code: int | None, message: str = "") -> None:
        if number in self._pmi.aborts:
            ending = Ending(self._pmi.aborts[number], message="it called MPI_Abort")
        else:
            ending = Ending(code, self._is_stopping, message)
        self._endings[number] = ending
        self.tell(self._on_end, number, ending)
        self._pmi.note_exit(number)
        if (code != 0 and self._stop_on_failure) or self._pmi.is_broken:
            self._stop()

    def _stop(self) -> None:
        if self._has_started and not self._is_stopping:
            self._is_stopping = True
            self._send_to_all(channel.STOP)

    def _forward(self, number: signal.Signals) -> None:
        if number == signal.SIGINT and self._was_interrupted:
            raise KeyboardInterrupt
        self._was_interrupted |= number == signal.SIGINT
        if self._has_started:
            self._send_to_all(channel.SIGNAL, number.name.encode())
        else:
            self._early_signal = number
            for task in self._tasks:
                task.cancel()

    def _send_to_all(self, kind: int, data: bytes = b"") -> None:
        for link in self._live:
            link.send(kind, data=data)

    def _call(self, callback: Callable[[], None]) -> asyncio.Future[None]:
        """Runs the caller's code in its turn, where it cannot hold up signals or the links."""
        loop = asyncio.get_running_loop()

        def call() -> None:
            try:
                if not self._callback_error:
                    callback()
            except Exception as error:
                self._callback_error = error
                loop.call_soon_threadsafe(self._stop)

        return loop.run_in_executor(self._callbacks, call)


async def _read_input() -> bytes:
    """It takes a thread, since a file cannot be polled, and one that may be left waiting."""
    result = Future[bytes]()
    result.set_running_or_notify_cancel()

    def read() -> None:
        data = b""
        with contextlib.suppress(OSError):
            if sys.stdin:  # If it was closed, its number is some other file's by now.
                select.select([0], (), ())
                data = os.read(0, _INPUT_BYTES)
        result.set_result(data)

    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(result)
