"""Each shape's score on every node, repaired by generation and never invalidated by hand."""

import numpy as np

from muster.model.node import CPU, MEMORY
from muster.model.shape import Shape
from muster.scheduler.table import ALL, Column, NodeTable, Rows

UNFIT = -np.inf
_MAX_SHAPES = 1024


class ShapeCache:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._entries: dict[Shape, tuple[int, Column]] = {}

    def scores(self, shape: Shape) -> Column:
        table = self._table
        generation, scores = self._entries.pop(shape, (0, None))
        changed = table.changed_since(generation)
        if scores is None or changed is None or len(scores) != table.capacity:
            scores = evaluate(shape, table, ALL)
        elif changed:
            rows = np.array(changed)
            scores[rows] = evaluate(shape, table, rows)
        self._entries[shape] = (table.generation, scores)
        if len(self._entries) > _MAX_SHAPES:
            del self._entries[next(iter(self._entries))]
        return scores


def evaluate(shape: Shape, table: NodeTable, rows: Rows) -> Column:
    fits = table.open[rows]
    left_share = np.zeros(fits.shape)
    for resource, amount in shape.amounts:
        left = table.free.get(resource, table.zeros)[rows] - amount
        fits = fits & (left >= 0)
        if resource in (CPU, MEMORY) and resource in table.per_unit:
            left_share += left * table.per_unit[resource][rows]
    return np.where(fits, left_share if shape.strategy == "spread" else -left_share, UNFIT)
