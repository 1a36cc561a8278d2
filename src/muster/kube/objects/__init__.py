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
from muster.kube.objects.devices import (
    Allocation,
    Consumer,
    Device,
    DeviceAttribute,
    DeviceChoice,
    DeviceClass,
    DeviceClassSpec,
    ResourceClaim,
    ResourceSlice,
    ResourceSliceSpec,
)
from muster.kube.objects.groups import PodGroup
from muster.kube.objects.pods import (
    Pod,
    PodSpec,
    PodStatus,
    PodTerm,
    ResourceClaimSource,
    Resources,
    SpreadConstraint,
    Volume,
)
from muster.kube.objects.storage import (
    Claim,
    CsiDriver,
    CsiNode,
    PersistentVolume,
    StorageCapacity,
    StorageClass,
)
from muster.kube.objects.workloads import Workload

__all__ = [
    "API_GROUPS",
    "KINDS",
    "Allocation",
    "Claim",
    "Consumer",
    "CsiDriver",
    "CsiNode",
    "Device",
    "DeviceAttribute",
    "DeviceChoice",
    "DeviceClass",
    "DeviceClassSpec",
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
    "PodGroup",
    "PodSpec",
    "PodStatus",
    "PodTerm",
    "PriorityClass",
    "Quantities",
    "ResourceClaim",
    "ResourceClaimSource",
    "ResourceSlice",
    "ResourceSliceSpec",
    "Resources",
    "SpreadConstraint",
    "StorageCapacity",
    "StorageClass",
    "Topology",
    "Volume",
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
