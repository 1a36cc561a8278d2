"""Nodes and pods in the scheduler's terms, with what the API server would fill in."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from muster.kube import groups, objects
from muster.kube.amounts import is_sidecar, node_total, pod_amounts
from muster.kube.numa import aligned_of
from muster.model.hardware import WHOLE_CARD, Gpu, Hardware
from muster.model.node import GPU
from muster.model.request import (
    ANY_ADDRESS,
    Affinity,
    AffinityTerm,
    AnyOf,
    Attachment,
    HostPort,
    Need,
    PeerSelector,
    Request,
    Shape,
    Spread,
)
from muster.model.selectors import NODE_NAME, Requirement, Selector, Taint, Toleration, selector_of
from muster.scheduler.table import NodeTraits

GATED = "gated"
NVIDIA_GPU = "nvidia.com/gpu"
# Time-slicing makes one card count as many. A node with more than this has its cards only counted.
MOST_LISTED_CARDS = 32
# Admission gives every pod these, unless it says something of its own about them.
DEFAULT_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{state}", "", "NoExecute", any_value=True)
    for state in ("not-ready", "unreachable")
)
# Clouds add these to ordinary pods. Any other extended resource is taken for an accelerator.
_NETWORK_RESOURCES = (
    "vpc.amazonaws.com/pod-eni",
    "vpc.amazonaws.com/PrivateIPv4Address",
    "networking.gke.io",
)
_UNJUDGED = ("gcePersistentDisk", "awsElasticBlockStore", "iscsi", "rbd")
_ZONE_LABELS = {
    f"{domain}/{level}": f"topology.kubernetes.io/{level}"
    for domain in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}


class Held(NamedTuple):
    """Why a pod is not even tried."""

    reason: str
    message: str


class PodClaims(NamedTuple):
    """What a pod's volume claims and resource claims ask of its node."""

    needs: tuple[Need, ...] = ()  # For those that have yet to be met.
    volume_nodes: tuple[AnyOf, ...] = ()
    device_nodes: tuple[AnyOf, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    shunned: tuple[str, ...] = ()  # Nodes that are a last resort, once for each failure there.


def node_traits(node: objects.Node) -> NodeTraits:
    taints = sorted(Taint(taint.key, taint.value, taint.effect) for taint in node.spec.taints)
    labels, cordoned = node.metadata.labels, node.spec.unschedulable
    total = _with_cards(node_total(node))
    hardware = _cards(total.get(GPU, 0) // WHOLE_CARD, labels.get("nvidia.com/gpu.product", ""))
    return NodeTraits(node.name, total, labels, tuple(taints), cordoned, hardware=hardware)


@cache
def _cards(count: int, model: str) -> Hardware:
    if count > MOST_LISTED_CARDS:
        return Hardware()
    return Hardware(gpus=tuple(Gpu(index, f"card-{index}", model) for index in range(count)))


def _with_cards(amounts: dict[str, int]) -> dict[str, int]:
    """Renames NVIDIA's resource to Muster's own `gpu`, so that pods are packed as jobs are."""
    if NVIDIA_GPU in amounts:
        amounts[GPU] = min(amounts.pop(NVIDIA_GPU), 2**40) * WHOLE_CARD
    return amounts


def held_shape(spec: objects.PodSpec, status: objects.PodStatus) -> Shape:
    """What a pod takes from its node, without the constraints that chose the node."""
    amounts = _with_cards(pod_amounts(spec, status))
    cards = amounts.get(GPU, 0) // WHOLE_CARD
    ports = tuple(sorted(set(_host_ports(spec))))
    return Shape(
        tuple(sorted(amounts.items())),
        host_ports=ports,
        gpus=cards,
        gpu_milli=cards and WHOLE_CARD,
        aligned=aligned_of(spec),
    )


def held_request(pod: objects.Pod) -> Request:
    """What a bound pod takes from its node, and its affinity as other pods meet it."""
    affinity = affinity_of(pod)
    affinity = replace(affinity, spreads=()) if affinity.spreads else affinity
    return Request(held_shape(pod.spec, pod.status), affinity)


def gated(spec: objects.PodSpec) -> Held | None:
    gates = ", ".join(gate.name for gate in spec.scheduling_gates)
    return Held(GATED, f"held by the scheduling gate {gates}") if spec.scheduling_gates else None


def unhonoured(spec: objects.PodSpec) -> Iterator[str]:
    """Names the pod's fields that bear on placement and that no request can express."""
    for toleration in spec.tolerations:
        if toleration.operator not in ("", "Equal", "Exists"):
            yield f"a toleration with the operator {toleration.operator}"
    for volume in spec.volumes:
        sources = (volume.gce_persistent_disk, volume.aws_elastic_block_store)
        for name, source in zip(_UNJUDGED, (*sources, volume.iscsi, volume.rbd), strict=True):
            if source is not None:
                yield f"volumes.{name}"


def wanted_shape(spec: objects.PodSpec, claims: PodClaims) -> Shape:
    held, affinity = held_shape(spec, objects.PodStatus()), spec.affinity.node_affinity
    fixed = _equal_to(spec.node_selector)
    terms = ((),) if affinity.required is None else node_terms(affinity.required)
    preferred = [(term.weight, _node_term(term.preference)) for term in affinity.preferred]
    preferred += [(100, (Requirement(NODE_NAME, "NotIn", (node,)),)) for node in claims.shunned]
    packed = tuple(name for name, _ in held.amounts if _is_accelerator(name))
    is_spread = spec.restart_policy == "Always" and not (
        held.gpus or packed or spec.resource_claims
    )
    return replace(
        held,
        strategy="spread" if is_spread else "pack",
        packed=packed,
        nodes=tuple(sorted({selector_of(*fixed, *term) for term in terms})),
        volume_nodes=tuple(sorted(set(claims.volume_nodes))),
        device_nodes=tuple(sorted(set(claims.device_nodes))),
        needs=claims.needs,
        attachments=claims.attachments,
        preferred_nodes=tuple(sorted(weighted for weighted in preferred if weighted[1])),
        tolerations=_tolerations(spec),
    )


def _is_accelerator(resource: str) -> bool:
    return "/" in resource and not resource.startswith(_NETWORK_RESOURCES)


def affinity_of(pod: objects.Pod) -> Affinity:
    spec, namespace, labels = pod.spec, pod.namespace, pod.metadata.labels
    if group := groups.group_of(pod):
        labels = labels | {groups.GROUP_LABEL: group}

    def term(of: objects.PodTerm) -> AffinityTerm:
        selector = _with_own_labels(
            of.label_selector, labels, of.match_label_keys, of.mismatch_label_keys
        )
        elsewhere = label_selector(of.namespace_selector)
        namespaces = of.namespaces or (() if elsewhere is not None else (namespace,))
        return AffinityTerm(
            PeerSelector(selector, tuple(sorted(namespaces)), elsewhere), of.topology_key
        )

    def spread(of: objects.SpreadConstraint) -> Spread:
        selector = _with_own_labels(of.label_selector, labels, of.match_label_keys, ())
        return Spread(
            AffinityTerm(PeerSelector(selector, (namespace,)), of.topology_key),
            required=of.when_unsatisfiable == "DoNotSchedule",
            max_skew=of.max_skew,
            min_domains=of.min_domains,
            only_selected_nodes=of.node_affinity_policy == "Honor",
            only_tolerated_nodes=of.node_taints_policy == "Honor",
        )

    near, apart = spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity
    return Affinity(
        namespace=namespace,
        labels=tuple(sorted(labels.items())),
        near=tuple(map(term, near.required)),
        apart=tuple(map(term, apart.required)),
        preferred=(
            *((weighted.weight, term(weighted.pod_affinity_term)) for weighted in near.preferred),
            *((-weighted.weight, term(weighted.pod_affinity_term)) for weighted in apart.preferred),
        ),
        spreads=() if spec.node_name else tuple(map(spread, spec.topology_spread_constraints)),
        terminating=pod.is_being_deleted,
    )


def volume_reach(volume: objects.PersistentVolume) -> Iterator[AnyOf]:
    if required := volume.spec.node_affinity.required:
        yield node_terms(required)
    # Older volumes say it in labels, which a node with no such label at all is not held to.
    unzoned = selector_of(*(Requirement(key, "DoesNotExist") for key in _ZONE_LABELS))
    for key, text in volume.metadata.labels.items():
        if key in _ZONE_LABELS:
            values = tuple(text.split("__"))
            renamed = Requirement(key, "DoesNotExist"), Requirement(_ZONE_LABELS[key], "In", values)
            yield (selector_of(Requirement(key, "In", values)), selector_of(*renamed), unzoned)


def label_selector(selector: objects.LabelSelector | None) -> Selector | None:
    if selector is None:
        return None
    expressions = (Requirement(e.key, e.operator, e.values) for e in selector.match_expressions)
    return selector_of(*_equal_to(selector.match_labels), *expressions)


def node_terms(selector: objects.NodeSelector) -> AnyOf:
    """Translates a node selector. Empty terms are dropped, since they match no node."""
    return tuple(sorted(set(filter(None, map(_node_term, selector.node_selector_terms)))))


def _node_term(term: objects.NodeTerm) -> Selector:
    return selector_of(
        *(Requirement(e.key, e.operator, e.values) for e in term.match_expressions),
        *(Requirement(NODE_NAME, e.operator, e.values) for e in term.match_fields),
    )


def _equal_to(labels: Mapping[str, str]) -> list[Requirement]:
    return [Requirement(key, "In", (value,)) for key, value in labels.items()]


def _with_own_labels(
    written: objects.LabelSelector | None,
    labels: Mapping[str, str],
    same: tuple[str, ...],
    different: tuple[str, ...],
) -> Selector | None:
    """Merges in `matchLabelKeys` and `mismatchLabelKeys`, unless the API server has already."""
    selector = label_selector(written)
    if selector is None or not (same or different):
        return selector
    unmerged = labels.keys() - {requirement.key for requirement in selector}
    return selector_of(
        *selector,
        *(Requirement(key, "In", (labels[key],)) for key in same if key in unmerged),
        *(Requirement(key, "NotIn", (labels[key],)) for key in different if key in unmerged),
    )


def _tolerations(spec: objects.PodSpec) -> tuple[Toleration, ...]:
    own = {
        Toleration(t.key, "" if any_value else t.value, t.effect, any_value)
        for t in spec.tolerations
        if (any_value := t.operator == "Exists") or t.operator in ("", "Equal")
    }
    defaults = {
        default
        for default in DEFAULT_TOLERATIONS
        if not any(t.key in ("", default.key) and t.effect in ("", "NoExecute") for t in own)
    }
    return tuple(sorted(own | defaults))


def _host_ports(spec: objects.PodSpec) -> Iterator[HostPort]:
    for container in (*filter(is_sidecar, spec.init_containers), *spec.containers):
        for port in container.ports:
            if number := port.host_port or (spec.host_network and port.container_port):
                yield HostPort(number, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)
