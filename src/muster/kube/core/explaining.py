"""`why` and `history`, for pods and Kubernetes' nodes."""

from collections import Counter
from datetime import UTC, datetime

from msgspec import msgpack

from muster.errors import NotFound, Refused
from muster.kube.core import placing
from muster.kube.core.pods import Pod
from muster.kube.core.view import SHOWN, ClusterView
from muster.model.decisions import Decision, Holder, Miss, NearMiss
from muster.model.explanations import ChangeView, TopologyBasis, Why
from muster.model.node import GPU, amount_for_json
from muster.model.request import Request
from muster.scheduler.rules.base import Filter

_MOST_HOLDERS = 5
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
        return answer
    waiting = pod.waiting
    assert waiting
    answer.message = (
        waiting.told[0] if waiting.not_before > view.now else placing.waiting_message(view, pod)
    )
    answer.topology = TopologyBasis(view.settings.topology_cache, view.topology.generation, None)
    answer.reason = (
        waiting.held[0] if waiting.held else "nominated" if waiting.nominated else "queued"
    )
    if (
        waiting.request
        and not waiting.nominated
        and not view.engine.explain(waiting.request).feasible
    ):
        answer.refusal = view.engine.explain(waiting.request)
        answer.reason, answer.nearest = answer.refusal.reason, _nearest(view, waiting.request)
    return answer


def history(view: ClusterView, name: str) -> list[ChangeView]:
    node = view.nodes.get(name)
    if node is None or node.traits is None:
        raise NotFound(f"there is no node {name[:80]!r}; `kubectl get nodes` lists them")
    shown = [resource for resource in SHOWN if resource != GPU or GPU in node.traits.total]
    return [
        ChangeView(
            one.generation,
            datetime.fromtimestamp(one.at, UTC),
            one.cause,
            one.message,
            {r: amount_for_json(r, n) for r, n in zip(SHOWN, one.free, strict=True) if r in shown},
        )
        for one in node.history or ()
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
    found = []
    for row, refusals in view.engine.near_misses(request):
        name = view.engine.table.nodes[row].name
        for rule, miss in refusals:
            miss.holders = _holders(view, rule, miss, row)
            if rule.code == "numa" and (words := view.topology.mismatch(name)):
                miss.message += f"; {words}"
        found.append(NearMiss(name, [miss for _, miss in refusals]))
    return found


def _holders(view: ClusterView, rule: Filter, miss: Miss, row: int) -> list[Holder]:
    nodes = (view.nodes.get(view.engine.table.nodes[one].name) for one in rule.neighbours(row))
    pods = (pod for node in nodes if node for pod in (*node.pods, *node.nominees) if pod.charged)
    held = +Counter({pod: int(rule.held_by(pod.request)) for pod in pods})
    return [
        Holder(
            pod.name, pod.namespace, 1, amount_for_json(miss.resource, n) if miss.resource else None
        )
        for pod, n in held.most_common(_MOST_HOLDERS)
    ]
