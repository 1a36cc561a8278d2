"""Reads logs and carries streams, over a second connection that an agent opens when asked to.

Numbered readers share a node's link. Each asks for one chunk at a time, so that a slow client
holds up only itself and the server buffers little.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from typing import NamedTuple

from aiohttp import web
from msgspec.structs import replace

from muster.model.wire import protocol
from muster.model.wire.streams import WINDOW, Passing

# A node that is asked for what it has, and says nothing for this long, is taken to be away.
_ANSWER_TIMEOUT_S = 8.0


class LinkLost(Exception):
    pass


class NodeStream(NamedTuple):
    send: Callable[[Passing], Awaitable[None]]
    receive: Callable[[], Awaitable[Passing | None]]  # None once the link is lost.


class LogLink:
    def __init__(self, socket: web.WebSocketResponse, connection: int) -> None:
        self.connection = connection  # Its agent's other one.
        self._socket = socket
        self._readers: dict[int, asyncio.Queue[protocol.LogChunk | None]] = {}
        self._streams: dict[int, asyncio.Queue[Passing | None]] = {}
        self._numbers = itertools.count()
        self._ended = False
        self.was_used = True

    async def until_idle(self, seconds: float) -> None:
        while self.was_used or self._readers or self._streams:
            self.was_used = False
            await asyncio.sleep(seconds)

    def deliver(self, message: protocol.LogChunk | protocol.InStream) -> bool:
        """Hands a message to its reader. False if the node has sent more than it was asked for."""
        if isinstance(message, protocol.InStream):
            if frames := self._streams.get(message.stream):
                frames.put_nowait(message.frame)
            return frames is None or frames.qsize() <= 2 * WINDOW + 2
        if reader := self._readers.get(message.reader):
            reader.put_nowait(message)
        return reader is None or reader.qsize() <= 2

    def end(self) -> None:
        self._ended = True
        for reader in self._readers.values():
            reader.put_nowait(None)
        for frames in self._streams.values():
            frames.put_nowait(None)

    async def read(
        self, request: protocol.OpenLog, most_bytes: Callable[[], int]
    ) -> AsyncGenerator[protocol.LogChunk]:
        """`most_bytes` says how large the next chunk may be."""
        number, last = next(self._numbers), False
        chunks = self._readers[number] = asyncio.Queue()
        try:
            await self._send(replace(request, reader=number, most_bytes=most_bytes()))
            while not last:
                try:
                    async with asyncio.timeout(None if request.follow else _ANSWER_TIMEOUT_S):
                        chunk = await chunks.get()
                except TimeoutError:
                    chunk = None
                if chunk is None:
                    raise LinkLost
                if not (last := chunk.last):  # It reads on while we pass this on.
                    await self._send(protocol.MoreLog(number, most_bytes()))
                yield chunk
        finally:
            del self._readers[number]
            if not last:
                with contextlib.suppress(LinkLost):
                    await self._send(protocol.CloseLog(number))

    @contextlib.asynccontextmanager
    async def stream(self, request: protocol.OpenStream) -> AsyncIterator[NodeStream]:
        number = next(self._numbers)
        frames = self._streams[number] = asyncio.Queue()
        try:
            await self._send(replace(request, stream=number))
            yield NodeStream(lambda frame: self._send(protocol.InStream(number, frame)), frames.get)
        finally:
            del self._streams[number]
            with contextlib.suppress(LinkLost):
                await self._send(protocol.CloseStream(number))

    async def _send(self, message: protocol.Message) -> None:
        if self._ended:
            raise LinkLost
        try:
            await self._socket.send_bytes(protocol.encode(message))
        except ConnectionError:
            raise LinkLost from None


class LogLinks:
    def __init__(self, ask_to_open: Callable[[str], None]) -> None:
        self._ask_to_open = ask_to_open
        self._links: dict[str, LogLink] = {}
        self._arrivals: dict[str, asyncio.Event] = {}

    @contextlib.contextmanager
    def register(self, node: str, link: LogLink) -> Iterator[LogLink]:
        if older := self._links.get(node):
            older.end()
        self._links[node] = link
        self._arrivals.pop(node, asyncio.Event()).set()
        try:
            yield link
        finally:
            link.end()
            if self._links.get(node) is link:
                del self._links[node]

    def drop(self, node: str, connection: int) -> None:
        """Ends a link with its control connection. Across a partition, nothing else would."""
        if (link := self._links.get(node)) and link.connection == connection:
            self._links.pop(node).end()

    def greet(self, node: str) -> None:
        """Asks a node that has just connected to open its link, if a reader is waiting."""
        if node in self._arrivals:
            self._ask_to_open(node)

    async def link_to(self, node: str, patience_s: float) -> LogLink | None:
        if link := self._links.get(node):
            link.was_used = True
        else:
            self._ask_to_open(node)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience_s):
                    await self._arrivals.setdefault(node, asyncio.Event()).wait()
        return self._links.get(node)


LOG_LINKS = web.AppKey("log_links", LogLinks)
