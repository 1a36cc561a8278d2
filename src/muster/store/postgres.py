"""The store in a PostgreSQL database, which several servers can share.

The leader is whoever holds an advisory lock, so a killed one is replaced at once. It also counts up
in `muster_leader`, and a standby that sees the count stand still ends the leader's session. Each
write is one statement that checks the leader's number, and locks it until it commits.
"""

import os
import re
import socket
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from muster.errors import BadInput, Refused, Unavailable
from muster.model.records import Changes
from muster.store.base import (
    PAGE_ROWS,
    SILENT_POLLS,
    DamagedStore,
    Election,
    Format,
    Row,
    Store,
    writes_of,
)

_Connection = psycopg.Connection[tuple[Any, ...]]

# Keys are bytes, so that neither the database's encoding nor its collation matters.
_SCHEMA = """
CREATE TABLE muster_records (tbl bytea, key bytea, body bytea NOT NULL, PRIMARY KEY (tbl, key));
CREATE TABLE muster_leader (
    number bigint PRIMARY KEY, address text, renewals bigint NOT NULL, introduction text NOT NULL,
    application_id bigint NOT NULL, format integer NOT NULL
)
"""
_DEFAULTS = {
    "connect_timeout": 5,
    "target_session_attrs": "read-write",
    "application_name": "muster",
}
# A plan that is made while the table is empty is kept when it has millions of rows.
_SETTINGS = """
SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
SET enable_bitmapscan = off; SET jit = off; SET statement_timeout = 0;
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'
"""
_LOCK_KEY = "%(application)s, 'muster_leader'::regclass::oid::int"
_DEPOSE = """
SELECT pg_terminate_backend(pid) FROM pg_locks
WHERE locktype = 'advisory' AND granted AND objsubid = 2
    AND classid = %(application)s::oid AND objid = 'muster_leader'::regclass
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND (SELECT renewals FROM muster_leader) = %(renewals)s
"""
_TAKE_OVER = """
UPDATE muster_leader SET number = greatest(number + 1, %s), address = %s, renewals = renewals + 1,
    introduction = ''
RETURNING number, format
"""
_CONFIRM = "SELECT 1 FROM muster_leader WHERE number = %s"
_WRITE = """
WITH leader AS (SELECT FROM muster_leader WHERE number = %s FOR KEY SHARE),
put AS (
    INSERT INTO muster_records SELECT * FROM unnest(%b::bytea[], %b::bytea[], %b::bytea[])
    WHERE EXISTS (SELECT FROM leader)
    ON CONFLICT (tbl, key) DO UPDATE SET body = excluded.body
), deleted AS (
    DELETE FROM muster_records WHERE ctid = ANY (ARRAY(
        SELECT found.ctid FROM unnest(%b::bytea[], %b::bytea[], %b::bytea[]) span (tbl, low, high),
        LATERAL (
            SELECT ctid FROM muster_records
            WHERE tbl = span.tbl AND key >= span.low AND key < span.high OFFSET 0
        ) found
    )) AND EXISTS (SELECT FROM leader)
)
SELECT 1 FROM leader
"""


class PostgresStore(Store, Election):
    def __init__(self, url: str, format: Format) -> None:
        try:
            given = conninfo_to_dict(url)
        except psycopg.Error:  # Its words would quote the password.
            raise BadInput("--store: expected postgresql://USER@HOST:PORT/DATABASE") from None
        where = ":".join(str(given[key]) for key in ("host", "port") if key in given)
        self.name = f"PostgreSQL at {where or 'its default address'}/{given.get('dbname', '')}"
        # libpq ends the password at the first `/` or `@`, and takes its rest for the address.
        self._is_misread = "@" in re.sub(r"^\w+://([^/@]*@)?", "", url).partition("?")[0]
        if self._is_misread:
            self.name = "the PostgreSQL database of --store"
        self.election = self
        self._parameters: dict[str, Any] = _DEFAULTS | given
        self._format = format
        self._lock = {"application": format.application_id}
        self._number: int | None = None
        self._renewals_seen, self._silent_polls = -1, 0
        self._open: dict[_Connection, socket.socket] = {}
        try:
            with self._translated("open"):
                self._db, self._renewer = self._connect(), self._connect()
                self._renewer.execute("SET synchronous_commit = off")
                self._create_or_inspect()
        except BaseException:
            self.close()
            raise

    def commit(self, changes: Changes) -> None:
        puts, spans = writes_of(changes)
        with self._translated("write to"):
            if changes:
                columns = (self._number, *_columns(puts), *_columns(spans))
                self._check_leading(self._db.execute(_WRITE, columns).fetchone())
            else:
                self._check_leading(self._db.execute(_CONFIRM, [self._number]).fetchone())

    def rows(
        self, table: str, start: str, end: str, limit: int, *, backwards: bool = False
    ) -> list[tuple[str, bytes]]:
        with self._translated("read"):
            found = self._db.execute(
                "SELECT key, body FROM muster_records WHERE tbl = %b AND key >= %b AND key < %b "
                f"ORDER BY key {'DESC' if backwards else 'ASC'} LIMIT %s",
                (table.encode(), start.encode(), end.encode(), limit),
                binary=True,
            ).fetchall()
        return [(key.decode(), body) for key, body in found]

    def snapshot(self) -> Generator[list[Row]]:
        with self._translated("read"):
            db = self._connect()
            try:
                db.execute("BEGIN READ ONLY")
                db.execute("DECLARE everything CURSOR FOR SELECT * FROM muster_records")
                while page := db.execute(
                    f"FETCH {PAGE_ROWS} FROM everything", binary=True
                ).fetchall():
                    yield [(table.decode(), key.decode(), body) for table, key, body in page]
            finally:
                self._disconnect(db)

    def load(self, version: int, pages: Iterable[list[Row]]) -> None:
        with self._translated("write to"), self._db.transaction():
            if not self._try_lock():
                raise Refused(
                    "store_in_use", f"a server is using {self.name}. Stop them all first."
                )
            self._db.execute("LOCK TABLE muster_leader")  # A standby waits, and does not depose us.
            self._db.execute("UPDATE muster_leader SET format = %s", [version])
            self._db.execute("DELETE FROM muster_records")
            with self._db.cursor().copy("COPY muster_records FROM STDIN (FORMAT BINARY)") as copy:
                for page in pages:
                    for table, key, body in page:
                        copy.write_row((table.encode(), key.encode(), body))

    def close(self) -> None:
        for db in list(self._open):
            self._disconnect(db)

    def stand(self, address: str, at_least: int) -> int | None:
        with self._translated("reach"):
            if self._try_lock():
                number, version = self._fetch_row(_TAKE_OVER, [at_least, address])
                self._number = int(number)
                self._migrate(version)
                return self._number
            leader, renewals = self._fetch_row("SELECT address, renewals FROM muster_leader")
            self._silent_polls = self._silent_polls + 1 if renewals == self._renewals_seen else 0
            self._renewals_seen = renewals
            self.leader_address = leader if self._silent_polls < SILENT_POLLS // 3 else None
            if self._silent_polls >= SILENT_POLLS:
                self._db.execute(_DEPOSE, self._lock | {"renewals": renewals})
            return None

    def renew(self) -> str:
        with self._translated("reach"):
            row = self._renewer.execute(
                "UPDATE muster_leader SET renewals = renewals + 1 WHERE number = %s "
                "RETURNING introduction",
                [self._number],
            ).fetchone()
        return str(self._check_leading(row)[0])

    def introduce(self, introduction: str) -> None:
        with self._translated("reach"):
            self._db.execute("UPDATE muster_leader SET introduction = %s", [introduction])

    def interrupt(self) -> None:
        for duplicate in list(self._open.values()):
            with suppress(OSError):
                duplicate.shutdown(socket.SHUT_RDWR)

    def _connect(self) -> _Connection:
        db = psycopg.connect(**self._parameters, autocommit=True)
        self._open[db] = socket.socket(fileno=os.dup(db.fileno()))
        db.execute(_SETTINGS)
        return db

    def _disconnect(self, db: _Connection) -> None:
        if duplicate := self._open.pop(db, None):
            db.close()
            duplicate.close()

    def _create_or_inspect(self) -> None:
        format = self._format
        with self._db.transaction():
            # So that the lock is let go if we freeze.
            self._db.execute("SET LOCAL idle_in_transaction_session_timeout = '5s'")
            self._db.execute("SELECT pg_advisory_xact_lock(%(application)s, 0)", self._lock)
            if self._fetch_row("SELECT to_regclass('muster_leader')") == (None,):
                self._db.execute(_SCHEMA)
                self._db.execute(
                    "INSERT INTO muster_leader VALUES (0, NULL, 0, '', %s, %s)",
                    [format.application_id, format.version],
                )
        application_id, self.version = self._fetch_row(
            "SELECT application_id, format FROM muster_leader"
        )
        if application_id != format.application_id:
            raise DamagedStore(self.name, f"it is not {format.name}")
        format.check_version(self.name, self.version)

    def _migrate(self, version: int) -> None:
        self._format.check_version(self.name, version)
        for number, migrate in enumerate(self._format.migrations[version - 1 :], start=version + 1):
            with self._db.transaction():
                self._db.execute("LOCK TABLE muster_leader")  # As in `load`.
                self.commit(migrate(self))
                self._db.execute("UPDATE muster_leader SET format = %s", [number])
        self.version = self._format.version

    def _try_lock(self) -> bool:
        return bool(self._fetch_row(f"SELECT pg_try_advisory_lock({_LOCK_KEY})", self._lock)[0])

    def _fetch_row(self, query: str, parameters: Any = None) -> tuple[Any, ...]:
        if row := self._db.execute(query, parameters).fetchone():
            return row
        raise DamagedStore(self.name, "the table muster_leader is empty")

    def _check_leading(self, row: tuple[Any, ...] | None) -> tuple[Any, ...]:
        if row is None:
            raise Unavailable("no_leader", "this server is not the leader")
        return row

    @contextmanager
    def _translated(self, verb: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = str(error).partition("\n")[0].rpartition("failed: ")[2].strip(" .")
            if self._is_misread:
                cause = "its URL has a stray @; in a password, write / as %2F and @ as %40"
            elif isinstance(error, psycopg.errors.InsufficientPrivilege):
                cause += "; make its role the database's owner"
            raise Unavailable("store_failed", f"cannot {verb} {self.name}: {cause}.") from None


def _columns(triples: Sequence[tuple[str, str, str | bytes]]) -> list[list[bytes]]:
    return [
        [value.encode() if isinstance(value, str) else value for value in column]
        for column in (zip(*triples, strict=True) if triples else ((), (), ()))
    ]
