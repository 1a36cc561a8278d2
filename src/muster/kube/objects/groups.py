"""PodGroups: scheduler-plugins' and Volcano's, which have much the same fields."""

from typing import Any

from muster.kube.objects.base import Condition, Object, Open


class NetworkTopology(Open, frozen=True):
    mode: str = "hard"


class PodGroupSpec(Open, frozen=True):
    min_member: int = 0
    schedule_timeout_seconds: int | None = None
    min_task_member: dict[str, int] = {}
    network_topology: NetworkTopology | None = None
    sub_group_policy: Any = None


class PodGroupStatus(Open, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[Condition, ...] = ()


class PodGroup(Object, frozen=True):
    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()
