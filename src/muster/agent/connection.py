"""The WebSockets that an agent opens to its server."""

import contextlib
from collections.abc import AsyncIterator

import aiohttp

from muster.errors import MusterError
from muster.home import Endpoint
from muster.model import protocol

_CONNECT_TIMEOUT_S = 10.0
_PING_S = 30.0  # Finds a server that vanished without closing the connection.


class Rejected(MusterError):
    """The server will not have this agent."""


@contextlib.asynccontextmanager
async def connect(endpoint: Endpoint, path: str) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
    headers = {
        "Authorization": f"Bearer {endpoint.token}",
        protocol.VERSION_HEADER: str(protocol.VERSION),
    }
    timeout = aiohttp.ClientTimeout(total=_CONNECT_TIMEOUT_S)
    async with aiohttp.ClientSession(headers=headers, timeout=timeout) as session:
        try:
            socket = await session.ws_connect(
                f"http://{endpoint.address}{path}",
                max_msg_size=protocol.MAX_MESSAGE_BYTES,
                heartbeat=_PING_S,
                timeout=aiohttp.ClientWSTimeout(ws_close=1.0),
            )
        except aiohttp.WSServerHandshakeError as error:
            if error.status == 401:
                message = f"the server at {endpoint.address} does not accept this token"
                raise Rejected("unauthorized", message) from None
            raise
        async with socket:
            yield socket


async def messages(socket: aiohttp.ClientWebSocketResponse) -> AsyncIterator[protocol.Message]:
    async for frame in socket:
        if frame.type is not aiohttp.WSMsgType.BINARY:
            raise ConnectionError(str(frame.data)[:200])
        message = protocol.decode_from_server(frame.data)
        if isinstance(message, protocol.Rejection):
            raise Rejected(message.reason, message.message)
        yield message
