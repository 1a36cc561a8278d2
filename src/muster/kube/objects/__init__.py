"""The parts of Kubernetes' objects that bear on scheduling.

A `Closed` type knows all its keys, so that a misspelt or newer one can be warned of. The keys that
are known and do not matter are named in `passing_over`.
"""

from muster.kube.objects.base import (
    LabelSelector,
    NodeSelector,
    NodeTerm,
    Object,
    Owner,
    Quantities,
)
from muster.kube.objects.cluster import (
    DisruptionBudget,
    Namespace,
    Node,
    PriorityClass,
    Topology,
    Zone,
)
from muster.kube.objects.pods import (
    Container,
    ContainerStatus,
    Pod,
    PodSpec,
    PodStatus,
    PodTerm,
    Resources,
    SpreadConstraint,
)
from muster.kube.objects.storage import Claim, CsiNode, PersistentVolume
from muster.kube.objects.workloads import Workload

__all__ = [
    "API_GROUPS",
    "KINDS",
    "Claim",
    "Container",
    "ContainerStatus",
    "CsiNode",
    "DisruptionBudget",
    "LabelSelector",
    "Namespace",
    "Node",
    "NodeSelector",
    "NodeTerm",
    "Object",
    "Owner",
    "PersistentVolume",
    "Pod",
    "PodSpec",
    "PodStatus",
    "PodTerm",
    "PriorityClass",
    "Quantities",
    "Resources",
    "SpreadConstraint",
    "Topology",
    "Workload",
    "Zone",
]

KINDS: dict[str, type[Object]] = {
    "Pod": Pod,
    "Node": Node,
    "NodeResourceTopology": Topology,
    "Namespace": Namespace,
    "PriorityClass": PriorityClass,
    "PersistentVolumeClaim": Claim,
    "PersistentVolume": PersistentVolume,
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job"), Workload),
}
API_GROUPS = ("", "apps", "batch", "extensions", "scheduling.k8s.io", "topology.node.k8s.io")
