"""Which pods a Deployment, ReplicaSet, StatefulSet, DaemonSet or Job would still create."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from muster.documents.convert import Path
from muster.kube import objects, translate
from muster.kube.objects.workloads import WorkloadSpec, WorkloadStatus
from muster.model.selectors import Selector, matches
from muster.scheduler.rules.inputs import ALL, Traits
from muster.scheduler.rules.node import NodeLabels, Taints
from muster.scheduler.table import NodeTable
from muster.simulate.claims import check_size

Key = tuple[str, str, str]  # Kind, namespace and name.
TEMPLATE: Path = ("spec", "template")
TEMPLATE_HASH = "pod-template-hash"
_DAEMON_TAINTS = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"]


class ExistingPod(NamedTuple):
    name: str
    namespace: str
    labels: dict[str, str]
    controller: objects.Owner | None
    node: str  # Where it is, or the one node that it may go to.
    active: bool
    succeeded: bool


class Missing(NamedTuple):
    """Pods that a controller would create, and that are alike."""

    name: str
    indexes: range
    template: objects.Template
    labels: dict[str, str]  # The template's, and the controller's own.
    controller: str  # Its kind.
    path: Path = TEMPLATE  # Where the template is in the object.
    claim_templates: tuple[objects.ClaimTemplate, ...] = ()  # Only for a single pod.
    held: tuple[str, str] | None = None


def existing_pod(pod: objects.Pod) -> ExistingPod:
    node, required = pod.spec.node_name, pod.spec.affinity.node_affinity.required
    if not node and required:
        fields = [field for term in required.node_selector_terms for field in term.match_fields]
        node = next((field.values[0] for field in fields if field.operator == "In"), "")
    active = not (pod.status.phase in ("Succeeded", "Failed") or pod.metadata.deletion_timestamp)
    succeeded = pod.status.phase == "Succeeded"
    labels = pod.metadata.labels
    return ExistingPod(pod.name, pod.namespace, labels, pod.controller, node, active, succeeded)


class Workloads:
    def __init__(self, workloads: dict[Key, objects.Workload], pods: Iterable[ExistingPod]) -> None:
        self._workloads = workloads
        self._by_label: dict[tuple[str, str, str], list[Key]] = {}
        for key, workload in workloads.items():
            first = next((r for r in selector_for(key, workload) if r.operator == "In"), None)
            for label in [(first.key, value) for value in first.values] if first else [("", "")]:
                self._by_label.setdefault((key[1], *label), []).append(key)
        self._selectors = {key: selector_for(key, workload) for key, workload in workloads.items()}
        self._deployment_of: dict[Key, Key] = {}
        self._sets: dict[Key, list[objects.Workload]] = {}
        for key, workload in workloads.items():
            labels = workload.metadata.labels or workload.spec.template.metadata.labels
            if key[0] == "ReplicaSet" and (
                owner := self._owner(key[1], workload.controller, labels, ("Deployment",))
            ):
                self._deployment_of[key] = owner
                self._sets.setdefault(owner, []).append(workload)
        self._pods: dict[Key, list[ExistingPod]] = {}
        for pod in pods if workloads else ():
            if owner := self._owner_of_pod(pod):
                self._pods.setdefault(owner, []).append(pod)

    def pods_of(self, key: Key) -> list[ExistingPod]:
        return self._pods.get(key, [])

    def missing(self, key: Key, table: NodeTable) -> Iterator[Missing]:
        kind = key[0]
        workload, pods = self._workloads[key], self.pods_of(key)
        spec, template = workload.spec, workload.spec.template
        labels, active = template.metadata.labels, [pod for pod in pods if pod.active]
        if workload.metadata.deletion_timestamp or key in self._deployment_of:
            return
        name = workload.name
        if kind == "Deployment":
            labels = {TEMPLATE_HASH: self._template_hash(key, active)} | labels
        if kind in ("Deployment", "ReplicaSet"):
            yield Missing(name, range(len(active), spec.replicas), template, labels, "ReplicaSet")
        elif kind == "Job":
            done = max(workload.status.succeeded, sum(pod.succeeded for pod in pods))
            indexes = range(done + len(active), done + job_size(spec, workload.status, done))
            yield Missing(name, indexes, template, job_labels(key[2]) | labels, kind)
        elif kind == "StatefulSet":
            claims, present = spec.volume_claim_templates, {pod.name for pod in active}
            check_sizes(claims, ("spec",))
            ordinals = range(spec.ordinals.start, spec.ordinals.start + spec.replicas)
            for one in one_by_one(
                Missing(name, ordinals, template, labels, kind, TEMPLATE, claims)
            ):
                if f"{name}-{one.indexes[0]}" not in present:
                    yield one
        else:
            daemons = _daemons(template.spec, table, {pod.node for pod in active})
            for index, pinned in enumerate(daemons, len(active)):
                own = replace(template, spec=pinned)
                yield Missing(name, range(index, index + 1), own, labels, kind)

    def _owner_of_pod(self, pod: ExistingPod) -> Key | None:
        controller = pod.controller
        kinds = ("ReplicaSet", "Deployment", "StatefulSet", "DaemonSet", "Job")
        named = controller and (controller.kind, pod.namespace, controller.name)
        if named and named[0] == "ReplicaSet" and named not in self._workloads:
            # `kubectl get pods,deployments` leaves out the link, which the set's name still tells.
            controller = objects.Owner("Deployment", named[2].rpartition("-")[0])
        owner = self._owner(pod.namespace, controller, pod.labels, kinds)
        return owner and self._deployment_of.get(owner, owner)

    def _owner(
        self,
        namespace: str,
        controller: objects.Owner | None,
        labels: dict[str, str],
        kinds: tuple[str, ...],
    ) -> Key | None:
        """The workload that owns an object: its controller, or else one that selects it."""
        if controller:
            key = (controller.kind, namespace, controller.name)
            return key if key in self._workloads else None
        for label in (*labels.items(), ("", "")):
            for key in self._by_label.get((namespace, *label), ()):
                selector = self._selectors[key]
                if key[0] in kinds and selector and matches(selector, labels):
                    return key
        return None

    def _template_hash(self, key: Key, active: list[ExistingPod]) -> str:
        """The newest pods' `pod-template-hash`, or a made-up one. Spreads often match on it."""
        template, sets = self._workloads[key].spec.template, self._sets.get(key, [])
        same = [rs.spec.template for rs in sets if rs.spec.template.spec == template.spec]
        known = [t.metadata.labels for t in same] if sets else [pod.labels for pod in active]
        made_up = blake2b(msgspec.json.encode(key), digest_size=5).hexdigest()
        return next((labels[TEMPLATE_HASH] for labels in known if TEMPLATE_HASH in labels), made_up)


def selector_for(key: Key, workload: objects.Workload) -> Selector:
    if written := translate.label_selector(workload.spec.selector):
        return written
    labels = {"job-name": key[2]} if key[0] == "Job" else workload.spec.template.metadata.labels
    return translate.label_selector(objects.LabelSelector(labels)) or ()


def one_by_one(pods: Missing) -> Iterator[Missing]:
    """Splits a StatefulSet's pods, each of which has labels and claims of its own."""
    for index in pods.indexes:
        own = {
            "statefulset.kubernetes.io/pod-name": f"{pods.name}-{index}",
            "apps.kubernetes.io/pod-index": str(index),
        }
        yield pods._replace(indexes=range(index, index + 1), labels=pods.labels | own)


def check_sizes(claims: Iterable[objects.ClaimTemplate], above: Path) -> None:
    for number, claim in enumerate(claims):
        check_size(claim, (*above, "volumeClaimTemplates", number))


def job_labels(name: str) -> dict[str, str]:
    return {"job-name": name, "batch.kubernetes.io/job-name": name}


def job_size(spec: WorkloadSpec, status: WorkloadStatus, succeeded: int) -> int:
    """How many pods a Job wants at once."""
    ended = any(
        condition.type in ("Complete", "Failed", "FailureTarget", "SuccessCriteriaMet")
        and condition.status == "True"
        for condition in status.conditions
    )
    if ended or spec.suspend:
        return 0
    if spec.completions is None:
        return 0 if succeeded else int(spec.parallelism)
    return int(min(spec.parallelism, spec.completions - succeeded))


def _daemons(
    spec: objects.PodSpec, table: NodeTable, served: set[str]
) -> Iterator[objects.PodSpec]:
    """A spec for each node that suits and lacks one, pinned there as the controller pins it."""
    states = _DAEMON_TAINTS + ["network-unavailable"] * spec.host_network
    added = [
        objects.Toleration(f"node.kubernetes.io/{s}", "Exists", "", "NoSchedule") for s in states
    ]
    added += [
        objects.Toleration(t.key, "Exists", "", "NoExecute") for t in translate.DEFAULT_TOLERATIONS
    ]
    spec = replace(spec, tolerations=(*spec.tolerations, *added))
    shape, nodes = translate.wanted_shape(spec, translate.PodClaims()), Traits(table, ALL)
    suits = nodes.present() & NodeLabels(shape.nodes).passes(nodes)
    suits = suits & Taints(shape.tolerations).passes(nodes)
    for node, suitable in zip(table.nodes, suits.tolist(), strict=False):
        if suitable and node.name not in served:
            named = objects.Expression("metadata.name", "In", (node.name,))
            only = objects.NodeSelector((objects.NodeTerm(match_fields=(named,)),))
            there = replace(spec.affinity.node_affinity, required=only)
            affinity = replace(spec.affinity, node_affinity=there)
            yield replace(spec, node_selector={}, affinity=affinity)
