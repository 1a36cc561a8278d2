"""Which pods the operators of other projects would create, with those operators' own defaults."""

from collections.abc import Iterable, Iterator
from hashlib import sha1

from msgspec.structs import replace

from muster.documents.convert import BadValue, Path
from muster.kube import objects
from muster.kube.amounts import read_amounts
from muster.kube.objects import operators as kinds
from muster.kube.objects.groups import PodGroupSpec
from muster.kube.objects.workloads import WorkloadStatus
from muster.model.states import Reason
from muster.simulate.claims import Warn
from muster.simulate.workloads import Key, Missing, check_sizes, job_labels, job_size, one_by_one

_JOB_SET = "jobset.sigs.k8s.io"
_LEADERS = "leaderworkerset.sigs.k8s.io"
_KUBEFLOW = "training.kubeflow.org"
# The label by which a pod names the object, even where the Job or set between them is not given.
_NAMED_BY = {
    kinds.JobSet: f"{_JOB_SET}/jobset-name",
    kinds.LeaderWorkerSet: f"{_LEADERS}/name",
    kinds.RayCluster: "ray.io/cluster",
    kinds.TrainingJob: f"{_KUBEFLOW}/job-name",
    kinds.VolcanoJob: "volcano.sh/job-name",
}
_RAY_AUTOSCALER = objects.Resources(requests={"cpu": "500m", "memory": "512Mi"})
_RAY_SUBMITTER = objects.Container(
    resources=objects.Resources(requests={"cpu": "500m", "memory": "200Mi"})
)
_ONE_INDEX = range(1)


class Children:
    """Tells whether the input has what an operator made of an object, which then stands for it."""

    def __init__(self) -> None:
        self._parents: set[Key] = set()  # A kind or a label, a namespace, and a name.

    def note(
        self, namespace: str, controller: objects.Owner | None, labels: dict[str, str]
    ) -> None:
        self._parents.update((k, namespace, labels[k]) for k in _NAMED_BY.values() if k in labels)
        if controller and controller.kind != "Job":  # Volcano's kind has the name of another.
            self._parents.add((controller.kind, namespace, controller.name))

    def exist_of(self, kind: str, source: kinds.Operated) -> bool:
        names = [(kind, source.name), (_NAMED_BY.get(type(source), kind), source.name)]
        if isinstance(source, kinds.RayJob):
            names.append(("RayCluster", source.status.ray_cluster_name))
        elif isinstance(source, kinds.RayService):
            clusters = (source.status.active_service_status, source.status.pending_service_status)
            names += [("RayCluster", each.ray_cluster_name) for each in clusters]
        return any((way, source.namespace, name) in self._parents for way, name in names)


def group_made_for(source: kinds.Operated) -> objects.PodGroup | None:
    """The PodGroup that the object's pods would be given, in Volcano's API."""
    if isinstance(source, kinds.VolcanoJob):
        least = {
            name: task.replicas if task.min_available is None else task.min_available
            for name, task in _named_tasks(source)
        }
        minimum = source.spec.min_available or sum(least.values())
        spec = PodGroupSpec(
            minimum,
            # Volcano passes over the tasks' minimums if they come to more than the job's.
            min_task_member=least,
            network_topology=source.spec.network_topology,
        )
    elif isinstance(source, kinds.TrainingJob) and (
        minimum := source.spec.run_policy.scheduling_policy.min_available or 0
    ):
        spec = PodGroupSpec(minimum)
    else:
        return None
    return objects.PodGroup(spec, metadata=source.metadata)


def pods_made_for(source: kinds.Operated, warn: Warn) -> Iterable[Missing]:
    """There are none of an object that has ended, and those of a suspended one are warned of."""
    if source.is_being_deleted or _has_ended(source):
        return ()
    if _is_suspended(source):
        warn("a suspended object has no pods")
        return ()
    match source:
        case kinds.JobSet():
            return _of_job_set(source)
        case kinds.LeaderWorkerSet():
            if source.metadata.annotations.subgroup_domain:
                warn("the annotation subgroup-exclusive-topology is not honoured")
            return _of_leader_worker_set(source)
        case kinds.RayCluster():
            return _of_ray_cluster(source.name, source.spec, ("spec",))
        case kinds.RayService():
            path = ("spec", "rayClusterConfig")
            return _of_ray_cluster(source.name, source.spec.ray_cluster_config, path)
        case kinds.RayJob():
            return _of_ray_job(source)
        case kinds.TrainingJob():
            return _of_training_job(source)
    assert isinstance(source, kinds.VolcanoJob)
    if source.spec.volumes:
        warn("the spec.volumes of Volcano's Job are not honoured")
    return _of_volcano_job(source)


def _has_ended(source: kinds.Operated) -> bool:
    match source:
        case kinds.JobSet() | kinds.TrainingJob():
            met = (each.type for each in source.status.conditions if each.status == "True")
            return any(each in ("Completed", "Succeeded", "Failed") for each in met)
        case kinds.RayJob():
            return source.status.job_deployment_status in ("Complete", "Failed", "ValidationFailed")
        case kinds.VolcanoJob():
            return source.status.state.phase in ("Completed", "Failed", "Aborted", "Terminated")
    return False


def _is_suspended(source: kinds.Operated) -> bool:
    match source:
        case kinds.JobSet() | kinds.RayCluster() | kinds.RayJob():
            return bool(source.spec.suspend)
        case kinds.TrainingJob():
            return source.spec.run_policy.suspend
    return False


def _of_job_set(source: kinds.JobSet) -> Iterator[Missing]:
    waiting: dict[str, str] = {}  # For each job that cannot start, the one that must first end.
    for number, replicated in enumerate(source.spec.replicated_jobs):
        job, held = replicated.template, None
        for other in replicated.depends_on:
            if first := other.name if other.status == "Complete" else waiting.get(other.name):
                waiting[replicated.name] = first
                held = (Reason.DEPENDENCY, f"it waits for {first} to end, and here nothing ends")
        domain = job.metadata.annotations.job_domain or source.metadata.annotations.job_domain
        indexes = range(job_size(replace(job.spec, suspend=False), WorkloadStatus(), 0))
        path = ("spec", "replicatedJobs", number, "template", "spec", "template")
        for index in range(replicated.replicas if indexes else 0):
            name = f"{source.name}-{replicated.name}-{index}"
            own = job_labels(name) | {
                f"{_JOB_SET}/jobset-name": source.name,
                f"{_JOB_SET}/replicatedjob-name": replicated.name,
                f"{_JOB_SET}/job-index": str(index),
                f"{_JOB_SET}/job-key": (key := _hashed(source.namespace, name)),
            }
            template = _alone_in(
                domain, job.spec.template, f"{_JOB_SET}/job-key", key, anywhere=True
            )
            template = _with_spec(template, restart_policy="OnFailure")
            yield _pods(name, indexes, template, own, "Job", path)._replace(held=held)


def _of_leader_worker_set(source: kinds.LeaderWorkerSet) -> Iterator[Missing]:
    """The leaders are one StatefulSet, and each one's workers are another."""
    group, above = source.spec.leader_worker_template, ("spec", "leaderWorkerTemplate")
    check_sizes(group.volume_claim_templates, above)
    workers = (group.worker_template, (*above, "workerTemplate"))
    leader = (
        (group.leader_template, (*above, "leaderTemplate")) if group.leader_template else workers
    )
    domain, label = source.metadata.annotations.group_domain, f"{_LEADERS}/group-key"
    for number in range(source.spec.replicas):
        leader_name = f"{source.name}-{number}"
        key = _hashed(source.namespace, leader_name)
        own = {f"{_LEADERS}/name": source.name, f"{_LEADERS}/group-index": str(number), label: key}
        for name, indexes, (template, path) in (
            (source.name, range(number, number + 1), leader),
            (leader_name, range(1, group.size), workers),
        ):
            exclusive = _alone_in(domain, template, label, key, anywhere=False)
            pods = _pods(name, indexes, exclusive, own, "StatefulSet", path)
            for pod in one_by_one(pods._replace(claim_templates=group.volume_claim_templates)):
                index = pod.indexes[0] if name == leader_name else 0
                yield pod._replace(labels=pod.labels | {f"{_LEADERS}/worker-index": str(index)})


def _of_ray_cluster(name: str, spec: kinds.RayClusterSpec, above: Path) -> Iterator[Missing]:
    def labels(role: str, group: str) -> dict[str, str]:
        own = {"cluster": name, "node-type": role, "group": group, "is-ray-node": "yes"}
        return {f"ray.io/{key}": value for key, value in own.items()}

    head, path = spec.head_group_spec.template, (*above, "headGroupSpec", "template")
    if spec.enable_in_tree_autoscaling:
        resources = spec.autoscaler_options.resources or _RAY_AUTOSCALER
        for key in ("requests", "limits"):
            read_amounts(getattr(resources, key), (*above, "autoscalerOptions", "resources", key))
        head = _with_container(head, objects.Container(resources=resources))
    yield _pods(f"{name}-head", _ONE_INDEX, head, labels("head", "headgroup"), "RayCluster", path)
    for number, group in enumerate(spec.worker_group_specs):
        replicas = max(min(group.replicas, group.max_replicas), group.min_replicas)
        indexes = range(0 if group.suspend else replicas * group.num_of_hosts)
        title, own = f"{name}-{group.group_name}-worker", labels("worker", group.group_name)
        path = (*above, "workerGroupSpecs", number, "template")
        yield _pods(title, indexes, group.template, own, "RayCluster", path)


def _of_ray_job(source: kinds.RayJob) -> Iterator[Missing]:
    spec = source.spec
    if cluster := spec.ray_cluster_spec:
        if spec.submission_mode == "SidecarMode":
            head = _with_container(cluster.head_group_spec.template, _RAY_SUBMITTER)
            cluster = replace(cluster, head_group_spec=kinds.RayHead(head))
        yield from _of_ray_cluster(source.name, cluster, ("spec", "rayClusterSpec"))
    if spec.submission_mode == "K8sJobMode":
        usual = objects.PodSpec(containers=(_RAY_SUBMITTER,), restart_policy="Never")
        template = spec.submitter_pod_template or objects.Template(usual)
        path = ("spec", "submitterPodTemplate")
        yield _pods(source.name, _ONE_INDEX, template, job_labels(source.name), "Job", path)


def _of_training_job(source: kinds.TrainingJob) -> Iterator[Missing]:
    given = [
        (framework, role, replicas)
        for framework in kinds.FRAMEWORKS
        for role in kinds.ROLES
        if (replicas := getattr(getattr(source.spec, f"{framework}_replica_specs"), role, None))
    ]
    if not given:
        raise BadValue(("spec",), "expected replica specs, such as pytorchReplicaSpecs.Worker")
    is_gang = group_made_for(source) is not None
    for framework, role, replicas in given:
        usual = 0 if (framework, role.lower()) == ("mpi", "worker") else 1
        indexes = range(usual if replicas.replicas is None else replicas.replicas)
        template = _with_spec(replicas.template, restart_policy=replicas.restart_policy or "Never")
        if is_gang:
            template = _in_group(template, source.name, role.lower())
        own = {f"{_KUBEFLOW}/job-name": source.name, f"{_KUBEFLOW}/replica-type": role.lower()}
        if framework == "mpi":
            own[f"{_KUBEFLOW}/job-role"] = role.lower()
        path = ("spec", f"{framework}ReplicaSpecs", role, "template")
        yield _pods(f"{source.name}-{role.lower()}", indexes, template, own, source.kind, path)


def _of_volcano_job(source: kinds.VolcanoJob) -> Iterator[Missing]:
    for number, (name, task) in enumerate(_named_tasks(source)):
        priority = task.template.spec.priority_class_name or source.spec.priority_class_name
        template = _with_spec(task.template, priority_class_name=priority)
        template = _in_group(template, source.name, name)
        own = {"volcano.sh/job-name": source.name, "volcano.sh/task-spec": name}
        path = ("spec", "tasks", number, "template")
        yield _pods(f"{source.name}-{name}", range(task.replicas), template, own, "Job", path)


def _named_tasks(source: kinds.VolcanoJob) -> list[tuple[str, kinds.VolcanoTask]]:
    return [(task.name or f"default{n}", task) for n, task in enumerate(source.spec.tasks)]


def _pods(
    name: str,
    indexes: range,
    template: objects.Template,
    own_labels: dict[str, str],
    controller: str,
    path: Path,
) -> Missing:
    return Missing(name, indexes, template, template.metadata.labels | own_labels, controller, path)


def _with_spec(template: objects.Template, **changes: object) -> objects.Template:
    return replace(template, spec=replace(template.spec, **changes))


def _with_container(template: objects.Template, container: objects.Container) -> objects.Template:
    return _with_spec(template, containers=(*template.spec.containers, container))


def _in_group(template: objects.Template, group: str, task: str) -> objects.Template:
    annotations = replace(template.metadata.annotations, volcano_group=group, volcano_task=task)
    return replace(template, metadata=replace(template.metadata, annotations=annotations))


def _alone_in(
    domain: str, template: objects.Template, label: str, value: str, *, anywhere: bool
) -> objects.Template:
    """Keeps the pods with one value of a label in a domain, and those with any other out of it.

    `domain` is a node label, or empty for no such rule. `anywhere` looks in every namespace.
    """
    if not domain:
        return template

    def term(*expressions: objects.Expression) -> objects.PodTerm:
        selector = objects.LabelSelector(match_expressions=expressions)
        namespaces = objects.LabelSelector() if anywhere else None
        return objects.PodTerm(domain, selector, namespace_selector=namespaces)

    ours = term(objects.Expression(label, "In", (value,)))
    others = term(objects.Expression(label, "Exists"), objects.Expression(label, "NotIn", (value,)))
    affinity = template.spec.affinity
    near, apart = affinity.pod_affinity, affinity.pod_anti_affinity
    affinity = replace(
        affinity,
        pod_affinity=replace(near, required=(*near.required, ours)),
        pod_anti_affinity=replace(apart, required=(*apart.required, others)),
    )
    return _with_spec(template, affinity=affinity)


def _hashed(namespace: str, name: str) -> str:
    return sha1(f"{namespace}/{name}".encode(), usedforsecurity=False).hexdigest()
