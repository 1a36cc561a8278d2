"""Carries out the core's actions. Binds and evictions go first; conditions and events can wait."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec
import structlog

from muster.kube import objects
from muster.kube.core import placing
from muster.kube.core.pods import Pod
from muster.kube.core.view import Action, Announce, Bind, ClusterView, Evict, Tell
from muster.kube.live.api import STRATEGIC_PATCH, Api, ApiError
from muster.kube.live.decoding import decode

log = structlog.get_logger()
BINDERS = 64
_TELLERS = 4
_EVENT_PAUSE_S = 0.1  # While binds wait, since an event costs the API server as much as one.
_MOST_EVENTS = 10_000  # Waiting to be sent. The oldest are dropped.
_RETRY_S = 0.5


class Writer:
    def __init__(
        self,
        api: Api,
        view: ClusterView,
        identity: str,
        may_write: Callable[[], bool],
        wake: Callable[[], None],
    ) -> None:
        self._api = api
        self._view = view
        self._identity = identity
        self._may_write = may_write
        self._wake = wake
        self._urgent: asyncio.Queue[Bind | Evict] = asyncio.Queue()
        self._conditions: dict[Pod, Tell] = {}  # Only the latest for each.
        self._events: deque[Announce] = deque(maxlen=_MOST_EVENTS)
        self._has_news = asyncio.Event()

    @property
    def room(self) -> int:
        """How many more binds to decide. A long backlog would delay pods of high priority."""
        return 2 * BINDERS - self._urgent.qsize()

    def take(self, action: Action) -> None:
        if isinstance(action, Bind | Evict):
            return self._urgent.put_nowait(action)
        if isinstance(action, Tell):
            self._conditions[action.pod] = action
        else:
            self._view.counts["events_dropped"] += len(self._events) == _MOST_EVENTS
            self._events.append(action)
        self._has_news.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for work in [self._act] * BINDERS + [self._inform] * _TELLERS:
                tasks.create_task(work())

    async def _act(self) -> None:
        while True:
            action = await self._urgent.get()
            if self._urgent.qsize() == BINDERS:
                self._wake()
            await (self._bind(action) if isinstance(action, Bind) else self._evict(action))

    async def _bind(self, bind: Bind) -> None:
        """Retries until the outcome is known. The pod stays charged while it may be bound."""
        pod = bind.pod
        body = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"name": bind.node}}
        while pod.waiting and pod.node == bind.node:
            try:
                await self._call("POST", f"{_path_of(pod)}/binding", body)
            except ApiError as error:
                if error.status not in (0, 503, 504) and await self._is_unbound(pod):
                    log.warning("bind failed", pod=pod.key, node=bind.node, why=str(error))
                    placing.bind_failed(self._view, pod, str(error)[:500])
                    return self._wake()
                await asyncio.sleep(_RETRY_S)  # Unless the watch tells how it went meanwhile.
            else:
                self._view.counts["bound"] += 1
                return self.take(Announce(pod, "Scheduled", bind.note, is_warning=False))

    async def _is_unbound(self, pod: Pod) -> bool:
        try:
            found, _ = decode(msgspec.Raw(await self._api.call("GET", _path_of(pod))), objects.Pod)
        except ApiError:
            return False
        return found.metadata.uid == pod.uid and not found.spec.node_name

    async def _evict(self, evict: Evict) -> None:
        pod = evict.pod
        condition = _condition("DisruptionTarget", "True", "PreemptionByScheduler", evict.note)
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
        while self._view.pods.get(pod.key) is pod:
            try:
                await self._call("PATCH", f"{_path_of(pod)}/status", patch, STRATEGIC_PATCH)
                await self._call("DELETE", _path_of(pod), {"preconditions": {"uid": pod.uid}})
            except ApiError as error:
                if error.status in (0, 401, 503, 504):
                    await asyncio.sleep(_RETRY_S)
                    continue
                if error.status != 404:
                    log.warning("eviction failed", pod=pod.key, why=str(error))
                    placing.eviction_failed(self._view, pod)
                return self._wake()
            log.info("preempted", pod=pod.key, why=evict.note)
            return self.take(Announce(pod, "Preempted", evict.note, is_warning=False))

    async def _inform(self) -> None:
        while True:
            if self._conditions:
                await self._tell(self._conditions.pop(next(iter(self._conditions))))
            elif self._events and self._urgent.qsize() and len(self._events) < _MOST_EVENTS * 0.9:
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
        if pod.node:
            waiting.told = ("", waiting.told[1])  # So it is told after all, if this bind fails too.
            return
        source = waiting.source
        condition = _condition("PodScheduled", "False", "Unschedulable", tell.message)
        if any((c.type, c.status) == ("PodScheduled", "False") for c in source.status.conditions):
            del condition["lastTransitionTime"]
        # The version keeps this from landing on a pod that has been bound meanwhile.
        patch = {
            "metadata": {"resourceVersion": source.metadata.resource_version},
            "status": {"conditions": [condition], "nominatedNodeName": tell.nominated or None},
        }
        try:
            await self._call("PATCH", f"{_path_of(pod)}/status", patch, STRATEGIC_PATCH)
        except ApiError as error:
            if error.status == 409 and waiting.source is not source:
                self._conditions.setdefault(pod, tell)
            else:
                waiting.told = ("", waiting.told[1])  # It is told again at the next review.
            if error.status not in (0, 404, 409):
                log.warning("cannot set a pod's condition", pod=pod.key, why=str(error))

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

    async def _call(self, method: str, path: str, body: object, kind: str | None = None) -> None:
        if not self._may_write():
            await asyncio.Event().wait()  # As after a freeze. The election is about to cancel this.
        await self._api.call(method, path, body, kind)


def _path_of(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def _condition(kind: str, status: str, reason: str, message: str) -> dict[str, str]:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "lastTransitionTime": now,
    }
