"""What every store offers: tables from ordered keys to JSON records, changed in transactions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from muster.errors import MusterError
from muster.model.codec import decode
from muster.model.records import Changes

T = TypeVar("T")
LAST_KEY = "\x7f"  # Keys are printable ASCII, so this sorts after any of them.


class DamagedStore(MusterError):
    def __init__(self, name: str, problem: str) -> None:
        super().__init__(
            "store_damaged",
            f"{name} is damaged ({problem}) and was left untouched. Put back a copy of it, or "
            "move it away to start empty.",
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


class Store(ABC):
    """One thread at a time may use it. A failure to read or write raises `Unavailable`."""

    name: str

    @abstractmethod
    def commit(self, changes: Changes) -> None:
        """All of it or none, and on the disk when this returns."""

    @abstractmethod
    def rows(self, table: str, start: str, end: str, limit: int) -> list[tuple[str, bytes]]:
        """In order, the first rows with `start <= key < end`."""

    @abstractmethod
    def close(self) -> None: ...

    def get(self, table: str, key: str, kind: type[T]) -> T | None:
        for found, body in self.rows(table, key, LAST_KEY, 1):
            if found == key:
                return self._decode(table, key, body, kind)
        return None

    def require(self, table: str, key: str, kind: type[T]) -> T:
        record = self.get(table, key, kind)
        if record is None:
            raise DamagedStore(self.name, f"record {table}/{key} is missing")
        return record

    def scan(
        self, table: str, kind: type[T], start: str = "", end: str = LAST_KEY
    ) -> Iterator[tuple[str, T]]:
        while rows := self.rows(table, start, end, 500):
            for key, body in rows:
                yield key, self._decode(table, key, body, kind)
            start = key_after(rows[-1][0])

    def _decode(self, table: str, key: str, body: bytes, kind: type[T]) -> T:
        try:
            return decode(body, kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise DamagedStore(self.name, f"record {table}/{key}: {error}") from None


def key_after(key: str) -> str:
    return key + " "
