"""The one writer. It applies every waiting event, stores the outcome, and only then speaks.

Between applying and storing, memory is ahead of the store. Readers take turns with the loop, so
they never see that.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from random import Random
from typing import Any, Protocol, TypeVar

import structlog

from muster.control import access
from muster.control.cluster import Batch, Cluster, Settings
from muster.control.live_job import LiveJob
from muster.control.restore import read_finished_job, restore
from muster.control.step import finish_step, next_step_at
from muster.daemon import collector
from muster.errors import MusterError, Unavailable
from muster.model import protocol
from muster.model.records import Attempt, Token
from muster.model.tokens import hash_of
from muster.server.note_log import NoteLog
from muster.server.tallies import Tallies
from muster.store.base import Store

log = structlog.get_logger()
T = TypeVar("T")
_STORE_PATIENCE_S = 20.0
_MOST_UNREAD_ATTEMPTS = 50_000
# A heartbeat waits for company, so that an idle cluster does not take a step for each.
_LINGER_S_PER_NODE = 20e-6
_LONGEST_LINGER_S = 0.1


class AgentLink(Protocol):
    async def send(self, message: protocol.Message) -> None:
        """Never waits for the agent."""

    def hang_up(self) -> None: ...


@dataclass(slots=True)
class _Event:
    action: Callable[[Cluster], Any]
    jobs: Sequence[str]
    reply: asyncio.Future[Any] | None
    result: Any = None
    error: MusterError | None = None


@dataclass(eq=False)
class Watcher:
    """Told of each committed change to some topics, such as a job."""

    wants_attempts: bool  # Turned off if its reader falls too far behind.
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    begun: list[Attempt] = field(default_factory=list)
    ended: list[Attempt] = field(default_factory=list)

    async def wait(self, timeout_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self.changed.wait()
        self.changed.clear()


class CommitLoop:
    """It serves for one term of one leader. Call `load`, and then `run`."""

    _cluster: Cluster

    def __init__(self, store: Store, settings: Settings, leader: int) -> None:
        self.links: dict[int, AgentLink] = {}  # By connection.
        self.leader = leader
        self.steps = 0
        self.tallies = Tallies()
        self._store = store
        self._store_thread = ThreadPoolExecutor(1, "store")
        # Reads as the wall clock, but never steps: deadlines must not move when someone sets it.
        self._clock_offset = time.time() - time.monotonic()
        self._settings = settings
        self._turn = asyncio.Lock()
        self._events: list[_Event] = []
        self._step_due = asyncio.Event()
        self._linger: asyncio.TimerHandle | None = None
        self._watchers: dict[str, set[Watcher]] = {}
        self._notes = NoteLog()
        self._ending: Unavailable | None = None

    async def load(self) -> None:
        with collector.paused():
            self._cluster = await self.with_store(
                lambda store: restore(store, self._settings, self._now(), Random(), self.leader),
                patience_s=None,
            )

    async def ask(self, action: Callable[[Cluster], T], jobs: Sequence[str] = ()) -> T:
        """Returns once the outcome is stored. `jobs` are the names and ids that it will look up."""
        self._check_running()
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._events.append(_Event(action, jobs, reply))
        self._step_due.set()
        return await reply

    def tell(self, action: Callable[[Cluster], None], *, is_urgent: bool = True) -> None:
        self._events.append(_Event(action, (), None))
        if is_urgent:
            self._step_due.set()
        elif self._linger is None:
            linger_s = min(len(self.links) * _LINGER_S_PER_NODE, _LONGEST_LINGER_S)
            self._linger = asyncio.get_running_loop().call_later(linger_s, self._step_due.set)

    def identify(self, secret: str) -> Token | None:
        """Needs no turn: nobody knows an uncommitted token, and an early refusal does no harm."""
        return access.valid_token(self._cluster, hash_of(secret), time.time())

    @contextlib.asynccontextmanager
    async def committed(self) -> AsyncIterator[Cluster]:
        """Holds off the loop, so be brief. Inside, memory and the store agree."""
        async with self._turn:
            self._check_running()
            self._cluster.now = self._now()
            yield self._cluster

    async def with_store(
        self, use: Callable[[Store], T], patience_s: float | None = _STORE_PATIENCE_S
    ) -> T:
        self._check_running()
        call = asyncio.get_running_loop().run_in_executor(self._store_thread, use, self._store)
        if self._store.election is None:
            return await call
        try:
            return await asyncio.wait_for(call, patience_s)
        except TimeoutError:  # As when it waits for a replica. Another server may fare better.
            self._store.election.interrupt()
            raise Unavailable("store_away", f"{self._store.name} does not answer.") from None
        except Unavailable as error:
            reason = "store_away" if error.reason == "store_failed" else error.reason
            raise Unavailable(reason, error.message) from None

    @contextlib.contextmanager
    def watch(self, *topics: str, attempts: bool = False) -> Iterator[Watcher]:
        watcher = Watcher(attempts)
        for topic in topics:
            self._watchers.setdefault(topic, set()).add(watcher)
        try:
            yield watcher
        finally:
            for topic in set(topics):
                self._watchers[topic].remove(watcher)
                if not self._watchers[topic]:
                    del self._watchers[topic]

    async def run(self) -> None:
        """Raises `Unavailable` if a shared store fails, since another may then be the leader."""
        while True:
            async with self._turn:
                await self._step()
                timeout_s = next_step_at(self._cluster) - self._now()
            await asyncio.sleep(0)
            if timeout_s > 0 and not self._step_due.is_set():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(max(timeout_s, 0.001)):
                        await self._step_due.wait()

    def close(self) -> None:
        self._ending = self._ending or Unavailable("no_leader", "this server has ceased to lead")
        _reply_to(self._events, self._ending)
        if self._store.election:
            self._store.election.interrupt()
        self._store_thread.shutdown()

    def _check_running(self) -> None:
        if self._ending:
            raise Unavailable(self._ending.reason, self._ending.message)

    async def _step(self) -> None:
        events, self._events = self._events, []
        self.steps += 1
        self._step_due.clear()
        if self._linger:
            self._linger.cancel()
            self._linger = None
        try:
            await self._recall([reference for event in events for reference in event.jobs])
            self._cluster.now = self._now()
            for event in events:
                try:
                    event.result = event.action(self._cluster)
                except MusterError as error:
                    event.error = error
            began = time.perf_counter()
            batch = finish_step(self._cluster)
            decided = time.perf_counter()
            # Even an echo renews a lease, so a shared store is asked whether we still lead.
            if batch.changes or self._store.election:
                await self.with_store(lambda store: store.commit(batch.changes))
        except asyncio.CancelledError:
            self._lose_store(events, "this server has ceased to lead.")
            raise
        except Exception as error:
            await self._recover(events, error)
        else:
            self.tallies.count(batch, decided - began, time.perf_counter() - decided)
            await self._publish(batch)
            _reply_to(events)

    async def _recall(self, references: list[str]) -> None:
        """Brings in the finished jobs that these name, and the present bearers of their names."""
        cluster = self._cluster
        wanted = [reference for reference in references if not cluster.lookup(reference)]

        def read(store: Store) -> list[LiveJob]:
            found = [read_finished_job(store, reference) for reference in wanted]
            old_names = [job.record.name for job in found if job and job.record.superseded]
            awaited = {name for job in found if job for name in job.spec.dependencies}
            found += [read_finished_job(store, name) for name in {*old_names, *awaited}]
            return list({job.record.id: job for job in found if job}.values())

        for job in await self.with_store(read) if wanted else ():
            if job.record.id not in cluster.jobs:
                cluster.admit(job)

    async def _recover(self, events: list[_Event], error: Exception) -> None:
        """Memory may now be ahead of the store, so it is dropped. Agents report again."""
        if isinstance(error, Unavailable) and self._store.election:
            self._lose_store(events, error.message)
            raise error
        if isinstance(error, MusterError):
            log.error("a step was not stored", error=error.message)
        else:
            log.error("a step failed", exc_info=error)
            error = Unavailable("internal_error", "the server failed; its log has the details")
        _reply_to(events, error)
        await self.load()
        for link in self.links.values():
            link.hang_up()

    def _lose_store(self, events: list[_Event], cause: str) -> None:
        self._ending = Unavailable("no_leader", cause)
        _reply_to(events, Unavailable("outcome_unknown", cause))

    async def _publish(self, batch: Batch) -> None:
        for connection, message in batch.messages:
            if link := self.links.get(connection):
                await link.send(message)
        for link in filter(None, map(self.links.get, batch.hang_up)):
            link.hang_up()
        for topic in self._watchers.keys() & batch.topics:
            for watcher in self._watchers[topic]:
                watcher.changed.set()
                if watcher.wants_attempts:
                    watcher.begun += [one for one in batch.begun if one.job_id == topic]
                    watcher.ended += [one for one in batch.ended if one.job_id == topic]
                    if len(watcher.ended) > _MOST_UNREAD_ATTEMPTS:
                        watcher.wants_attempts, watcher.begun, watcher.ended = False, [], []
        self._notes.write(batch.notes)

    def _now(self) -> float:
        return time.monotonic() + self._clock_offset


def _reply_to(events: list[_Event], instead: MusterError | None = None) -> None:
    for event in events:
        if event.reply and not event.reply.done():
            if error := instead or event.error:
                event.reply.set_exception(error)
            else:
                event.reply.set_result(event.result)
