"""What the parts are built from: tables and numbers that are read once, and written through."""

from collections import OrderedDict
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import Protocol, TypeVar

from muster.control.state.batch import Batch
from muster.model.records import Table

T = TypeVar("T")


class Records(Protocol):
    """The store, as far as the core reads it."""

    def get(self, table: str, key: str, kind: type[T]) -> T | None: ...
    def require(self, table: str, key: str, kind: type[T]) -> T: ...
    def last_key(self, table: str, prefix: str) -> str | None: ...
    def scan(
        self, table: str, kind: type[T], start: str = ..., end: str = ...
    ) -> Iterator[tuple[str, T]]: ...


class Registry(Mapping[str, T]):
    """A mapping that others read, at the speed of a dict, and that only its own methods change."""

    _items: dict[str, T]

    def __getitem__(self, key: str) -> T:
        return self._items[key]

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def get(self, key: str) -> T | None:  # type: ignore[override]
        return self._items.get(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def values(self) -> ValuesView[T]:
        return self._items.values()

    def items(self) -> ItemsView[str, T]:
        return self._items.items()


class StoredTable(Registry[T]):
    """A table of the store that is all in memory."""

    def __init__(self, table: Table, kind: type[T], records: Records, batch: Batch) -> None:
        self._items = OrderedDict(records.scan(table, kind))  # Its first is quick to remove.
        self._table, self._batch = table, batch

    def put(self, key: str, record: T) -> None:
        self._items[key] = record
        self._batch.changes.put(self._table, key, record)

    def drop(self, key: str) -> T | None:
        if (record := self._items.pop(key, None)) is not None:
            self._batch.changes.delete(self._table, key)
        return record


class StoredNumber:
    """A number in the table `meta`. Setting `value` stores it."""

    def __init__(self, key: str, records: Records, batch: Batch) -> None:
        self._value = records.get(Table.META, key, int) or 0
        self._key, self._batch = key, batch

    @property
    def value(self) -> int:
        return self._value

    @value.setter
    def value(self, number: int) -> None:
        if number != self._value:
            self._value = number
            self._batch.changes.put(Table.META, self._key, number)
