"""The client's end of a stream into a live attempt. See `model.wire.streams`."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

import aiohttp

from muster import trust
from muster.client.calls import Calls, request_for
from muster.errors import Unavailable
from muster.home import Endpoint
from muster.model.api.jobs import JOB
from muster.model.api.streams import STREAM, StreamQuery
from muster.model.tokens import SERVER_NAME
from muster.model.wire import streams as wire
from muster.stream_end import StreamEnd

_CONNECT_TIMEOUT_S = 10.0
Work = Callable[[StreamEnd], Coroutine[Any, Any, None]]


class Streams:
    """Opens streams into one instance of one job."""

    def __init__(self, calls: Calls, job_id: str, index: int | None) -> None:
        self._calls, self._job_id, self._index = calls, job_id, index
        self._leader: tuple[Endpoint, str | None] | None = None  # And its authority.
        self.window_size: Callable[[], wire.Size] = wire.Size
        self.resized = asyncio.Event()
        self.keep_alive_s = wire.KEEP_ALIVE_S

    async def run(self, opening: wire.Opening, work: Work) -> wire.Ended:
        """Runs `work` from when the stream is open until it has ended and all of it is written."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                socket = await self._connect(stack, isinstance(opening, wire.Step))
            except (aiohttp.ClientError, OSError, Unavailable) as error:
                self._leader = None
                cause = str(error) or "it does not answer"
                return wire.Ended(None, wire.LINK_LOST, f"cannot reach the server: {cause}")

            async def send(frame: wire.Frame) -> None:
                with contextlib.suppress(ConnectionError):  # Receiving tells of that.
                    await socket.send_bytes(wire.encode(frame))

            await send(opening)
            try:
                async with asyncio.TaskGroup() as group:
                    return await self._receive(socket, StreamEnd(send), work, group)
            except BaseExceptionGroup as errors:
                raise _first_of(errors) from None

    async def _receive(
        self,
        socket: aiohttp.ClientWebSocketResponse,
        end: StreamEnd,
        work: Work,
        group: asyncio.TaskGroup,
    ) -> wire.Ended:
        tasks: list[asyncio.Task[None]] = []
        while not isinstance(frame := await _next_frame(socket), wire.Ended):
            if isinstance(frame, wire.Opened):
                tasks = [group.create_task(work(end)), group.create_task(self._tell_size(end))]
            end.receive(frame)
        await end.until_written()
        for task in tasks:
            task.cancel()
        return frame

    async def _tell_size(self, end: StreamEnd) -> None:
        """This also shows that the client is still there."""
        while True:
            self.resized.clear()
            await end.send(self.window_size())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self.keep_alive_s):
                    await self.resized.wait()

    async def _connect(
        self, stack: contextlib.AsyncExitStack, is_step: bool
    ) -> aiohttp.ClientWebSocketResponse:
        target = request_for(STREAM, StreamQuery(self._index, is_step), job=self._job_id).target
        server, authority = self._leader = self._leader or await asyncio.to_thread(
            self._find_leader
        )
        timeout = aiohttp.ClientTimeout(_CONNECT_TIMEOUT_S)
        session = await stack.enter_async_context(aiohttp.ClientSession(timeout=timeout))
        connecting = session.ws_connect(
            f"{'https' if authority else 'http'}://{server.address}{target}",
            headers={"Authorization": f"Bearer {server.token}"},
            ssl=trust.context_for(authority) if authority else True,
            server_hostname=authority and SERVER_NAME,
            max_msg_size=wire.MAX_FRAME_BYTES,
            timeout=aiohttp.ClientWSTimeout(wire.SILENCE_S, ws_close=1.0),
        )
        try:
            return await stack.enter_async_context(connecting)
        except aiohttp.WSServerHandshakeError as error:
            if error.status in (401, 403, 404):  # A plain request gets the cause in words.
                await asyncio.to_thread(self._calls.call, STREAM, StreamQuery(), job=self._job_id)
            raise

    def _find_leader(self) -> tuple[Endpoint, str | None]:
        response = self._calls.open(JOB, None, job=self._job_id)
        list(response.chunks())
        server = response.endpoint
        return server, trust.authority_for(server, _CONNECT_TIMEOUT_S) if server.tls else None


async def _next_frame(socket: aiohttp.ClientWebSocketResponse) -> wire.Frame:
    with contextlib.suppress(TimeoutError):
        if (message := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
            frame: wire.Frame = wire.decode(message.data)
            return frame
    return wire.Ended(None, wire.LINK_LOST, "the connection to the server was lost")


def _first_of(error: BaseException) -> BaseException:
    return _first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
