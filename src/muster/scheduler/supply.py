"""Things that pods claim one by one, which the table cannot count: devices and free volumes.

A *supply* keeps those things, and judges a `Need` against one node at a time. Its verdicts are kept
in columns, so that rules read them as they read the table. The supply says which rows it has
changed, and only those are judged again.
"""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from muster.scheduler.table import Column, NodeTable, NodeTraits

Undo = Callable[[], None]
_MOST_KEPT = 256  # Needs whose verdicts are kept.
_LONGEST_JOURNAL = 50_000


class Verdict(NamedTuple):
    room: int  # An upper bound on how many such pods the node could serve. With 0, not even one.
    points: float = 0.0
    lack: str = ""  # In words that can follow "3 nodes with".
    shortfall: float = 1.0  # From 0 to 1: how far it is from serving one.


_VERDICT = np.dtype([("room", "i4"), ("points", "f4"), ("lack", "O"), ("shortfall", "f4")])


class _Kept:
    def __init__(self, table: NodeTable, changes: int) -> None:
        self.verdicts: Column = np.zeros(table.capacity, _VERDICT)
        self.is_stale: Column = np.ones(table.capacity, bool)
        self.changes = changes
        self.traits_generation = table.traits_generation


class Supply(ABC):
    def __init__(self, table: NodeTable, name: str) -> None:
        self.name = name
        self.table = table
        table.supplies[name] = self
        self._kept: OrderedDict[tuple[Hashable, bool], _Kept] = OrderedDict()
        # A trial winds the table's journal back, and the verdicts here outlive trials.
        self._journal: list[int] = []
        self._changes = 0

    @abstractmethod
    def judge(self, wanted: Any, node: NodeTraits, if_empty: bool) -> Verdict:
        """Whether the node can serve it now or, with `if_empty`, if nothing were taken."""

    @abstractmethod
    def take(self, wanted: Any, node: NodeTraits) -> Undo:
        """Sets aside what would serve it there, in a trial or a simulation."""

    def give_back(self, held: Any) -> Undo:
        """Frees what a pod holds, in a trial of its ending. By default nothing comes free."""
        return lambda: None

    def note_change(self, rows: Iterable[int], *, is_relief: bool = True) -> None:
        """Notes that verdicts on these rows may differ now. A relief may let waiting work fit."""
        for row in rows:
            self._journal.append(row)
            self._changes += 1
            self.table.touch(row, is_relief=is_relief)
        if len(self._journal) > _LONGEST_JOURNAL:
            del self._journal[: -_LONGEST_JOURNAL // 2]

    def verdicts(self, wanted: Hashable, rows: slice | Column | int, if_empty: bool) -> Any:
        """The verdicts on those rows, with the fields of `Verdict` by name."""
        kept, table = self._brought_up_to_date((wanted, if_empty)), self.table
        if kept.is_stale[rows].any():
            asked = np.atleast_1d(np.arange(table.capacity)[rows])
            for row in asked[kept.is_stale[asked]].tolist():
                is_there = table.present[row]
                verdict = self.judge(wanted, table.nodes[row], if_empty) if is_there else Verdict(0)
                kept.verdicts[row] = verdict
            kept.is_stale[rows] = False
        return kept.verdicts[rows]

    def _brought_up_to_date(self, key: tuple[Hashable, bool]) -> _Kept:
        kept, table = self._kept.pop(key, None), self.table
        missed = self._changes - kept.changes if kept else 0
        if kept is None or len(kept.verdicts) != table.capacity or missed > len(self._journal):
            kept = _Kept(table, self._changes)
        elif missed:
            kept.is_stale[self._journal[-missed:]] = True
        if kept.traits_generation != table.traits_generation:
            kept.is_stale[: len(table.nodes)] |= (
                np.array(table.report_stamps) > kept.traits_generation
            )
        kept.changes, kept.traits_generation = self._changes, table.traits_generation
        self._kept[key] = kept
        if len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)
        return kept
