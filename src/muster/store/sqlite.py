"""The store in one SQLite file. Its header holds the format's id and version."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from muster.errors import MusterError, Unavailable
from muster.model.codec import encode
from muster.model.records import Changes
from muster.store.base import LAST_KEY, DamagedStore, Format, Store

_SCHEMA = """
CREATE TABLE records (
    tbl TEXT NOT NULL, key TEXT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (tbl, key)
) WITHOUT ROWID
"""


class SqliteStore(Store):
    def __init__(self, path: Path, format: Format) -> None:
        self.name = str(path)
        with self._translated("open"):
            if not path.exists():
                _create(path, format)
            version = self._inspect(path, format)
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            for number, migrate in enumerate(format.migrations[version - 1 :], start=version + 1):
                with self._transaction():
                    self._apply(migrate(self))
                    self._db.execute(f"PRAGMA user_version = {number}")

    def commit(self, changes: Changes) -> None:
        with self._translated("write"), self._transaction():
            self._apply(changes)

    def rows(self, table: str, start: str, end: str, limit: int) -> list[tuple[str, bytes]]:
        with self._translated("read"):
            return self._db.execute(
                "SELECT key, body FROM records WHERE tbl = ? AND key >= ? AND key < ? "
                "ORDER BY key LIMIT ?",
                (table, start, end, limit),
            ).fetchall()

    def close(self) -> None:
        self._db.close()

    def _inspect(self, path: Path, format: Format) -> int:
        """Read-only, since even closing a writable connection can rewrite the file."""
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as db:
            (application_id,) = db.execute("PRAGMA application_id").fetchone()
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if application_id != format.application_id or version < 1:
                raise DamagedStore(self.name, f"it is not {format.name}")
            if version > format.version:
                raise MusterError(
                    "store_too_new",
                    f"{path} has format {version}, from a newer Muster, and was left untouched. "
                    f"This one reads up to format {format.version}: upgrade it.",
                )
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise DamagedStore(self.name, verdict.splitlines()[-1])
            return int(version)

    def _apply(self, changes: Changes) -> None:
        records = changes.records.items()
        self._db.executemany(
            "INSERT OR REPLACE INTO records VALUES (?, ?, ?)",
            [(*key, encode(record)) for key, record in records if record is not None],
        )
        self._db.executemany(
            "DELETE FROM records WHERE tbl = ? AND key = ?",
            [key for key, record in records if record is None],
        )
        for table, prefix in changes.purges:
            self._db.execute(
                "DELETE FROM records WHERE tbl = ? AND key >= ? AND key < ?",
                (table, prefix, prefix + LAST_KEY),
            )

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @contextmanager
    def _translated(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise Unavailable(
                "store_failed",
                f"cannot {verb} {self.name}: {error}. Check that disk's free space and health.",
            ) from None
        except sqlite3.DatabaseError as error:
            raise DamagedStore(self.name, str(error)) from None


def _create(path: Path, format: Format) -> None:
    """The file appears whole or not at all, so an empty one always means damage."""
    draft = path.with_name(path.name + ".new")
    # SQLite would replay a log left by a store that was moved away into the new one.
    for leftover in (draft, Path(f"{path}-wal"), Path(f"{path}-shm")):
        leftover.unlink(missing_ok=True)
    draft.touch(0o600)
    with closing(sqlite3.connect(draft, isolation_level=None)) as db:
        db.execute(f"PRAGMA application_id = {format.application_id}")
        db.execute(f"PRAGMA user_version = {format.version}")
        db.execute(_SCHEMA)
    draft.rename(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
