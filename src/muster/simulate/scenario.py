"""Turns what the files hold into an engine with its load, and a list of work."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from muster.documents.convert import BadValue
from muster.documents.node import NodeDescription
from muster.errors import BadInput
from muster.kube import groups, numa, objects, translate
from muster.kube.amounts import PODS
from muster.kube.load import cards_for
from muster.kube.objects.operators import Operated
from muster.model.node import DYNAMIC_PORTS, PORTS
from muster.model.placement import NAMESPACE, request_of
from muster.model.request import Request
from muster.model.spec import JobSpec
from muster.model.states import Reason
from muster.scheduler.engine import Engine
from muster.scheduler.table import NodeTraits
from muster.simulate import operators
from muster.simulate.claims import Claims, has_claims
from muster.simulate.files import Found, Notes
from muster.simulate.pods import PodReader
from muster.simulate.work import Work
from muster.simulate.workloads import TEMPLATE, ExistingPod, Key, Missing, Workloads, existing_pod

MAX_NODES = 200_000
MAX_INSTANCES = 2_000_000
UNLIMITED_PODS = 2**40
_HOST_NAME = "kubernetes.io/hostname"
_OUTSIDE_NAMESPACES = (
    objects.Node,
    objects.Topology,
    objects.Namespace,
    objects.PriorityClass,
    objects.PersistentVolume,
    objects.StorageClass,
    objects.CsiDriver,
    objects.CsiNode,
    objects.DeviceClass,
    objects.ResourceSlice,
)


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
        self._bound_members: dict[Key, tuple[str, str]] = {}  # Each one's PodGroup and task.
        self._claims = Claims(engine.table)
        self._reader = PodReader(self._claims, notes)
        self._instances = 0
        for item in found:
            self._take(item)
        self._build()

    def _take(self, found: Found) -> None:
        """Indexes one object. A bound pod is cut down to its request, since a dump has many."""
        value = found.value
        if isinstance(value, objects.Object):
            has_namespace = found.kind == "Pod" or not isinstance(value, _OUTSIDE_NAMESPACES)
            name = value.metadata.name or f"{value.name}/{len(self._found)}/{len(self._pods)}"
            key = (found.kind, value.namespace if has_namespace else "", name)
        else:
            key = (found.kind, "", value.name)
        if key in self._found or key in self._pods:
            self._notes.warn("an object is given twice, and the later one is used", found.describe)
            self._found.pop(key, None)
            self._bound_members.pop(key, None)
            if self._load.pop(key, None):
                self._claims.note_user(_pod_key(key), None)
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
            self._load[key] = _Load(value.spec.node_name, self._reader.shared(request))
            if has_claims(value.spec):
                self._claims.note_user(_pod_key(key), value)
            if self._pods[key].active and (group := groups.group_of(value)):
                self._bound_members[key] = (group, groups.task_of(value))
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
        self._claims.fill(self._found.values())
        for key, load in self._load.items() if self._claims.volumes.users else ():
            self._claims.volumes.note_holder(_pod_key(key), load.node, holds=True)
        for found in self._found.values():
            self._add_nodes(found)
            if isinstance(found.value, objects.Namespace):
                self.engine.set_namespace(found.value.name, found.value.metadata.labels)
        for (_, namespace, name), load in self._load.items():
            self._charge(load, f"Pod {namespace}/{name}")
        for found in self._found.values():
            if isinstance(found.value, objects.Topology):
                self._add_zones(found, found.value)
            elif isinstance(found.value, objects.PodGroup):
                self._reader.add_group(found, found.kind.partition(".")[2], found.value)
        for member in self._bound_members.values():
            self._reader.note_bound_member(*member)
        classes = [f.value for _, f in everything if isinstance(f.value, objects.PriorityClass)]
        self._reader.set_priorities(classes)
        self._workloads = Workloads(
            {key: f.value for key, f in everything if isinstance(f.value, objects.Workload)},
            self._pods.values(),
        )
        self._counts_pods = any(kind == "Node" for kind, _, _ in self._found)
        for key, found in everything:
            try:
                self.work += self._work_of(key, found)
            except BadValue as error:
                raise found.error(error) from None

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
            with_ports = replace(node, total={**node.total, PORTS: len(DYNAMIC_PORTS)})
            self.engine.set_node(self._claims.volumes.with_limits(with_ports))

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
            self._count(found, value.count)
            yield from self._job_work(value)
        elif isinstance(value, objects.Pod):
            self._count(found, 1)
            try:
                yield self._reader.work_of_pod(found, value)
            except BadValue as error:
                raise found.error(error, "spec") from None
        elif isinstance(value, objects.Workload):
            self._warn_of_rollout(key, found, value.spec.template.spec)
            yield from self._missing_work(
                found, key[1], self._workloads.missing(key, self.engine.table)
            )
        elif isinstance(value, Operated):
            yield from self._missing_work(found, key[1], self._made_for(found, value))

    def _made_for(self, found: Found, source: Operated) -> Iterable[Missing]:
        warn = partial(self._notes.warn, about=found.describe)
        if self._children.exist_of(found.kind.partition(".")[0], source):
            if not source.metadata.uid:
                warn("a manifest is left out, since what its operator made of it is given too")
            return ()
        if group := operators.group_made_for(source):
            self._reader.add_group(found, groups.VOLCANO, group)
        return operators.pods_made_for(source, warn)

    @cached_property
    def _children(self) -> operators.Children:
        children = operators.Children()
        for pod in self._pods.values():
            children.note(pod.namespace, pod.controller, pod.labels)
        for found in self._found.values():
            if isinstance(value := found.value, objects.Workload | Operated):
                children.note(value.namespace, value.controller, {})
        return children

    def _count(self, found: Found, instances: int) -> None:
        self._instances += instances
        if self._instances > MAX_INSTANCES:
            raise BadInput(f"{found.describe()}: over {MAX_INSTANCES:,} instances in all")

    def _job_work(self, spec: JobSpec) -> Iterator[Work]:
        request = request_of(spec)
        if self._counts_pods:
            amounts = tuple(sorted([*request.shape.amounts, (PODS, 1)]))
            request = Request(replace(request.shape, amounts=amounts), request.affinity)
        at_once = min(spec.count, spec.parallel or spec.count)
        yield Work(NAMESPACE, spec.name, range(at_once), request, spec.priority, is_gang=spec.gang)
        held = (Reason.PARALLEL_LIMIT, f"{at_once} run at a time, and here nothing ends")
        yield Work(NAMESPACE, spec.name, range(at_once, spec.count), request, spec.priority, held)

    def _warn_of_rollout(self, key: Key, found: Found, spec: objects.PodSpec) -> None:
        try:
            asked = translate.held_shape(spec, objects.PodStatus()).amounts
        except BadValue as error:
            raise found.error(error, *TEMPLATE, "spec") from None
        loads = [self._load.get(("Pod", key[1], pod.name)) for pod in self._workloads.pods_of(key)]
        if any(loads) and not any(load and load.request.shape.amounts == asked for load in loads):
            warning = (
                "a template asks for other resources than its pods, and rollouts are not simulated"
            )
            self._notes.warn(warning, found.describe)

    def _missing_work(
        self, found: Found, namespace: str, pods: Iterable[Missing]
    ) -> Iterator[Work]:
        for missing in pods:
            if not missing.indexes:
                continue
            self._count(found, len(missing.indexes))
            try:
                work = self._reader.work_of_missing(found, namespace, missing)
            except BadValue as error:
                raise found.error(error, *missing.path, "spec") from None
            if node := missing.template.spec.node_name:  # Such pods never meet the scheduler.
                assert isinstance(work.request, Request)
                title = found.describe()
                for _ in work.indexes:
                    self._charge(_Load(node, work.request), title)
            else:
                yield work


def _pod_key(key: Key) -> str:
    return f"{key[1]}/{key[2]}"
