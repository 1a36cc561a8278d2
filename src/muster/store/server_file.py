"""The server's store in SQLite, with two files beside it that guard against a bad disk.

`store.db.commits` is a copy of the store's count of its commits, written after each. SQLite takes
a damaged end of its log for a commit that never finished, and silently opens at an earlier one.
The copy then has the higher count.

`store.db.reserve` is room that is kept for when the disk is full. A commit that fails is tried
again with some of it, so that results are still recorded and jobs can be stopped and deleted.
"""

import contextlib
import errno
import os
import shutil
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from muster.errors import Unavailable
from muster.model.records import Changes, Table
from muster.store.base import Format
from muster.store.sqlite import PAGE_BYTES, SqliteStore

_LARGEST_RESERVE_BYTES = 64 * 2**20
_PIECES = 64  # Of the reserve, which is taken and given a piece at a time.


class ServerFile(SqliteStore):
    def __init__(self, path: Path, format: Format) -> None:
        self.name, self._is_full = str(path), False
        with self._translated("open"):
            self._reserve = _Reserve(f"{path}.reserve")
            self._witness = os.open(f"{path}.commits", os.O_RDWR | os.O_CREAT, 0o600)
            if not path.exists():
                os.ftruncate(self._witness, 0)
            # Read first, so that a server which commits meanwhile seems to have lost nothing.
            written = os.pread(self._witness, 12, 0)
            witnessed = int.from_bytes(written[:8])
            if written != _with_checksum(witnessed):  # It is new, or is itself damaged.
                witnessed = 0
        # Copying the log into the file can take as much room again, and that must be in reserve.
        log_bytes = self._reserve.wanted_bytes * 3 // 4
        self._with_reserve(partial(super().__init__, path, format, log_bytes))
        self._with_reserve(partial(self._compare_counts, witnessed))

    def commit(self, changes: Changes) -> None:
        if changes:
            self._with_reserve(partial(self._commit_as, self._commits + 1, changes))
            with contextlib.suppress(OSError):
                os.pwrite(self._witness, _with_checksum(self._commits), 0)
            if self._is_full:  # The log then needs no more room than it has.
                with contextlib.suppress(Unavailable):
                    self._with_reserve(self.checkpoint)

    def lack_of_room(self) -> str:
        with self._translated("read"):
            room_bytes = self._reserve.fill()
            # It takes more to end than to begin, so that it does not come and go.
            least_bytes = self._reserve.piece_bytes * (4 if self._is_full else 1)
            if room_bytes < least_bytes:  # What deleted jobs took is used again.
                room_bytes += self._db.execute("PRAGMA freelist_count").fetchone()[0] * PAGE_BYTES
        self._is_full = room_bytes < least_bytes
        return f"the server's disk is full ({self.name})" if self._is_full else ""

    def close(self) -> None:
        super().close()
        os.close(self._witness)
        self._reserve.close()

    def _compare_counts(self, witnessed: int) -> None:
        with self._translated("open"):
            self._db.execute("CREATE TABLE IF NOT EXISTS commits (count INTEGER NOT NULL)")
            self._commits: int = (
                self._db.execute("SELECT max(count) FROM commits").fetchone()[0] or 0
            )
        if self._commits < witnessed:
            note = Changes()
            note.put(Table.META, "lost_commits", witnessed - self._commits)
            self._commit_as(witnessed, note)

    def _commit_as(self, count: int, changes: Changes) -> None:
        with self._translated("write"), self._transaction():
            self._apply(changes)
            self._db.execute("REPLACE INTO commits (rowid, count) VALUES (1, ?)", (count,))
        self._commits = count

    def _with_reserve(self, write: Callable[[], None]) -> None:
        """Tries `write` with more and more of the reserve, since not all errors name a cause."""
        pieces = 1
        while True:
            try:
                return write()
            except Unavailable:
                if not self._reserve.give(pieces):
                    raise
                pieces *= 2


def _with_checksum(count: int) -> bytes:
    return count.to_bytes(8) + zlib.crc32(count.to_bytes(8)).to_bytes(4)


class _Reserve:
    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        disk_bytes = shutil.disk_usage(path).total
        self.wanted_bytes = min(disk_bytes // 8, _LARGEST_RESERVE_BYTES) or _LARGEST_RESERVE_BYTES
        self.piece_bytes = self.wanted_bytes // _PIECES

    def fill(self) -> int:
        """Takes what it lacks. Returns the disk's free bytes, or minus what it still lacks."""
        while (size := os.fstat(self._file).st_size) < self.wanted_bytes:
            try:
                os.posix_fallocate(self._file, size, self.piece_bytes)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    return size - self.wanted_bytes
                break  # This file system keeps no room.
        disk = os.fstatvfs(self._file)
        blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
        return blocks * disk.f_frsize if disk.f_blocks else self.wanted_bytes

    def give(self, pieces: int) -> bool:
        """Frees some of it. False if there was none."""
        try:
            size = os.fstat(self._file).st_size
            os.ftruncate(self._file, max(size - pieces * self.piece_bytes, 0))
        except OSError:
            return False
        return size > 0

    def close(self) -> None:
        os.close(self._file)
