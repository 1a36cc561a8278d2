"""`why` and `history`, for pods and Kubernetes' nodes."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from msgspec import msgpack

from muster.errors import NotFound, Refused
from muster.kube.core import telling
from muster.kube.core.pods import Pod
from muster.kube.core.view import SHOWN, ClusterView
from muster.model.api.nodes import ChangeView
from muster.model.api.why import TopologyBasis, Why
from muster.model.decisions import Decision, NearMiss
from muster.model.node import GPU, amount_for_json
from muster.model.request import Request
from muster.model.states import Reason
from muster.scheduler.explain import Resident
from muster.scheduler.gang import in_the_way

_STATES = {
    "Pending": "starting",
    "Running": "running",
    "Succeeded": "succeeded",
    "Failed": "failed",
}


def why(view: ClusterView, reference: str) -> Why:
    pod = _find(view, reference)
    answer = Why(
        job=pod.key,
        index=0,
        state="pending",
        reason=None,
        message="",
        node=pod.node or None,
        decision=None,
        attempts=[],
    )
    if pod.node:
        answer.state = _STATES.get(pod.phase, "unreachable")
        if pod.decision:
            answer.decision, answer.topology = msgpack.decode(
                pod.decision, type=tuple[Decision, TopologyBasis]
            )
        else:
            answer.message = "it was bound by another scheduler, or before this one started"
        if pod.waiting and pod.is_only_assigned:
            awaited = pod.waiting.awaited or "the rest of its PodGroup"
            is_refused = pod.waiting.not_before > view.now
            answer.message = pod.waiting.told.message if is_refused else f"waiting for {awaited}"
        return answer
    waiting = pod.waiting
    assert waiting
    answer.reason, answer.message = telling.wait_of(view, pod)
    if waiting.not_before > view.now:
        answer.message = waiting.told.message
    answer.topology = TopologyBasis(view.settings.topology_cache, view.topology.generation, None)
    request = None if waiting.nominated else waiting.request
    is_for_room = answer.reason in telling.FOR_LACK_OF_ROOM
    if request and is_for_room and not (refusal := view.engine.explain(request)).feasible:
        answer.refusal, answer.reason = refusal, refusal.reason
        answer.nearest = _nearest(view, request)
    elif request and answer.reason == Reason.NO_ROOM and pod.gang and pod.gang.starters:
        members = [member.wanted for member in pod.gang.starters]
        answer.nearest = in_the_way(view.engine, members, partial(_nearest, view))
    return answer


def history(view: ClusterView, name: str) -> list[ChangeView]:
    node = view.nodes.get(name)
    if node is None or node.traits is None:
        raise NotFound(f"there is no node {name[:80]!r}; `kubectl get nodes` lists them")
    kept = [resource for resource in SHOWN if resource != GPU or GPU in node.traits.total]
    return [
        ChangeView(
            change.generation,
            datetime.fromtimestamp(change.at, UTC),
            change.cause,
            change.message,
            {
                r: amount_for_json(r, n)
                for r, n in zip(SHOWN, change.free, strict=True)
                if r in kept
            },
        )
        for change in node.history or ()
    ]


def _find(view: ClusterView, reference: str) -> Pod:
    if pod := view.pods.get(reference) or view.pods.get(f"default/{reference}"):
        return pod
    found = [pod for pod in view.pods.values() if pod.name == reference]
    if len(found) > 1:
        raise Refused("ambiguous", f"several pods have that name; give one such as {found[0].key}")
    if not found:
        words = f"there is no pod {reference[:80]!r} that is bound or has the schedulerName"
        raise NotFound(f"{words} {view.settings.name}")
    return found[0]


def _nearest(view: ClusterView, request: Request) -> list[NearMiss]:
    def residents_of(name: str) -> Iterator[Resident]:
        node = view.nodes.get(name)
        for pod in (*node.pods, *node.nominees) if node else ():
            if pod.charged:
                yield Resident(pod.name, pod.namespace, pod.request, pod.charged[1])

    nearest = view.engine.nearest(request, residents_of)
    for near in nearest:
        for miss in near.misses:
            if miss.rule == "numa" and (words := view.topology.mismatch(near.node)):
                miss.message += f"; {words}"
    return nearest
