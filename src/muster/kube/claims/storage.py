"""Where a volume could be had for a claim that waits for its first consumer.

This follows kube-scheduler: the smallest free volume that suits, or else a new one if the claim's
class can provision it on that node.
"""

from bisect import insort
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from muster.kube import objects, translate
from muster.kube.amounts import read_amounts
from muster.kube.claims.reach import NOWHERE, Reach, ReachIndex, reaches
from muster.model.selectors import Requirement, Selector, matches, selector_of
from muster.model.wording import about_size
from muster.scheduler.table import NodeTraits

NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")
# Volumes of the older kinds are served by these drivers, and count against their limits.
_MIGRATED = {
    "aws_elastic_block_store": "ebs.csi.aws.com",
    "gce_persistent_disk": "pd.csi.storage.gke.io",
    "azure_disk": "disk.csi.azure.com",
    "cinder": "cinder.csi.openstack.org",
}


class Wanted(NamedTuple):
    """The volume that an unbound claim asks for."""

    size_bytes: int
    class_name: str
    access_modes: tuple[str, ...]
    mode: str
    attributes_class: str
    selector: Selector
    prebound: str = ""  # A volume that names this claim already.
    only_new: bool = False  # Provisioning has been asked for, so no free volume will do.
    shared_name: str = ""


@dataclass(eq=False, slots=True)
class Volume:
    source: objects.PersistentVolume
    reach: Reach
    driver: str
    size_bytes: int
    class_name: str

    @classmethod
    def of(cls, source: objects.PersistentVolume) -> "Volume":
        spec = source.spec
        older = (driver for key, driver in _MIGRATED.items() if getattr(spec, key))
        return cls(
            source,
            tuple(translate.volume_reach(source)),
            spec.csi.driver if spec.csi else next(older, ""),
            bytes_in(spec.capacity),
            class_of(source),
        )

    @property
    def is_free(self) -> bool:
        source = self.source
        is_available = source.status.phase in ("", "Available")
        return is_available and not (source.spec.claim_ref or source.is_being_deleted)

    def can_hold(self, wanted: Wanted) -> bool:
        """All that is asked of a volume that names its claim."""
        spec = self.source.spec
        return (
            self.size_bytes >= wanted.size_bytes
            and spec.volume_mode == wanted.mode
            and spec.volume_attributes_class_name == wanted.attributes_class
            and not self.source.is_being_deleted
        )

    def suits(self, wanted: Wanted) -> bool:
        return (
            self.can_hold(wanted)
            and all(mode in self.source.spec.access_modes for mode in wanted.access_modes)
            and matches(wanted.selector, self.source.metadata.labels)
        )


class _Capacity(NamedTuple):
    key: str
    class_name: str
    largest_bytes: int
    reach: Reach


def bytes_in(quantities: objects.Quantities) -> int:
    return read_amounts(quantities).get("storage", 0)


def class_of(source: objects.Claim | objects.PersistentVolume) -> str:
    older = source.metadata.annotations.storage_class
    return (source.spec.storage_class_name if older is None else older) or ""


class Storage:
    """Volumes, classes and capacity. Each change returns the nodes on which it may matter."""

    def __init__(self) -> None:
        self.volumes: dict[str, Volume] = {}
        self.classes: dict[str, objects.StorageClass] = {}
        self.reporting_drivers: set[str] = set()  # Those that publish their capacity.
        # Free volumes of one class and reach are kept together, the smallest first.
        self._free: dict[tuple[str, Reach], list[Volume]] = {}
        self._free_at: ReachIndex[tuple[str, Reach]] = ReachIndex()
        self._capacities: dict[str, _Capacity] = {}
        self._capacity_at: ReachIndex[_Capacity] = ReachIndex()

    def set_volume(self, name: str, source: objects.PersistentVolume | None) -> list[Reach]:
        after = source and Volume.of(source)
        before = self.volumes.pop(name, None)
        if before and before.is_free:
            self._free[group := (before.class_name, before.reach)].remove(before)
            if not self._free[group]:
                del self._free[group]
                self._free_at.remove(group)
        if after:
            self.volumes[name] = after
        if after and after.is_free:
            if (group := (after.class_name, after.reach)) not in self._free:
                self._free_at.add(group, after.reach)
            insort(self._free.setdefault(group, []), after, key=_smallest_first)
        return [volume.reach for volume in (before, after) if volume and volume.is_free]

    def set_capacity(self, key: str, source: objects.StorageCapacity | None) -> list[Reach]:
        after = source and _capacity_of(key, source)
        if (before := self._capacities.get(key)) == after:
            return []
        if before:
            self._capacity_at.remove(self._capacities.pop(key))
        if after:
            self._capacities[key] = after
            self._capacity_at.add(after, after.reach)
        return [capacity.reach for capacity in (before, after) if capacity]

    def free_volume(
        self, wanted: Wanted, node: NodeTraits, *taken: Collection[str]
    ) -> Volume | None:
        if wanted.only_new:
            return None
        if wanted.prebound:
            volume = self.volumes.get(wanted.prebound)
            return volume if volume and reaches(volume.reach, node) else None
        found = []
        for group in self._free_at.at(node):
            for volume in self._free[group] if group[0] == wanted.class_name else ():
                name = volume.source.name
                if volume.suits(wanted) and not any(name in names for names in taken):
                    found.append(volume)
                    break
        return min(found, key=_smallest_first, default=None)

    def lack_of_new_volume(self, wanted: Wanted, node: NodeTraits) -> str:
        """Why no volume can be provisioned on the node. Empty if one can."""
        storage_class = self.classes.get(wanted.class_name)
        what = f"{about_size(wanted.size_bytes)} of the class {wanted.class_name}"
        if storage_class is None or storage_class.provisioner in NO_PROVISIONER:
            return f"no free volume that suits its claim for {what}"
        if not reaches(allowed_by(storage_class), node):
            return f"no match in the allowedTopologies of the class {wanted.class_name}"
        if storage_class.provisioner in self.reporting_drivers and not any(
            capacity.class_name == wanted.class_name and capacity.largest_bytes >= wanted.size_bytes
            for capacity in self._capacity_at.at(node)
        ):
            return f"too little storage capacity for {what}"
        return ""


def _smallest_first(volume: Volume) -> tuple[int, str]:
    return volume.size_bytes, volume.source.name


def _capacity_of(key: str, source: objects.StorageCapacity) -> _Capacity:
    largest = source.capacity if source.maximum_volume_size is None else source.maximum_volume_size
    selector = translate.label_selector(source.node_topology)
    reach = NOWHERE if selector is None or largest is None else ((selector,),)
    return _Capacity(key, source.storage_class_name, bytes_in({"storage": largest or 0}), reach)


def allowed_by(storage_class: objects.StorageClass) -> Reach:
    terms = (
        selector_of(*(Requirement(each.key, "In", each.values) for each in expressions))
        for term in storage_class.allowed_topologies
        if (expressions := term.match_label_expressions)
    )
    return (tuple(terms),) if storage_class.allowed_topologies else ()
