"""The nodes from which a volume or a device can be used."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

import numpy as np

from muster.model.request import AnyOf
from muster.model.selectors import NODE_NAME, Requirement
from muster.scheduler.rules.inputs import ALL, Traits
from muster.scheduler.rules.node import NodeLabels
from muster.scheduler.table import NodeTable, NodeTraits

Reach = tuple[AnyOf, ...]  # A node must match all of these, so the empty one is everywhere.
NOWHERE: Reach = ((),)
T = TypeVar("T", bound=Hashable)
_Label = tuple[str, str]


def only_at(node: str) -> Reach:
    return (((Requirement(NODE_NAME, "In", (node,)),),),)


def reaches(reach: Reach, node: NodeTraits) -> bool:
    return all(
        any(all(each.accepts(node.label(each.key)) for each in selector) for selector in any_of)
        for any_of in reach
    )


def rows_in(table: NodeTable, reach: Reach) -> list[int]:
    """The rows of the nodes that it reaches, and perhaps a few more."""
    labels = _one_of(reach)
    if labels is not None and all(key == NODE_NAME for key, _ in labels):
        return [table.rows[name] for _, name in labels if name in table.rows]
    verdict, nodes = table.present, Traits(table, ALL)
    for any_of in reach:
        verdict = verdict & NodeLabels(any_of).passes(nodes)
    rows: list[int] = np.flatnonzero(verdict).tolist()
    return rows


class ReachIndex(Generic[T]):
    """Finds the items that reach a node, without going through those of every other node."""

    def __init__(self) -> None:
        self._reach: dict[T, Reach] = {}
        self._by_label: dict[_Label | None, dict[T, None]] = {}
        self._keys: Counter[str] = Counter()

    def add(self, item: T, reach: Reach) -> None:
        self._reach[item] = reach
        for label in _one_of(reach) or (None,):
            self._by_label.setdefault(label, {})[item] = None
            self._keys.update(label[:1] if label else ())

    def remove(self, item: T) -> None:
        for label in _one_of(self._reach.pop(item)) or (None,):
            del self._by_label[label][item]
            if not self._by_label[label]:
                del self._by_label[label]
            self._keys -= Counter(label[:1] if label else ())

    def at(self, node: NodeTraits) -> Iterator[T]:
        labels = [(key, value) for key in self._keys if (value := node.label(key)) is not None]
        found = {item: None for label in (*labels, None) for item in self._by_label.get(label, ())}
        return (item for item in found if reaches(self._reach[item], node))


def _one_of(reach: Reach) -> set[_Label] | None:
    """Labels of which every node in reach has one. None if there are no such."""
    labels: set[_Label] = set()
    for selector in reach[0] if reach else ((),):
        named = [each for each in selector if each.operator == "In"]
        if not named:
            return None
        labels |= {(named[0].key, value) for value in named[0].values}
    return labels
