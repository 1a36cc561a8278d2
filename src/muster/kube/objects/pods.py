"""Pods."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from muster.kube.objects.base import (
    Closed,
    Condition,
    Labels,
    LabelSelector,
    Named,
    NodeSelector,
    NodeTerm,
    Object,
    Open,
    Quantities,
    passing_over,
)
from muster.kube.objects.storage import ClaimTemplate

Weight = Annotated[int, Meta(ge=1, le=100)]
Port = Annotated[int, Meta(ge=0, le=65535)]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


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


class Resources(passing_over("claims"), frozen=True):  # type: ignore[misc,call-arg]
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


class Container(passing_over(_CONTAINER_KEYS), frozen=True):  # type: ignore[misc,call-arg]
    name: str = ""
    resources: Resources | None = None
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""


class ClaimSource(Open, frozen=True):
    claim_name: str


class EphemeralSource(Open, frozen=True):
    volume_claim_template: ClaimTemplate = ClaimTemplate()


class ResourceClaimSource(Named, frozen=True):
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class Volume(Open, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    # These can keep a pod off a node in ways that are not worked out here.
    gce_persistent_disk: Any = None
    aws_elastic_block_store: Any = None
    iscsi: Any = None
    rbd: Any = None


_POD_KEYS = """ephemeralContainers dnsPolicy
serviceAccountName serviceAccount automountServiceAccountToken hostPID hostIPC hostUsers hostname
shareProcessNamespace securityContext imagePullSecrets subdomain hostAliases dnsConfig os
readinessGates enableServiceLinks setHostnameAsFQDN hostnameOverride"""


class PodSpec(passing_over(_POD_KEYS), frozen=True):  # type: ignore[misc,call-arg]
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
    resource_claims: tuple[ResourceClaimSource, ...] = ()
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int = 30
    volumes: tuple[Volume, ...] = ()


class ContainerStatus(Open, frozen=True):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: Quantities = {}


class PodStatus(Open, frozen=True):
    phase: str = ""
    reason: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    resource_claim_statuses: tuple[ResourceClaimSource, ...] = ()
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None  # Of a pod that has resources of its own.
    allocated_resources: Quantities = {}


class Pod(Object, frozen=True, forbid_unknown_fields=True):
    spec: PodSpec
    status: PodStatus = PodStatus()
