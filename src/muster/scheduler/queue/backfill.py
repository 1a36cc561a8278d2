"""Backfill reservations: room that is kept for waiting work as it comes free.

A reservation names nodes and a start time, found by letting the *occupants* of those nodes reach
their time limits in a trial. It takes nothing from the table, and only closes its nodes to work
that would delay it. If it starts in an hour, a task limited to 30 minutes may still run there, and
so may one that fits in what it leaves spare. No node has two, so no two can wait for each other.
"""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from muster.model.hardware import WHOLE_CARD
from muster.model.node import CORES, CPU, GPU, MEMORY
from muster.model.request import Request, Shape
from muster.model.wire.attempts import Grant
from muster.scheduler.engine import Engine
from muster.scheduler.queue.fair_queue import NO_LIMIT, QueueClass
from muster.scheduler.rules.inputs import Usage
from muster.scheduler.table import NodeTable

REPLAN_S = 300.0
RESERVED_SHARE = 0.2  # Of the nodes, beyond which no more reservations are made,
FEWEST_RESERVATIONS = 3  # once there are this many.
MOST_NODES_TRIED = 100  # Beyond those that it needs.
Places = dict[str, list[dict[str, int]]]  # By node, what each instance will take there.


class Occupant(NamedTuple):
    node: str
    request: Request
    grant: Grant
    ends_at: float  # At the latest, if that is known.

    @property
    def amounts(self) -> dict[str, int]:
        return amounts_of(self.request, self.grant)


OccupantsOf = Callable[[str], Sequence[Occupant]]  # Those of a node that will end by themselves.


def amounts_of(request: Request, grant: Grant) -> dict[str, int]:
    return dict(request.shape.amounts) | ({CPU: grant.cpu_milli} if grant.cpu_ids else {})


@dataclass(eq=False)
class BackfillReservation:
    queue_class: QueueClass
    places: Places
    start_at: float  # `NO_LIMIT` if it waits for something that has no time limit.
    planned_at: float
    victims: list[tuple[str, str]] | None = None  # Nodes and attempts, if room is being made,
    wanted: int = 0  # and how many instances then waited for it.
    slack_s: float = 0.0  # Other work may end this long after `start_at`. See `order.slack_s`.
    generation: int = -1  # That it was planned at.
    _stamps: list[int] = field(default_factory=list)
    _spare: dict[str, tuple[int, dict[str, int]]] = field(default_factory=dict)

    def closed_to(
        self,
        other: QueueClass,
        now: float,
        table: NodeTable,
        occupants_of: OccupantsOf,
        among: Container[str] | None = None,
    ) -> list[str]:
        """Its nodes on which `other` would delay it. With `among`, others may be left out."""
        if other == self.queue_class or other.priority > self.queue_class.priority:
            return []
        if self.victims is None and other.service:
            return []
        if (
            self.victims is None
            and now + other.longest_s <= self.start_at + self.slack_s < NO_LIMIT
        ):
            return []
        shape, ours = other.request.shape, self.queue_class.request
        is_apart = ours.affinity.apart or other.request.affinity.apart
        clash = set(shape.host_ports) & set(ours.shape.host_ports)
        # In these cases, spare amounts do not show that the other would be out of its way.
        if clash or is_apart or ours.shape.numa == "single" or _share_a_supply(shape, ours.shape):
            return list(self.places)
        asked = {name: amount * other.together for name, amount in shape.amounts}
        if shape.gpus:
            asked[GPU] = shape.gpus * WHOLE_CARD * other.together
        return [
            node
            for node in self.places
            if among is None or node in among
            if (shape.aligned and ours.shape.aligned and _can_refuse(table, node))
            or _exceeds(asked, self._spare_on(node, table, occupants_of), table, node)
        ]

    def bring_forward(self, now: float, table: NodeTable, occupants_of: OccupantsOf) -> None:
        """Moves the start earlier if occupants have ended before their limits, as most do."""
        stamps = [table.stamps[table.rows[node]] for node in self.places]
        if stamps == self._stamps:
            return
        self._stamps, start_at = stamps, now
        for node, each in self.places.items():
            short = Counter(_total(each))
            short.subtract({name: int(table.free[name][table.rows[node]]) for name in short})
            for occupant in sorted(occupants_of(node), key=lambda o: o.ends_at):
                if +short:
                    short.subtract(occupant.amounts)
                    start_at = max(start_at, occupant.ends_at)
        if start_at < self.start_at:
            self.start_at = start_at
            self._spare.clear()

    def take_place(self, node: str) -> None:
        """Gives up one place, because an instance has started, on that node or elsewhere."""
        node = node if node in self.places else next(reversed(self.places))
        self.places[node].pop()
        self._spare.pop(node, None)
        if not self.places[node]:
            del self.places[node]

    def _spare_on(self, node: str, table: NodeTable, occupants_of: OccupantsOf) -> dict[str, int]:
        """What will be left over on the node when it starts, of each resource that it takes."""
        row = table.rows[node]
        if self._spare.get(node, (None,))[0] != table.stamps[row]:
            needed = _total(self.places[node])
            spare = {name: int(table.free[name][row]) - amount for name, amount in needed.items()}
            if GPU in spare and self.queue_class.request.shape.gpu_milli == WHOLE_CARD:
                spare[GPU] -= sum(int(level) % WHOLE_CARD for level in table.cards[row])
            for occupant in occupants_of(node):
                if occupant.ends_at <= self.start_at < NO_LIMIT:
                    for name, amount in occupant.amounts.items():
                        if name in spare and (name != GPU or amount >= WHOLE_CARD):
                            spare[name] += amount
            self._spare[node] = (table.stamps[row], spare)
        return self._spare[node][1]


def _total(amounts: Sequence[dict[str, int]]) -> dict[str, int]:
    if len(amounts) == 1:
        return amounts[0]
    return {name: sum(each.get(name, 0) for each in amounts) for name in set().union(*amounts)}


def may_add(others: Iterable[BackfillReservation], waiting: QueueClass, nodes: int) -> bool:
    """Whether a cluster of so many nodes can afford one more reservation."""
    peers = [other for other in others if other.queue_class.priority >= waiting.priority]
    taken = sum(len(peer.places) for peer in peers)
    return len(peers) < FEWEST_RESERVATIONS or taken < RESERVED_SHARE * nodes


def competes(
    table: NodeTable, waiting: QueueClass, nodes: Sequence[str], ahead: QueueClass
) -> bool:
    """Whether starting there would leave less of something that the one ahead is short of."""
    asked = dict(waiting.request.shape.amounts)
    is_plain = ahead.together == 1 and ahead.request.shape.numa != "single"
    if ahead.request.shape.aligned and any(_can_refuse(table, node) for node in nodes):
        is_plain = False
    if ahead.request.affinity.apart or _share_a_supply(waiting.request.shape, ahead.request.shape):
        return True
    return any(
        name not in (CPU, MEMORY)
        or not is_plain
        or any(table.free[name][table.rows[node]] - asked[name] < amount for node in nodes)
        for name, amount in ahead.request.shape.amounts
        if name in asked
    )


def _can_refuse(table: NodeTable, node: str) -> bool:
    """Whether its kubelet aligns pods. Spare amounts may then be in the wrong zone."""
    zones = table.zones[table.rows[node]]
    return bool(zones and zones.can_refuse)


def _share_a_supply(one: Shape, other: Shape) -> bool:
    return any(ours.supply == theirs.supply for ours in one.needs for theirs in other.needs)


def _exceeds(asked: dict[str, int], spare: dict[str, int], table: NodeTable, node: str) -> bool:
    if CORES in asked and CORES in table.total:  # Their siblings come too.
        row = table.rows[node]
        threads = asked[CORES] * table.total[CPU][row] * table.per_unit[CORES][row]
        asked = asked | {CPU: max(asked[CPU], int(threads))}
    return any(amount > spare.get(name, amount) for name, amount in asked.items())


def nearest_nodes(
    engine: Engine, queue_class: QueueClass, barred: Iterable[str], most: int | None = None
) -> dict[str, float]:
    """The nodes that could take it, each with how much of the request is not free, least first."""
    table = engine.table
    rows = np.array(engine.open_rows(queue_class.request), np.intp)
    lack = np.zeros(len(rows))
    for name, amount in queue_class.request.shape.amounts:
        lack += 1 - (table.free.get(name, table.zeros)[rows] / amount).clip(0, 1)
    for need in queue_class.request.shape.needs:
        verdicts = Usage(table, rows).verdicts(need)
        lack += verdicts["shortfall"] * (verdicts["room"] == 0)
    order, barred = np.argsort(lack, kind="stable"), {*barred, *queue_class.avoid}
    found = zip(rows[order].tolist(), lack[order].tolist(), strict=True)
    named = ((table.nodes[row].name, each) for row, each in found)
    return dict(islice((pair for pair in named if pair[0] not in barred), most))


def shortage(table: NodeTable, node: str, request: Request) -> dict[str, int]:
    row = table.rows[node]
    free = {name: int(table.free.get(name, table.zeros)[row]) for name, _ in request.shape.amounts}
    return {name: n - free[name] for name, n in request.shape.amounts if n > free[name]}


def covers(leaving: Iterable[Occupant], short: dict[str, int]) -> bool:
    amounts = [occupant.amounts for occupant in leaving]
    return all(sum(each.get(name, 0) for each in amounts) >= lack for name, lack in short.items())


def take_room(engine: Engine, request: Request, node: str, places: Places) -> None:
    """Charges an instance to the node and adds it to `places`. Call it in a trial."""
    places.setdefault(node, []).append(amounts_of(request, engine.take(node, request)))


def plan(
    engine: Engine,
    queue_class: QueueClass,
    nodes: Iterable[str],
    occupants_of: OccupantsOf,
    now: float,
    members: Mapping[Request, int] | None = None,
) -> BackfillReservation | None:
    """Plans a reservation by ending the work on `nodes`, earliest limit first, until it fits.

    `members` counts each kind of a gang whose members differ, the hardest first.
    """
    request, tried = queue_class.request, dict[str, Sequence[Occupant]]()
    left = dict(members or {request: queue_class.together})
    spare = dict.fromkeys(left, queue_class.together + MOST_NODES_TRIED)  # Nodes yet to be found.
    for node in nodes:
        occupants = occupants_of(node)
        for kind in spare:
            if spare[kind] and covers(occupants, shortage(engine.table, node, kind)):
                tried[node] = occupants
                spare[kind] -= 1
        if not any(spare.values()):
            break
    endings = sorted(chain.from_iterable(tried.values()), key=lambda o: o.ends_at)
    places: Places = {}

    def fill(node: str) -> bool:
        for kind in left:
            while left[kind] and not shortage(engine.table, node, kind):
                if not engine.fits_on(node, kind):
                    break
                take_room(engine, kind, node, places)
                left[kind] -= 1
        return not any(left.values())

    with engine.trial():
        if any(map(fill, tried)):
            return BackfillReservation(queue_class, places, now, now)
        for occupant in endings:
            engine.give_back(occupant.node, occupant.request, occupant.grant)
            if fill(occupant.node) or (request.affinity.spreads and any(map(fill, list(places)))):
                return BackfillReservation(queue_class, places, max(occupant.ends_at, now), now)
        # An end on one node may have opened another, such as the rest of its zone.
        if endings and any(map(fill, tried)):
            return BackfillReservation(queue_class, places, max(endings[-1].ends_at, now), now)
    return None
