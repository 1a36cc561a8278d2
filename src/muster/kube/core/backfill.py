"""Keeps small pods from passing a large pod or a gang for ever, with backfill reservations.

Before a pod takes anything that a sleeper ahead of it is short of, the sleeper reserves nodes
(`scheduler.queue.backfill`). Nothing is stored: the next leader makes the same reservations.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import islice

from msgspec.structs import replace

from muster.kube import groups
from muster.kube.core.pods import ENDED, LONG_AGO, Gang, Pod
from muster.kube.core.view import ClusterView
from muster.kube.translate import Held
from muster.model.request import Affinity, Request
from muster.model.states import Reason
from muster.model.wire.attempts import Grant
from muster.model.wording import about_time
from muster.scheduler import domains, gang
from muster.scheduler.hardware import kubelet
from muster.scheduler.queue import backfill
from muster.scheduler.queue.backfill import BackfillReservation, Occupant
from muster.scheduler.queue.fair_queue import NO_LIMIT, QueueClass
from muster.scheduler.queue.queue import QueueKey

_RETRY_S = 30.0  # After a plan that found no nodes.
_MOST_WATCHED = 20
_SERVICE_CONTROLLERS = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Node")
_MOST_NODES_READ = 1000  # By a plan, beyond those that it needs.


def closed_to(view: ClusterView, waiting: QueueClass) -> dict[str, BackfillReservation]:
    """The nodes where a class would delay a reservation, each with that reservation."""
    state, request = view.backfill, waiting.request
    if not state.reservations:
        return {}
    # Pods that differ only in their labels are many classes, and have one answer.
    alike = waiting._replace(request=Request(request.shape, Affinity(apart=request.affinity.apart)))
    if (key := (alike, waiting in state.reservations and waiting)) not in state.closed:
        occupants = partial(_occupants_of, view)
        state.closed[key] = {
            node: reservation
            for reservation in state.reservations.values()
            for node in reservation.closed_to(waiting, view.now, view.engine.table, occupants)
        }
    return state.closed[key]


def lets_pass(view: ClusterView, key: QueueKey, waiting: QueueClass, nodes: Sequence[str]) -> bool:
    """Whether work may start there. If not, a sleeper has just planned, so it must look again."""
    state = view.backfill
    if not view.queue.asleep or waiting.service or waiting in state.reservations:
        return True
    for their_key, ahead in _watched(view):
        if their_key > key:
            break
        if (
            _may_plan(view, ahead)
            and backfill.competes(view.engine.table, waiting, nodes, ahead)
            and backfill.may_add(state.reservations.values(), ahead, view.engine.table.count)
        ):
            _reserve(view, ahead)
            return False
    return True


def note_start(view: ClusterView, waiting: QueueClass, nodes: Sequence[str]) -> None:
    state = view.backfill
    if state.reservations:
        _drop(view, waiting)
        if any(node in other.places for other in state.reservations.values() for node in nodes):
            state.closed.clear()


def note_node_change(view: ClusterView, node: str) -> None:
    """Drops a reservation whose node may no longer suit it. The next passer renews it."""
    for waiting, reservation in list(view.backfill.reservations.items()):
        if node in reservation.places:
            _drop(view, waiting)


def review(view: ClusterView) -> None:
    """Drops the reservations that no longer serve or are old, and updates the rest."""
    state = view.backfill
    state.closed.clear()
    for waiting, reservation in list(state.reservations.items()):
        if not view.queue.head_of(waiting):
            _drop(view, waiting)
        elif view.now >= reservation.planned_at + backfill.REPLAN_S:
            for node in filter(None, map(view.nodes.get, reservation.places)):
                node.is_settled |= node.left_at < reservation.planned_at
            _reserve(view, waiting)
        else:
            reservation.bring_forward(view.now, view.engine.table, partial(_occupants_of, view))
    if len(state.planned_at) > 2 * _MOST_WATCHED:
        recent = view.now - _RETRY_S
        state.planned_at = {each: at for each, at in state.planned_at.items() if at > recent}


def in_the_way(view: ClusterView, waiting: QueueClass, members: list[Request]) -> Held | None:
    """Says whose reservation work that does not fit waits behind, if that is what it lacks."""
    closed, engine = closed_to(view, waiting), view.engine
    if not closed or gang.most_room(engine, members) < len(members):
        return None
    if len(members) == 1 and engine.choose(members[0], closed):
        return None
    node = engine.choose(members[0]) or ""
    node = node if node in closed else min(closed)
    reservation, whose = closed[node], "other work"
    if key := view.queue.head_of(reservation.queue_class):
        entry = view.queued[key]
        whose = entry.key if isinstance(entry, Pod) else f"the PodGroup {groups.title(entry.key)}"
    words = f"the room on {node} is reserved for {whose}"
    if view.now < reservation.start_at < NO_LIMIT:
        words += f", which needs it within {about_time(reservation.start_at - view.now)}"
        words += "; a pod whose activeDeadlineSeconds and grace period end sooner would start"
    return Held(Reason.RESERVED, words)


def _watched(view: ClusterView) -> list[tuple[QueueKey, QueueClass]]:
    """The sleepers that may get a reservation, in their order, and at most two alike."""
    state = view.backfill
    if state.watched is None:
        state.watched, alike = [], Counter[Hashable]()
        heads = ((view.queue.head_of(waiting), waiting) for waiting in view.queue.asleep)
        for key, waiting in sorted((key, waiting) for key, waiting in heads if key):
            if len(state.watched) < _MOST_WATCHED and waiting not in state.reservations:
                alike[kind := (waiting.request.shape, waiting.together)] += 1
                if alike[kind] <= 2 and not view.engine.explain(waiting.request).never:
                    state.watched.append((key, waiting))
    return state.watched


def _may_plan(view: ClusterView, waiting: QueueClass) -> bool:
    state = view.backfill
    is_due = view.now >= state.planned_at.get(waiting, LONG_AGO) + _RETRY_S
    return is_due and waiting in view.queue.asleep and waiting not in state.reservations


def _reserve(view: ClusterView, waiting: QueueClass) -> None:
    """Plans for a class. Its reservation replaces its last, and lower ones that share a node."""
    state, new = view.backfill, _forecast(view, waiting)
    view.searches += 1
    for other, reservation in list(state.reservations.items()):
        if other == waiting or (new and reservation.places.keys() & new.places.keys()):
            _drop(view, other)
    if new:
        state.reservations[waiting], state.watched = new, None
        state.closed.clear()
    else:
        state.planned_at[waiting] = view.now


def _drop(view: ClusterView, waiting: QueueClass) -> None:
    state = view.backfill
    if state.reservations.pop(waiting, None):
        state.has_changed, state.watched = True, None
        state.closed.clear()
        state.planned_at.clear()  # Its nodes may be what these searches lacked.
        view.hopeless = dict.fromkeys(view.hopeless, (LONG_AGO, -1))


def _forecast(view: ClusterView, waiting: QueueClass) -> BackfillReservation | None:
    """Works out where and when a class could start, if nothing else did. It changes nothing."""
    engine, reservations, key = view.engine, view.backfill.reservations, view.queue.head_of(waiting)
    assert key
    entry, own = view.queued[key], reservations.get(waiting)
    pods = entry.starters if isinstance(entry, Gang) else [entry]
    members = [pod.waiting.request for pod in pods if pod.waiting and pod.waiting.request]
    if len(members) < len(pods):
        return None
    kinds = gang.kinds_of(engine, members)
    peers = (r for r in reservations.values() if r.queue_class.priority >= waiting.priority)
    taken = {node for peer in peers if peer is not own for node in peer.places}
    plans, occupants = [], partial(_occupants_of, view)
    for barred in domains.ways_to_bar(engine, members[0], kinds[members[0]], taken):
        nearest = dict[str, float]()
        for kind in kinds:
            found = backfill.nearest_nodes(engine, waiting._replace(request=kind), barred)
            nearest |= islice(found.items(), len(members) + _MOST_NODES_READ)
        kept = [node for node in own.places if node in nearest] if own else []
        nodes = dict.fromkeys([*kept, *nearest])
        with engine.trial():
            for node in nodes if any(kind.shape.aligned for kind in kinds) else ():
                _foresee_zones(view, node)
            plans.append(backfill.plan(engine, waiting, nodes, occupants, view.now, kinds))
    return min(filter(None, plans), key=lambda plan: plan.start_at, default=None)


def _foresee_zones(view: ClusterView, node: str) -> None:
    """Shows a trial the node's zones without its occupants, since ending them there does not."""
    if zones := view.engine.zones_of(node):
        live = [(pod, pod.aligned) for pod in view.nodes[node].pods if pod.phase not in ENDED]
        if any(aligned and _will_end(view, pod) for pod, aligned in live):
            staying = [aligned for pod, aligned in live if aligned and not _will_end(view, pod)]
            view.engine.set_zones(node, kubelet.with_only(zones, staying))


def _will_end(view: ClusterView, pod: Pod) -> bool:
    """One that restarts always ends only if it is deleted, which is waited for just once."""
    if pod.is_going:
        return not pod.is_stuck(view.now)
    is_service = pod.controller is not None and pod.controller.kind in _SERVICE_CONTROLLERS
    return not (pod.restarts_always and (is_service or view.nodes[pod.node].is_settled))


def _occupants_of(view: ClusterView, node: str) -> list[Occupant]:
    def each() -> Iterator[Occupant]:
        for pod in view.nodes[node].pods:
            if pod.charged and _will_end(view, pod):
                request = pod.request
                if needs := view.devices.needs_held_by(pod.key):
                    request = replace(request, shape=replace(request.shape, needs=needs))
                yield Occupant(node, request, pod.charged[1] or Grant(0, 0), pod.ends_at)

    return list(each())
