"""One slice of scheduling: place what fits, preempt for what may, and say why the rest waits."""

import heapq
import re
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import msgpack

from muster.kube.core import preemption, queueing
from muster.kube.core.actions import Announce, Bind, Evict, Tell
from muster.kube.core.pods import Pod
from muster.kube.core.view import ClusterView
from muster.kube.translate import GATED
from muster.model.api.why import TopologyBasis
from muster.model.decisions import Decision
from muster.model.request import Request
from muster.scheduler.hardware import kubelet

SLICE = 50
REVIEW_S = 5.0  # How often pods that fit nowhere look again at preempting.
SEARCH_EVERY_S = 10.0  # For victims, after a search that found none.
RETELL_S = 30.0  # For a message in which only the numbers have changed.
EVENT_EVERY_S = 600.0
NOMINATION_S = 60.0  # After its victims have gone, for the node's report to show it.
MISMATCH_S = 60.0
LONGEST_BIND_PAUSE_S = 30.0


def step(view: ClusterView, room: int) -> bool:
    """Places at most `room` pods. Returns whether there is more to do at once."""
    _fire_timers(view)
    while view.to_recheck:
        _recheck(view, view.to_recheck.popitem()[0])
    _wake(view)
    searches = view.searches  # One a slice, so that the lease is renewed in between.
    for _ in range(min(room, SLICE)):
        queueing.take_changed_claims(view)
        if (first := view.queue.first()) is None:
            break
        pod, request = view.queued[first[0]], first[1]
        if not (_place(view, pod) or _preempt(view, pod)):
            view.queue.sleep(request)
        if view.searches != searches:
            return True
    _wake(view)
    if view.queue.first():
        return room > 0
    _review(view)
    for _ in range(min(len(view.unjudged), SLICE)):
        del view.unjudged[pod := next(iter(view.unjudged))]
        _judge(view, pod)
        if view.searches != searches:
            return True
    return bool(view.unjudged or view.to_recheck or view.engine.table.generation != view.woken_at)


def next_step_at(view: ClusterView) -> float:
    return min(view.timers[0][0] if view.timers else float("inf"), view.now + REVIEW_S)


def bind_failed(view: ClusterView, pod: Pod, why: str) -> None:
    """Frees the pod's room and retries later. Only for a bind that surely did not take effect."""
    if (waiting := pod.waiting) and pod.node:
        view.counts["bind_failures"] += 1
        pause_s = min(0.25 * 2 ** min(waiting.failed_binds, 10), LONGEST_BIND_PAUSE_S)
        waiting.not_before = view.now + pause_s
        waiting.failed_binds += 1
        message = f"binding it to {pod.node} failed: {why}"
        queueing.leave_node(view, pod, "could not be bound")
        view.set_timer(waiting.not_before, "pod", pod.key)
        _tell(view, pod, message)


def eviction_failed(view: ClusterView, pod: Pod) -> None:
    pod.evicted = False
    for nominee in view.nodes[pod.node].nominees if pod.node else ():
        assert nominee.waiting
        nominee.waiting.not_before = view.now + LONGEST_BIND_PAUSE_S
        nominee.waiting.nominated_until = 0
        view.to_recheck[nominee] = None
        view.set_timer(nominee.waiting.not_before, "pod", nominee.key)


def waiting_message(view: ClusterView, pod: Pod) -> str:
    waiting = pod.waiting
    assert waiting
    if waiting.held:
        return waiting.held[1]
    assert waiting.request
    if waiting.nominated:
        return f"waiting on {waiting.nominated} for pods of lower priority to leave"
    refusal = view.engine.explain(waiting.request)
    if refusal.feasible:
        return "waiting for its turn"
    return f"0/{refusal.nodes} nodes are available: {refusal.message}"


def _place(view: ClusterView, pod: Pod) -> bool:
    assert pod.waiting
    request, engine = pod.waiting.request, view.engine
    assert request
    decision = engine.decide(request)
    if pod.aligned and view.topology.reports:
        _log_zones(view, pod, request, decision)
    if decision is None:
        return False
    node = view.nodes[decision.candidates[0].node]
    seen = view.topology.view(node.name)
    basis = TopologyBasis(view.settings.topology_cache, seen.generation, seen.report or None)
    pod.decision = msgpack.encode((decision, basis))
    queueing.dequeue(view, pod)
    grant = engine.grant_on(node.name, request) if request.shape.gpus else None
    view.charge(pod, node, "placed", grant)
    queueing.enter_node(view, pod, node)
    note = (
        f"Assigned {pod.key} to {node.name}, the best of {decision.feasible:,} that could take it "
        f"({_basis_in_words(seen.generation, decision.generation)})"
    )
    view.actions.append(Bind(pod, node.name, note))
    return True


def _log_zones(view: ClusterView, pod: Pod, request: Request, decision: Decision | None) -> None:
    aligned, fields = pod.aligned, view.generations() | {"pod": pod.key}
    assert aligned
    if decision is None:
        view.topology.note_refusal(lambda zones: bool(kubelet.refusal(zones, aligned)))
        rules = view.engine.explain(request).rules
        refused = sum(rule.nodes for rule in rules if rule.rule == "numa")
        return view.log("info", "topology filter", **fields, feasible=0, refused=refused)
    best = decision.candidates[0]
    points = sum(part.points for part in best.parts if part.rule == "numa_fit")
    view.log("info", "topology filter", **fields, feasible=decision.feasible)
    view.log("info", "topology score", **fields, node=best.node, points=points)


def _preempt(view: ClusterView, pod: Pod) -> bool:
    waiting = pod.waiting
    assert waiting
    request = waiting.request
    assert request
    may = waiting.source.spec.preemption_policy != "Never"
    if not (may and view.priorities and min(view.priorities) < pod.priority):
        return False
    key, relief = (request, pod.priority), view.engine.table.relief_generation
    tried = view.hopeless.get(key)
    if tried and (view.now - tried[0] < SEARCH_EVERY_S or tried[1] == relief):
        return False
    view.searches += 1
    plan = preemption.plan_for(view, pod, request)
    if plan is None:
        view.hopeless[key] = (view.now, relief)
        return False
    for victim in plan.victims:
        if not victim.node:
            queueing.withdraw_nomination(view, victim)
        elif not victim.is_going:
            for budget in preemption.budgets_of(view, victim):
                budget.allowed -= 1  # Its controller will say so too, in a while.
            victim.evicted = True
            view.counts["preemptions"] += 1
            view.actions.append(Evict(victim, f"Preempted by {pod.key} on {plan.node.name}"))
    queueing.dequeue(view, pod)
    _nominate(view, pod, plan.node.name)
    waiting.nominated_until = view.now + NOMINATION_S
    view.to_recheck[pod] = None
    _tell(view, pod, waiting_message(view, pod))
    return True


def _nominate(view: ClusterView, pod: Pod, name: str) -> None:
    """Keeps room for a pod by charging it to the node, with the cards that it will have."""
    assert pod.waiting
    node, engine, grant = view.nodes[name], view.engine, None
    if pod.request.shape.gpus:
        with _without(view, name, [other for other in node.pods if other.is_going]):
            grant = engine.grant_on(name, pod.request)
    pod.waiting.nominated, node.nominees[pod] = name, None
    view.charge(pod, node, "nominated", grant)


@contextmanager
def _without(view: ClusterView, node: str, pods: list[Pod]) -> Iterator[None]:
    with view.engine.trial():
        for pod in pods:
            if pod.charged:
                view.engine.release(node, pod.request, pod.charged[1])
        yield


def _recheck(view: ClusterView, pod: Pod) -> None:
    waiting = pod.waiting
    if not (waiting and waiting.nominated):
        return
    name = waiting.nominated
    queueing.withdraw_nomination(view, pod)
    if _place(view, pod):
        return
    assert waiting.request
    going = [other for other in view.nodes[name].pods if other.is_going and other.charged]
    with _without(view, name, going):
        if not view.engine.fits_on(name, preemption.without_zones(waiting.request)):
            return
    if going and waiting.nominated_until:
        waiting.nominated_until = view.now + NOMINATION_S
    if view.now < waiting.nominated_until:
        _nominate(view, pod, name)


def _wake(view: ClusterView) -> None:
    generation = view.engine.table.generation
    if generation != view.woken_at and view.queue.asleep:
        fits_now = view.engine.helped_since(view.woken_at)
        view.queue.wake(lambda request: fits_now(request, ()))
    view.woken_at = generation


def _fire_timers(view: ClusterView) -> None:
    while view.timers and view.timers[0][0] <= view.now:
        _, kind, key = heapq.heappop(view.timers)
        if kind == "node" and key in view.nodes:
            view.show_zones(view.nodes[key])
        elif kind == "pod" and (pod := view.pods.get(key)) and pod.waiting and not pod.node:
            queueing.enqueue(view, pod)


def _review(view: ClusterView) -> None:
    at, generation = view.reviewed
    if view.now - at < REVIEW_S or view.unjudged:
        return
    view.reviewed = (view.now, view.engine.table.generation)
    has_changed = generation != view.engine.table.generation
    for pod in sorted(view.waiting, key=lambda pod: -pod.priority):
        if pod.waiting and pod.waiting.nominated:
            view.to_recheck[pod] = None
        elif has_changed or view.hopeless or (pod.waiting and not pod.waiting.told[0]):
            view.unjudged[pod] = None
    wanted = {(pod.waiting.request, pod.priority) for pod in view.waiting if pod.waiting}
    view.hopeless = {key: tried for key, tried in view.hopeless.items() if key in wanted}
    for name in view.topology.review():
        view.show_zones(view.nodes[name])
    view.dirty_since = {name: view.dirty_since.get(name, view.now) for name in view.topology.dirty}
    for name, since in view.dirty_since.items():
        if view.now - since >= MISMATCH_S and (words := view.topology.mismatch(name)):
            view.dirty_since[name] = view.now + EVENT_EVERY_S - MISMATCH_S
            view.counts["lasting_mismatches"] += 1
            view.log("warning", "topology mismatch", **view.generations(), node=name, why=words)
            view.actions.append(Announce(name, "TopologyMismatch", words))


def _judge(view: ClusterView, pod: Pod) -> None:
    waiting = pod.waiting
    if waiting is None or pod.node or waiting.not_before > view.now:
        return
    if waiting.held and waiting.held[0] == GATED:
        return  # The API server has said so itself.
    if waiting.queue_key and waiting.request:
        if not view.engine.explain(waiting.request).feasible and not _preempt(view, pod):
            _tell(view, pod, waiting_message(view, pod))
    elif waiting.held or waiting.nominated:
        _tell(view, pod, waiting_message(view, pod))


def _tell(view: ClusterView, pod: Pod, message: str) -> None:
    waiting = pod.waiting
    assert waiting
    gist, (told, nominated) = _gist(message), waiting.told
    is_news = nominated != waiting.nominated or gist != _gist(told)
    if is_news or (message != told and view.now - waiting.told_at >= RETELL_S):
        waiting.told, waiting.told_at = (message, waiting.nominated), view.now
        view.actions.append(Tell(pod, message, waiting.nominated))
    last_gist, last_at = waiting.event
    if view.now - last_at >= (EVENT_EVERY_S if gist == last_gist else RETELL_S):
        waiting.event = (gist, view.now)
        seen = _basis_in_words(view.topology.generation, view.engine.table.generation)
        view.actions.append(Announce(pod, "FailedScheduling", f"{message[:900]} ({seen})"))


def _basis_in_words(topology_generation: int, view_generation: int) -> str:
    return f"topology generation {topology_generation}, view generation {view_generation}"


def _gist(message: str) -> str:
    return re.sub(r"[0-9.,]+\w*|s\b", "", message)
