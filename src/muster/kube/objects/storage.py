"""Volumes, their claims, and what provisions and attaches them."""

from typing import Any

from muster.kube.objects.base import (
    Closed,
    LabelSelector,
    Metadata,
    Named,
    NodeSelector,
    Object,
    Open,
    Quantities,
)
from muster.kube.quantity import Quantity


class Phase(Open, frozen=True):
    phase: str = ""  # Empty only in a manifest that has yet to be applied.


class ClaimResources(Open, frozen=True):
    requests: Quantities = {}


class ClaimSpec(Open, frozen=True):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    selector: LabelSelector | None = None
    resources: ClaimResources = ClaimResources()


class Claim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: Phase = Phase()


class ClaimTemplate(Open, frozen=True):
    metadata: Metadata = Metadata()
    spec: ClaimSpec = ClaimSpec()


class ClaimReference(Named, frozen=True):
    namespace: str = ""
    uid: str = ""


class VolumeAffinity(Closed, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Open, frozen=True):
    driver: str


class PersistentVolumeSpec(Open, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()
    capacity: Quantities = {}
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None
    aws_elastic_block_store: Any = None
    gce_persistent_disk: Any = None
    azure_disk: Any = None
    cinder: Any = None


class PersistentVolume(Object, frozen=True):
    spec: PersistentVolumeSpec = PersistentVolumeSpec()
    status: Phase = Phase()


class LabelValues(Open, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class AllowedTopology(Open, frozen=True):
    match_label_expressions: tuple[LabelValues, ...] = ()


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[AllowedTopology, ...] = ()


class CsiDriverSpec(Open, frozen=True):
    storage_capacity: bool = False


class CsiDriver(Object, frozen=True):
    spec: CsiDriverSpec = CsiDriverSpec()


class StorageCapacity(Object, frozen=True):
    """A CSIStorageCapacity."""

    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


class AttachLimit(Open, frozen=True):
    count: int | None = None


class CsiNodeDriver(Named, frozen=True):
    allocatable: AttachLimit = AttachLimit()


class CsiNodeSpec(Open, frozen=True):
    drivers: tuple[CsiNodeDriver, ...] = ()


class CsiNode(Object, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()
