"""Moves a pod between the queue, a nomination and a node."""

from collections.abc import Iterable

from muster.kube import translate
from muster.kube.core.pods import ENDED, Pod
from muster.kube.core.view import ClusterView, Node
from muster.model.request import Request
from muster.model.selectors import Requirement, selector_of
from muster.scheduler.queue.queue import QueueKey

# These tell a workload's pods apart, where the rest say that they belong together.
_OWN_LABELS = ("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index")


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


def claims_changed(view: ClusterView, claims: Iterable[str]) -> None:
    for pod in dict.fromkeys(pod for key in claims for pod in view.volumes.users.get(key, ())):
        if pod.node:
            view.show_traits(view.nodes[pod.node], "volumes")
        elif pod.waiting:
            enqueue(view, pod)


def _note_volumes(view: ClusterView, pod: Pod, node: Node, *, holds: bool) -> None:
    if pod.claims:
        changed = view.volumes.note_holder(pod, node.name, holds=holds)
        view.show_traits(node, "volumes")
        for other in [user for key in changed for user in view.volumes.users.get(key, ())]:
            if other.waiting and not other.node and other is not pod:
                enqueue(view, other)


def _wanted(view: ClusterView, pod: Pod) -> Request | tuple[str, str]:
    assert pod.waiting
    source = pod.waiting.source
    if held := translate.gated(source.spec):
        return held
    lacking = [name for name in translate.unhonoured(source.spec) if name != "volumes.ephemeral"]
    if lacking := [*lacking, *filter(None, [pod.waiting.unreadable])]:
        return "not_implemented", f"it has {lacking[0]}, which Muster does not implement"
    volumes = view.volumes.resolve(pod)
    if isinstance(volumes, str):
        return "volume_not_ready", volumes
    labels, replicas = source.metadata.labels, None
    if labels and source.controller and source.controller.kind in ("ReplicaSet", "StatefulSet"):
        shared = (Requirement(k, "In", (v,)) for k, v in labels.items() if k not in _OWN_LABELS)
        replicas = selector_of(*shared)
    request = translate.wanted_request(source.spec, pod.namespace, labels, volumes, replicas)
    return view.shared(request)
