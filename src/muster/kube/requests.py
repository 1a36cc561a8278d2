"""The one path from a pod that has no node to what it asks of the engine.

The live scheduler and `simulate` both take it.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from muster.kube import groups, objects, translate
from muster.kube.claims.tracker import Tracker
from muster.kube.translate import Held, PodClaims
from muster.model.node import CPU, GPU, MEMORY
from muster.model.request import AffinityTerm, PeerSelector, Request, Spread
from muster.model.selectors import NODE_NAME, Requirement, selector_of
from muster.scheduler import gang
from muster.scheduler.engine import Engine

NOT_IMPLEMENTED = "not_implemented"
# These tell a workload's pods apart, where the rest say that they belong together.
_OWN_LABELS = ("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index")


def request_of(
    pod: objects.Pod, trackers: Sequence[Tracker], group: groups.Group | None
) -> Request | Held:
    """What the pod asks for, or why its claims keep it from every node for now."""
    claims = PodClaims()
    for tracker in trackers if pod.spec.volumes or pod.spec.resource_claims else ():
        if isinstance(more := tracker.resolve(pod), Held):
            return more
        claims = PodClaims._make(ours + theirs for ours, theirs in zip(claims, more, strict=True))
    shape, affinity = translate.wanted_shape(pod.spec, claims), translate.affinity_of(pod)
    if shape.strategy == "spread" and not affinity.spreads and (replicas := _replicas_of(pod)):
        over_nodes = Spread(AffinityTerm(replicas, NODE_NAME), required=False)
        affinity = replace(affinity, spreads=(over_nodes,))
    if group and group.topology_key:
        members = (Requirement(groups.GROUP_LABEL, "In", (groups.group_of(pod),)),)
        together = AffinityTerm(PeerSelector(members, (pod.namespace,)), group.topology_key)
        affinity = replace(affinity, near=(*affinity.near, together))
    return Request(shape, affinity)


def _replicas_of(pod: objects.Pod) -> PeerSelector | None:
    labels = pod.metadata.labels
    if not (labels and pod.controller and pod.controller.kind in ("ReplicaSet", "StatefulSet")):
        return None
    shared = (Requirement(k, "In", (v,)) for k, v in labels.items() if k not in _OWN_LABELS)
    return PeerSelector(selector_of(*shared), (pod.namespace,))


def size_of(request: Request) -> tuple[int, ...]:
    """Orders a gang's members by what they take, accelerators first."""
    shape, amounts = request.shape, dict(request.shape.amounts)
    accelerators = sum(amounts[name] for name in shape.packed) + len(shape.needs)
    return amounts.get(GPU, 0), accelerators, amounts.get(CPU, 0), amounts.get(MEMORY, 0)


def orders_to_try(engine: Engine, members: Sequence[Request]) -> Iterator[list[int]]:
    """Orders in which to place a gang's members, as their positions. The likeliest comes first.

    Members are placed greedily. The largest should go first, unless another has fewer nodes to
    choose from, or the largest must be near it.
    """
    largest = sorted(range(len(members)), key=lambda n: size_of(members[n]), reverse=True)
    yield largest
    if len(gang.kinds_of(engine, members)) > 1:
        nodes = {m.shape: len(engine.open_rows(m)) for m in gang.kinds_of(engine, members)}
        if (choosiest := sorted(largest, key=lambda n: nodes[members[n].shape])) != largest:
            yield choosiest
        if any(member.affinity.near for member in members):
            yield sorted(largest, key=lambda n: len(members[n].affinity.near))
