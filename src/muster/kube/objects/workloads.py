"""Kubernetes' own kinds that make pods."""

from typing import Annotated

from msgspec import Meta

from muster.kube.objects.base import (
    Closed,
    Condition,
    LabelSelector,
    Metadata,
    Object,
    Open,
    passing_over,
)
from muster.kube.objects.pods import PodSpec
from muster.kube.objects.storage import ClaimTemplate
from muster.model.spec import MAX_COUNT

Replicas = Annotated[int, Meta(ge=0, le=MAX_COUNT)]


class Template(Closed, frozen=True):
    spec: PodSpec
    metadata: Metadata = Metadata()


class Ordinals(Open, frozen=True):
    start: Annotated[int, Meta(ge=0, le=2**31)] = 0


_WORKLOAD_KEYS = """strategy minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds
serviceName podManagementPolicy updateStrategy persistentVolumeClaimRetentionPolicy backoffLimit
activeDeadlineSeconds podFailurePolicy successPolicy backoffLimitPerIndex maxFailedIndexes
manualSelector ttlSecondsAfterFinished completionMode podReplacementPolicy managedBy"""


class WorkloadSpec(passing_over(_WORKLOAD_KEYS), frozen=True):  # type: ignore[misc,call-arg]
    template: Template
    selector: LabelSelector | None = None
    replicas: Replicas = 1
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()
    parallelism: Replicas = 1
    completions: Annotated[int, Meta(ge=0)] | None = None
    suspend: bool = False


class WorkloadStatus(Open, frozen=True):
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class Workload(Object, frozen=True, forbid_unknown_fields=True):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet or Job."""

    spec: WorkloadSpec
    status: WorkloadStatus = WorkloadStatus()
