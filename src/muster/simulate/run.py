"""Places a scenario's work: by priority, then in input order. Nothing ends."""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, NamedTuple

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from muster.kube.amounts import PODS
from muster.model.node import CORES, PORTS
from muster.model.wire.attempts import Grant
from muster.model.zones import Aligned
from muster.scheduler import gang
from muster.scheduler.engine import Engine
from muster.scheduler.hardware import kubelet
from muster.simulate.scenario import UNLIMITED_PODS, Work

_NOTHING = Grant(0)


class Placement(Struct, gc=False):
    namespace: str
    name: str
    index: int
    node: str | None
    gpus: list[dict[str, Any]]
    cpu_ids: tuple[int, ...]
    numa_nodes: tuple[int, ...]
    reason: str | None
    message: str
    feasible: list[str] | UnsetType = UNSET


@dataclass(slots=True)
class Outcome:
    """Where one piece of work went. Once an instance does not fit, the rest are not tried."""

    work: Work
    nodes: list[str]
    unplaced: tuple[str, str] | None = None  # A reason and a message.
    feasible: list[str] | UnsetType = UNSET
    grants: list[Grant] = field(default_factory=list)  # For each node, where the fit is exact.

    def placements(self) -> Iterator[Placement]:
        work = self.work
        nodes, grants = chain(self.nodes, repeat(None)), chain(self.grants, repeat(_NOTHING))
        for index, node, grant in zip(work.indexes, nodes, grants, strict=False):
            reason, message = self.unplaced if node is None and self.unplaced else (None, "")
            exact = ([share.for_json() for share in grant.gpus], grant.cpu_ids, grant.numa_nodes)
            yield Placement(
                work.namespace, work.name, index, node, *exact, reason, message, self.feasible
            )


class Use(NamedTuple):
    used: int
    total: int


def place(engine: Engine, work: list[Work]) -> tuple[list[Outcome], float]:
    """Places all the work. Returns the outcomes in input order, and the seconds that it took."""
    outcomes = [Outcome(piece, [], piece.held) for piece in work]
    in_turn = sorted((o for o in outcomes if not o.unplaced), key=lambda o: -o.work.priority)
    began = time.perf_counter()
    for outcome in in_turn:
        _place(engine, outcome)
    return outcomes, time.perf_counter() - began


def _place(engine: Engine, outcome: Outcome) -> None:
    work, request = outcome.work, outcome.work.request
    exact, aligned = request.shape.needs_exact_fit, request.shape.aligned
    avoid: Collection[str] = ()
    if work.is_gang:
        members = [request] * len(work.indexes)
        engine.add_to_mix(request, len(members))
        _, room, avoid = gang.fit(engine, members)
        if room < len(members):
            outcome.unplaced = gang.lack_of_room(engine, members, room) or _why_not(engine, work)
            return
    for _ in work.indexes:
        if exact and not work.is_gang:
            engine.add_to_mix(request)  # As it arrives: the GPU mix knows nothing in advance.
        if (node := engine.choose(request, avoid)) is None:
            outcome.unplaced = _why_not(engine, work)
            return
        grant = engine.grant_on(node, request) if exact else None
        engine.charge(node, request, grant)
        if aligned and (zones := _admit(engine, node, aligned)):
            grant = replace(grant or _NOTHING, numa_nodes=zones)
        if grant or aligned:
            outcome.grants.append(grant or _NOTHING)
        outcome.nodes.append(node)


def find_feasible(engine: Engine, work: list[Work]) -> tuple[list[Outcome], float]:
    began = time.perf_counter()
    outcomes = []
    for piece in work:
        nodes = sorted(engine.feasible(piece.request))
        unplaced = piece.held or (None if nodes else _why_not(engine, piece))
        outcomes.append(Outcome(piece, [], unplaced, nodes))
    return outcomes, time.perf_counter() - began


def use_of(engine: Engine) -> dict[str, Use]:
    table, use = engine.table, {}
    for resource in sorted(table.total.keys() - {PORTS}):
        total = sum(table.total[resource].tolist())
        used = total - sum(table.free[resource].tolist())
        dull = (resource == PODS and total >= UNLIMITED_PODS) or (resource == CORES and not used)
        if (total or used) and not dull:
            use[resource] = Use(used, total)
    return use


def _admit(engine: Engine, node: str, aligned: Aligned) -> tuple[int, ...]:
    """Plays the node's kubelet, and returns the NUMA nodes that it would choose."""
    zones = engine.zones_of(node)
    if zones is None or zones.policy == "none":
        return ()
    if isinstance(outcome := kubelet.admit(zones, aligned), str):
        return ()
    engine.set_zones(node, kubelet.after(zones, outcome))
    return tuple(sorted({zones.ids[zone] for mask in outcome.masks for zone in mask}))


def _why_not(engine: Engine, work: Work) -> tuple[str, str]:
    refusal = engine.explain(work.request)
    return refusal.reason, refusal.message
