"""The node table: a row for each node, and a numpy column for each thing known of it.

Every change takes the next generation and stamps its row with it. The journal lists the row of
each recent generation, so that "what changed since" costs no more than the changes.

A node's *traits* are what it reports: its total, labels and taints, and whether it is open. Its
*usage* is what has been placed on it.
"""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from muster.model.hardware import WHOLE_CARD, Hardware
from muster.model.node import CORES, CPU, GPU, MEMORY
from muster.model.request import Shape
from muster.model.selectors import NODE_NAME, Taint
from muster.model.wire.attempts import Grant
from muster.model.zones import Zones
from muster.scheduler.hardware.machine import Machine, layout_of

if TYPE_CHECKING:
    from muster.scheduler.supply import Supply

Column = NDArray[Any]
PortKey = tuple[int, str, str | None]  # Number, protocol, and an address or None for all of them.
NO_HARDWARE = Hardware()


class NodeTraits(Struct, frozen=True):
    name: str
    total: Mapping[str, int]
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    connected: bool = True
    hardware: Hardware = NO_HARDWARE
    # Out of service for a while: no toleration opens it, and a spread does not wait for it.
    withdrawn: bool = False
    booked: Mapping[str, int] = {}  # By volumes and pending operations.
    kept: Mapping[tuple[str, str], int] = {}  # Reserved and not yet used, by user and resource.
    containers: bool = True
    lacks: tuple[str, ...] = ()  # The features that its agent is too old for.

    @property
    def only_counts_cards(self) -> bool:
        """Whether it has cards and lists none, so that they are granted by amount alone."""
        return not self.hardware.gpus and bool(self.total.get(GPU))

    def label(self, key: str) -> str | None:
        return self.name if key == NODE_NAME else self.labels.get(key)


def _domains_of(node: NodeTraits) -> object:
    return node.labels, node.taints, node.withdrawn


class Coded:
    """A column of values that repeat, as small numbers. Code 0 is `blank`."""

    def __init__(self, blank: Any, capacity: int) -> None:
        self.values = [blank]
        self.code_of = {blank: 0}
        self.codes: Column = np.zeros(capacity, np.intp)
        self.follows_rows = True  # Each row's code is its number plus one, as with host names.

    def set(self, row: int, value: Any) -> None:
        code = self.code_of.setdefault(value, len(self.values))
        if code == len(self.values):
            self.values.append(value)
        self.codes[row] = code
        self.follows_rows &= code == row + 1


class NodeTable:
    def __init__(self, generation: int = 0) -> None:
        self.nodes: list[NodeTraits] = []
        self.rows: dict[str, int] = {}  # A removed node keeps its row, in case it comes back.
        self.count = 0  # Of the nodes that are `present`.
        self.capacity = 0  # The length of every column. Rows past the last node are not `present`.
        self.present: Column = np.zeros(0, bool)
        self.connected: Column = np.zeros(0, bool)
        self.cordoned: Column = np.zeros(0, bool)
        self.withdrawn: Column = np.zeros(0, bool)
        self.containers: Column = np.zeros(0, bool)
        self.taints = Coded((), 0)
        self.lacks = Coded((), 0)
        self.layouts = Coded(layout_of(NO_HARDWARE, 0, 0), 0)
        self.cards: Column = np.zeros((0, 1), np.int16)  # What each card has free, most first.
        self.zones: Column = np.zeros(0, object)  # Of a kubelet, or None.
        self.total: dict[str, Column] = {}
        self.per_unit: dict[str, Column] = {}  # 1 / total, or 0.
        self.free: dict[str, Column] = {}
        # By user and resource. With no user, the sum for all of them.
        self.kept: dict[tuple[str, str], Column] = {}
        self.ports: dict[PortKey, Column] = {}  # How many hold it.
        self.zeros: Column = np.zeros(0, np.int64)  # For a resource or a port that no node has.
        self.supplies: dict[str, Supply] = {}

        self.generation = generation
        self.stamps: list[int] = []
        self.report_stamps: list[int] = []  # Each node's last change of traits.
        self.traits_generation = generation  # The last change of any traits.
        self.domains_generation = generation  # The last change to which nodes make which domains.
        self.relief_generation = generation  # The last change that was not a placement.
        self._journal: list[int] = []
        self._machines: dict[int, Machine] = {}
        self._labels: dict[str, Coded] = {}
        self._port_holders: Counter[PortKey] = Counter()

    def set_node(self, node: NodeTraits) -> bool:
        """Adds or updates a node. If nothing differs, returns False and takes no generation."""
        row = self.rows.get(node.name)
        before = None if row is None else self.nodes[row]
        if row is None:
            row = self._add_row(node)
        is_new = not self.present[row]
        if before == node and not is_new:
            return False
        self.count += is_new
        self.nodes[row], self.present[row], self.withdrawn[row] = node, True, node.withdrawn
        self.connected[row], self.cordoned[row] = node.connected, node.cordoned
        self.containers[row] = node.containers
        self.lacks.set(row, node.lacks)
        for resource in node.total.keys() | (before.total.keys() if before else ()):
            self._add_resource(resource)
            amount = node.total.get(resource, 0)
            self.free[resource][row] += amount - self.total[resource][row]
            self.total[resource][row] = amount
            self.per_unit[resource][row] = 1 / amount if amount else 0
        if before and (before.booked or before.kept):
            self._book(row, before, -1)
        if node.booked or node.kept:
            self._book(row, node, 1)
        if node.hardware != NO_HARDWARE or (before and before.hardware != NO_HARDWARE):
            self._set_hardware(row, node)
        self._stamp(row)
        self.report_stamps[row] = self.traits_generation = self.relief_generation = self.generation
        if before is None or is_new or _domains_of(before) != _domains_of(node):
            self.taints.set(row, node.taints)
            for key, column in self._labels.items():
                column.set(row, node.label(key))
            self.domains_generation = self.generation
        return True

    def set_zones(self, row: int, zones: Zones | None) -> bool:
        if self.zones[row] == zones:
            return False
        self.zones[row] = zones
        self.touch(row, is_relief=True)
        return True

    def touch(self, row: int, *, is_relief: bool) -> None:
        """Takes a generation for a change that the counted columns do not show."""
        self._stamp(row)
        if is_relief:
            self.relief_generation = self.generation

    def remove_node(self, name: str) -> None:
        """Marks a node as absent. What was charged to it stays until it is released."""
        self.set_node(NodeTraits(name, {}, connected=False, withdrawn=True))
        self.present[self.rows[name]] = False
        self.count -= 1

    def charge(self, row: int, shape: Shape, sign: int, grant: Grant | None = None) -> None:
        """Adds (1) or removes (-1) an instance. Free can be negative, since totals can shrink."""
        for resource, amount in shape.amounts:
            if resource not in self.free:
                self._add_resource(resource)
            self.free[resource][row] -= sign * amount
        if grant and shape.needs_exact_fit:
            if shape.cores:  # Their siblings, which the shape could not know of.
                self.free[CPU][row] -= sign * (grant.cpu_milli - dict(shape.amounts)[CPU])
            self.machine(row).hold(grant, sign)
            self._count_hardware(row)
        for port in shape.host_ports:
            for address in (port.address, None):
                self._count_port((port.number, port.protocol, address), row, sign)
        self._stamp(row)
        if sign < 0:
            self.relief_generation = self.generation

    def machine(self, row: int) -> Machine:
        """The row's cores and cards. Made on first use, since most work needs no exact fit."""
        if row not in self._machines:
            self._machines[row] = Machine(self.nodes[row].hardware, self.nodes[row].total)
        return self._machines[row]

    def note_change_elsewhere(self) -> None:
        """Takes a generation for something that is no node's, such as a namespace's labels."""
        self._journal.append(0)  # Repairing a row that has not changed does no harm.
        self.generation = self.relief_generation = self.generation + 1

    def label(self, key: str) -> Coded:
        """A label's column. Made on first use, so only labels that rules ask about have one."""
        if key not in self._labels:
            column = self._labels[key] = Coded(None, self.capacity)
            for row, node in enumerate(self.nodes):
                column.set(row, node.label(key))
        return self._labels[key]

    def changed_since(self, generation: int) -> list[int] | None:
        """The rows stamped since, perhaps repeated. None if the journal is too short to tell."""
        first = len(self._journal) - (self.generation - generation)
        return self._journal[first:] if first >= 0 else None

    def most_free(self, resource: str) -> int:
        """On any one node that is open."""
        is_open = self.connected & ~self.withdrawn
        return int(self.free.get(resource, self.zeros).max(initial=0, where=is_open))

    def bookmark(self) -> tuple[int, int, list[int], list[int]]:
        return self.generation, self.relief_generation, self.stamps.copy(), self._journal.copy()

    def rewind(self, bookmark: tuple[int, int, list[int], list[int]]) -> None:
        """Goes back to a bookmark's generation. The caller has undone every charge since."""
        self.generation, self.relief_generation, self.stamps, self._journal = bookmark

    def _book(self, row: int, node: NodeTraits, sign: int) -> None:
        for resource, amount in node.booked.items():
            self._add_resource(resource)
            self.free[resource][row] -= sign * amount
        for (user, resource), amount in node.kept.items():
            for key in ((user, resource), ("", resource)):
                if key not in self.kept:
                    self.kept[key] = self.zeros.copy()
                self.kept[key][row] += sign * amount

    def _set_hardware(self, row: int, node: NodeTraits) -> None:
        sizes = (node.total.get(CPU, 0), node.total.get(MEMORY, 0))
        self.layouts.set(row, layout_of(node.hardware, *sizes))
        if (more := len(node.hardware.gpus) - self.cards.shape[1]) > 0:
            self.cards = np.pad(self.cards, ((0, 0), (0, more)))
        if row in self._machines:
            self._machines[row].describe(node.hardware, node.total)
            self._count_hardware(row)
        else:
            self.cards[row] = 0
            if not node.only_counts_cards:
                self.cards[row, : node.total.get(GPU, 0) // WHOLE_CARD] = WHOLE_CARD

    def _count_hardware(self, row: int) -> None:
        """Recounts free cards and cores. Subtracting would go wrong once a held card fails."""
        machine = self._machines[row]
        if machine.hardware.gpus or self.cards[row, 0]:
            levels = sorted(map(machine.free_milli, machine.cards), reverse=True)
            self.cards[row] = levels + [0] * (self.cards.shape[1] - len(levels))
        if GPU in self.free and not self.nodes[row].only_counts_cards:
            self.free[GPU][row] = sum(map(machine.free_milli, machine.cards))
        if CORES in self.free:
            self.free[CORES][row] = sum([len(zone.cores) for zone in machine.zones.values()])

    def _stamp(self, row: int) -> None:
        self.generation = self.stamps[row] = self.generation + 1
        self._journal.append(row)
        if len(self._journal) > 2 * self.capacity + 64:
            del self._journal[: self.capacity]

    def _add_row(self, node: NodeTraits) -> int:
        row = self.rows[node.name] = len(self.nodes)
        self.nodes.append(node)
        self.stamps.append(0)
        self.report_stamps.append(0)
        if row == self.capacity:
            self._grow(row + row // 16 + 8)
        return row

    def _grow(self, capacity: int) -> None:
        def longer(column: Column) -> Column:
            return np.pad(column, (0, capacity - len(column)))

        self.capacity = capacity
        self.cards = np.pad(self.cards, ((0, capacity - len(self.cards)), (0, 0)))
        self.present, self.connected = longer(self.present), longer(self.connected)
        self.cordoned, self.withdrawn = longer(self.cordoned), longer(self.withdrawn)
        self.zeros, self.containers = longer(self.zeros), longer(self.containers)
        self.zones = np.concatenate([self.zones, np.full(capacity - len(self.zones), None)])
        for coded in (self.taints, self.lacks, self.layouts, *self._labels.values()):
            coded.codes = longer(coded.codes)
        for columns in (self.total, self.per_unit, self.free):
            columns.update({name: longer(column) for name, column in columns.items()})
        self.kept = {key: longer(column) for key, column in self.kept.items()}
        self.ports = {key: longer(column) for key, column in self.ports.items()}

    def _add_resource(self, resource: str) -> None:
        if resource not in self.total:
            self.total[resource] = self.zeros.copy()
            self.free[resource] = self.zeros.copy()
            self.per_unit[resource] = np.zeros(self.capacity)

    def _count_port(self, key: PortKey, row: int, sign: int) -> None:
        if key not in self.ports:
            self.ports[key] = np.zeros(self.capacity, np.int16)
        self.ports[key][row] += sign
        self._port_holders[key] += sign
        if not self._port_holders[key]:
            del self.ports[key], self._port_holders[key]
