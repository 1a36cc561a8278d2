"""Reads logs from nodes, over a second connection that an agent opens when asked to.

Numbered readers share a node's link. Each asks for one chunk at a time, so that a slow client
holds up only itself and the server buffers little.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, Callable, Iterator

from aiohttp import web
from msgspec.structs import replace

from muster.model.wire import protocol

# A node that is asked for what it has, and says nothing for this long, is taken to be away.
_ANSWER_TIMEOUT_S = 8.0


class LinkLost(Exception):
    pass


class LogLink:
    def __init__(self, socket: web.WebSocketResponse, connection: int) -> None:
        self.connection = connection  # Its agent's other one.
        self._socket = socket
        self._readers: dict[int, asyncio.Queue[protocol.LogChunk | None]] = {}
        self._numbers = itertools.count()
        self._ended = False
        self.was_used = True

    async def until_idle(self, seconds: float) -> None:
        while self.was_used or self._readers:
            self.was_used = False
            await asyncio.sleep(seconds)

    def deliver(self, chunk: protocol.LogChunk) -> bool:
        """Hands a chunk to its reader. False if the node has sent more than it was asked for."""
        if reader := self._readers.get(chunk.reader):
            reader.put_nowait(chunk)
        return reader is None or reader.qsize() <= 2

    def end(self) -> None:
        self._ended = True
        for reader in self._readers.values():
            reader.put_nowait(None)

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
