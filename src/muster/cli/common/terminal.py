"""This process's own terminal and standard input, as a command in a job is to have them."""

import asyncio
import contextlib
import os
import select
import signal
import sys
import termios
import threading
import tty
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from muster.model.wire.streams import MOST_DATA_BYTES, Size

_END_OF_FILE_KEY = b"\x04"
_END_OF_FILE_PAUSE_S = 0.5


def window_size() -> Size:
    for descriptor in (0, 1, 2):
        with contextlib.suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            return Size(rows, columns)
    return Size()


class RawMode:
    """Switches the terminal to pass on every key, Ctrl-C too, and back. Any thread may do so."""

    def __init__(self, *, is_wanted: bool) -> None:
        self._settings: list[Any] | None = (
            termios.tcgetattr(0) if is_wanted and os.isatty(0) else None
        )
        self._lock, self._is_on = threading.RLock(), False
        for number in (signal.SIGTERM, signal.SIGHUP) if self._settings else ():
            signal.signal(number, self._die)

    def turn_on(self) -> None:
        with self._lock, contextlib.suppress(termios.error):
            if self._settings:
                self._is_on = True
                tty.setraw(0, termios.TCSANOW)  # The default would drop what was typed ahead.

    def turn_off(self) -> None:
        with self._lock, contextlib.suppress(termios.error):
            if self._settings and self._is_on:
                self._is_on = False
                termios.tcsetattr(0, termios.TCSANOW, self._settings)

    def close(self) -> None:
        with self._lock:
            self.turn_off()
            self._settings = None

    def _die(self, number: int, frame: object) -> None:
        self.close()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)


class StandardInput:
    """Reads it for one stream after another, and keeps what has not been taken to send it again."""

    def __init__(self, *, is_for_terminal: bool) -> None:
        self.offset = 0  # Of the first byte that has not been taken.
        self._is_for_terminal = is_for_terminal
        self._untaken = deque[bytes]()
        self._thread = ThreadPoolExecutor(1)  # A file cannot be polled.
        self._reading: asyncio.Future[bytes] | None = None

    def reader(self) -> Callable[[], Awaitable[bytes]]:
        again = self._untaken.copy()

        async def read() -> bytes:
            if again:
                return again.popleft()
            loop = asyncio.get_running_loop()
            self._reading = self._reading or loop.run_in_executor(self._thread, _read)
            data, self._reading = await asyncio.shield(self._reading), None
            if not data and self._is_for_terminal:  # That has no end, only a key for it.
                await asyncio.sleep(_END_OF_FILE_PAUSE_S)
                data = _END_OF_FILE_KEY
            self._untaken.append(data)
            return data

        return read

    def note_taken(self) -> None:
        self.offset += len(self._untaken.popleft())


def _read() -> bytes:
    while sys.stdin:  # If it was closed, its number is some other file's by now.
        try:
            return os.read(0, MOST_DATA_BYTES)
        except BlockingIOError:  # Whoever shares the descriptor made it non-blocking.
            select.select([0], (), ())
        except OSError:
            break
    return b""
