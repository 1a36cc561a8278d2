"""Writes an attempt's output as a capped series of segments.

A segment `log.N` starts at byte N of the output, counting both streams. It is a run of frames:
the stream (1 or 2) in one byte, a length in four, and the data. Both streams share the files so
that their order is kept. Output that could not be written leaves a gap between two segments.

At the cap the oldest segment goes. A reader holds a shared lock on the segment that it is at, and
the job waits for it as it would for a pipe, but not for ever.
"""

import fcntl
import os
import time

SEGMENT_PREFIX = "log."
HEADER_BYTES = 5
LARGEST_FRAME_BYTES = 65536  # Of its data.
SEGMENTS = 32
READER_PATIENCE_S = 30.0
# `muster run` attaches just after the start, and must not find the beginning gone.
ATTACH_PATIENCE_S = 3.0


class LogWriter:
    def __init__(self, directory: str, cap_bytes: int, free_bytes: int = 0) -> None:
        """While its disk has less than `free_bytes`, the log is capped at what it has."""
        self._directory, self._free_bytes = directory, free_bytes
        self._most_segments = SEGMENTS
        self.offset = 0
        self.unwritten_bytes = 0
        self.segment_bytes = cap_bytes // SEGMENTS
        self._names: list[str] = []
        self._file = -1
        self._file_bytes = 0
        self._keep_all_until = time.monotonic() + ATTACH_PATIENCE_S
        self._waiting_since = 0.0

    def write(self, stream: int, data: bytes) -> None:
        frame = (stream << 32 | len(data)).to_bytes(HEADER_BYTES) + data
        try:
            has_room = self._file >= 0 and self._file_bytes + len(frame) <= self.segment_bytes
            if not (has_room and os.fstat(self._file).st_nlink):  # Someone may have removed it.
                self._start_segment()
            while frame:
                written = os.write(self._file, frame)
                self._file_bytes += written
                frame = frame[written:]
        except OSError:
            # A full disk must not stop the job. The loss is reported with its result.
            self.unwritten_bytes += len(data)
            self._end_segment()
        self.offset += len(data)

    def make_room(self) -> bool:
        """Removes old segments to stay under the cap. False while it must wait for a reader."""
        while len(self._names) >= self._most_segments:
            now = time.monotonic()
            if now < self._keep_all_until:
                return False
            self._waiting_since = self._waiting_since or now
            if not self._remove_oldest(now - self._waiting_since > READER_PATIENCE_S):
                return False
            self._waiting_since = 0.0
        return True

    def _remove_oldest(self, despite_readers: bool) -> bool:
        try:
            with open(self._names[0], "rb", buffering=0) as oldest:
                if not despite_readers:
                    fcntl.flock(oldest, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(self._names[0])
        except BlockingIOError:
            return False
        except OSError:
            pass  # Someone has removed it already.
        del self._names[0]
        return True

    def _start_segment(self) -> None:
        self._end_segment()
        if not os.access(self._directory, os.F_OK):
            os.makedirs(self._directory, 0o700)
        name = f"{self._directory}/{SEGMENT_PREFIX}{self.offset}"
        self._file = os.open(name, os.O_WRONLY | os.O_CREAT, 0o600)
        self._file_bytes = 0
        self._names.append(name)
        if len(self._names) > 2:
            disk = os.fstatvfs(self._file)
            is_tight = disk.f_bavail * disk.f_frsize < self._free_bytes
            self._most_segments = min(len(self._names), SEGMENTS) if is_tight else SEGMENTS

    def _end_segment(self) -> None:
        if self._file < 0:
            return
        try:
            os.close(self._file)
            if not self._file_bytes:
                os.unlink(self._names.pop())  # Empty files must not push real output out.
        except OSError:
            pass
        self._file = -1
