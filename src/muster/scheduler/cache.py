"""The equivalence cache: each shape's score on every node.

Nobody invalidates it. An entry remembers the generation that it reflects, and when it is next used
it recomputes just the rows that were stamped since.
"""

from collections import OrderedDict
from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from muster.model.decisions import Refusal, ScorePart
from muster.model.request import Request, Shape
from muster.scheduler.rules import hardware, kube, node
from muster.scheduler.rules.base import NODE_RULES, UNFIT, Filter, Policy, Score
from muster.scheduler.rules.inputs import ALL, OneRow, Rows, Traits, Usage, Values
from muster.scheduler.table import Column, NodeTable

# By module, so that the order of refusals does not depend on who imported which first.
_RULES = [k for m in (node, hardware, kube) for k in NODE_RULES if k.__module__ == m.__name__]
DEFAULT_BYTES = 64 * 1024 * 1024
_ENTRY_OVERHEAD_BYTES = 2048  # The shape, its rules and its refusal.
_MOST_SEEN_ONCE = 16_384
# Up to here, going row by row beats numpy's cost for each call.
_MOST_ROWS_ONE_BY_ONE = 6


class CacheCounts(Struct):
    hits: int = 0
    misses: int = 0
    repairs: int = 0  # Rows.
    evictions: int = 0


class Entry:
    def __init__(self, shape: Shape, policy: Policy, table: NodeTable) -> None:
        rules = [rule for kind in _RULES for rule in kind.of(shape, policy)]
        self.filters = [rule for rule in rules if isinstance(rule, Filter)]
        self.scorers = [rule for rule in rules if isinstance(rule, Score)]
        self._usage_filters = [rule.passes for rule in self.filters if rule.reads_usage]
        self._usage_scorers = [rule.points for rule in self.scorers if rule.reads_usage]
        self._table = table
        self.generation = table.generation
        self._by_traits: Column = self._judge_traits(ALL)
        self.scores: Column = self._judge_usage(ALL)  # UNFIT where a filter refuses.
        self.fits_nowhere = False  # Set by whoever finds it so, and kept true by `repair`.
        self.parts: dict[tuple[int, int], list[ScorePart]] = {}  # By a row and its stamp.
        self.refusal: tuple[Request | bool, Refusal] | None = None  # As of `generation`.

    @property
    def size_bytes(self) -> int:
        return 2 * self.scores.nbytes + _ENTRY_OVERHEAD_BYTES

    def repair(self) -> int:
        """Recomputes the rows that changed since its generation, and returns how many."""
        table = self._table
        changed = table.changed_since(self.generation)
        spans: Iterable[Rows]
        if changed is None or len(changed) > table.capacity // 4 + 8:
            count, spans = len(table.nodes), [ALL]
        elif (count := len(distinct := set(changed))) <= _MOST_ROWS_ONE_BY_ONE:
            spans = distinct
        else:
            spans = [np.fromiter(distinct, np.intp, count)]
        has_new_traits = table.traits_generation > self.generation
        for rows in spans:
            if has_new_traits:
                self._by_traits[rows] = self._judge_traits(rows)
            scores = self._judge_row(rows) if type(rows) is int else self._judge_usage(rows)
            self.scores[rows] = scores
            if self.fits_nowhere and np.any(scores != UNFIT):
                self.fits_nowhere = False
        self.generation, self.refusal = table.generation, None
        return count

    def _judge_traits(self, rows: Rows) -> Values:
        nodes = Traits(self._table, rows)
        fits, points = nodes.present(), 0.0
        for rule in self.filters:
            if not rule.reads_usage and (verdict := rule.passes(nodes)) is not True:
                fits = fits & verdict
        for scorer in self.scorers:
            if not scorer.reads_usage:
                points = points + scorer.points(nodes)
        return np.where(fits, points, UNFIT)

    def _judge_row(self, row: int) -> Values:
        node, points = OneRow(self._table, row), self._by_traits.item(row)
        for passes in self._usage_filters:
            if not passes(node):
                return UNFIT
        for score in self._usage_scorers:
            points += score(node)
        return points

    def _judge_usage(self, rows: Rows) -> Values:
        nodes = Usage(self._table, rows)
        points = self._by_traits[rows]
        for score in self._usage_scorers:
            points = points + score(nodes)
        fits = None
        for passes in self._usage_filters:
            fits = passes(nodes) if fits is None else fits & passes(nodes)
        return points if fits is None else np.where(fits, points, UNFIT)


class ShapeCache:
    """Entries by shape, least recently used out first. A limit of zero keeps nothing."""

    def __init__(self, table: NodeTable, policy: Policy, limit_bytes: int) -> None:
        self.counts = CacheCounts()
        self.policy = policy
        self.limit_bytes = limit_bytes
        self.size_bytes = 0
        self._table = table
        self._capacity = table.capacity
        self._entries: OrderedDict[Shape, Entry] = OrderedDict()
        self._seen_once: set[int] = set()

    def __len__(self) -> int:
        return len(self._entries)

    def configure(self, policy: Policy) -> None:
        if policy != self.policy:
            self.policy = policy
            self._drop_all()

    def entry(self, shape: Shape) -> Entry:
        if self._capacity != self._table.capacity:
            self._drop_all()
        entry = self._entries.get(shape)
        if entry is None:
            return self._add(shape)
        self.counts.hits += 1
        self._entries.move_to_end(shape)
        if entry.generation != self._table.generation:
            self.counts.repairs += entry.repair()
        return entry

    def _add(self, shape: Shape) -> Entry:
        self.counts.misses += 1
        entry = Entry(shape, self.policy, self._table)
        if entry.size_bytes <= self.limit_bytes and self._admits(shape, entry):
            self._entries[shape] = entry
            self.size_bytes += entry.size_bytes
            while self.size_bytes > self.limit_bytes:
                self.size_bytes -= self._entries.popitem(last=False)[1].size_bytes
                self.counts.evictions += 1
        return entry

    def _admits(self, shape: Shape, entry: Entry) -> bool:
        """Whether to store it. A full cache wants a second sighting, to keep one-offs out."""
        if self.size_bytes + entry.size_bytes <= self.limit_bytes or hash(shape) in self._seen_once:
            return True
        if len(self._seen_once) == _MOST_SEEN_ONCE:
            self._seen_once.clear()
        self._seen_once.add(hash(shape))
        return False

    def _drop_all(self) -> None:
        self._entries.clear()
        self._capacity, self.size_bytes = self._table.capacity, 0
