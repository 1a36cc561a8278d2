"""Accepts connections, and bounds what they can hold before and between requests.

A connection is *idle* unless a request on it is being served. Idle ones are closed after a
minute, and the oldest go sooner if they take half of the files that the server may open.
"""

import asyncio
import contextlib
import resource
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from functools import partial

import structlog
from aiohttp import web

from muster.server.net.handshakes import Handshakes
from muster.trust import LEASE_HOLDER

log = structlog.get_logger()
IDLE_S = 60.0
_MOST_IDLE = 10_000
_TLS_HANDSHAKE = b"\x16"
_CLIENT_HELLO_BYTES = 4096
_ACCEPTS_AT_ONCE = 256
_ACCEPT_RETRY_S = 0.05


def file_limit() -> int:
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]


class Connections:
    def __init__(self) -> None:
        self.handshakes = Handshakes()
        # A connection goes by its handler. The idle ones are here with since when, oldest first.
        self._idle: dict[web.RequestHandler, float] = {}
        self._greetings: dict[web.RequestHandler, asyncio.Task[None]] = {}
        self._swept_at = 0.0

    @contextlib.contextmanager
    def in_use(self, handler: web.RequestHandler) -> Iterator[None]:
        self._idle.pop(handler, None)
        try:
            yield
        finally:
            self._idle[handler] = time.monotonic()

    async def accept_forever(
        self,
        listener: socket.socket,
        make_handler: Callable[[], web.RequestHandler],
        context: ssl.SSLContext,
    ) -> None:
        listener.setblocking(False)
        try:
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(IDLE_S / 10):
                        await _readable(listener)
                most_idle = min(file_limit() // 2, _MOST_IDLE)
                try:
                    for _ in range(min(_ACCEPTS_AT_ONCE, most_idle // 8)):
                        self._take_in(listener.accept()[0], make_handler(), context)
                except (BlockingIOError, ConnectionError):
                    pass
                except OSError as error:  # Such as too many open files, which passes.
                    log.warning("cannot accept a connection", error=str(error))
                    self._close_idle(len(self._idle) // 2)
                    await asyncio.sleep(_ACCEPT_RETRY_S)
                self._close_idle(most_idle)
        finally:
            for greeting in self._greetings.values():
                greeting.cancel()

    def _take_in(
        self, connection: socket.socket, handler: web.RequestHandler, context: ssl.SSLContext
    ) -> None:
        self._idle[handler] = time.monotonic()
        greeting = asyncio.create_task(self._greet(connection, handler, context))
        self._greetings[handler] = greeting
        greeting.add_done_callback(partial(self._end_greeting, connection, handler))

    async def _greet(
        self, connection: socket.socket, handler: web.RequestHandler, context: ssl.SSLContext
    ) -> None:
        """Hands a connection to its handler, once its first byte has shown whether it is TLS."""
        connect = partial(asyncio.get_running_loop().connect_accepted_socket, lambda: handler)
        connection.setblocking(False)
        await _readable(connection)
        if (first := connection.recv(_CLIENT_HELLO_BYTES, socket.MSG_PEEK))[:1] == _TLS_HANDSHAKE:
            async with self.handshakes.turn(is_urgent=LEASE_HOLDER.encode() in first):
                await connect(connection, ssl=context)
        else:
            await connect(connection)

    def _end_greeting(
        self, connection: socket.socket, handler: web.RequestHandler, greeting: asyncio.Task[None]
    ) -> None:
        del self._greetings[handler]
        if greeting.cancelled() or greeting.exception():
            self._idle.pop(handler, None)
            connection.close()

    def _close_idle(self, most: int) -> None:
        now = time.monotonic()
        if now - self._swept_at > 1:
            self._swept_at, idle = now, self._idle.items()  # Those that have closed do not count.
            self._idle = {one: at for one, at in idle if one.transport or one in self._greetings}
        while self._idle:
            handler, since = next(iter(self._idle.items()))
            if len(self._idle) <= most and now - since < IDLE_S:
                return
            del self._idle[handler]
            if handler.transport:
                handler.transport.abort()
            elif greeting := self._greetings.get(handler):
                greeting.cancel()


async def _readable(connection: socket.socket) -> None:
    loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection.fileno(), is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(connection.fileno())


CONNECTIONS = web.AppKey("connections", Connections)
