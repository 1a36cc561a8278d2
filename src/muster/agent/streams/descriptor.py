"""Reads and writes a pipe, terminal or socket without holding up the event loop."""

import asyncio
import os
from collections.abc import Callable

from muster.model.wire.streams import MOST_DATA_BYTES


class Descriptor:
    def __init__(self, number: int) -> None:
        """It owns `number` from here on."""
        os.set_blocking(number, False)
        self.number = number
        self._loop = asyncio.get_running_loop()
        self._readable, self._writable = asyncio.Event(), asyncio.Event()
        self._expects_more = True

    async def read(self, most_bytes: int = MOST_DATA_BYTES) -> bytes:
        """The next bytes, or none at the end. A closed terminal and a reset socket have ended."""
        while True:
            try:
                return os.read(self.number, most_bytes)
            except BlockingIOError:
                if not self._expects_more:
                    return b""
                await self._until(self._readable, self._loop.add_reader, self._loop.remove_reader)
            except OSError:
                return b""

    async def write(self, data: bytes) -> bool:
        """False if nobody reads it any more."""
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self.number, rest) :]
            except BlockingIOError:
                await self._until(self._writable, self._loop.add_writer, self._loop.remove_writer)
            except OSError:
                return False
        return True

    def expect_no_more(self) -> None:
        """Makes `read` end with what is there, whoever still holds the other end."""
        self._expects_more = False
        self._readable.set()

    def close(self) -> None:
        if self.number >= 0:
            os.close(self.number)
            self.number = -1

    async def _until(
        self,
        ready: asyncio.Event,
        add: Callable[[int, Callable[[], None]], None],
        remove: Callable[[int], object],
    ) -> None:
        ready.clear()
        add(self.number, ready.set)
        try:
            await ready.wait()
        finally:
            remove(self.number)
