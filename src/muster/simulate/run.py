"""Places a scenario's work: by priority, then in input order. Nothing ends."""

import time
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from muster.kube.amounts import PODS
from muster.kube.requests import orders_to_try
from muster.kube.translate import Held
from muster.model.node import CORES, PORTS
from muster.model.request import Attachment, Request
from muster.model.wire.attempts import Grant
from muster.model.wording import counted
from muster.scheduler import gang
from muster.scheduler.engine import Engine
from muster.scheduler.hardware import kubelet
from muster.simulate.claims import Claimant
from muster.simulate.pods import GANG_NOT_READY
from muster.simulate.scenario import UNLIMITED_PODS
from muster.simulate.work import NO_GRANT, Gang, Outcome, Work

Why = tuple[str, str]  # A reason and a message.
_ATTACHMENTS = Attachment("", 0).resource


class Use(NamedTuple):
    used: int
    total: int


def place(engine: Engine, work: list[Work]) -> tuple[list[Outcome], float]:
    """Places all the work. Returns the outcomes in input order, and the seconds that it took."""
    outcomes = [Outcome(piece, [], piece.held) for piece in work]
    in_turn = sorted((o for o in outcomes if not o.unplaced), key=lambda o: -o.work.priority)
    unstarted: dict[Gang, list[Outcome]] = {}
    for outcome in in_turn:
        if member := outcome.work.member:
            unstarted.setdefault(member.gang, []).append(outcome)
    began = time.perf_counter()
    for outcome in in_turn:
        if (member := outcome.work.member) and member.gang in unstarted:
            _start(engine, member.gang, unstarted.pop(member.gang))
        if not outcome.unplaced:
            _place(engine, outcome)
    return outcomes, time.perf_counter() - began


def find_feasible(engine: Engine, work: list[Work]) -> tuple[list[Outcome], float]:
    began = time.perf_counter()
    outcomes = []
    for piece in work:
        if isinstance(request := piece.request_at(piece.indexes.start), Held):
            outcomes.append(Outcome(piece, [], piece.held or request, []))
            continue
        nodes = sorted(engine.feasible(request))
        unplaced = piece.held or (None if nodes else _why_not(engine, request))
        outcomes.append(Outcome(piece, [], unplaced, nodes))
    return outcomes, time.perf_counter() - began


def use_of(engine: Engine) -> dict[str, Use]:
    table, use = engine.table, {}
    for resource in sorted(table.total.keys() - {PORTS}):
        total = sum(table.total[resource].tolist())
        used = total - sum(table.free[resource].tolist())
        dull = (resource == PODS and total >= UNLIMITED_PODS) or (resource == CORES and not used)
        if (total or used) and not (dull or resource.startswith(_ATTACHMENTS)):
            use[resource] = Use(used, total)
    return use


def _place(engine: Engine, outcome: Outcome) -> None:
    """Places, one by one, those of its instances that have no node yet."""
    work, source = outcome.work, outcome.work.request
    avoid: Collection[str] = ()
    if work.is_gang:
        assert isinstance(source, Request)
        members = [source] * len(work.indexes)
        engine.add_to_mix(source, len(members))
        _, room, avoid, _ = gang.fit(engine, members)
        if room < len(members):
            outcome.unplaced = gang.lack_of_room(engine, members, room) or _why_not(engine, source)
            return
    # For most work `take` is only a charge, and the grant that it makes would slow each placement.
    only_amounts = isinstance(source, Request) and not (
        source.shape.needs_exact_fit or source.shape.aligned
    )
    for index in work.indexes[len(outcome.nodes) :] if outcome.nodes else work.indexes:
        request = source.request_at(index) if isinstance(source, Claimant) else source
        if not isinstance(request, Request):
            outcome.unplaced = request
            return
        if request.shape.gpus and not work.is_gang:
            engine.add_to_mix(request)  # As it arrives: the GPU mix knows nothing in advance.
        if (node := engine.choose(request, avoid)) is None:
            outcome.unplaced = _why_not(engine, request)
            return
        if only_amounts:
            engine.charge(node, request)
            outcome.nodes.append(node)
        else:
            outcome.add(node, _take(engine, node, request))


def _start(engine: Engine, whole: Gang, outcomes: list[Outcome]) -> None:
    """Places the minimum of a PodGroup's members, or else gives all of them the reason why not."""
    if not whole.group.missing(whole.bound):
        return
    waiting: list[tuple[Outcome, Request]] = []
    for outcome in outcomes:
        for index in outcome.work.indexes:
            if isinstance(request := outcome.work.request_at(index), Held):
                outcome.unplaced = request
                break
            waiting.append((outcome, request))
    tasks = [outcome.work.member.task for outcome, _ in waiting if outcome.work.member]
    if starters := whole.group.starters(whole.bound, tasks):
        why = _place_together(engine, [waiting[position] for position in starters])
    else:
        more = counted(whole.group.missing([*whole.bound, *tasks]), "more pod")
        why = (GANG_NOT_READY, f"its PodGroup {whole.name} needs {more} that can be placed")
    for outcome in outcomes:
        outcome.unplaced = outcome.unplaced or why


def _place_together(engine: Engine, starters: list[tuple[Outcome, Request]]) -> Why | None:
    members, most = [request for _, request in starters], 0
    for request in members:
        engine.add_to_mix(request)
    for order in orders_to_try(engine, members):
        places, room, *_ = gang.fit(engine, [members[position] for position in order])
        if places:
            taken = {
                position: (node, _take(engine, node, members[position]))
                for position, (node, _) in zip(order, places, strict=True)
            }
            for position, (outcome, _) in enumerate(starters):
                outcome.add(*taken[position])
            return None
        most = max(most, room)
    reason, message = gang.lack_of_room(engine, members, most) or _why_not(engine, members[0])
    stuck = next((m for m in gang.kinds_of(engine, members) if not engine.choose(m)), None)
    if most and stuck:
        message += f"; one fits nowhere: {engine.explain(stuck).message}"
    return reason, message


def _take(engine: Engine, node: str, request: Request) -> Grant | None:
    """Gives an instance its room. Returns its cards, cores and NUMA nodes, if it asks for any.

    The engine can only guess at a pod's NUMA nodes. Here the order of arrival is known, so the
    kubelet's own choice takes the place of that guess.
    """
    shape = request.shape
    zones = engine.zones_of(node) if shape.aligned else None
    grant = engine.take(node, request)
    if not shape.needs_exact_fit:
        if not shape.aligned:
            return None
        grant = NO_GRANT
    if shape.aligned and zones and zones.policy != "none":
        if isinstance(admitted := kubelet.admit(zones, shape.aligned), str):
            engine.set_zones(node, zones)
            return grant
        engine.set_zones(node, kubelet.after(zones, admitted))
        if ids := sorted({zones.ids[zone] for mask in admitted.masks for zone in mask}):
            return replace(grant, numa_nodes=tuple(ids))
    return grant


def _why_not(engine: Engine, request: Request) -> Why:
    refusal = engine.explain(request)
    return refusal.reason, refusal.message
