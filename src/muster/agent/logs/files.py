"""Reads the logs that keepers write (see `keeper.output`)."""

import contextlib
import fcntl
import os

from muster.agent.keeper.output import HEADER_BYTES, LARGEST_FRAME_BYTES, SEGMENT_PREFIX
from muster.model.wire.protocol import Piece

TAIL_BYTES = 2048
_READ_BYTES = 512 * 1024


class LogReader:
    def __init__(self, directory: str, offset: int = 0) -> None:
        self.offset = offset
        self._directory = directory
        self._file: int | None = None
        self._start = -1  # The output offset of the open segment,
        self._frame_offset = 0  # that of its next frame,
        self._position = 0  # and where that frame is in the file.

    def read(self, most_bytes: int | None = None) -> list[Piece]:
        """Returns the next output, or nothing if there is no more just now."""
        most_bytes = min(most_bytes or _READ_BYTES, _READ_BYTES)
        while True:
            before = self._position
            if pieces := self._read_frames(most_bytes):
                return pieces
            if self._position != before:
                continue
            later = [start for start in _segments(self._directory) if start > self._start]
            if not later:
                return []
            # The keeper may have added to this segment just before it began the next.
            if pieces := self._read_frames(most_bytes):
                return pieces
            self._open(max((start for start in later if start <= self.offset), default=later[0]))

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _open(self, start: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            file = os.open(f"{self._directory}/{SEGMENT_PREFIX}{start}", os.O_RDONLY)
            with contextlib.suppress(BlockingIOError):  # It is being removed, but we have it.
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            self.close()
            self._file, self._position = file, 0
            self._start = self._frame_offset = start

    def _read_frames(self, room: int) -> list[Piece]:
        size = room + HEADER_BYTES + LARGEST_FRAME_BYTES
        data = b"" if self._file is None else os.pread(self._file, size, self._position)
        runs: list[tuple[int, int, list[bytes]]] = []
        at = 0
        while room and (body := at + HEADER_BYTES) <= len(data):
            stream, end = data[at], body + int.from_bytes(data[at + 1 : body])
            if end > len(data):
                break
            skip = max(self.offset - self._frame_offset, 0)
            if body + skip < end:
                if not runs or runs[-1][1] != stream:
                    runs.append((self._frame_offset + skip, stream, []))
                runs[-1][2].append(part := data[body + skip : min(end, body + skip + room)])
                room -= len(part)
                if body + skip + len(part) < end:  # The next read begins with this frame again.
                    self.offset = self._frame_offset + skip + len(part)
                    break
            self._frame_offset += end - body
            at = end
        self._position += at
        self.offset = max(self.offset, self._frame_offset)
        return [
            Piece(offset, "stderr" if stream == 2 else "stdout", b"".join(parts))
            for offset, stream, parts in runs
        ]


def end_bound(directory: str) -> int:
    """An offset beyond all the output written so far. It is cheap, and not exact."""
    for start in _segments(directory)[-1:]:
        with contextlib.suppress(FileNotFoundError):
            return start + os.stat(f"{directory}/{SEGMENT_PREFIX}{start}").st_size
    return 0


def span_of_last_lines(directory: str, lines: int) -> tuple[int, int]:
    """The offsets at which the last `lines` lines begin and end."""
    starts = _segments(directory)
    ends = [*starts[1:], end_bound(directory)]
    log_end = 0
    for start, end in reversed(list(zip(starts, ends, strict=False))):
        data = _read_span(directory, start, end)
        position = len(data)
        if data and not log_end:
            log_end = start + position
            if lines == 0:
                return log_end, log_end
            position -= 1  # A final newline ends a line; it starts none.
        while (position := data.rfind(b"\n", 0, position)) >= 0:
            lines -= 1
            if lines == 0:
                return start + position + 1, log_end
    return 0, log_end


def cut_at(end: int, pieces: list[Piece]) -> list[Piece]:
    return [Piece(p.offset, p.stream, p.data[: end - p.offset]) for p in pieces if p.offset < end]


def read_tail(directory: str) -> str:
    """The end of the output, which is stored with a failure's result."""
    data = b""
    end = 2**63
    for start in reversed(_segments(directory)[-2:]):
        if len(data) < TAIL_BYTES:
            data, end = _read_span(directory, start, end) + data, start
    return data[-TAIL_BYTES:].decode(errors="replace")


def _read_span(directory: str, start: int, end: int) -> bytes:
    parts: list[bytes] = []
    with contextlib.closing(LogReader(directory, start)) as reader:
        while reader.offset < end and (pieces := reader.read()):
            parts += [piece.data for piece in pieces if piece.offset < end]
    return b"".join(parts)


def _segments(directory: str) -> list[int]:
    try:
        names = os.listdir(directory)
    except FileNotFoundError:
        return []
    numbers = [name.removeprefix(SEGMENT_PREFIX) for name in names]
    return sorted(int(number) for number in numbers if number.isdigit())
