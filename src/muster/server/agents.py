"""The server's end of the two WebSockets that each agent opens."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator
from functools import partial

import msgspec
import structlog
from aiohttp import WSMsgType, web

from muster.control import nodes
from muster.daemon.running import first_to_end
from muster.errors import MusterError
from muster.model import protocol
from muster.server.commit_loop import CommitLoop, Outbox
from muster.server.http import LOOP
from muster.server.log_links import LOG_LINKS, LogLink

log = structlog.get_logger()
routes = web.RouteTableDef()
_HELLO_TIMEOUT_S = 10.0
_connection_numbers = itertools.count(1)


@routes.get(protocol.CONTROL_PATH)
async def control(request: web.Request) -> web.WebSocketResponse:
    loop, connection = request.app[LOOP], next(_connection_numbers)
    async with _agent_socket(request) as socket:
        theirs = request.headers.get(protocol.VERSION_HEADER, "none")[:20]
        if theirs != str(protocol.VERSION):
            message = (
                f"the agent speaks protocol {theirs!a} and the server {protocol.VERSION}. Upgrade "
                "the older of the two."
            )
            await socket.send_bytes(protocol.encode(protocol.Rejection("wrong_protocol", message)))
            return socket
        outbox = loop.outboxes[connection] = Outbox()
        try:
            await first_to_end(_listen(loop, socket, connection), _speak(socket, outbox))
        finally:
            del loop.outboxes[connection]
            loop.tell(lambda cluster: nodes.disconnect(cluster, connection))
    return socket


@routes.get(protocol.LOGS_PATH)
async def logs(request: web.Request) -> web.WebSocketResponse:
    async with _agent_socket(request) as socket:
        async with request.app[LOOP].committed() as cluster:
            node = cluster.nodes.get(request.query.get("node", ""))
            connection = node.session.connection if node and node.session else None
        if node and str(connection) == request.query.get("connection"):
            with request.app[LOG_LINKS].register(node.record.name, LogLink(socket)) as link:
                async for message in _messages(socket):
                    if isinstance(message, protocol.LogChunk):
                        link.deliver(message)
    return socket


@contextlib.asynccontextmanager
async def _agent_socket(request: web.Request) -> AsyncIterator[web.WebSocketResponse]:
    """A malformed message costs its sender the connection, and nobody else anything."""
    socket = web.WebSocketResponse(
        max_msg_size=protocol.MAX_MESSAGE_BYTES, compress=False, timeout=1
    )
    try:
        await socket.prepare(request)
    except ConnectionError:
        raise web.HTTPBadRequest from None  # It has gone already, so nobody reads this.
    try:
        yield socket
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        log.warning("malformed message from an agent", peer=request.remote, error=str(error))
    except (ConnectionError, TimeoutError, MusterError):
        pass  # The agent connects again.
    await socket.close()


async def _messages(socket: web.WebSocketResponse) -> AsyncIterator[protocol.Message]:
    async for frame in socket:
        if frame.type is not WSMsgType.BINARY:
            return
        yield protocol.decode_from_agent(frame.data)


async def _listen(loop: CommitLoop, socket: web.WebSocketResponse, connection: int) -> None:
    incoming = _messages(socket)
    hello = await asyncio.wait_for(anext(incoming, None), _HELLO_TIMEOUT_S)
    if not isinstance(hello, protocol.Hello):
        return
    await loop.ask(partial(nodes.hello, connection=connection, message=hello))
    async for message in incoming:
        if not isinstance(message, protocol.Report):
            return
        loop.tell(partial(nodes.report, connection=connection, message=message))


async def _speak(socket: web.WebSocketResponse, outbox: Outbox) -> None:
    while message := await outbox.get():
        await socket.send_bytes(protocol.encode(message))
