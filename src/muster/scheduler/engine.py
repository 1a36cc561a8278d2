"""Chooses a node for a shape, or says why there is none."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from msgspec import Struct

from muster.model.node import CPU, MEMORY
from muster.model.quantities import Cpu
from muster.model.shape import Shape
from muster.model.wording import about_size
from muster.scheduler.cache import UNFIT, ShapeCache
from muster.scheduler.table import NodeTable


class Refusal(Struct, frozen=True):
    never: bool  # No node could take it even if it were empty.
    message: str


class Engine:
    def __init__(self, generation: int = 0) -> None:
        self.table = NodeTable(generation)
        self._cache = ShapeCache(self.table)
        self._undo: list[tuple[str, Shape, int]] | None = None

    def set_node(self, name: str, total: Mapping[str, int], is_open: bool) -> None:
        self.table.set_node(name, total, is_open)

    def choose(self, shape: Shape, avoid: Collection[str] = ()) -> str | None:
        if not self.table.names:
            return None
        scores = self._cache.scores(shape)
        if avoid:
            scores = scores.copy()
            scores[[self.table.rows[name] for name in avoid]] = UNFIT
        row = int(scores.argmax())
        return None if scores[row] == UNFIT else self.table.names[row]

    def charge(self, node: str, shape: Shape, sign: int = 1) -> None:
        self.table.charge(self.table.rows[node], shape.amounts, sign)
        if self._undo is not None:
            self._undo.append((node, shape, -sign))

    def release(self, node: str, shape: Shape) -> None:
        self.charge(node, shape, -1)

    def explain(self, shape: Shape) -> Refusal:
        table = self.table
        if not table.names:
            return Refusal(True, "no node has joined the cluster")
        for columns, never, words in ((table.total, True, "has"), (table.free, False, "has free")):
            able = table.present if never else table.open
            if not able.any():
                return Refusal(False, "no node is connected")
            for resource, amount in shape.amounts:
                column = columns.get(resource, table.zeros)
                most = int(column[able].max())
                if most < amount:
                    need, have = _amount(resource, amount), _amount(resource, max(most, 0))
                    return Refusal(
                        never, f"needs {need} {resource}; the most a node {words} is {have}"
                    )
                able = able & (column >= amount)
        return Refusal(False, "")

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Charges and releases inside it leave no trace, not even in the generation."""
        bookmark, cache = self.table.bookmark(), self._cache
        undo: list[tuple[str, Shape, int]] = []
        self._cache, self._undo = ShapeCache(self.table), undo
        try:
            yield
        finally:
            self._cache, self._undo = cache, None
            for step in reversed(undo):
                self.charge(*step)
            self.table.rewind(bookmark)


def _amount(resource: str, amount: int) -> str:
    return (
        about_size(amount)
        if resource == MEMORY
        else str(Cpu(amount) if resource == CPU else amount)
    )
