"""The parts of Kubernetes' objects that bear on scheduling.

A `Closed` type knows all its keys, so that a misspelt or newer one can be warned of. The keys that
are known and do not matter are named in `_passing_over`.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, defstruct, field

from muster.kube.quantity import Quantity
from muster.model.selectors import Effect, Operator
from muster.model.spec import MAX_COUNT

Labels = dict[str, str]
Quantities = dict[str, Quantity]
Weight = Annotated[int, Meta(ge=1, le=100)]
Replicas = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Port = Annotated[int, Meta(ge=0, le=65535)]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Open(Struct, rename="camel", frozen=True, gc=False):
    pass


class Closed(Open, frozen=True, forbid_unknown_fields=True):
    pass


def _passing_over(keys: str) -> Any:
    fields = [(key, Raw, Raw()) for key in keys.split()]
    return defstruct("PassedOver", fields, bases=(Closed,), frozen=True, kw_only=True)


class Owner(Open, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False


_METADATA_KEYS = """annotations deletionGracePeriodSeconds finalizers generation managedFields
selfLink"""


class Metadata(_passing_over(_METADATA_KEYS), frozen=True):  # type: ignore[misc,call-arg]
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: Labels = {}
    owner_references: tuple[Owner, ...] = ()
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None


class Expression(Closed, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.values) == (self.operator in ("Exists", "DoesNotExist")):
            raise ValueError(f"{self.operator} takes {'no' if self.values else 'some'} values")
        if self.operator in ("Gt", "Lt") and len(self.values) > 1:
            raise ValueError(f"{self.operator} takes one value")


class LabelSelector(Closed, frozen=True):
    match_labels: Labels = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeTerm(Closed, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()

    def __post_init__(self) -> None:
        if any(expression.key != "metadata.name" for expression in self.match_fields):
            raise ValueError("matchFields can only name metadata.name")


class NodeSelector(Closed, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class PreferredNodes(Closed, frozen=True):
    weight: Weight
    preference: NodeTerm


class NodeAffinity(Closed, frozen=True):
    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[PreferredNodes, ...] = field(default=(), name=PREFERRED)


class PodTerm(Closed, frozen=True):
    topology_key: Annotated[str, Meta(min_length=1)]
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPods(Closed, frozen=True):
    weight: Weight
    pod_affinity_term: PodTerm


class PodAffinity(Closed, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[PreferredPods, ...] = field(default=(), name=PREFERRED)


class Affinity(Closed, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Closed, frozen=True):
    topology_key: Annotated[str, Meta(min_length=1)]
    max_skew: Annotated[int, Meta(ge=1, le=2**31)]
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: Annotated[int, Meta(ge=1, le=2**31)] = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Toleration(Closed, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None


class Resources(_passing_over("claims"), frozen=True):  # type: ignore[misc,call-arg]
    requests: Quantities = {}
    limits: Quantities = {}


class ContainerPort(Closed, frozen=True):
    name: str = ""
    container_port: Port = 0
    host_port: Port = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: Literal["", "TCP", "UDP", "SCTP"] = ""


_CONTAINER_KEYS = """image command args workingDir envFrom env resizePolicy restartPolicyRules
volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle imagePullPolicy
terminationMessagePath terminationMessagePolicy securityContext stdin stdinOnce tty"""


class Container(_passing_over(_CONTAINER_KEYS), frozen=True):  # type: ignore[misc,call-arg]
    name: str = ""
    resources: Resources | None = None
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""


class Named(Open, frozen=True):
    name: str = ""


class ClaimSource(Open, frozen=True):
    claim_name: str


class Volume(Open, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    # These can keep a pod off a node in ways that are not worked out here.
    ephemeral: Any = None
    gce_persistent_disk: Any = None
    aws_elastic_block_store: Any = None
    iscsi: Any = None
    rbd: Any = None


_POD_KEYS = """ephemeralContainers terminationGracePeriodSeconds activeDeadlineSeconds dnsPolicy
serviceAccountName serviceAccount automountServiceAccountToken hostPID hostIPC hostUsers hostname
shareProcessNamespace securityContext imagePullSecrets subdomain hostAliases dnsConfig os
readinessGates enableServiceLinks setHostnameAsFQDN hostnameOverride"""


class PodSpec(_passing_over(_POD_KEYS), frozen=True):  # type: ignore[misc,call-arg]
    containers: Annotated[tuple[Container, ...], Meta(min_length=1)]
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: Quantities = {}
    node_name: str = ""
    node_selector: Labels = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_network: bool = False
    restart_policy: str = "Always"
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    scheduler_name: str = ""
    runtime_class_name: str = ""
    scheduling_gates: tuple[Named, ...] = ()
    resource_claims: tuple[Named, ...] = ()
    volumes: tuple[Volume, ...] = ()


class ContainerStatus(Open, frozen=True):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: Quantities = {}


class Condition(Open, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class PodStatus(Open, frozen=True):
    phase: str = ""
    reason: str = ""
    nominated_node_name: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Object(Open, frozen=True, kw_only=True):
    metadata: Metadata
    api_version: str = ""
    kind: str = ""

    @property
    def namespace(self) -> str:
        return self.metadata.namespace or "default"

    @property
    def name(self) -> str:
        return self.metadata.name or self.metadata.generate_name

    @property
    def controller(self) -> Owner | None:
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)


class Pod(Object, frozen=True, forbid_unknown_fields=True):
    spec: PodSpec
    status: PodStatus = PodStatus()


class Taint(_passing_over("timeAdded"), frozen=True):  # type: ignore[misc,call-arg]
    key: str
    effect: Effect
    value: str = ""


class NodeSpec(_passing_over("podCIDR podCIDRs providerID configSource externalID"), frozen=True):  # type: ignore[misc,call-arg]
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Open, frozen=True):
    capacity: Quantities = {}
    allocatable: Quantities | None = None


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Namespace(Object, frozen=True):
    pass


class PriorityClass(Object, frozen=True):
    value: int
    global_default: bool = False


class Template(Closed, frozen=True):
    spec: PodSpec
    metadata: Metadata = Metadata()


class ClaimTemplate(Open, frozen=True):
    metadata: Metadata


class Ordinals(Open, frozen=True):
    start: Annotated[int, Meta(ge=0, le=2**31)] = 0


_WORKLOAD_KEYS = """strategy minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds
serviceName podManagementPolicy updateStrategy persistentVolumeClaimRetentionPolicy backoffLimit
activeDeadlineSeconds podFailurePolicy successPolicy backoffLimitPerIndex maxFailedIndexes
manualSelector ttlSecondsAfterFinished completionMode podReplacementPolicy managedBy"""


class WorkloadSpec(_passing_over(_WORKLOAD_KEYS), frozen=True):  # type: ignore[misc,call-arg]
    template: Template
    selector: LabelSelector | None = None
    replicas: Replicas = 1
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()
    parallelism: Replicas = 1
    completions: Annotated[int, Meta(ge=0)] | None = None
    suspend: bool = False


class WorkloadStatus(Open, frozen=True):
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class Workload(Object, frozen=True, forbid_unknown_fields=True):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet or Job."""

    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()


class ClaimSpec(Open, frozen=True):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class Claim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class VolumeAffinity(Closed, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Open, frozen=True):
    driver: str


class PersistentVolumeSpec(Open, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()
    csi: CsiSource | None = None
    aws_elastic_block_store: Any = None
    gce_persistent_disk: Any = None
    azure_disk: Any = None
    cinder: Any = None


class PersistentVolume(Object, frozen=True):
    spec: PersistentVolumeSpec = PersistentVolumeSpec()


class AttachLimit(Open, frozen=True):
    count: int | None = None


class CsiDriver(Named, frozen=True):
    allocatable: AttachLimit = AttachLimit()


class CsiNodeSpec(Open, frozen=True):
    drivers: tuple[CsiDriver, ...] = ()


class CsiNode(Object, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()


class BudgetSpec(Open, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Open, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}


class DisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class Attribute(Named, frozen=True):
    value: str = ""


class Cost(Named, frozen=True):
    value: int = 0


class ZoneResource(Open, frozen=True):
    name: str
    capacity: Quantity
    allocatable: Quantity
    available: Quantity


class Zone(Open, frozen=True):
    name: str
    type: str
    costs: tuple[Cost, ...] = ()
    resources: tuple[ZoneResource, ...] = ()


class AnnotatedMetadata(Metadata, frozen=True):  # type: ignore[call-arg]
    annotations: Labels = {}


class Topology(Object, frozen=True, kw_only=True):
    """A NodeResourceTopology, v1alpha2."""

    metadata: AnnotatedMetadata
    zones: tuple[Zone, ...]
    attributes: tuple[Attribute, ...] = ()
    topology_policies: tuple[str, ...] = ()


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
