"""The store in one SQLite file. Its header holds the format's id and version."""

import sqlite3
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from muster.errors import Unavailable
from muster.home import sync_directory
from muster.model.records import Changes
from muster.store.base import PAGE_ROWS, DamagedStore, Format, Row, Store, writes_of

_SCHEMA = """
CREATE TABLE records (
    tbl TEXT NOT NULL, key TEXT NOT NULL, body BLOB NOT NULL, PRIMARY KEY (tbl, key)
) WITHOUT ROWID
"""
_PUT = "INSERT OR REPLACE INTO records VALUES {}"
_DELETE = """
DELETE FROM records WHERE (tbl, key) IN (
    SELECT tbl, key FROM (VALUES {}) CROSS JOIN records
    ON tbl = column1 AND key >= column2 AND key < column3
)
"""
# A row beyond a quarter of a page takes a further page, and an attempt is 1 to 2 KB.
PAGE_BYTES = 8192
_MOST_ROWS = 2048  # In one statement.
_DISK_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY")


class SqliteStore(Store):
    def __init__(self, path: Path, format: Format, log_bytes: int = 2**20) -> None:
        """`log_bytes` is how far the write-ahead log grows before it is copied into the file."""
        self.name, self.version, self._path = str(path), format.version, path
        with self._translated("open"):
            if not path.exists():
                _create(path, format)
            version = self._inspect(format)
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            # Under load each commit touches hundreds of pages, many of them again and again.
            self._db.execute(f"PRAGMA cache_size = -{log_bytes * 4 // 3 // 1024}")
            self._db.execute(f"PRAGMA wal_autocheckpoint = {log_bytes // PAGE_BYTES}")
            self._db.execute(f"PRAGMA journal_size_limit = {log_bytes * 4 // 3}")
            for number, migrate in enumerate(format.migrations[version - 1 :], start=version + 1):
                with self._transaction():
                    self._apply(migrate(self))
                    self._db.execute(f"PRAGMA user_version = {number}")

    def commit(self, changes: Changes) -> None:
        if changes:
            with self._translated("write"), self._transaction():
                self._apply(changes)

    def rows(
        self, table: str, start: str, end: str, limit: int, *, backwards: bool = False
    ) -> list[tuple[str, bytes]]:
        with self._translated("read"):
            return self._db.execute(
                "SELECT key, body FROM records WHERE tbl = ? AND key >= ? AND key < ? "
                f"ORDER BY key {'DESC' if backwards else 'ASC'} LIMIT ?",
                (table, start, end, limit),
            ).fetchall()

    def snapshot(self) -> Generator[list[Row]]:
        with self._translated("read"), closing(self._connect_read_only()) as db:
            cursor = db.execute("SELECT tbl, key, body FROM records")
            while page := cursor.fetchmany(PAGE_ROWS):
                yield page

    def load(self, version: int, pages: Iterable[list[Row]]) -> None:
        with self._translated("write"), self._transaction():
            self._db.execute("DELETE FROM records")
            self._db.execute(f"PRAGMA user_version = {version:d}")
            for page in pages:
                self._execute_for(_PUT, page)

    def checkpoint(self) -> None:
        """Copies the log into the file, so that the log can start over."""
        with self._translated("write"):
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        self._db.close()

    def _connect_read_only(self) -> sqlite3.Connection:
        uri = f"{self._path.absolute().as_uri()}?mode=ro"
        return sqlite3.connect(uri, uri=True, check_same_thread=False)

    def _inspect(self, format: Format) -> int:
        """Checks the file and returns its version. Read-only, as even a close can rewrite it."""
        with closing(self._connect_read_only()) as db:
            (application_id,) = db.execute("PRAGMA application_id").fetchone()
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if application_id != format.application_id or version < 1:
                raise DamagedStore(self.name, f"it is not {format.name}")
            format.check_version(self.name, version)
            (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise DamagedStore(self.name, verdict.splitlines()[-1])
            return int(version)

    def _apply(self, changes: Changes) -> None:
        puts, spans = writes_of(changes)
        self._execute_for(_PUT, puts)
        self._execute_for(_DELETE, spans)

    def _execute_for(self, statement: str, triples: Sequence[tuple[str, str, object]]) -> None:
        """Runs `statement` for many rows at a time, as many as this SQLite has variables for.

        After each statement this thread must win the GIL back from a busy loop, so few are better.
        The numbers of rows are powers of two, so that few statements need preparing.
        """
        most = min(self._db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // 3, _MOST_ROWS)
        done = 0
        while left := len(triples) - done:
            size = 1 << (min(left, most).bit_length() - 1)
            values = list(chain.from_iterable(triples[done : done + size]))
            self._db.execute(statement.format(",".join(["(?,?,?)"] * size)), values)
            done += size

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
            message = f"cannot {verb} {self.name}: {error}."
            name = getattr(error, "sqlite_errorname", "")  # Python's own errors have none.
            if isinstance(error, OSError) or name.startswith(_DISK_ERRORS):
                message += " Check that disk's free space and health."
            raise Unavailable("store_failed", message) from None
        except sqlite3.DatabaseError as error:
            raise DamagedStore(self.name, str(error)) from None


def _create(path: Path, format: Format) -> None:
    """Makes an empty store. It appears whole or not at all, so an empty file means damage."""
    draft = path.with_name(path.name + ".new")
    # SQLite would replay a log left by a store that was moved away into the new one.
    for leftover in (draft, Path(f"{path}-wal"), Path(f"{path}-shm")):
        leftover.unlink(missing_ok=True)
    draft.touch(0o600)
    with closing(sqlite3.connect(draft, isolation_level=None)) as db:
        db.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        db.execute(f"PRAGMA application_id = {format.application_id}")
        db.execute(f"PRAGMA user_version = {format.version}")
        db.execute(_SCHEMA)
    draft.rename(path)
    sync_directory(str(path.parent))
