"""Feeds our standard input to a job that `run` has submitted, through outages too."""

import asyncio
import signal
import threading
from collections.abc import Callable

from muster.cli.common.terminal import RawMode, StandardInput, window_size
from muster.client.calls import Calls
from muster.client.streams import Streams
from muster.errors import MusterError
from muster.model.spec import RECONNECT_S, JobSpec
from muster.model.wire.streams import KEEP_ALIVE_S, LINK_LOST, Attach, Ended
from muster.stream_end import StreamEnd

_RETRY_S = 0.2
_PASSING = (LINK_LOST, "attempt_ended", "no_leader", "store_away", "node_error")


class JobInput:
    """Works in a thread of its own, while the main one prints the job's output."""

    def __init__(
        self, calls: Calls, job_id: str, spec: JobSpec, on_refusal: Callable[[str], None]
    ) -> None:
        self._streams, self._on_refusal = Streams(calls, job_id, 0), on_refusal
        within_s = spec.reconnect_within.seconds if spec.reconnect_within else RECONNECT_S
        self._streams.keep_alive_s = min(KEEP_ALIVE_S, within_s / 4)
        self._streams.window_size = window_size
        self._input = StandardInput(is_for_terminal=spec.tty)
        self._raw_mode = RawMode(is_wanted=spec.tty)
        self._is_closed = False
        loop = asyncio.new_event_loop()
        signal.signal(
            signal.SIGWINCH, lambda *_: loop.call_soon_threadsafe(self._streams.resized.set)
        )
        threading.Thread(target=loop.run_until_complete, args=[self._feed()], daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        self._raw_mode.close()

    async def _feed(self) -> None:
        while not self._is_closed:
            try:
                ended = await self._streams.run(
                    Attach(self._input.offset, window_size()), self._send
                )
            except MusterError as error:
                ended = Ended(None, error.reason, error.message)
            self._raw_mode.turn_off()  # So that Ctrl-C works while nothing else would.
            if ended.reason not in _PASSING and not self._is_closed:
                return self._on_refusal(ended.message)
            await asyncio.sleep(_RETRY_S)

    async def _send(self, end: StreamEnd) -> None:
        self._raw_mode.turn_on()
        end.on_taken = self._input.note_taken
        await end.send_all(self._input.reader())
