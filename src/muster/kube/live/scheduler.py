"""One term of leadership: a view built from nothing, kept current, and acted on."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial

import structlog
from msgspec import Raw

from muster.documents.convert import BadValue
from muster.kube import groups, objects
from muster.kube.core import intake, placing
from muster.kube.core.view import ClusterView, Settings
from muster.kube.live.api import Api
from muster.kube.live.decoding import decode
from muster.kube.live.watching import Kind, Watch
from muster.kube.live.writing import Writer

log = structlog.get_logger()

_PODS = Kind("/api/v1/pods", objects.Pod, intake.take_pod)
_TOPOLOGIES = Kind(
    "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies",
    objects.Topology,
    intake.take_topology,
    may_be_absent=True,
)
_STORAGE, _DEVICES = "/apis/storage.k8s.io/v1", "/apis/resource.k8s.io/v1"
# Without these, only the pods that need them wait. So an older server, or an older role, will do.
_optional = partial(Kind, may_be_absent=True, may_be_forbidden=True)
_OPTIONAL = (
    _optional(f"{_STORAGE}/storageclasses", objects.StorageClass, intake.take_storage_class),
    _optional(f"{_STORAGE}/csidrivers", objects.CsiDriver, intake.take_driver),
    _optional(f"{_STORAGE}/csistoragecapacities", objects.StorageCapacity, intake.take_capacity),
    _optional(f"{_DEVICES}/deviceclasses", objects.DeviceClass, intake.take_device_class),
    _optional(f"{_DEVICES}/resourceslices", objects.ResourceSlice, intake.take_slice),
    _optional(f"{_DEVICES}/resourceclaims", objects.ResourceClaim, intake.take_resource_claim),
    *(
        _optional(
            f"/apis/{api}/{version}/podgroups",
            objects.PodGroup,
            partial(intake.take_group, api=api),
        )
        for api, version in groups.VERSIONS.items()
    ),
)
# Each group is listed after the one before: a report means nothing without the pods that it covers.
STAGES = (
    (
        Kind("/api/v1/nodes", objects.Node, intake.take_node),
        Kind("/api/v1/namespaces", objects.Namespace, intake.take_namespace),
        Kind("/api/v1/persistentvolumeclaims", objects.Claim, intake.take_claim),
        Kind("/api/v1/persistentvolumes", objects.PersistentVolume, intake.take_volume),
        Kind(f"{_STORAGE}/csinodes", objects.CsiNode, intake.take_limits),
        Kind("/apis/policy/v1/poddisruptionbudgets", objects.DisruptionBudget, intake.take_budget),
        *_OPTIONAL,
    ),
    (_PODS,),
    (_TOPOLOGIES,),
)


class Scheduler:
    def __init__(
        self, api: Api, settings: Settings, identity: str, may_write: Callable[[], bool]
    ) -> None:
        self._clock_offset = time.time() - time.monotonic()  # For a wall time that never steps.
        self.view = ClusterView(settings, self._now())
        self.placing_s = 0.0
        self._due = asyncio.Event()
        self._was_current = False
        self._writer = Writer(api, self.view, identity, may_write, self._due.set)
        self._stages = [
            [Watch(api, kind, partial(self._take, kind), self._due.set) for kind in kinds]
            for kinds in STAGES
        ]

    @property
    def is_current(self) -> bool:
        """Whether every watch is up to date. Nothing is placed otherwise."""
        return all(watch.is_current for watches in self._stages for watch in watches)

    @property
    def is_healthy(self) -> bool:
        return not any(watch.is_broken for watches in self._stages for watch in watches)

    @property
    def has_unsettled_writes(self) -> bool:
        return self._writer.unsettled > 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watches in self._stages:
                for watch in watches:
                    tasks.create_task(watch.run())
                for watch in watches:
                    await watch.has_listed.wait()
            log.info("scheduling", nodes=self.view.engine.table.count, pods=len(self.view.pods))
            tasks.create_task(self._writer.run())
            while True:
                await self._step()

    async def _step(self) -> None:
        view, more = self.view, False
        self._due.clear()
        view.now = self._now()
        if is_current := self.is_current:
            if not self._was_current:
                view.current_since = view.now
            more = placing.step(view, self._writer.room)
            self.placing_s += self._now() - view.now
        self._was_current = is_current
        actions, view.actions = view.actions, []
        for action in actions:
            self._writer.take(action)
        notes, view.notes = view.notes, []
        for level, event, fields in notes:
            getattr(log, level)(event, **fields)
        if more:
            return await asyncio.sleep(0)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(
                max(placing.next_step_at(view) - view.now, 0.001) if is_current else None
            ):
                await self._due.wait()

    def _take(self, kind: Kind, key: str, raw: Raw | None) -> None:
        self.view.now = self._now()
        try:
            source, unread = (None, "") if raw is None else decode(raw, kind.type)
            kind.take(self.view, key, source, *([unread] if kind is _PODS else []))
        except BadValue as error:
            log.error("an object cannot be read", path=kind.path, name=key, why=error.message)

    def _now(self) -> float:
        return time.monotonic() + self._clock_offset
