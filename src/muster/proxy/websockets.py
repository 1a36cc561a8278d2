"""Passes a WebSocket's messages, pings and closing code between a client and an instance."""

import asyncio
import contextlib

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, hdrs, web
from yarl import URL

from muster.proxy.headers import Headers, headers_of_request, passed_on

_LONGEST_MESSAGE_BYTES = 64 * 1024 * 1024
_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def _refuse_redirect(_: object, __: object, met: aiohttp.TraceRequestRedirectParams) -> None:
    reply = met.response
    reply.close()
    raise aiohttp.WSServerHandshakeError(
        reply.request_info, (), status=reply.status, headers=reply.headers
    )


# For the session that `relay` is given. A redirect is for the client, and aiohttp would follow it.
NO_REDIRECTS = aiohttp.TraceConfig()
NO_REDIRECTS.on_request_redirect.append(_refuse_redirect)


def is_asked_for(request: web.BaseRequest) -> bool:
    return request.headers.get(hdrs.UPGRADE, "").lower() == "websocket"


async def relay(
    request: web.BaseRequest, session: aiohttp.ClientSession, url: URL
) -> web.StreamResponse:
    """The instance answers first, so that it is the one to refuse, or to choose a subprotocol."""
    offered = request.headers.get(hdrs.SEC_WEBSOCKET_PROTOCOL, "").split(",")
    try:
        instance = await session.ws_connect(
            url,
            headers=_without_handshake(headers_of_request(request)),
            protocols=[name.strip() for name in offered if name],
            autoping=False,
            max_msg_size=_LONGEST_MESSAGE_BYTES,
        )
    except aiohttp.WSServerHandshakeError as error:
        status = error.status if error.status >= 300 else 502
        kept = [
            p for p in passed_on(error.headers or {}) if not p[0].lower().startswith("content-")
        ]
        return web.Response(status=status, headers=kept)
    async with instance:
        client = web.WebSocketResponse(
            protocols=[instance.protocol] if instance.protocol else (),
            autoping=False,
            compress=False,
            max_msg_size=_LONGEST_MESSAGE_BYTES,
        )
        await client.prepare(request)
        await asyncio.gather(_copy(client, instance), _copy(instance, client))
    return client


def _without_handshake(headers: Headers) -> Headers:
    return [pair for pair in headers if not pair[0].lower().startswith("sec-websocket-")]


async def _copy(source: _Socket, sink: _Socket) -> None:
    with contextlib.suppress(ConnectionError):
        while True:
            message = await source.receive()
            if message.type is WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type in (WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG):
                await sink.send_frame(bytes(message.data), message.type)
            elif message.type is WSMsgType.CLOSE:
                code, reason = message.data or WSCloseCode.OK, message.extra or ""
                await sink.close(code=code, message=reason.encode())
                return
            else:
                break
    await sink.close(code=WSCloseCode.GOING_AWAY)
