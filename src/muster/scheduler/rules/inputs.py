"""All that a rule can see of the nodes.

A view is of every row, of some, or of one, and gives columns or single values to match, so a rule
is written once for all three. A rule that is handed `Traits` cannot read usage, which is why the
cache need not run it again when work is placed.
"""

from typing import Any

import numpy as np

from muster.model.hardware import WHOLE_CARD
from muster.model.node import GPU
from muster.model.request import Need
from muster.model.selectors import Requirement, Selector, Taint
from muster.scheduler.hardware.machine import Layout
from muster.scheduler.table import Coded, Column, NodeTable, NodeTraits, PortKey

Rows = slice | Column | int
ALL = slice(None)
Values = Any  # A column, or for a view of one row a single value.


class Traits:
    __slots__ = ("_rows", "_table")

    def __init__(self, table: NodeTable, rows: Rows) -> None:
        self._table = table
        self._rows = rows

    @property
    def only(self) -> NodeTraits:
        """The node, in a view of one row."""
        assert isinstance(self._rows, int)
        return self._table.nodes[self._rows]

    def present(self) -> Values:
        return self._table.present[self._rows]

    def connected(self) -> Values:
        return self._table.connected[self._rows]

    def cordoned(self) -> Values:
        return self._table.cordoned[self._rows]

    def withdrawn(self) -> Values:
        return self._table.withdrawn[self._rows]

    def containers(self) -> Values:
        return self._table.containers[self._rows]

    def has_feature(self, feature: str) -> Values:
        column = self._table.lacks
        return self._by_code(column, [feature not in lacked for lacked in column.values])

    def total(self, resource: str) -> Values:
        return self._table.total.get(resource, self._table.zeros)[self._rows]

    def potential(self, resource: str) -> Values:
        """The total, with the cards that are out of use for now."""
        if resource != GPU:
            return self.total(resource)
        listed = self.by_layout(
            [len(layout.hardware.gpus) * WHOLE_CARD for layout in self.layouts()]
        )
        return np.maximum(self.total(GPU), listed)

    def per_unit(self, resource: str) -> Values:
        return self._table.per_unit.get(resource, self._table.zeros)[self._rows]

    def taint_sets(self) -> list[tuple[Taint, ...]]:
        return self._table.taints.values

    def by_taint_set(self, values: list[Any]) -> Values:
        """Turns one value for each of `taint_sets` into one for each node."""
        return self._by_code(self._table.taints, values)

    def layouts(self) -> list[Layout]:
        return self._table.layouts.values

    def layout_codes(self) -> Values:
        return self._table.layouts.codes[self._rows]

    def by_layout(self, values: list[Any]) -> Values:
        return self._by_code(self._table.layouts, values)

    def _by_code(self, column: Coded, values: list[Any]) -> Values:
        return values[0] if len(set(values)) == 1 else np.array(values)[column.codes[self._rows]]

    def match(self, selector: Selector) -> Values:
        verdict = self.present()
        for requirement in selector:
            verdict = verdict & self._meet(requirement)
        return verdict

    def _meet(self, requirement: Requirement) -> Values:
        label = self._table.label(requirement.key)
        if requirement.operator in ("In", "NotIn"):
            # Host names have as many values as there are nodes, so those are not gone through.
            verdicts = np.full(len(label.values), requirement.operator == "NotIn")
            named = [label.code_of[value] for value in requirement.values if value in label.code_of]
            verdicts[named] = requirement.operator == "In"
        else:
            verdicts = np.array([requirement.accepts(value) for value in label.values])
        return verdicts[label.codes[self._rows]]


class Usage(Traits):
    __slots__ = ()

    def pick(self, column: Column) -> Values:
        return column[self._rows]

    def free(self, resource: str) -> Values:
        return self._table.free.get(resource, self._table.zeros)[self._rows]

    def kept_from(self, user: str, resource: str) -> Values:
        """How much is reserved for other users and not in use by them."""
        table = self._table
        kept = table.kept.get(("", resource), table.zeros)[self._rows]
        return kept - table.kept.get((user, resource), table.zeros)[self._rows] if user else kept

    def cards(self) -> Values:
        """What each card has free, most first."""
        return self._table.cards[self._rows]

    def zones(self) -> Values:
        return self._table.zones[self._rows]

    def verdicts(self, need: Need, *, if_empty: bool = False) -> Values:
        """What its supply says of a need, with the fields of `supply.Verdict` by name."""
        return self._table.supplies[need.supply].verdicts(need.wanted, self._rows, if_empty)

    def whole_cards(self) -> Values:
        return (self.cards() == WHOLE_CARD).sum(axis=-1)

    def port_holders(self, key: PortKey) -> Values:
        return self._table.ports.get(key, self._table.zeros)[self._rows]


class OneRow(Usage):
    """For the hot paths: its amounts are Python's numbers, which are quicker than numpy's."""

    __slots__ = ()
    _rows: int

    def free(self, resource: str) -> Values:
        return self._table.free.get(resource, self._table.zeros).item(self._rows)

    def per_unit(self, resource: str) -> Values:
        return self._table.per_unit.get(resource, self._table.zeros).item(self._rows)
