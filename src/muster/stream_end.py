"""One end of a stream, as both a client and an agent keep it. See `model.wire.streams`."""

import asyncio
from collections.abc import Awaitable, Callable

from muster.model.wire.streams import WINDOW, Data, Ended, Frame, Passing, Size, Taken


class StreamEnd:
    def __init__(self, send: Callable[[Passing], Awaitable[None]]) -> None:
        self.send = send
        self.on_size: Callable[[Size], None] = lambda size: None
        self.on_taken: Callable[[], None] = lambda: None
        self.has_left = False  # The other end hung up, and was not merely cut off.
        self._room = asyncio.Semaphore(WINDOW)
        self._arrived = asyncio.Queue[Data]()

    def receive(self, frame: Frame) -> None:
        """Takes in a frame from the other end. It never waits, since streams share a connection."""
        if isinstance(frame, Data):
            self._arrived.put_nowait(frame)
        elif isinstance(frame, Size):
            self.on_size(frame)
        elif isinstance(frame, Ended):
            self.has_left = True
        elif isinstance(frame, Taken):
            for _ in range(frame.frames):
                self._room.release()
                self.on_taken()

    async def send_all(self, read: Callable[[], Awaitable[bytes]], *, stderr: bool = False) -> None:
        """Sends what `read` gives, up to and including the empty piece that ends it."""
        data = b"."
        while data:
            data = await read()
            await self._room.acquire()
            await self.send(Data(data, stderr))

    async def write_all(self, write: Callable[[Data], Awaitable[bool | None]]) -> None:
        """Hands each piece that arrives to `write`, until that returns True."""
        is_done = None
        while not is_done:
            is_done = await write(await self._arrived.get())
            await self.send(Taken())
            self._arrived.task_done()

    async def until_written(self) -> None:
        await self._arrived.join()
