"""Opens the streams that the server asks for, and hands each its frames."""

import asyncio
import contextlib
from collections.abc import Mapping
from functools import partial

from muster.agent.connection import Socket, send_in_turn
from muster.agent.hardware import shortages
from muster.agent.run.attempt import RunningAttempt
from muster.agent.streams import kinds
from muster.agent.streams.steps import serve_step
from muster.errors import MusterError
from muster.model.states import Reason
from muster.model.wire import protocol
from muster.model.wire.attempts import MAX_WORDS
from muster.model.wire.streams import Attach, Ended, Exec, Forward, Passing, Signal, Step
from muster.stream_end import StreamEnd

_KEEPER_PATIENCE_S, _KEEPER_POLL_S = 10.0, 0.02


class Streams:
    """Those of one connection. They end with it."""

    def __init__(self, socket: Socket, attempts: Mapping[str, RunningAttempt]) -> None:
        self._socket, self._attempts = socket, attempts
        self._open: dict[int, tuple[StreamEnd, asyncio.Task[None]]] = {}

    def receive(self, message: protocol.Message) -> None:
        if isinstance(message, protocol.OpenStream):
            end = StreamEnd(partial(self._send, message.stream))
            task = asyncio.create_task(self._serve(message, end))
            task.add_done_callback(lambda _: self._open.pop(message.stream))
            self._open[message.stream] = end, task
        elif isinstance(message, protocol.InStream) and message.stream in self._open:
            self._open[message.stream][0].receive(message.frame)
        elif isinstance(message, protocol.CloseStream) and message.stream in self._open:
            _cancel_once(self._open[message.stream][1])

    def close(self) -> None:
        for _, task in self._open.values():
            _cancel_once(task)

    async def _serve(self, request: protocol.OpenStream, end: StreamEnd) -> None:
        if isinstance(opening := request.opening, Attach):
            await self._until_kept(request.attempt_id)
        attempt = self._attempts.get(request.attempt_id)
        try:
            shortages.check_files()
            if attempt and isinstance(opening, Step):  # Its ranks may outlast the keeper a little.
                ending = await serve_step(attempt, opening, end)
            elif attempt is None or attempt.link is None:
                ending = kinds.ATTEMPT_ENDED
            elif isinstance(opening, Attach):
                ending = await kinds.attach(attempt.link, opening, end)
            elif isinstance(opening, Exec):
                ending = await kinds.run_command(attempt, opening, end)
            elif isinstance(opening, Signal):
                ending = kinds.send_signal(attempt, attempt.link, opening)
            else:
                assert isinstance(opening, Forward)
                port = attempt.order.grant.ports[opening.port]
                ending = await kinds.forward(attempt.link, request.host, port, end)
        except MusterError as error:
            ending = Ended(None, error.reason, error.message)
        except OSError as error:
            words = shortages.in_words(error.errno) or error.strerror
            ending = Ended(None, Reason.NODE_ERROR, f"its node cannot open the stream: {words}")
        await end.send(Ended(ending.exit_code, ending.reason, ending.message[-MAX_WORDS:]))

    async def _until_kept(self, attempt_id: str) -> None:
        """Input may come ahead of the order, or while the sandbox is being prepared."""
        with contextlib.suppress(TimeoutError):  # The client asks again.
            async with asyncio.timeout(_KEEPER_PATIENCE_S):
                while not ((attempt := self._attempts.get(attempt_id)) and attempt.link):
                    await asyncio.sleep(_KEEPER_POLL_S)

    async def _send(self, stream: int, frame: Passing) -> None:
        await send_in_turn(self._socket, protocol.InStream(stream, frame))


def _cancel_once(task: asyncio.Task[None]) -> None:
    """A second cancellation would cut short its wait for a command to end."""
    if not task.cancelling():
        task.cancel()
