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
_FINISH_POLL_S = 0.05
_LONGEST_HEADER_BYTES = 64 * 1024


async def serve(listener: socket.socket, pool: Pool) -> None:
    """Once cancelled, it takes no new connection, and returns when its requests have ended."""
    server_logger.addFilter(_is_our_fault)
    async with _new_session() as session, _new_session([websockets.NO_REDIRECTS]) as for_sockets:
        proxy = _Proxy(pool, session, for_sockets)
        server = web.Server(
            proxy.answer,
            handler_cancellation=True,  # A model should stop when its caller has gone.
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=_CLIENT_IDLE_S,
            max_line_size=_LONGEST_HEADER_BYTES,
            max_field_size=_LONGEST_HEADER_BYTES,
        )
        runner = web.ServerRunner(server)
        await runner.setup()
        site = web.SockSite(runner, listener, backlog=socket.SOMAXCONN)
        try:
            await site.start()
            await asyncio.Future()
        finally:
            await site.stop()
            await proxy.finish()  # First, since aiohttp reads nothing more once it shuts down.
            await runner.cleanup()


def _is_our_fault(line: logging.LogRecord) -> bool:
    """A client that sends nonsense, or hangs up, is not worth a traceback."""
    return not (
        line.exc_info and isinstance(line.exc_info[1], HttpProcessingError | ConnectionError)
    )


def _new_session(hooks: list[aiohttp.TraceConfig] | None = None) -> aiohttp.ClientSession:
    """A client that adds, keeps and decodes nothing."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_REUSE_S),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_TIMEOUT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=(hdrs.ACCEPT, hdrs.ACCEPT_ENCODING, hdrs.CONTENT_TYPE, hdrs.USER_AGENT),
        auto_decompress=False,
        max_field_size=_LONGEST_HEADER_BYTES,
        trace_configs=hooks,
    )


class _Proxy:
    def __init__(
        self, pool: Pool, session: aiohttp.ClientSession, for_sockets: aiohttp.ClientSession
    ) -> None:
        self._pool, self._session, self._for_sockets = pool, session, for_sockets
        self._under_way, self._is_finishing = 0, False

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method == hdrs.METH_CONNECT:
            return _own_reply(405, "for a tunnel, start it with --tcp")
        if not request.rel_url.raw_path.startswith("/"):  # It could become part of the address.
            return _own_reply(400, "expected a path that starts with /")
        self._under_way += 1
        try:
            return await self._pool.use(partial(self._send, request, await _body_of(request)))
        except NoneUp:
            return _own_reply(503, "no instance is up")
        finally:
            self._under_way -= 1

    async def finish(self) -> None:
        """Waits until no request is under way. Each reply meanwhile is its connection's last."""
        self._is_finishing = True
        while self._under_way:
            await asyncio.sleep(_FINISH_POLL_S)

    async def _send(
        self, request: web.BaseRequest, body: "bytes | _Upload | None", address: str
    ) -> web.StreamResponse:
        url = URL(f"http://{address}{request.rel_url.raw_path_qs}", encoded=True)
        try:
            if websockets.is_asked_for(request):
                return await websockets.relay(request, self._for_sockets, url)
            headers = headers_of_request(request)
            async with self._session.request(
                request.method, url, headers=headers, data=body, allow_redirects=False
            ) as reply:
                return await _pass_back(request, reply, is_last=self._is_finishing)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Unreached(error) from None
        except (aiohttp.ClientError, ValueError) as error:
            log.warning("no reply", address=address, why=type(error).__name__)
            return _own_reply(502, "the instance gave no reply")


def _own_reply(status: int, words: str) -> web.Response:
    response = web.Response(status=status, text=f"muster proxy: {words}\n")
    response.force_close()
    return response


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


async def _pass_back(
    request: web.BaseRequest, reply: aiohttp.ClientResponse, *, is_last: bool
) -> web.StreamResponse:
    status, reason, headers = reply.status, reply.reason, passed_on(reply.headers)
    response: web.StreamResponse
    if is_whole := reply.content.is_eof():  # Then it can go in one write.
        body = reply.content.read_nowait()
        response = web.Response(status=status, reason=reason, headers=headers, body=body)
    else:
        response = web.StreamResponse(status=status, reason=reason, headers=headers)
    if is_last or request.version < aiohttp.HttpVersion11:  # Which has no chunks to end a stream.
        response.force_close()
    if is_whole:
        return response
    try:
        await response.prepare(request)
        async for chunk in reply.content.iter_any():
            await response.write(chunk)
    except (aiohttp.ClientError, ConnectionError):
        if request.transport:
            request.transport.close()  # Without a last chunk, so that it is not taken for whole.
    return response
