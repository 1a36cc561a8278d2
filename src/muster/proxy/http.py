"""Passes each HTTP request to one instance, and its reply back, both as streams."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from functools import partial

import aiohttp
import structlog
from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger
from yarl import URL

from muster.proxy import websockets
from muster.proxy.headers import headers_of_request, passed_on
from muster.proxy.pool import CONNECT_TIMEOUT_S, NoneUp, Pool, Unreached

log = structlog.get_logger()
_SMALL_BODY_BYTES = 64 * 1024
# We drop an idle connection before any common server would, so that no request meets its closing.
_REUSE_S = 1.0
_CLIENT_IDLE_S = 600.0
_LONGEST_HEADER_BYTES = 64 * 1024


async def serve(listener: socket.socket, pool: Pool) -> None:
    """Once cancelled, it takes no new request, and returns when those under way have ended."""
    server_logger.addFilter(_is_our_fault)
    async with _new_session() as session:
        server = web.Server(
            partial(_answer, pool, session),
            handler_cancellation=True,  # A model should stop when its caller has gone.
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=_CLIENT_IDLE_S,
            max_line_size=_LONGEST_HEADER_BYTES,
            max_field_size=_LONGEST_HEADER_BYTES,
        )
        runner = web.ServerRunner(server, shutdown_timeout=float(2**20))
        await runner.setup()
        try:
            await web.SockSite(runner, listener, backlog=socket.SOMAXCONN).start()
            await asyncio.Future()
        finally:
            await runner.cleanup()


def _is_our_fault(line: logging.LogRecord) -> bool:
    """A client that sends nonsense, or hangs up, is not worth a traceback."""
    return not (
        line.exc_info and isinstance(line.exc_info[1], HttpProcessingError | ConnectionError)
    )


def _new_session() -> aiohttp.ClientSession:
    """A client that adds, keeps and decodes nothing."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_REUSE_S),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT),
        auto_decompress=False,
        max_field_size=_LONGEST_HEADER_BYTES,
    )


async def _answer(
    pool: Pool, session: aiohttp.ClientSession, request: web.BaseRequest
) -> web.StreamResponse:
    if request.method == hdrs.METH_CONNECT:
        return web.Response(status=405, text="muster proxy: for a tunnel, start it with --tcp\n")
    body = await _body_of(request)

    async def send_to(address: str) -> web.StreamResponse:
        url = URL(f"http://{address}{request.rel_url.raw_path_qs}", encoded=True)
        try:
            if websockets.is_asked_for(request):
                return await websockets.relay(request, session, url)
            headers = headers_of_request(request)
            async with session.request(
                request.method, url, headers=headers, data=body, allow_redirects=False
            ) as reply:
                return await _pass_back(request, reply)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreached(error) from None
        except (aiohttp.ClientError, ValueError) as error:
            log.warning("no reply", address=address, why=type(error).__name__)
            return web.Response(status=502, text="muster proxy: the instance gave no reply\n")

    if not request.rel_url.raw_path.startswith("/"):  # It could be taken for part of the address.
        return web.Response(status=400, text="muster proxy: expected a path that starts with /\n")
    try:
        return await pool.use(send_to)
    except NoneUp:
        text = "muster proxy: no instance is up\n"
        return web.Response(status=503, text=text, headers={hdrs.RETRY_AFTER: "1"})


class _Upload:
    """A large body, as it arrives. Once begun it cannot be sent again, since none of it is kept."""

    def __init__(self, request: web.BaseRequest) -> None:
        self._content, self._has_begun = request.content, False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._has_begun:
            raise aiohttp.ClientPayloadError("part of the body has been sent")
        self._has_begun = True
        async for chunk in self._content.iter_any():
            yield chunk


async def _body_of(request: web.BaseRequest) -> bytes | _Upload | None:
    if not request.body_exists:
        return None
    if request.headers.get(hdrs.EXPECT, "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    is_small = (request.content_length or _SMALL_BODY_BYTES) < _SMALL_BODY_BYTES
    return await request.content.read() if is_small else _Upload(request)


async def _pass_back(request: web.BaseRequest, reply: aiohttp.ClientResponse) -> web.StreamResponse:
    headers = passed_on(reply.headers)
    if reply.content.is_eof():  # All of it is here, so it can go in one write.
        body = reply.content.read_nowait()
        return web.Response(status=reply.status, reason=reply.reason, headers=headers, body=body)
    response = web.StreamResponse(status=reply.status, reason=reply.reason, headers=headers)
    try:
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            await response.write(chunk)
    except (aiohttp.ClientError, ConnectionError):
        if request.transport:
            request.transport.close()  # Without a last chunk, so that it is not taken for whole.
    return response
