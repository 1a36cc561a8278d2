"""The volumes and devices in the input, and the pods that claim them.

An object with a uid was dumped from a cluster, and is taken as it is. One without is a manifest:
what admission and the controllers would do for it is done here, and a claim of its own that the
input cannot judge is left out with a warning.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from muster.documents.convert import BadValue, Path
from muster.kube import objects, requests
from muster.kube.amounts import read_amounts
from muster.kube.claims.allocation import Unusable, wanted_by
from muster.kube.claims.devices import Devices
from muster.kube.claims.storage import NO_PROVISIONER, class_of
from muster.kube.claims.volumes import Volumes, ephemeral_claim_name, is_bound
from muster.kube.groups import Group
from muster.kube.translate import Held
from muster.model.request import Request
from muster.scheduler.table import NodeTable
from muster.simulate.files import Found

Warn = Callable[[str], None]


class Claims:
    def __init__(self, table: NodeTable) -> None:
        self.volumes, self.devices = Volumes(table), Devices(table)
        self.trackers = (self.volumes, self.devices)
        self._templates: dict[str, objects.ResourceClaimTemplate] = {}
        self._default_class: str | None = None
        self._classes_with_volumes: set[str] = set()
        self._classes_with_capacity: set[str] = set()

    def fill(self, everything: Iterable[Found]) -> None:
        claims = []
        for found in everything:
            if isinstance(found.value, objects.Claim):
                claims.append((found, found.value))
            else:
                try:
                    self._add(found.value)
                except BadValue as error:
                    raise found.error(error) from None
        classes = self.volumes.storage.classes.values()
        defaults = [c for c in classes if c.metadata.annotations.is_default_class == "true"]
        if defaults:  # The newest counts, and a manifest is newer than anything in a dump.
            newest = max(defaults, key=lambda each: each.metadata.creation_timestamp or "never")
            self._default_class = newest.name
        for found, claim in claims:
            try:
                check_size(claim, ())
            except BadValue as error:
                raise found.error(error) from None
            self.volumes.set_claim(claim.key, claim if claim.metadata.uid else self._applied(claim))

    def note_user(self, key: str, pod: objects.Pod | None) -> None:
        for tracker in self.trackers:
            tracker.note_user(key, pod)

    def stateful_volumes(
        self, namespace: str, pod: str, templates: Iterable[objects.ClaimTemplate], warn: Warn
    ) -> Iterator[objects.Volume]:
        """The volumes that a StatefulSet gives a pod. It makes the claims that the input lacks."""
        for template in templates:
            name = f"{template.metadata.name}-{pod}"
            if f"{namespace}/{name}" not in self.volumes.claims:
                claim = self._from_template(namespace, name, template)
                if problem := self._why_volume_is_unjudged(claim):
                    warn(f"volumeClaimTemplates is not honoured where {problem}")
                    continue
                self.volumes.set_claim(claim.key, claim)
            yield objects.Volume(template.metadata.name, objects.ClaimSource(name))

    def make_claims_of(self, pod: objects.Pod) -> objects.Pod:
        """Makes the claims that are one pod's own, and returns it with their names."""
        for volume in pod.spec.volumes:
            if volume.ephemeral:
                name = ephemeral_claim_name(pod, volume)
                template = volume.ephemeral.volume_claim_template
                own = self._from_template(pod.namespace, name, template)
                self.volumes.set_claim(own.key, own)
        made = []
        for source in pod.spec.resource_claims:
            if not source.resource_claim_name:
                claim = self._resource_claim(pod, source)
                assert claim
                self.devices.set_claim(claim.key, claim)
                made.append(objects.ResourceClaimSource(source.name, claim.name))
        return replace(pod, status=objects.PodStatus(resource_claim_statuses=tuple(made)))

    def without_unjudged(self, pod: objects.Pod, warn: Warn) -> objects.Pod:
        """A manifest's pod, with only those of its claims that the input can judge."""
        if not has_claims(pod.spec):
            return pod
        volumes, sources = tuple(self._judged_volumes(pod, warn)), []
        for source in pod.spec.resource_claims:
            if problem := self._why_devices_are_unjudged(self._resource_claim(pod, source)):
                warn(f"resourceClaims is not honoured where {problem}")
            else:
                sources.append(source)
        return replace(pod, spec=replace(pod.spec, volumes=volumes, resource_claims=tuple(sources)))

    def kinds_lacking(self, pod: objects.Pod) -> Iterator[str]:
        """The kinds that the pod's claims depend on, and of which the input has not one."""
        volumes, devices = self.volumes, self.devices
        for key in volumes.claims_in(pod):
            if not volumes.claims:
                yield "PersistentVolumeClaim"
            elif (claim := volumes.claims.get(key)) and claim.spec.volume_name:
                yield from () if volumes.storage.volumes else ("PersistentVolume",)
            elif not volumes.storage.classes:
                yield "StorageClass"
        if pod.spec.resource_claims:
            given = {
                "ResourceClaim": devices.claims,
                "DeviceClass": devices.classes,
                "ResourceSlice": devices.slices,
            }
            yield from (kind for kind, some in given.items() if not some)

    def _add(self, value: object) -> None:
        volumes, devices = self.volumes, self.devices
        match value:
            case objects.PersistentVolume():
                read_amounts(value.spec.capacity, ("spec", "capacity"))
                volumes.set_volume(value.name, value)
                self._classes_with_volumes.add(class_of(value))
            case objects.StorageClass():
                volumes.set_class(value.name, value)
            case objects.CsiDriver():
                volumes.set_driver(value.name, value)
            case objects.StorageCapacity():
                sizes = {"capacity": value.capacity, "maximumVolumeSize": value.maximum_volume_size}
                read_amounts({key: size or 0 for key, size in sizes.items()})
                volumes.set_capacity(value.key, value)
                self._classes_with_capacity.add(value.storage_class_name)
            case objects.CsiNode():
                volumes.set_limits(value.name, value)
            case objects.DeviceClass():
                devices.set_class(value.name, value)
            case objects.ResourceSlice():
                for number, device in enumerate(value.spec.devices):
                    amounts = {name: each.value for name, each in device.capacity.items()}
                    read_amounts(amounts, ("spec", "devices", number, "capacity"))
                devices.set_slice(value.name, value)
            case objects.ResourceClaim():
                devices.set_claim(value.key, value)
            case objects.ResourceClaimTemplate():
                self._templates[value.key] = value

    def _applied(self, claim: objects.Claim) -> objects.Claim:
        """The claim with the default class if it has none, and bound to a volume that it names."""
        if claim.spec.storage_class_name is None and self._default_class:
            claim = replace(claim, spec=replace(claim.spec, storage_class_name=self._default_class))
        if not (volume := self.volumes.storage.volumes.get(claim.spec.volume_name)):
            return claim
        taken = replace(volume.source, status=replace(volume.source.status, phase="Bound"))
        self.volumes.set_volume(taken.name, taken)
        annotations = replace(claim.metadata.annotations, bind_completed="yes")
        return replace(claim, metadata=replace(claim.metadata, annotations=annotations))

    def _from_template(
        self, namespace: str, name: str, template: objects.ClaimTemplate
    ) -> objects.Claim:
        metadata = replace(template.metadata, namespace=namespace, name=name)
        return self._applied(objects.Claim(template.spec, metadata=metadata))

    def _resource_claim(
        self, pod: objects.Pod, source: objects.ResourceClaimSource
    ) -> objects.ResourceClaim | None:
        if source.resource_claim_name:
            return self.devices.claims.get(f"{pod.namespace}/{source.resource_claim_name}")
        template = self._templates.get(f"{pod.namespace}/{source.resource_claim_template_name}")
        # No given claim can have a name with a slash.
        metadata = objects.Metadata(name=f"{pod.name}/{source.name}", namespace=pod.namespace)
        return objects.ResourceClaim(template.spec.spec, metadata=metadata) if template else None

    def _judged_volumes(self, pod: objects.Pod, warn: Warn) -> Iterator[objects.Volume]:
        for number, volume in enumerate(pod.spec.volumes):
            field, problem = "", ""
            if source := volume.persistent_volume_claim:
                claim = self.volumes.claims.get(f"{pod.namespace}/{source.claim_name}")
                field, problem = "a persistentVolumeClaim", self._why_volume_is_unjudged(claim)
            elif volume.ephemeral:
                template = volume.ephemeral.volume_claim_template
                check_size(template, ("volumes", number, "ephemeral", "volumeClaimTemplate"))
                claim = self._from_template(pod.namespace, volume.name, template)
                field, problem = "volumes.ephemeral", self._why_volume_is_unjudged(claim)
            if problem:
                warn(f"{field} is not honoured where {problem}")
            else:
                yield volume

    def _why_volume_is_unjudged(self, claim: objects.Claim | None) -> str:
        storage = self.volumes.storage
        if claim is None:
            return "the claim is not given"
        if claim.spec.volume_name:
            if claim.spec.volume_name not in storage.volumes:
                return "its PersistentVolume is not given"
            return "" if is_bound(claim) else "it has yet to be bound to the volume that it names"
        if not (name := class_of(claim)):
            return "it has neither a volume nor a StorageClass"
        if not (storage_class := storage.classes.get(name)):
            return f"its StorageClass {name} is not given"
        if storage_class.volume_binding_mode != "WaitForFirstConsumer":
            return f"its StorageClass {name} binds at once, to a volume that is not yet known"
        if storage_class.provisioner in NO_PROVISIONER and name not in self._classes_with_volumes:
            return f"no PersistentVolume of its StorageClass {name} is given"
        is_reported = storage_class.provisioner in storage.reporting_drivers
        if is_reported and name not in self._classes_with_capacity:
            return f"no CSIStorageCapacity of its StorageClass {name} is given"
        return ""

    def _why_devices_are_unjudged(self, claim: objects.ResourceClaim | None) -> str:
        if claim is None:
            return "the claim or its template is not given"
        if claim.status.allocation:
            return ""
        if not self.devices.slices:
            return "no ResourceSlice is given"
        try:
            wanted_by(claim, self.devices.classes)
        except Unusable as error:
            return f"the claim {error}"
        return ""


@dataclass(slots=True)
class Claimant:
    """A pod with claims, or a template of such pods.

    Its request is worked out at its turn, since that depends on what has been placed before.
    """

    claims: Claims
    pod: objects.Pod
    group: Group | None

    def request_at(self, index: int) -> Request | Held:
        pod = self._pod_at(index)
        if not pod.metadata.uid:
            pod = self.claims.make_claims_of(pod)
        self.claims.note_user(pod.key, pod)
        return requests.request_of(pod, self.claims.trackers, self.group)

    def note_placed(self, index: int, node: str) -> None:
        self.claims.volumes.note_holder(self._pod_at(index).key, node, holds=True)

    def _pod_at(self, index: int) -> objects.Pod:
        if (metadata := self.pod.metadata).uid:
            return self.pod
        return replace(self.pod, metadata=replace(metadata, name=f"{metadata.name}/{index}"))


def has_claims(spec: objects.PodSpec) -> bool:
    for volume in spec.volumes:
        if volume.persistent_volume_claim or volume.ephemeral:
            return True
    return bool(spec.resource_claims)


def check_size(claim: objects.Claim | objects.ClaimTemplate, path: Path) -> None:
    """Raises BadValue, with the whole path, if the claim's size is no quantity."""
    read_amounts(claim.spec.resources.requests, (*path, "spec", "resources", "requests"))
