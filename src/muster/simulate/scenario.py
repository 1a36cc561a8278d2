"""Turns what the files hold into an engine with its load, and a list of work."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from muster.documents.convert import BadValue
from muster.documents.node import NodeDescription
from muster.errors import BadInput
from muster.kube import numa, objects, requests, translate
from muster.kube.amounts import PODS
from muster.kube.load import cards_for
from muster.model.node import DYNAMIC_PORTS, PORTS
from muster.model.placement import NAMESPACE, request_of
from muster.model.request import AnyOf, Request
from muster.model.selectors import Selector
from muster.model.spec import JobSpec
from muster.model.states import Reason
from muster.scheduler.engine import Engine
from muster.scheduler.table import NodeTraits
from muster.simulate.files import Found, Notes
from muster.simulate.workloads import (
    ExistingPod,
    Key,
    Missing,
    Workloads,
    existing_pod,
    selector_for,
)

MAX_NODES = 200_000
MAX_INSTANCES = 2_000_000
UNLIMITED_PODS = 2**40
_BUILT_IN_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}
_ONE_INDEX = range(1)
_HOST_NAME = "kubernetes.io/hostname"


@dataclass(slots=True)
class Work:
    namespace: str
    name: str
    indexes: range
    request: Request
    priority: int
    held: tuple[str, str] | None = None  # Why it is not even tried: a reason and a message.
    is_gang: bool = False


class _Load(NamedTuple):
    node: str
    request: Request


class Scenario:
    def __init__(self, engine: Engine, found: Iterable[Found], notes: Notes) -> None:
        self.engine = engine
        self.work: list[Work] = []
        self._notes = notes
        self._found: dict[Key, Found] = {}
        self._pods: dict[Key, ExistingPod] = {}
        self._load: dict[Key, _Load] = {}
        self._labels: dict[tuple[tuple[str, str], ...], dict[str, str]] = {}
        self._specs: dict[bytes, objects.PodSpec] = {}
        self._requests: dict[Request, Request] = {}
        for item in found:
            self._take(item)
        self._build()

    def _take(self, found: Found) -> None:
        """Indexes one object. A bound pod is cut down to its request, since a dump has many."""
        value = found.value
        if isinstance(value, objects.Object):
            has_namespace = isinstance(value, objects.Pod | objects.Workload | objects.Claim)
            name = value.metadata.name or f"{value.name}/{len(self._found)}/{len(self._pods)}"
            key = (found.kind, value.namespace if has_namespace else "", name)
        else:
            key = (found.kind, "", value.name)
        if key in self._found or key in self._pods:
            self._notes.warn("an object is given twice, and the later one is used", found.describe)
            self._found.pop(key, None)
            self._load.pop(key, None)
        if not isinstance(value, objects.Pod):
            self._found[key] = found
            return
        found.value = value = self._slimmed(value)
        self._pods[key] = existing_pod(value)
        if value.spec.node_name and value.status.phase not in ("Succeeded", "Failed"):
            try:
                request = translate.held_request(value)
            except BadValue as error:
                raise found.error(error, "spec") from None
            self._load[key] = _Load(value.spec.node_name, self._shared(request))
        elif self._pods[key].active:
            self._found[key] = found

    def _slimmed(self, pod: objects.Pod) -> objects.Pod:
        """Copies a pod so that replicas share their labels and, while they wait, their spec."""
        labels = self._labels.setdefault(tuple(pod.metadata.labels.items()), pod.metadata.labels)
        spec = pod.spec
        if not spec.node_name:
            spec = self._specs.setdefault(msgspec.json.encode(spec), spec)
        metadata = replace(pod.metadata, labels=labels)
        return objects.Pod(spec, pod.status, metadata=metadata)

    def _build(self) -> None:
        everything = self._found.items()
        for found in self._found.values():
            self._add_nodes(found)
            if isinstance(found.value, objects.Namespace):
                self.engine.set_namespace(found.value.name, found.value.metadata.labels)
        for (_, namespace, name), load in self._load.items():
            self._charge(load, f"Pod {namespace}/{name}")
        for found in self._found.values():
            if isinstance(found.value, objects.Topology):
                self._add_zones(found, found.value)
        classes = [f.value for _, f in everything if isinstance(f.value, objects.PriorityClass)]
        self._priorities = _BUILT_IN_PRIORITIES | {c.name: c.value for c in classes}
        self._priorities[""] = min((c.value for c in classes if c.global_default), default=0)
        self._workloads = Workloads(
            {key: f.value for key, f in everything if isinstance(f.value, objects.Workload)},
            self._pods.values(),
        )
        self._counts_pods = any(kind == "Node" for kind, _, _ in self._found)
        instances = 0
        for key, found in everything:
            try:
                for work in self._work_of(key, found):
                    self.work.append(work)
                    if (instances := instances + len(work.indexes)) > MAX_INSTANCES:
                        raise BadInput(
                            f"{found.describe()}: over {MAX_INSTANCES:,} instances in all"
                        )
            except BadValue as error:
                above = ("spec",) if found.kind == "Pod" else ("spec", "template", "spec")
                raise found.error(error, *above) from None

    def _add_nodes(self, found: Found) -> None:
        """Adds nodes that suit both pods and jobs: each gets a count of pods and of ports."""
        nodes: Iterable[NodeTraits] = ()
        if isinstance(found.value, objects.Node):
            try:
                nodes = [translate.node_traits(found.value)]
            except BadValue as error:
                raise found.error(error) from None
            if not any(PODS in node.total for node in nodes):
                self._notes.warn("a Node with no allocatable pods takes nothing", found.describe)
        elif isinstance(described := found.value, NodeDescription):
            total, taints = described.total | {PODS: UNLIMITED_PODS}, described.parsed_taints
            hardware, labels = described.hardware, {"kubernetes.io/os": "linux"} | described.labels
            nodes = (
                NodeTraits(name, total, {_HOST_NAME: name} | labels, taints, hardware=hardware)
                for name in described.names
            )
        for node in nodes:
            if node.name in self.engine.table.rows:
                raise BadInput(f"{found.describe()}: there is another node named {node.name}")
            if len(self.engine.table.nodes) == MAX_NODES:
                raise BadInput(f"{found.describe()}: over {MAX_NODES:,} nodes in all")
            self.engine.set_node(replace(node, total={**node.total, PORTS: len(DYNAMIC_PORTS)}))

    def _charge(self, load: _Load, title: str) -> None:
        if load.node in self.engine.table.rows:
            self.engine.add_to_mix(load.request)
            self.engine.charge(*load, cards_for(self.engine, *load))
        else:
            self._notes.warn("a pod on a node that is not given is left out", lambda: title)

    def _add_zones(self, found: Found, topology: objects.Topology) -> None:
        """Sets a node's NUMA zones from a report, which is taken to cover its bound pods."""
        try:
            zones = numa.report_of(topology).zones
        except BadValue as error:
            raise found.error(error) from None
        if topology.name in self.engine.table.rows:
            self.engine.set_zones(topology.name, zones)
        else:
            self._notes.warn("the topology of a node that is not given is left out", found.describe)

    def _work_of(self, key: Key, found: Found) -> Iterator[Work]:
        value = found.value
        if isinstance(value, JobSpec):
            if value.volumes:
                self._notes.warn("a job's volumes are taken to be on every node", found.describe)
            yield from self._job_work(value)
        elif isinstance(value, objects.Pod):
            if value.status.nominated_node_name:
                self._notes.warn("status.nominatedNodeName is not honoured", found.describe)
            itself = Missing(_ONE_INDEX, value.metadata.labels)
            yield self._pod_work(found, value, value.spec, itself)
        elif isinstance(value, objects.Workload):
            yield from self._workload_work(key, found, value)

    def _job_work(self, spec: JobSpec) -> Iterator[Work]:
        request = request_of(spec)
        if self._counts_pods:
            amounts = tuple(sorted([*request.shape.amounts, (PODS, 1)]))
            request = Request(replace(request.shape, amounts=amounts), request.affinity)
        at_once = min(spec.count, spec.parallel or spec.count)
        yield Work(NAMESPACE, spec.name, range(at_once), request, spec.priority, is_gang=spec.gang)
        held = (Reason.PARALLEL_LIMIT, f"{at_once} run at a time, and here nothing ends")
        yield Work(NAMESPACE, spec.name, range(at_once, spec.count), request, spec.priority, held)

    def _workload_work(self, key: Key, found: Found, workload: objects.Workload) -> Iterator[Work]:
        spec = workload.spec.template.spec
        replicas = None if found.kind == "DaemonSet" else selector_for(key, workload)
        asked = translate.held_shape(spec, objects.PodStatus()).amounts
        loads = [self._load.get(("Pod", key[1], pod.name)) for pod in self._workloads.pods_of(key)]
        if any(loads) and not any(load and load.request.shape.amounts == asked for load in loads):
            warning = (
                "a template asks for other resources than its pods, and rollouts are not simulated"
            )
            self._notes.warn(warning, found.describe)
        for missing in self._workloads.missing(key, self.engine.table):
            if not missing.indexes:
                continue
            work = self._pod_work(found, workload, spec, missing, replicas)
            if missing.shape:
                shape = replace(missing.shape, volume_nodes=work.request.shape.volume_nodes)
                work.request = Request(shape, work.request.affinity)
            if spec.node_name:  # Such pods never meet the scheduler.
                for _ in work.indexes:
                    self._charge(_Load(spec.node_name, work.request), found.describe())
            else:
                yield work

    def _pod_work(
        self,
        found: Found,
        owner: objects.Object,
        spec: objects.PodSpec,
        pods: Missing,
        replicas: Selector | None = None,
    ) -> Work:
        namespace, admitted = owner.namespace, found.kind == "Pod" and bool(owner.metadata.uid)
        for field in self._unhonoured(spec, admitted=admitted):
            self._notes.warn(f"{field} is not honoured", found.describe)
        sources = filter(None, (volume.persistent_volume_claim for volume in spec.volumes))
        claims = (*(source.claim_name for source in sources), *pods.claims)
        reach = (nodes for claim in claims for nodes in self._reach(found, namespace, claim))
        owners = (objects.Owner("ReplicaSet", controller=True),) if replicas is not None else ()
        metadata = replace(owner.metadata, labels=pods.labels, owner_references=owners)
        request = requests.request_of(objects.Pod(spec, metadata=metadata), (), None)
        assert isinstance(request, Request)
        request = replace(
            request, shape=replace(request.shape, volume_nodes=tuple(sorted(set(reach))))
        )
        priority, name = spec.priority, spec.priority_class_name
        if priority is None and (priority := self._priorities.get(name)) is None:
            warning = f"the PriorityClass {name} is not given, so it counts as 0"
            self._notes.warn(warning, found.describe)
        held = translate.gated(spec)
        return Work(namespace, owner.name, pods.indexes, self._shared(request), priority or 0, held)

    def _unhonoured(self, spec: objects.PodSpec, *, admitted: bool) -> Iterator[str]:
        yield from translate.unhonoured(spec)
        if spec.resource_claims:
            yield "resourceClaims"
        if any(volume.ephemeral for volume in spec.volumes):
            yield "volumes.ephemeral"
        if spec.runtime_class_name and not admitted:  # Admission writes its effects into a pod.
            yield "runtimeClassName"

    def _reach(self, found: Found, namespace: str, claim_name: str) -> Iterator[AnyOf]:
        """Where a claim's volume can be reached. Whatever else bears on it gets a warning.

        The live scheduler holds a pod whose claim is not bound. Here the pod is placed, since the
        claims of a manifest that has yet to be applied never are.
        """
        claim = self._found.get(("PersistentVolumeClaim", namespace, claim_name))
        if claim and isinstance(claim.value, objects.Claim):
            if "ReadWriteOncePod" in claim.value.spec.access_modes:
                self._notes.warn("the access mode ReadWriteOncePod is not honoured", claim.describe)
            volume = self._found.get(("PersistentVolume", "", claim.value.spec.volume_name))
            if volume and isinstance(volume.value, objects.PersistentVolume):
                self._notes.warn("limits on attached volumes are not honoured", found.describe)
                yield from translate.volume_reach(volume.value)
                return
        warning = "a persistentVolumeClaim with no bound PersistentVolume given is not honoured"
        self._notes.warn(warning, found.describe)

    def _shared(self, request: Request) -> Request:
        """Interns a request, which saves memory and makes comparing it a pointer check."""
        return self._requests.setdefault(request, request)
