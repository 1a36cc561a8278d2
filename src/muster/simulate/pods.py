"""Turns pods, given or yet to be made, into work, by the path that the live scheduler takes."""

from collections.abc import Collection
from functools import partial

from msgspec.structs import replace

from muster.kube import groups, objects, requests, translate
from muster.kube.translate import Held
from muster.model.request import Request
from muster.simulate.claims import Claimant, Claims, Warn, has_claims
from muster.simulate.files import Found, Notes
from muster.simulate.work import Gang, Member, Work
from muster.simulate.workloads import Missing

GANG_NOT_READY = "gang_not_ready"
_BUILT_IN_PRIORITIES = {
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}
_ONE_INDEX = range(1)


class PodReader:
    def __init__(self, claims: Claims, notes: Notes) -> None:
        self._claims, self._notes = claims, notes
        self._priorities: dict[str, int] = {}
        self._gangs: dict[str, Gang] = {}
        self._requests: dict[Request, Request] = {}
        self._claimants = 0

    def set_priorities(self, classes: Collection[objects.PriorityClass]) -> None:
        self._priorities = _BUILT_IN_PRIORITIES | {c.name: c.value for c in classes}
        self._priorities[""] = min((c.value for c in classes if c.global_default), default=0)

    def add_group(self, found: Found, api: str, source: objects.PodGroup) -> None:
        group = groups.read_group(source)
        if group.unsupported:
            self._notes.warn(f"a PodGroup's {group.unsupported} is not honoured", found.describe)
        self._gangs[f"{api}/{source.key}"] = Gang(source.name, group)

    def note_bound_member(self, group_key: str, task: str) -> None:
        if gang := self._gangs.get(group_key):
            gang.bound.append(task)

    def work_of_pod(self, found: Found, pod: objects.Pod) -> Work:
        if pod.status.nominated_node_name:
            self._notes.warn("status.nominatedNodeName is not honoured", found.describe)
        return self._work(found, pod, _ONE_INDEX)

    def work_of_missing(self, found: Found, namespace: str, missing: Missing) -> Work:
        template, spec = missing.template, missing.template.spec
        metadata = objects.Metadata(
            name=missing.name,
            namespace=namespace,
            labels=missing.labels,
            annotations=template.metadata.annotations,
            owner_references=(objects.Owner(missing.controller, controller=True),),
        )
        if missing.claim_templates:
            warn = partial(self._notes.warn, about=found.describe)
            name = f"{missing.name}-{missing.indexes[0]}"
            own = self._claims.stateful_volumes(namespace, name, missing.claim_templates, warn)
            replaced = {each.metadata.name for each in missing.claim_templates}
            others = (volume for volume in spec.volumes if volume.name not in replaced)
            spec = replace(spec, volumes=(*own, *others))
        if spec.node_name:  # Such pods never meet the scheduler, so nothing meets their claims.
            spec = replace(spec, volumes=(), resource_claims=())
        work = self._work(found, objects.Pod(spec, metadata=metadata), missing.indexes)
        work.held = work.held or missing.held
        return work

    def shared(self, request: Request) -> Request:
        """Interns a request, which saves memory and makes comparing it a pointer check."""
        return self._requests.setdefault(request, request)

    def _work(self, found: Found, pod: objects.Pod, indexes: range) -> Work:
        warn, spec = partial(self._notes.warn, about=found.describe), pod.spec
        for field in translate.unhonoured(spec):
            warn(f"{field} is not honoured")
        if spec.runtime_class_name and not pod.metadata.uid:  # Admission writes its effects in.
            warn("runtimeClassName is not honoured")
        if other := groups.other_group_of(pod):
            warn(f"{other} is not honoured, so its pods are placed one by one")
        gang = self._gangs.get(key) if (key := groups.group_of(pod)) else None
        request = self._request(pod, indexes, gang.group if gang else None, warn)
        if key and not gang:
            if pod.metadata.uid:
                request = Held(GANG_NOT_READY, f"its PodGroup {groups.name_in(key)} is not given")
            else:
                warn("pods whose PodGroup is not given are placed one by one")
        priority, name = spec.priority, spec.priority_class_name
        if priority is None and (priority := self._priorities.get(name)) is None:
            warn(f"the PriorityClass {name} is not given, so it counts as 0")
        held, member = translate.gated(spec), Member(gang, groups.task_of(pod)) if gang else None
        return Work(pod.namespace, pod.name, indexes, request, priority or 0, held, member=member)

    def _request(
        self, pod: objects.Pod, indexes: range, group: groups.Group | None, warn: Warn
    ) -> Request | Held | Claimant:
        if not pod.metadata.uid:
            pod = self._claims.without_unjudged(pod, warn)
        if not has_claims(pod.spec):
            request = requests.request_of(pod, (), group)
            return self.shared(request) if isinstance(request, Request) else request
        if pod.metadata.uid:
            for kind in dict.fromkeys(self._claims.kinds_lacking(pod)):
                warn(f"no {kind} is given, so a dumped pod that needs one cannot be placed")
        else:  # Workloads of two kinds can have one name, and the trackers go by names.
            self._claimants += 1
            pod = replace(pod, metadata=replace(pod.metadata, name=f"{pod.name}/{self._claimants}"))
        claimant = Claimant(self._claims, pod, group)
        for index in indexes[:2]:  # Two users make a claim shared, before either is placed.
            claimant.request_at(index)
        return claimant
