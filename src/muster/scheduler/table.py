"""The scheduler's view: a row a node, a numpy column a fact.

Every change takes the next generation and stamps its row with it. The journal lists the row of
each recent generation, so that "what changed since" costs no more than the changes.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]
Rows = slice | NDArray[np.intp] | int
ALL = slice(None)


class NodeTable:
    def __init__(self, generation: int = 0) -> None:
        self.names: list[str] = []
        self.rows: dict[str, int] = {}
        self.capacity = 0  # The length of every column. Rows past the last node are not `present`.
        self.present: Column = np.zeros(0, bool)
        self.open: Column = np.zeros(0, bool)
        self.total: dict[str, Column] = {}
        self.free: dict[str, Column] = {}
        self.per_unit: dict[str, Column] = {}  # 1 / total, or 0.
        self.zeros: Column = np.zeros(0, np.int64)  # Of a resource that no node has.
        self.generation = generation
        self.stamps: list[int] = []
        self._journal: list[int] = []

    def set_node(self, name: str, total: Mapping[str, int], is_open: bool) -> None:
        """Changes nothing, not even the generation, if the node is as described already."""
        row = self.rows.get(name)
        if row is None:
            row = self._add_row(name)
        elif self.open[row] == is_open and self.amounts(self.total, row) == _nonzero(total):
            return
        self.open[row] = is_open
        for resource in self.total.keys() | total.keys():
            self._add_resource(resource)
            amount = total.get(resource, 0)
            self.free[resource][row] += amount - self.total[resource][row]
            self.total[resource][row] = amount
            self.per_unit[resource][row] = 1 / amount if amount else 0
        self._stamp(row)

    def charge(self, row: int, amounts: Iterable[tuple[str, int]], sign: int) -> None:
        """Free may go below zero: a total can shrink under work that is running."""
        for resource, amount in amounts:
            if resource not in self.free:
                self._add_resource(resource)
            self.free[resource][row] -= sign * amount
        self._stamp(row)

    def changed_since(self, generation: int) -> list[int] | None:
        """Rows, perhaps repeated, or None if that is too long ago to know."""
        behind = self.generation - generation
        return (
            self._journal[len(self._journal) - behind :] if behind <= len(self._journal) else None
        )

    def bookmark(self) -> tuple[int, list[int], list[int]]:
        return self.generation, self.stamps.copy(), self._journal.copy()

    def rewind(self, bookmark: tuple[int, list[int], list[int]]) -> None:
        """For a caller that has undone every change since, so that none of them ever counted."""
        self.generation, self.stamps, self._journal = bookmark

    @staticmethod
    def amounts(columns: Mapping[str, Column], row: int) -> dict[str, int]:
        return _nonzero({resource: int(column[row]) for resource, column in columns.items()})

    def _stamp(self, row: int) -> None:
        self.generation += 1
        self.stamps[row] = self.generation
        self._journal.append(row)
        if len(self._journal) > 2 * self.capacity + 64:
            del self._journal[: self.capacity]

    def _add_row(self, name: str) -> int:
        row = self.rows[name] = len(self.names)
        self.names.append(name)
        self.stamps.append(0)
        if row == self.capacity:
            self._grow(row + row // 8 + 8)
        self.present[row] = True
        return row

    def _grow(self, capacity: int) -> None:
        def longer(column: Column) -> Column:
            return np.pad(column, (0, capacity - len(column)))

        self.capacity = capacity
        self.present, self.open = longer(self.present), longer(self.open)
        self.zeros = longer(self.zeros)
        for columns in (self.total, self.free, self.per_unit):
            columns.update({name: longer(column) for name, column in columns.items()})

    def _add_resource(self, resource: str) -> None:
        if resource not in self.total:
            self.total[resource] = self.zeros.copy()
            self.free[resource] = self.zeros.copy()
            self.per_unit[resource] = np.zeros(self.capacity)


def _nonzero(amounts: Mapping[str, int]) -> dict[str, int]:
    return {resource: amount for resource, amount in amounts.items() if amount}
