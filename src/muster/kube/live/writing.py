"""Carries out the core's actions, and finds out how each ended.

Only a refusal proves that a write did not happen. One that got no answer, or a server's error, is
*in doubt*: it may still land, so it is sent again and the core keeps its room meanwhile.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import msgspec
import structlog

from muster.kube import objects
from muster.kube.claims.tracker import Write
from muster.kube.core import binding
from muster.kube.core.actions import Action, Announce, Bind, Evict
from muster.kube.core.pods import PREEMPTED, Pod
from muster.kube.core.view import ClusterView
from muster.kube.live.api import MERGE_PATCH, STRATEGIC_PATCH, Api, ApiError
from muster.kube.live.decoding import decode
from muster.kube.live.informing import Informer, condition_of, path_of
from muster.kube.live.watching import version_in

log = structlog.get_logger()
BINDERS = 64
DOUBT_S = 90.0  # An API server gives up on a request after 60.
_FIRST_RETRY_S = 0.5
_LONGEST_RETRY_S = 8.0
_MOST_EVICTION_TRIES = 10
_EVICTED_AT_ONCE = 32


@dataclass(slots=True)
class _Job:
    action: Bind | Evict | Write
    tries: int = 0
    in_doubt_until: float = 0.0
    done: set[tuple[str, Pod]] = field(default_factory=set)  # The steps of an eviction.

    def is_refused_by(self, error: ApiError) -> bool:
        """Whether this failure proves that neither this try nor an earlier one will land."""
        if not error.is_refusal:
            self.in_doubt_until = time.monotonic() + DOUBT_S
        return error.status != 401 and time.monotonic() >= self.in_doubt_until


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
        self._may_write = may_write
        self._wake = wake
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue()
        self._informer = Informer(self._call, view, identity, lambda: not self._jobs.empty())
        self.unsettled = 0  # Jobs that wait, are being sent or are in doubt.

    @property
    def room(self) -> int:
        """How many more binds to decide. A long backlog would delay pods of high priority."""
        return 2 * BINDERS - self._jobs.qsize()

    def take(self, action: Action) -> None:
        if isinstance(action, Bind | Evict | Write):
            self.unsettled += 1
            self._jobs.put_nowait(_Job(action))
        else:
            self._informer.take(action)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for work in [self._act] * BINDERS + [self._informer.run]:
                tasks.create_task(work())

    async def _act(self) -> None:
        """Does one job after another. One that must be tried again waits aside, and blocks none."""
        while True:
            job = await self._jobs.get()
            if self._jobs.qsize() == BINDERS:
                self._wake()
            if await self._try(job):
                self.unsettled -= 1
            else:
                pause_s = min(_FIRST_RETRY_S * 2 ** min(job.tries, 10), _LONGEST_RETRY_S)
                job.tries += 1
                asyncio.get_running_loop().call_later(pause_s, self._jobs.put_nowait, job)

    async def _try(self, job: _Job) -> bool:
        """Returns whether the job is settled."""
        if isinstance(job.action, Bind):
            return await self._bind(job, job.action)
        if isinstance(job.action, Write):
            return await self._write(job, job.action)
        return await self._evict(job, job.action)

    async def _bind(self, job: _Job, bind: Bind) -> bool:
        pod = bind.pod
        if not (pod.waiting and pod.node == bind.node):
            return True  # The watch has told how it went.
        body = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"name": bind.node}}
        try:
            await self._call("POST", f"{path_of(pod)}/binding", body)
        except ApiError as error:
            # A proxy may have sent it twice, and passed on the refusal of the second.
            if not (job.is_refused_by(error) and await self._is_unbound(pod)):
                if not job.tries:
                    log.warning("bind in doubt", pod=pod.key, node=bind.node, why=str(error))
                return False
            log.warning("bind failed", pod=pod.key, node=bind.node, why=str(error))
            binding.bind_failed(self._view, pod, str(error)[:500])
            self._wake()
        else:
            self._view.counts["bound"] += 1
            self.take(Announce(pod, "Scheduled", bind.note, is_warning=False))
        return True

    async def _is_unbound(self, pod: Pod) -> bool:
        try:
            found, _ = decode(msgspec.Raw(await self._api.call("GET", path_of(pod))), objects.Pod)
        except ApiError:
            return False
        return found.metadata.uid == pod.uid and not found.spec.node_name

    async def _write(self, job: _Job, write: Write) -> bool:
        """It names a version, so the watch tells how it went unless that version stays."""
        if not write.tracker.may_land(write):
            return True
        try:
            answer = await self._call(
                "PATCH", write.path + write.subresource, write.patch, MERGE_PATCH
            )
        except ApiError as error:
            if error.status in (404, 409):
                return True
            if not job.is_refused_by(error):
                return False
            why = str(error)[:500]
        else:
            if version_in(answer) != write.version:
                return True
            why = "the API server left it unchanged"
        if write.tracker.may_land(write):
            log.warning("write failed", path=write.path, why=why)
            binding.write_failed(self._view, write, why)
            self._wake()
        return True

    async def _evict(self, job: _Job, evict: Evict) -> bool:
        """Giving up is safe here, since a victim stays charged until the watch shows it gone."""
        condition = condition_of("DisruptionTarget", "True", PREEMPTED, evict.note)

        async def mark(pod: Pod) -> None:
            patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
            await self._call("PATCH", f"{path_of(pod)}/status", patch, STRATEGIC_PATCH)

        async def delete(pod: Pod) -> None:
            await self._call("DELETE", path_of(pod), {"preconditions": {"uid": pod.uid}})
            log.info(
                "preempted" if evict.reason == "Preempted" else "evicted",
                pod=pod.key,
                why=evict.note,
            )
            self.take(Announce(pod, evict.reason, evict.note, is_warning=False))

        async def take_step(step: Callable[[Pod], Awaitable[None]], pod: Pod) -> ApiError | None:
            async with turns:
                try:
                    await step(pod)
                except ApiError as error:
                    if error.status != 404:
                        return error
            job.done.add((step.__name__, pod))
            return None

        def left_for(step: Callable[[Pod], Awaitable[None]]) -> list[Pod]:
            there = (pod for pod in evict.pods if self._view.pods.get(pod.key) is pod)
            return [pod for pod in there if (step.__name__, pod) not in job.done]

        turns = asyncio.Semaphore(_EVICTED_AT_ONCE)
        for step in (mark, delete):
            outcomes = await asyncio.gather(*(take_step(step, pod) for pod in left_for(step)))
            if errors := [error for error in outcomes if error]:
                if not all(map(job.is_refused_by, errors)) and job.tries < _MOST_EVICTION_TRIES:
                    return False
                for pod in left_for(delete):
                    log.warning("eviction failed", pod=pod.key, why=str(errors[0]))
                    binding.eviction_failed(self._view, pod)
                self._wake()
                break
        return True

    async def _call(self, method: str, path: str, body: object, kind: str | None = None) -> bytes:
        if not self._may_write():
            await asyncio.Event().wait()  # As after a freeze. The election is about to cancel this.
        return await self._api.call(method, path, body, kind)
