"""Tells users what the scheduler does, in the status of pods and PodGroups, and in Events.

These can wait.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import structlog

from muster.kube import groups
from muster.kube.core.actions import Announce, Report, Tell
from muster.kube.core.pods import Gang, GroupStatus, Pod
from muster.kube.core.view import ClusterView
from muster.kube.live.api import MERGE_PATCH, STRATEGIC_PATCH, ApiError

log = structlog.get_logger()
_TELLERS = 4
_EVENT_PAUSE_S = 0.1  # While binds wait, since an event costs the API server as much as one.
_MOST_EVENTS = 10_000  # Waiting to be sent. The oldest are dropped.
_RETRY_S = 0.5
_GROUP_FIELDS = ("phase", "running", "succeeded", "failed")


class Informer:
    def __init__(
        self,
        call: Callable[..., Awaitable[bytes]],
        view: ClusterView,
        identity: str,
        is_busy: Callable[[], bool],
    ) -> None:
        self._call = call
        self._view = view
        self._identity = identity
        self._is_busy = is_busy
        self._conditions: dict[Pod, Tell] = {}  # Only the latest for each.
        self._statuses: dict[Gang, Report] = {}  # Likewise.
        self._reporting: set[Gang] = set()  # One write at a time for each, to keep their order.
        self._events: deque[Announce] = deque(maxlen=_MOST_EVENTS)
        self._has_news = asyncio.Event()

    def take(self, action: Tell | Report | Announce) -> None:
        if isinstance(action, Tell):
            self._conditions[action.pod] = action
        elif isinstance(action, Report):
            self._statuses[action.gang] = action
        else:
            self._view.counts["events_dropped"] += len(self._events) == _MOST_EVENTS
            self._events.append(action)
        self._has_news.set()

    async def run(self) -> None:
        await asyncio.gather(*(self._inform() for _ in range(_TELLERS)))

    async def _inform(self) -> None:
        while True:
            if self._conditions:
                await self._tell(self._conditions.pop(next(iter(self._conditions))))
            elif gang := next((g for g in self._statuses if g not in self._reporting), None):
                self._reporting.add(gang)
                await self._report(self._statuses.pop(gang))
                self._reporting.remove(gang)
            elif self._events and self._is_busy() and len(self._events) < _MOST_EVENTS * 0.9:
                await asyncio.sleep(_EVENT_PAUSE_S)
            elif self._events:
                await self._announce(self._events.popleft())
            else:
                self._has_news.clear()
                await self._has_news.wait()

    async def _tell(self, tell: Tell) -> None:
        pod, waiting = tell.pod, tell.pod.waiting
        if waiting is None:
            return
        if waiting.sent_at is not None:
            waiting.told = waiting.told._replace(message="")  # It is told if this bind fails too.
            return
        source = waiting.source
        condition = condition_of("PodScheduled", "False", tell.reason, tell.message)
        if any((c.type, c.status) == ("PodScheduled", "False") for c in source.status.conditions):
            del condition["lastTransitionTime"]
        # The version keeps this from landing on a pod that has been bound meanwhile.
        patch = {
            "metadata": {"resourceVersion": source.metadata.resource_version},
            "status": {"conditions": [condition], "nominatedNodeName": tell.nominated or None},
        }
        try:
            await self._call("PATCH", f"{path_of(pod)}/status", patch, STRATEGIC_PATCH)
        except ApiError as error:
            if error.status == 409 and waiting.source is not source:
                self._conditions.setdefault(pod, tell)
            else:
                waiting.told = waiting.told._replace(message="")  # It is told at the next review.
            if error.status not in (0, 404, 409):
                log.warning("cannot set a pod's condition", pod=pod.key, why=str(error))

    async def _report(self, report: Report) -> None:
        gang, status = report
        if (source := gang.source) is None:
            return
        api = gang.key.partition("/")[0]
        prefix = f"/apis/{api}/{groups.VERSIONS[api]}"
        path = f"{prefix}/namespaces/{source.namespace}/podgroups/{source.name}"
        written: dict[str, object] = {name: getattr(status, name) for name in _GROUP_FIELDS}
        if api == groups.VOLCANO:
            written["conditions"] = _volcano_conditions(status)
        patch = {"metadata": {"uid": source.metadata.uid}, "status": written}
        for subresource in ("/status", ""):  # Volcano's definition has had none.
            try:
                await self._call("PATCH", path + subresource, patch, MERGE_PATCH)
            except ApiError as error:
                if error.status == 404:
                    continue
                gang.reported = GroupStatus()  # It is written again at the next review.
                if error.status not in (0, 409):
                    log.warning("cannot set a PodGroup's status", group=gang.key, why=str(error))
            return

    async def _announce(self, event: Announce) -> None:
        about = event.about
        if isinstance(about, Pod):
            namespace, name, uid = about.namespace, about.name, about.uid
            regarding = {"kind": "Pod", "namespace": namespace, "name": name, "uid": uid}
        else:
            namespace, regarding = "default", {"kind": "Node", "name": about, "uid": about}
        body = {
            "metadata": {"name": f"{regarding['name'][:200].rstrip('.-')}.{secrets.token_hex(8)}"},
            "eventTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "reportingController": self._view.settings.name,
            "reportingInstance": self._identity[:128],
            "action": "Binding" if event.reason == "Scheduled" else "Scheduling",
            "reason": event.reason,
            "type": "Warning" if event.is_warning else "Normal",
            "regarding": regarding | {"apiVersion": "v1"},
            "note": event.note.encode()[:1000].decode(errors="ignore"),
        }
        try:
            await self._call("POST", f"/apis/events.k8s.io/v1/namespaces/{namespace}/events", body)
        except ApiError as error:
            self._view.counts["events_dropped"] += 1
            log.debug("an event was not sent", why=str(error))
            await asyncio.sleep(_RETRY_S * (not error.status))


def _volcano_conditions(status: GroupStatus) -> list[dict[str, str]]:
    if status.reason:
        return [condition_of("Unschedulable", "True", status.reason, status.message)]
    is_scheduled = status.phase in ("Running", "Completed")
    return [condition_of("Scheduled", "True", "MinimumBound", "")] * is_scheduled


def path_of(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def condition_of(kind: str, status: str, reason: str, message: str) -> dict[str, str]:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": now,
    }
