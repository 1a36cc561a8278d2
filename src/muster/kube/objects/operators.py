"""Other projects' kinds that make pods: JobSet, LeaderWorkerSet, KubeRay, Kubeflow and Volcano."""

from typing import Annotated, Any

from msgspec import Meta, defstruct, field

from muster.kube.objects.base import Annotations, Closed, Metadata, Object, Open, passing_over
from muster.kube.objects.groups import NetworkTopology
from muster.kube.objects.pods import Resources
from muster.kube.objects.storage import ClaimTemplate
from muster.kube.objects.workloads import Replicas, Template, WorkloadSpec, WorkloadStatus
from muster.model.spec import MAX_COUNT

Count = Annotated[int, Meta(ge=0, le=2**31)]


class OperatorAnnotations(Annotations, frozen=True):
    job_domain: str = field(default="", name="alpha.jobset.sigs.k8s.io/exclusive-topology")
    group_domain: str = field(default="", name="leaderworkerset.sigs.k8s.io/exclusive-topology")
    subgroup_domain: str = field(
        default="", name="leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"
    )


class OperatorMetadata(Metadata, frozen=True):  # type: ignore[call-arg]
    annotations: OperatorAnnotations = OperatorAnnotations()


class Operated(Object, frozen=True, kw_only=True):
    """An object from which an operator makes pods."""

    metadata: OperatorMetadata


class JobTemplate(Closed, frozen=True):
    spec: WorkloadSpec
    metadata: OperatorMetadata = OperatorMetadata()


class Dependency(Open, frozen=True):
    name: str
    status: str = ""


class ReplicatedJob(passing_over("groupName"), frozen=True):  # type: ignore[misc,call-arg]
    name: str
    template: JobTemplate
    replicas: Replicas = 1
    depends_on: tuple[Dependency, ...] = ()


_JOB_SET_KEYS = """network successPolicy failurePolicy startupPolicy coordinator managedBy
ttlSecondsAfterFinished"""


class JobSetSpec(passing_over(_JOB_SET_KEYS), frozen=True):  # type: ignore[misc,call-arg]
    replicated_jobs: tuple[ReplicatedJob, ...]
    suspend: bool = False


class JobSet(Operated, frozen=True):
    spec: JobSetSpec
    status: WorkloadStatus = WorkloadStatus()


_GROUP_KEYS = "restartPolicy subGroupPolicy persistentVolumeClaimRetentionPolicy"


class LeaderAndWorkers(passing_over(_GROUP_KEYS), frozen=True):  # type: ignore[misc,call-arg]
    worker_template: Template
    leader_template: Template | None = None
    size: Annotated[int, Meta(ge=1, le=MAX_COUNT)] = 1  # The leader is one of them.
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()


_LEADER_WORKER_SET_KEYS = "rolloutStrategy startupPolicy networkConfig"


class LeaderWorkerSetSpec(passing_over(_LEADER_WORKER_SET_KEYS), frozen=True):  # type: ignore[misc,call-arg]
    leader_worker_template: LeaderAndWorkers
    replicas: Replicas = 1


class LeaderWorkerSet(Operated, frozen=True):
    spec: LeaderWorkerSetSpec


class RayHead(Open, frozen=True):
    template: Template


_RAY_GROUP_KEYS = "idleTimeoutSeconds priority resources labels rayStartParams scaleStrategy"


class RayWorkers(passing_over(_RAY_GROUP_KEYS), frozen=True):  # type: ignore[misc,call-arg]
    group_name: str
    template: Template
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1  # Pods in each replica.
    suspend: bool = False


class RayAutoscaler(Open, frozen=True):
    resources: Resources | None = None


class RayClusterSpec(Open, frozen=True):
    head_group_spec: RayHead
    worker_group_specs: tuple[RayWorkers, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: RayAutoscaler = RayAutoscaler()
    suspend: bool = False


class RayCluster(Operated, frozen=True):
    spec: RayClusterSpec


class RayJobSpec(Open, frozen=True):
    ray_cluster_spec: RayClusterSpec | None = None  # Without one, it runs on a cluster that exists.
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: Template | None = None
    suspend: bool = False


class RayJobStatus(Open, frozen=True):
    job_deployment_status: str = ""
    ray_cluster_name: str = ""


class RayJob(Operated, frozen=True):
    spec: RayJobSpec
    status: RayJobStatus = RayJobStatus()


class RayServiceSpec(Open, frozen=True):
    ray_cluster_config: RayClusterSpec


class RayServiceCluster(Open, frozen=True):
    ray_cluster_name: str = ""


class RayServiceStatus(Open, frozen=True):
    active_service_status: RayServiceCluster = RayServiceCluster()
    pending_service_status: RayServiceCluster = RayServiceCluster()


class RayService(Operated, frozen=True):
    spec: RayServiceSpec
    status: RayServiceStatus = RayServiceStatus()


class ReplicaSpec(Closed, frozen=True):
    template: Template
    replicas: Replicas | None = None
    restart_policy: str = ""


# A type and not a mapping, so that an error names the role. Kubeflow takes either spelling.
ROLES = tuple(
    spelling
    for role in ("Launcher", "Master", "Chief", "PS", "Worker", "Evaluator")
    for spelling in (role, role.lower())
)
Roles: Any = defstruct(
    "Roles", [(role, ReplicaSpec | None, None) for role in ROLES], bases=(Closed,), frozen=True
)


class SchedulingPolicy(Open, frozen=True):
    min_available: Count | None = None


class RunPolicy(Open, frozen=True):
    suspend: bool = False
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()


FRAMEWORKS = ("pytorch", "mpi", "tf", "xgb", "paddle", "jax")


class TrainingSpec(Open, frozen=True):
    pytorch_replica_specs: Roles | None = None
    mpi_replica_specs: Roles | None = None
    tf_replica_specs: Roles | None = None
    xgb_replica_specs: Roles | None = None
    paddle_replica_specs: Roles | None = None
    jax_replica_specs: Roles | None = None
    run_policy: RunPolicy = RunPolicy()


class TrainingJob(Operated, frozen=True):
    """Any of Kubeflow's jobs with replica specs."""

    spec: TrainingSpec
    status: WorkloadStatus = WorkloadStatus()


class VolcanoTask(Open, frozen=True):
    template: Template
    name: str = ""
    replicas: Replicas = 0
    min_available: Count | None = None


class VolcanoJobSpec(Open, frozen=True):
    tasks: tuple[VolcanoTask, ...]
    min_available: Count = 0
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    volumes: Any = None


class VolcanoState(Open, frozen=True):
    phase: str = ""


class VolcanoJobStatus(Open, frozen=True):
    state: VolcanoState = VolcanoState()


class VolcanoJob(Operated, frozen=True):
    spec: VolcanoJobSpec
    status: VolcanoJobStatus = VolcanoJobStatus()
