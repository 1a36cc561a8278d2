"""Asks the engine where a pod, or a gang's starters, would go. Nothing is charged."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from muster.kube.core.pods import Pod
from muster.kube.core.view import ClusterView
from muster.kube.requests import orders_to_try
from muster.model.decisions import Decision
from muster.model.request import Request
from muster.model.selectors import NODE_NAME, Requirement, selector_of
from muster.scheduler import gang
from muster.scheduler.hardware import kubelet

_MOST_FIRST_NODES = 4
Places = dict[Pod, str]  # Nodes, in an order in which the pods fit there.


class GangFit(NamedTuple):
    places: Places  # For all or for none.
    room: int
    avoid: Collection[str] = ()


def without_zones(request: Request) -> Request:
    return Request(replace(request.shape, aligned=None), request.affinity)


def decide(view: ClusterView, pod: Pod, avoid: Collection[str]) -> Decision | None:
    decision = view.engine.decide(pod.wanted, avoid)
    if pod.aligned and view.topology.reports:
        _log_zones(view, pod, decision)
    return decision


def orders_of(view: ClusterView, pods: list[Pod]) -> Iterator[list[Pod]]:
    for order in orders_to_try(view.engine, [pod.wanted for pod in pods]):
        yield [pods[position] for position in order]


def fit_together(view: ClusterView, pods: list[Pod], avoid: Collection[str]) -> GangFit:
    room = gang.most_room(view.engine, [pod.wanted for pod in pods], avoid)
    if room == len(pods):
        room = 0
        for order, members in _ways_to_try(view, pods, avoid):
            fit = gang.fit(view.engine, members, avoid)
            if fit.places:
                nodes = (node for node, _ in fit.places)
                return GangFit(dict(zip(order, nodes, strict=True)), fit.room, fit.avoid)
            room = max(room, fit.room)
    for pod in {pod.aligned: pod for pod in pods if pod.aligned}.values():
        _note_refusal(view, pod)
    return GangFit({}, room)


def fit_at(view: ClusterView, places: Places, *, judges_zones: bool = True) -> Places:
    """The same places, in an order in which all the pods fit there. Empty if there is none."""
    engine = view.engine

    def takes(pod: Pod) -> bool:
        request = pod.wanted if judges_zones else without_zones(pod.wanted)
        return engine.fits_on(places[pod], request) and bool(engine.take(places[pod], request))

    for order in orders_of(view, list(places)):
        with engine.trial():
            if all(map(takes, order)):
                return {pod: places[pod] for pod in order}
    return {}


def _ways_to_try(
    view: ClusterView, pods: list[Pod], avoid: Collection[str]
) -> Iterator[tuple[list[Pod], list[Request]]]:
    """Members are placed greedily, so other orders, packing and first nodes are worth a trial."""
    orders = list(orders_of(view, pods))
    for order in orders:
        yield order, [pod.wanted for pod in order]
    members = [pod.wanted for pod in orders[0]]
    if any(member.shape.strategy == "spread" for member in members):
        members = [replace(m, shape=replace(m.shape, strategy="pack")) for m in members]
        yield orders[0], members
    # The first member to name a shared claim ties the others to its node. Try the roomiest.
    if pod := next(
        (p for p in orders[0] if p.wanted.shape.needs and _shares_a_claim(view, p)), None
    ):
        plain = Request(replace(pod.wanted.shape, needs=()))
        room = view.engine.room_by_row(plain, avoid) * (view.engine.room_by_row(pod.wanted) > 0)
        for row in (-room).argsort(kind="stable")[:_MOST_FIRST_NODES].tolist():
            if room[row]:
                there = (Requirement(NODE_NAME, "In", (view.engine.table.nodes[row].name,)),)
                nodes = tuple(selector_of(*each, *there) for each in pod.wanted.shape.nodes)
                first = replace(pod.wanted, shape=replace(pod.wanted.shape, nodes=nodes))
                order = [pod, *(other for other in orders[0] if other is not pod)]
                yield order, [first, *(other.wanted for other in order[1:])]


def _shares_a_claim(view: ClusterView, pod: Pod) -> bool:
    claims = ((tracker, key) for tracker in view.trackers for key in tracker.claims_of(pod.key))
    return any(len(tracker.users[key]) > 1 for tracker, key in claims)


def _note_refusal(view: ClusterView, pod: Pod) -> None:
    if aligned := pod.aligned:
        view.topology.note_refusal(lambda zones: bool(kubelet.refusal(zones, aligned)))


def _log_zones(view: ClusterView, pod: Pod, decision: Decision | None) -> None:
    fields = view.generations() | {"pod": pod.key}
    if decision is None:
        _note_refusal(view, pod)
        rules = view.engine.explain(pod.wanted).rules
        refused = sum(rule.nodes for rule in rules if rule.rule == "numa")
        return view.log("info", "topology filter", **fields, feasible=0, refused=refused)
    best = decision.candidates[0]
    points = sum(part.points for part in best.parts if part.rule == "numa_fit")
    view.log("info", "topology filter", **fields, feasible=decision.feasible)
    view.log("info", "topology score", **fields, node=best.node, points=points)
