"""From a decision to a bind: assigns a pod, sees to its claims, and undoes what fails."""

from collections.abc import Collection

from msgspec import msgpack

from muster.kube import objects
from muster.kube.claims.tracker import Write
from muster.kube.core import fitting, queueing, telling
from muster.kube.core.actions import Bind, Evict
from muster.kube.core.fitting import Places
from muster.kube.core.pods import ENDED, Pod
from muster.kube.core.view import ClusterView
from muster.kube.translate import Held
from muster.model.api.why import TopologyBasis
from muster.model.decisions import Decision
from muster.model.states import Reason
from muster.model.wording import about_time
from muster.scheduler import domains

CLAIMS_TIMEOUT_S = 600.0
LONGEST_PAUSE_S = 30.0


def assign(view: ClusterView, pod: Pod, decision: Decision) -> None:
    """Charges a pod to the node that won, and sets aside what it claims."""
    waiting, node = pod.waiting, view.nodes[decision.candidates[0].node]
    assert waiting
    assert node.traits
    seen = view.topology.view(node.name)
    basis = TopologyBasis(view.settings.topology_cache, seen.generation, seen.report or None)
    pod.decision = msgpack.encode((decision, basis))
    pod.ends_at = view.now + queueing.longest_s_of(waiting.source.spec)
    waiting.assigned_at = view.now
    waiting.note = (
        f"Assigned {pod.key} to {node.name}, the best of {decision.feasible:,} that could take it "
        f"({telling.basis_in_words(seen.generation, decision.generation)})"
    )
    queueing.dequeue(view, pod)
    grant = view.engine.grant_on(node.name, pod.wanted) if pod.request.shape.gpus else None
    view.charge(pod, node, "placed", grant)
    for tracker in view.trackers:
        tracker.promise(waiting.source, node.traits)
    queueing.enter_node(view, pod, node)
    view.to_advance[pod] = None


def assign_together(view: ClusterView, places: Places, avoid: Collection[str] = ()) -> None:
    """Assigns a gang's starters to the places that a trial found.

    If one no longer fits, its gang takes the others back before anything has been written.
    """
    engine = view.engine
    for pod, node in places.items():
        assert pod.waiting
        if queueing.has_claims(view, pod):  # The members before it may have settled a shared one.
            queueing.update_request(view, pod)
        decision = None if pod.waiting.held else fitting.decide(view, pod, avoid)
        if not pod.waiting.held and not (decision and decision.candidates[0].node == node):
            # The trial judged the zones for the whole gang, which the topology cache cannot do.
            elsewhere = domains.outside(engine, [node])
            decision = engine.decide(fitting.without_zones(pod.wanted), elsewhere)
        if decision is None:
            why = pod.waiting.held.message if pod.waiting.held else f"it does not fit on {node}"
            return back_off(view, pod, f"beside the rest of its PodGroup, {why}")
        assign(view, pod, decision)


def advance(view: ClusterView, pod: Pod) -> None:
    """Takes the next step for an assigned pod's claims, and then for its bind."""
    waiting = pod.waiting
    if not (waiting and pod.is_only_assigned):
        return
    if (node := view.nodes[pod.node].traits) is None:
        return back_off(view, pod, f"{pod.node} has gone")
    claims = [each for tracker in view.trackers for each in tracker.progress(waiting.source, node)]
    waiting.awaited = next((each.awaited for each in claims if each.awaited), "")
    failure = next((each.failure for each in claims if each.failure), "")
    if waiting.awaited and view.now - waiting.assigned_at >= CLAIMS_TIMEOUT_S:
        failure = f"it waited {about_time(CLAIMS_TIMEOUT_S)} for {waiting.awaited}"
    writes = [write for each in claims for write in each.writes]
    if failure:
        for write in writes:
            write.tracker.note_refusal(write)
        return back_off(view, pod, f"placing it on {pod.node} failed: {failure}")
    view.actions += writes
    if pod.gang:
        view.note_member_change(pod)
    elif not waiting.awaited:
        send(view, pod)


def send(view: ClusterView, pod: Pod) -> None:
    assert pod.waiting
    pod.waiting.sent_at = view.now
    view.actions.append(Bind(pod, pod.node, pod.waiting.note))


def take_back(view: ClusterView, pod: Pod, words: str) -> None:
    """Frees the room of a pod that is only assigned, and lets it wait again."""
    queueing.leave_node(view, pod, words)
    queueing.enqueue(view, pod)
    view.unjudged[pod] = None


def back_off(view: ClusterView, pod: Pod, why: str, *, keeps_node: bool = False) -> None:
    """Tries a pod again after a pause, which grows with each failure."""
    waiting = pod.waiting
    assert waiting
    waiting.not_before = view.now + min(0.25 * 2 ** min(waiting.failures, 10), LONGEST_PAUSE_S)
    waiting.failures += 1
    view.set_timer(waiting.not_before, "pod", pod.key)
    view.note_member_change(pod)
    if not keeps_node:
        queueing.withdraw_nomination(view, pod)
        take_back(view, pod, "could not be bound")
    telling.tell(view, pod, Held(Reason.BACK_OFF, why))


def bind_failed(view: ClusterView, pod: Pod, why: str) -> None:
    """Retries later. Only for a bind that surely did not take effect.

    The pod's room is freed, unless that would leave its gang half bound with nowhere to finish.
    """
    if pod.waiting and pod.node:
        view.counts["bind_failures"] += 1
        pod.waiting.sent_at, gang = None, pod.gang
        others = [m for m in gang.placed if not m.is_only_assigned] if gang else []
        is_needed = gang and gang.group and gang.missing(others)
        keeps_node = bool(is_needed) and any(other.phase not in ENDED for other in others)
        back_off(view, pod, f"binding it to {pod.node} failed: {why}", keeps_node=keeps_node)


def write_failed(view: ClusterView, write: Write, why: str) -> None:
    """Retries the claim's pods later. Only for a write that surely did not take effect."""
    write.tracker.note_refusal(write)
    for key in list(write.tracker.users.get(write.claim, ())):
        if (pod := view.pods[key]).waiting and pod.waiting.sent_at is None:
            back_off(view, pod, f"a write for its claim {write.claim} failed: {why}")


def free_idle_devices(view: ClusterView, pod: Pod) -> None:
    """Frees what an earlier try allocated to a pod that cannot start, and would tie to one node."""

    def is_waiting(consumer: objects.Consumer) -> bool:
        user = view.pods.get(f"{pod.namespace}/{consumer.name}")
        return bool(user and user.uid == consumer.uid and not user.charged and not user.node)

    for key in view.devices.claims_of(pod.key):
        view.actions += view.devices.deallocate(key, is_waiting)


def evict(view: ClusterView, pods: list[Pod], reason: str, note: str) -> None:
    for pod in pods:
        pod.evicted = True
        view.note_member_change(pod)
    view.actions.append(Evict(tuple(pods), reason, note))


def eviction_failed(view: ClusterView, pod: Pod) -> None:
    pod.evicted = False
    view.note_member_change(pod)
    for nominee in view.nodes[pod.node].nominees if pod.node else ():
        assert nominee.waiting
        nominee.waiting.not_before = view.now + LONGEST_PAUSE_S
        nominee.waiting.nominated_until = 0
        view.to_recheck[nominee] = None
        view.set_timer(nominee.waiting.not_before, "pod", nominee.key)
