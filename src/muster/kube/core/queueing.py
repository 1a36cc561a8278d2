"""Moves a pod between the queue, a nomination and a node."""

from muster.kube import groups, objects, translate
from muster.kube.core.pods import ENDED, Gang, Pod
from muster.kube.core.view import ClusterView, Node
from muster.kube.requests import NOT_IMPLEMENTED, request_of
from muster.kube.translate import Held
from muster.model.request import Request
from muster.scheduler.queue.fair_queue import NO_LIMIT, QueueClass
from muster.scheduler.queue.queue import QueueKey


def enqueue(view: ClusterView, pod: Pod) -> None:
    """Queues a pod that has no node with what it now asks for, if it may be tried.

    A member of a gang that lacks its minimum is not queued by itself: its gang is.
    """
    waiting = pod.waiting
    assert waiting
    if not update_request(view, pod):
        withdraw_nomination(view, pod)
    is_alone = pod.gang is None or pod.gang.has_minimum
    if is_alone and waiting.request and not waiting.nominated and waiting.not_before <= view.now:
        if waiting.queue_key is None:
            view.unjudged[pod] = None
        waiting.queue_key = QueueKey(-pod.priority, f"{pod.created} {pod.key}")
        view.queued[waiting.queue_key] = pod
        view.queue.add(waiting.queue_key, class_of(pod))
    else:
        dequeue(view, pod)
    view.note_member_change(pod)


def update_request(view: ClusterView, pod: Pod) -> Request | None:
    """Works out afresh what a pod asks for. None if it is held."""
    waiting, wanted = pod.waiting, _wanted(view, pod)
    assert waiting
    if wanted != (waiting.request or waiting.held):
        waiting.request = wanted if isinstance(wanted, Request) else None
        waiting.held = None if isinstance(wanted, Request) else wanted
        view.unjudged[pod] = None
    return waiting.request


def has_claims(view: ClusterView, pod: Pod) -> bool:
    return any(tracker.claims_of(pod.key) for tracker in view.trackers)


def dequeue(view: ClusterView, entry: Pod | Gang) -> None:
    state = entry if isinstance(entry, Gang) else entry.waiting
    if state and state.queue_key:
        view.queue.discard(state.queue_key)
        del view.queued[state.queue_key]
        state.queue_key = None


def class_of(pod: Pod) -> QueueClass:
    """The class of a pod that waits by itself. No reservation bars a DaemonSet's from its node."""
    assert pod.waiting
    longest_s, owner = longest_s_of(pod.waiting.source.spec), pod.controller
    service = owner.name if owner and owner.kind == "DaemonSet" else ""
    return QueueClass(pod.wanted, frozenset(), "", pod.priority, longest_s, service=service)


def longest_s_of(spec: objects.PodSpec) -> float:
    """How long a pod can last from its start."""
    return (spec.active_deadline_seconds or NO_LIMIT) + spec.termination_grace_period_seconds


def withdraw_nomination(view: ClusterView, pod: Pod) -> None:
    """Frees a nominee's room. It is queued again at the next step, unless the caller places it."""
    if pod.waiting and pod.waiting.nominated:
        node, pod.waiting.nominated = view.nodes[pod.waiting.nominated], ""
        view.release(pod, "is no longer nominated")
        del node.nominees[pod]
        withdraw_promises(view, pod)
        view.set_timer(view.now, "pod", pod.key)


def enter_node(view: ClusterView, pod: Pod, node: Node) -> None:
    """Records that a pod is on a node, or has changed there."""
    pod.node, node.pods[pod] = node.name, None
    view.topology.pod_changed(node.name, pod)
    view.show_zones(node)
    view.note_member_change(pod)
    _note_volumes(view, pod, node, holds=pod.phase not in ENDED)


def leave_node(view: ClusterView, pod: Pod, words: str) -> None:
    if not pod.node:
        return
    node = view.nodes[pod.node]
    view.release(pod, words)
    pod.node = ""
    if not pod.waiting:
        node.left_at, node.is_settled = view.now, False
    del node.pods[pod]
    view.topology.pod_gone(node.name, pod)
    view.show_zones(node)
    view.to_recheck |= node.nominees
    view.note_member_change(pod)
    withdraw_promises(view, pod)
    _note_volumes(view, pod, node, holds=False)
    view.tidy(node)


def withdraw_promises(view: ClusterView, pod: Pod) -> None:
    for tracker in view.trackers:
        tracker.withdraw(pod.key)


def take_changed_claims(view: ClusterView) -> None:
    """Looks again at the pods whose claims have changed."""
    for tracker in view.trackers:
        changed, tracker.changed = tracker.changed, {}
        for key in dict.fromkeys(key for claim in changed for key in tracker.users.get(claim, ())):
            pod = view.pods[key]
            if pod.is_only_assigned:
                view.to_advance[pod] = None
            if pod.waiting and not pod.node:
                enqueue(view, pod)
            elif tracker is view.volumes:
                view.show_traits(view.nodes[pod.node], "volumes")


def _note_volumes(view: ClusterView, pod: Pod, node: Node, *, holds: bool) -> None:
    if view.volumes.claims_of(pod.key):
        view.volumes.note_holder(pod.key, node.name, holds=holds)
        view.show_traits(node, "volumes")


def _wanted(view: ClusterView, pod: Pod) -> Request | Held:
    assert pod.waiting
    source = pod.waiting.source
    if held := translate.gated(source.spec):
        return held
    lacking = next(translate.unhonoured(source.spec), pod.waiting.unreadable)
    if lacking := lacking or groups.other_group_of(source):
        return Held(NOT_IMPLEMENTED, f"it has {lacking}, which Muster does not implement")
    wanted = request_of(source, view.trackers, pod.gang.group if pod.gang else None)
    return wanted if isinstance(wanted, Held) else view.shared(wanted)
