"""What every store offers: tables from ordered keys to JSON records, changed in transactions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from muster.errors import MusterError
from muster.model.codec import decode, encode
from muster.model.records import Changes

T = TypeVar("T")
LAST_KEY = "\x7f"  # Keys are printable ASCII, so this sorts after any of them.
PAGE_ROWS = 500
# How msgspec begins when a sound record has a key or a choice that this release does not.
_NEWER_RECORD_ERRORS = ("Object contains unknown field", "Invalid enum value")
Row = tuple[str, str, bytes]  # Table, key and JSON.
Span = tuple[str, str, str]  # A table, and the keys from one up to another.


class DamagedStore(MusterError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(
            "store_damaged",
            f"{name} is damaged ({problem}) and was left untouched. Move it away, and then put "
            "back a copy or a backup, or start empty.",
        )


class NewerStore(MusterError):
    def __init__(self, name: str, sign: str) -> None:
        super().__init__(
            "store_too_new",
            f"{name} is from a newer Muster ({sign}), and was left untouched. Upgrade this one.",
        )


@dataclass(frozen=True)
class Format:
    """A kind of store. Migration N reads version N and returns what makes it version N + 1."""

    name: str
    application_id: int
    migrations: Sequence[Callable[["Store"], Changes]] = ()

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def check_version(self, name: str, version: int) -> None:
        if version > self.version:
            raise MusterError(
                "store_too_new",
                f"{name} has format {version}, from a newer Muster, and was left untouched. "
                f"This one reads up to format {self.version}: upgrade it.",
            )


class Election(ABC):
    """Chooses the one server that may write to a store which several can reach."""

    leader_address: str | None = None  # As of the last `stand`.

    @abstractmethod
    def stand(self, address: str, at_least: int) -> int | None:
        """Tries to lead; call it every `POLL_S`. The winner gets a number above all before it."""

    @abstractmethod
    def renew(self) -> str:
        """Shows that the leader lives, every `POLL_S`, on any thread. Returns the introduction."""

    @abstractmethod
    def introduce(self, introduction: str) -> None:
        """Leaves a standby's note for the leader. The next overwrites it, so repeat until seen."""

    @abstractmethod
    def interrupt(self) -> None:
        """From any thread: makes every call fail, even one that waits for a frozen database."""


POLL_S = 0.25
SILENT_POLLS = 12  # After which a leader is deposed. Counted, so that no pause of ours counts.


class Store(ABC):
    """The tables. One thread at a time may use it. A failed read or write raises `Unavailable`."""

    name: str
    version: int  # Of its format. Only a leader migrates it.
    election: Election | None = None  # With none, whoever has the store open leads.

    @abstractmethod
    def commit(self, changes: Changes) -> None:
        """Writes all or nothing, and syncs it. Even an empty commit proves that we still lead."""

    @abstractmethod
    def rows(
        self, table: str, start: str, end: str, limit: int, *, backwards: bool = False
    ) -> list[tuple[str, bytes]]:
        """In order, the first rows with `start <= key < end`."""

    @abstractmethod
    def snapshot(self) -> Generator[list[Row]]:
        """Every row as of one moment, in pages. It has its own connection, for any thread."""

    @abstractmethod
    def load(self, version: int, pages: Iterable[list[Row]]) -> None:
        """Replaces every row, or none. The rows are migrated when the store is next opened."""

    @abstractmethod
    def close(self) -> None: ...

    def lack_of_room(self) -> str:
        """Says so if only a reserve is left, which new work must not use. Ask it now and then."""
        return ""

    def get(self, table: str, key: str, kind: type[T]) -> T | None:
        for found, body in self.rows(table, key, key_after(key), 1):
            if found == key:
                return self._decode(table, key, body, kind)
        return None

    def last_key(self, table: str, prefix: str) -> str | None:
        found = self.rows(table, prefix, prefix + LAST_KEY, 1, backwards=True)
        return found[0][0] if found else None

    def latest(self, table: str, kind: type[T], end: str, limit: int) -> list[T]:
        """The last `limit` records before the key `end`, in reverse order."""
        rows = self.rows(table, "", end, limit, backwards=True)
        return [self._decode(table, key, body, kind) for key, body in rows]

    def require(self, table: str, key: str, kind: type[T]) -> T:
        record = self.get(table, key, kind)
        if record is None:
            raise DamagedStore(self.name, f"record {table}/{key} is missing")
        return record

    def scan(
        self, table: str, kind: type[T], start: str = "", end: str = LAST_KEY
    ) -> Iterator[tuple[str, T]]:
        while rows := self.rows(table, start, end, PAGE_ROWS):
            for key, body in rows:
                yield key, self._decode(table, key, body, kind)
            if len(rows) < PAGE_ROWS:
                return
            start = key_after(rows[-1][0])

    def _decode(self, table: str, key: str, body: bytes, kind: type[T]) -> T:
        try:
            return decode(body, kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if str(error).startswith(_NEWER_RECORD_ERRORS):
                raise NewerStore(self.name, f"record {table}/{key}: {error}") from None
            raise DamagedStore(self.name, f"record {table}/{key}: {error}") from None


def key_after(key: str) -> str:
    return key + " "


def writes_of(changes: Changes) -> tuple[list[Row], list[Span]]:
    """What to put and what to delete. No row is in both, so they can go in any order."""
    puts: list[Row] = []
    spans = [(table, prefix, prefix + LAST_KEY) for table, prefix in changes.purges]
    purged: dict[tuple[str, int], set[str]] = {}
    for table, prefix in changes.purges:
        purged.setdefault((table, len(prefix)), set()).add(prefix)
    for (table, key), record in changes.records.items():
        if purged and any(t == table and key[:n] in each for (t, n), each in purged.items()):
            continue
        if record is None:
            spans.append((table, key, key_after(key)))
        else:
            puts.append((table, key, encode(record)))
    return puts, spans
