"""Volumes, their claims, and what provisions and attaches them."""

from typing import Any

from muster.kube.objects.base import (
    Closed,
    Named,
    NodeSelector,
    Object,
    Open,
)


class ClaimSpec(Open, frozen=True):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class Claim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class VolumeAffinity(Closed, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Open, frozen=True):
    driver: str


class PersistentVolumeSpec(Open, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()
    csi: CsiSource | None = None
    aws_elastic_block_store: Any = None
    gce_persistent_disk: Any = None
    azure_disk: Any = None
    cinder: Any = None


class PersistentVolume(Object, frozen=True):
    spec: PersistentVolumeSpec = PersistentVolumeSpec()


class AttachLimit(Open, frozen=True):
    count: int | None = None


class CsiDriver(Named, frozen=True):
    allocatable: AttachLimit = AttachLimit()


class CsiNodeSpec(Open, frozen=True):
    drivers: tuple[CsiDriver, ...] = ()


class CsiNode(Object, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()
