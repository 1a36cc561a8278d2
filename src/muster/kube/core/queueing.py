"""Moves a pod between the queue, a nomination and a node."""

from muster.kube import translate
from muster.kube.core.pods import ENDED, Pod
from muster.kube.core.view import ClusterView, Node
from muster.kube.requests import NOT_IMPLEMENTED, request_of
from muster.kube.translate import Held
from muster.model.request import Request
from muster.scheduler.queue.queue import QueueKey


def enqueue(view: ClusterView, pod: Pod) -> None:
    """Works out afresh what a pod that has no node asks for, and whether it may be tried."""
    waiting = pod.waiting
    assert waiting
    before = (waiting.request, waiting.held)
    wanted = _wanted(view, pod)
    waiting.request = wanted if isinstance(wanted, Request) else None
    waiting.held = None if isinstance(wanted, Request) else wanted
    if waiting.held:
        withdraw_nomination(view, pod)
    if waiting.request and not waiting.nominated and waiting.not_before <= view.now:
        if waiting.queue_key is None:
            view.unjudged[pod] = None
        waiting.queue_key = QueueKey(-pod.priority, f"{pod.created} {pod.key}")
        view.queued[waiting.queue_key] = pod
        view.queue.add(waiting.queue_key, waiting.request)
    else:
        dequeue(view, pod)
    if before != (waiting.request, waiting.held):
        view.unjudged[pod] = None


def dequeue(view: ClusterView, pod: Pod) -> None:
    if pod.waiting and pod.waiting.queue_key:
        view.queue.discard(pod.waiting.queue_key)
        del view.queued[pod.waiting.queue_key]
        pod.waiting.queue_key = None


def withdraw_nomination(view: ClusterView, pod: Pod) -> None:
    """Frees a nominee's room. It is queued again at the next step, unless the caller places it."""
    if pod.waiting and pod.waiting.nominated:
        node, pod.waiting.nominated = view.nodes[pod.waiting.nominated], ""
        view.release(pod, "is no longer nominated")
        del node.nominees[pod]
        view.set_timer(view.now, "pod", pod.key)


def enter_node(view: ClusterView, pod: Pod, node: Node) -> None:
    """Records that a pod is on a node, or has changed there."""
    pod.node, node.pods[pod] = node.name, None
    view.topology.pod_changed(node.name, pod)
    view.show_zones(node)
    _note_volumes(view, pod, node, holds=pod.phase not in ENDED)


def leave_node(view: ClusterView, pod: Pod, words: str) -> None:
    if not pod.node:
        return
    node = view.nodes[pod.node]
    view.release(pod, words)
    pod.node = ""
    del node.pods[pod]
    view.topology.pod_gone(node.name, pod)
    view.show_zones(node)
    view.to_recheck |= node.nominees
    _note_volumes(view, pod, node, holds=False)
    view.tidy(node)


def take_changed_claims(view: ClusterView) -> None:
    """Looks again at the pods whose claims have changed."""
    for ledger in view.ledgers:
        changed, ledger.changed = ledger.changed, {}
        for key in dict.fromkeys(key for claim in changed for key in ledger.users.get(claim, ())):
            if (pod := view.pods[key]).node:
                view.show_traits(view.nodes[pod.node], "volumes")
            elif pod.waiting:
                enqueue(view, pod)


def _note_volumes(view: ClusterView, pod: Pod, node: Node, *, holds: bool) -> None:
    if view.volumes.claims_of(pod.key):
        view.volumes.note_holder(pod.key, node.name, holds=holds)
        view.show_traits(node, "volumes")


def _wanted(view: ClusterView, pod: Pod) -> Request | Held:
    assert pod.waiting
    source = pod.waiting.source
    if held := translate.gated(source.spec):
        return held
    if lacking := next(translate.unhonoured(source.spec), pod.waiting.unreadable):
        return Held(NOT_IMPLEMENTED, f"it has {lacking}, which Muster does not implement")
    wanted = request_of(source, view.ledgers, None)
    if source.spec.resource_claims or (isinstance(wanted, Request) and wanted.shape.needs):
        lacking = (
            "resourceClaims"
            if source.spec.resource_claims
            else "a claim that waits for its first consumer"
        )
        return Held(NOT_IMPLEMENTED, f"it has {lacking}, which Muster does not implement")
    return wanted if isinstance(wanted, Held) else view.shared(wanted)
