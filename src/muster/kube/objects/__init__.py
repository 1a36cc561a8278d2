"""The parts of Kubernetes' objects that bear on scheduling.

A `Closed` type knows all its keys, so that a misspelt or newer one can be warned of. The keys that
are known and do not matter are named in `passing_over`.
"""

from functools import lru_cache

from muster.kube.objects import operators
from muster.kube.objects.base import (
    Expression,
    LabelSelector,
    Metadata,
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
    ResourceClaimTemplate,
    ResourceSlice,
    ResourceSliceSpec,
)
from muster.kube.objects.groups import PodGroup
from muster.kube.objects.pods import (
    ClaimSource,
    Container,
    Pod,
    PodSpec,
    PodStatus,
    PodTerm,
    ResourceClaimSource,
    Resources,
    SpreadConstraint,
    Toleration,
    Volume,
)
from muster.kube.objects.storage import (
    Claim,
    ClaimTemplate,
    CsiDriver,
    CsiNode,
    PersistentVolume,
    StorageCapacity,
    StorageClass,
)
from muster.kube.objects.workloads import Template, Workload

__all__ = [
    "KINDS",
    "Allocation",
    "Claim",
    "ClaimSource",
    "ClaimTemplate",
    "Consumer",
    "Container",
    "CsiDriver",
    "CsiNode",
    "Device",
    "DeviceAttribute",
    "DeviceChoice",
    "DeviceClass",
    "DeviceClassSpec",
    "DisruptionBudget",
    "Expression",
    "LabelSelector",
    "Metadata",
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
    "ResourceClaimTemplate",
    "ResourceSlice",
    "ResourceSliceSpec",
    "Resources",
    "SpreadConstraint",
    "StorageCapacity",
    "StorageClass",
    "Template",
    "Toleration",
    "Topology",
    "Volume",
    "Workload",
    "Zone",
    "kind_read_as",
]

KINDS: dict[str, type[Object]] = {
    "Pod": Pod,
    "Node": Node,
    "NodeResourceTopology": Topology,
    "Namespace": Namespace,
    "PriorityClass": PriorityClass,
    "PersistentVolumeClaim": Claim,
    "PersistentVolume": PersistentVolume,
    "StorageClass": StorageClass,
    "CSIDriver": CsiDriver,
    "CSIStorageCapacity": StorageCapacity,
    "CSINode": CsiNode,
    "DeviceClass": DeviceClass,
    "ResourceSlice": ResourceSlice,
    "ResourceClaim": ResourceClaim,
    "ResourceClaimTemplate": ResourceClaimTemplate,
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job"), Workload),
    # Other projects' kinds go by `KIND.GROUP`, as in kubectl, since they reuse names.
    "PodGroup.scheduling.x-k8s.io": PodGroup,
    "PodGroup.scheduling.volcano.sh": PodGroup,
    "JobSet.jobset.x-k8s.io": operators.JobSet,
    "LeaderWorkerSet.leaderworkerset.x-k8s.io": operators.LeaderWorkerSet,
    "RayCluster.ray.io": operators.RayCluster,
    "RayJob.ray.io": operators.RayJob,
    "RayService.ray.io": operators.RayService,
    **{
        f"{framework}Job.kubeflow.org": operators.TrainingJob
        for framework in ("PyTorch", "MPI", "TF", "XGBoost", "Paddle", "JAX")
    },
    "Job.batch.volcano.sh": operators.VolcanoJob,
}
_OWN_GROUPS = (
    "",
    "apps",
    "batch",
    "extensions",
    "scheduling.k8s.io",
    "storage.k8s.io",
    "topology.node.k8s.io",
)
_DEVICE_VERSIONS = ("resource.k8s.io/v1", "resource.k8s.io/v1beta2")  # Older ones differ in form.


@lru_cache(maxsize=1024)
def kind_read_as(kind: str, api_version: str) -> str:
    """The key in `KINDS` for an object. Empty if it is not read."""
    group = api_version.rpartition("/")[0]
    key = kind if group in _OWN_GROUPS or api_version in _DEVICE_VERSIONS else f"{kind}.{group}"
    return key if key in KINDS and "." not in kind else ""
