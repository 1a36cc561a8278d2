"""Passes a client's input to the command, through a pipe or a terminal.

The `input` FIFO holds frames: an offset in eight bytes, a length in two, and the data. An empty one
is the end. After a lost connection the client sends again what it is unsure of, and the offsets let
the keeper pass each byte once.
"""

import fcntl
import os
import select
import termios
import time

_HEADER_BYTES = 10
FRAME_DATA_BYTES = (
    select.PIPE_BUF - _HEADER_BYTES
)  # So that a frame is written whole or not at all.
_MOST_PENDING_BYTES = 65536


def frame_of(offset: int, data: bytes) -> bytes:
    return (offset << 16 | len(data)).to_bytes(_HEADER_BYTES) + data


def set_window_size(terminal: int, rows: int, columns: int) -> None:
    size = memoryview(bytearray(8)).cast("H")
    size[0], size[1] = rows, columns
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, size)


class Input:
    def __init__(self, fifo: int, is_terminal: bool, reconnect_s: float) -> None:
        self.fifo, self.is_terminal, self._reconnect_s = fifo, is_terminal, reconnect_s
        if is_terminal:
            self.ours, self.theirs = os.openpty()
        else:
            self.theirs, self.ours = os.pipe()
        os.set_blocking(self.ours, False)
        self.pending = b""
        self.has_had_client = self.has_ended = False
        self.give_up_at = time.monotonic() + reconnect_s
        self._offset = 0

    def note_client(self, rows: int, columns: int) -> None:
        self.has_had_client = True
        if not self.has_ended:
            self.give_up_at = time.monotonic() + self._reconnect_s
        if self.is_terminal and rows and columns:
            set_window_size(self.ours, rows, columns)

    def take_frames(self) -> None:
        while len(self.pending) < _MOST_PENDING_BYTES and not self.has_ended:
            try:
                offset, length = divmod(int.from_bytes(os.read(self.fifo, _HEADER_BYTES)), 65536)
            except BlockingIOError:
                break
            if length:
                self.pending += os.read(self.fifo, length)[max(self._offset - offset, 0) :]
                self._offset = max(self._offset, offset + length)
            elif not self.is_terminal:  # From here on it needs no client.
                self.has_ended = self.has_had_client = True
                self.give_up_at = float("inf")
        self.pass_on()

    def pass_on(self) -> None:
        try:
            if self.pending:
                self.pending = self.pending[os.write(self.ours, self.pending) :]
        except BlockingIOError:
            pass
        except OSError:  # The command has closed its input.
            self.pending = b""
        if self.has_ended and not self.pending:
            os.close(self.ours)
