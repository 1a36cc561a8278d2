"""The server's end of the two WebSockets that each agent opens."""

import asyncio
import contextlib
import itertools
import sys
from collections.abc import AsyncIterator

import msgspec
import structlog
from aiohttp import WSMsgType, web

from muster.control import inputs
from muster.daemon.running import first_to_end
from muster.errors import MusterError
from muster.home import is_loopback
from muster.model.api import agents
from muster.model.wire import protocol
from muster.server.commit_loop import CommitLoop
from muster.server.http import LOOP, THIS_SERVER, RouteTable, peer_of, token_of
from muster.server.links.readers import LOG_LINKS, LogLink

log = structlog.get_logger()
routes = RouteTable()
_HELLO_TIMEOUT_S = 30.0
_MOST_UNAPPLIED = 3000  # One agent's inputs, by weight, before the server stops reading them.
_BYTES_A_WEIGHT = 4096  # Of a message, since that is memory too.
_MOST_UNSENT_BYTES = 4 * protocol.MAX_SERVER_MESSAGE_BYTES
_IDLE_LOGS_S = 600.0
_connection_numbers = itertools.count(1)
_Incoming = AsyncIterator[tuple[protocol.Message, int]]  # Each with its size in bytes.


class _Link:
    def __init__(
        self, socket: web.WebSocketResponse, transport: asyncio.Transport, life: asyncio.Timeout
    ) -> None:
        self._socket, self._transport, self._life = socket, transport, life
        self._echoed_ms = 0

    async def send(self, message: protocol.Message) -> None:
        if isinstance(message, protocol.Echo):  # A late one may have gone ahead of its step's.
            if message.clock_ms < self._echoed_ms:
                message = protocol.Echo(self._echoed_ms, message.serial)
            self._echoed_ms = message.clock_ms
        try:
            await self._socket.send_bytes(protocol.encode(message))
            if self._transport.get_write_buffer_size() > _MOST_UNSENT_BYTES:
                self._transport.abort()  # It does not listen.
        except (ConnectionError, RuntimeError):  # The latter is uvloop's for a closed transport.
            self.hang_up()

    def hang_up(self) -> None:
        if not self._life.expired():
            self._life.reschedule(0)


@routes.handles(agents.CONTROL)
async def control(request: web.Request) -> web.WebSocketResponse:
    loop, connection = request.app[LOOP], next(_connection_numbers)
    async with _agent_socket(request) as socket:
        theirs = request.headers.get(protocol.VERSION_HEADER, "none")[:20]
        if theirs not in map(str, range(1, protocol.VERSION + 1)):
            await _reject(
                socket, f"it speaks protocol {theirs!a}, and the server 1 to {protocol.VERSION}"
            )
            return socket
        incoming = _messages(socket)
        hello, _ = await asyncio.wait_for(anext(incoming, (None, 0)), _HELLO_TIMEOUT_S)
        if not isinstance(hello, protocol.Hello) or request.transport is None:
            return socket
        async with asyncio.timeout(None) as life:
            loop.links[connection] = _Link(socket, request.transport, life)
            try:
                await _listen(request, hello, incoming, connection)
            finally:
                del loop.links[connection]
                loop.tell(inputs.FromAgent(hello.name, connection).disconnect())
    return socket


@routes.handles(agents.LOGS)
async def logs(request: web.Request) -> web.WebSocketResponse:
    token = token_of(request)
    async with _agent_socket(request) as socket:
        async with request.app[LOOP].committed() as cluster:
            node = None if token.forgotten else cluster.nodes.get(token.name)
            connection = node.session.connection if node and node.session else None
        if node and connection and str(connection) == request.query.get("connection"):
            link = LogLink(socket, connection)
            with request.app[LOG_LINKS].register(node.record.name, link):
                await first_to_end(_deliver_logs(socket, link), link.until_idle(_IDLE_LOGS_S))
    return socket


async def _deliver_logs(socket: web.WebSocketResponse, link: LogLink) -> None:
    async for message, _ in _messages(socket):
        if not (
            isinstance(message, protocol.LogChunk | protocol.InStream) and link.deliver(message)
        ):
            return


@contextlib.asynccontextmanager
async def _agent_socket(request: web.Request) -> AsyncIterator[web.WebSocketResponse]:
    """Opens an agent's WebSocket. A malformed message closes it, and harms nobody else."""
    socket = web.WebSocketResponse(
        max_msg_size=protocol.MAX_AGENT_MESSAGE_BYTES,
        compress=False,
        timeout=1,
        writer_limit=sys.maxsize,  # So that sending never waits.
    )
    try:
        await socket.prepare(request)
    except ConnectionError:
        raise web.HTTPBadRequest from None  # It has gone already, so nobody reads this.
    try:
        yield socket
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        log.warning("malformed message from an agent", peer=request.remote, error=str(error)[:300])
        if isinstance(error, msgspec.ValidationError):  # Well formed, so perhaps only newer.
            await _reject(socket, str(error)[:300])
    except (ConnectionError, TimeoutError, MusterError):
        pass  # The agent connects again.
    await socket.close()


async def _reject(socket: web.WebSocketResponse, problem: str) -> None:
    message = (
        f"the server does not understand this agent ({problem}). If the agent is the newer of the "
        "two, upgrade the server first."
    )
    with contextlib.suppress(ConnectionError):
        await socket.send_bytes(
            protocol.encode(protocol.Rejection(protocol.WRONG_PROTOCOL, message))
        )


async def _messages(socket: web.WebSocketResponse) -> _Incoming:
    async for frame in socket:
        if isinstance(frame.data, OSError):
            return
        if frame.type is not WSMsgType.BINARY:
            raise msgspec.DecodeError(str(frame.data) if frame.type is WSMsgType.ERROR else "text")
        yield protocol.decode_from_agent(frame.data), len(frame.data)


async def _listen(
    request: web.Request,
    hello: protocol.Hello,
    incoming: _Incoming,
    connection: int,
) -> None:
    loop = request.app[LOOP]
    # A node on the server's own machine is reached where the server is.
    peer = request.app[THIS_SERVER].host if is_loopback(peer_of(request)) else peer_of(request)
    await loop.ask(inputs.FromAgent(hello.name, connection).hello(hello, token_of(request), peer))
    request.app[LOG_LINKS].greet(hello.name)
    try:
        await _pass_on(loop, incoming, hello.name, connection)
    finally:
        request.app[LOG_LINKS].drop(hello.name, connection)


async def _pass_on(loop: CommitLoop, incoming: _Incoming, node: str, connection: int) -> None:
    agent = inputs.FromAgent(node, connection)
    unapplied: list[inputs.Input[None]] = []
    async for message, size_bytes in incoming:
        if isinstance(message, protocol.Beat):
            received = agent.heartbeat(message)
        elif isinstance(message, protocol.Report):
            received = agent.report(message)
        else:
            return
        received.weight += size_bytes // _BYTES_A_WEIGHT
        unapplied = [*(one for one in unapplied if not one.is_done), received]
        if sum(one.weight for one in unapplied) < _MOST_UNAPPLIED:
            loop.tell(received, is_urgent=isinstance(message, protocol.Report))
        else:
            await loop.ask(received)
