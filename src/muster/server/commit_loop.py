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
from typing import Any, TypeVar

import structlog

from muster.control.cluster import Batch, Cluster, LiveJob, Settings
from muster.control.restore import read_finished_job, restore
from muster.control.step import finish_step, next_step_at
from muster.errors import MusterError, Unavailable
from muster.model import protocol
from muster.model.records import Attempt, Token
from muster.model.tokens import hash_of
from muster.store.base import Store

log = structlog.get_logger()
T = TypeVar("T")
_MOST_UNREAD_ATTEMPTS = 50_000
Outbox = asyncio.Queue[protocol.Message | None]  # None: hang up.


@dataclass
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
    def __init__(self, store: Store, settings: Settings) -> None:
        self.outboxes: dict[int, Outbox] = {}  # By connection.
        self._store = store
        self._store_thread = ThreadPoolExecutor(1, "store")
        # Reads as the wall clock, but never steps: deadlines must not move when someone sets it.
        self._clock_offset = time.time() - time.monotonic()
        self._settings = settings
        self._cluster = self._restore(store)
        self._turn = asyncio.Lock()
        self._events: list[_Event] = []
        self._step_due = asyncio.Event()
        self._watchers: dict[str, set[Watcher]] = {}

    async def ask(self, action: Callable[[Cluster], T], jobs: Sequence[str] = ()) -> T:
        """Returns once the outcome is stored. `jobs` are the names and ids that it will look up."""
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._events.append(_Event(action, jobs, reply))
        self._step_due.set()
        return await reply

    def tell(self, action: Callable[[Cluster], None]) -> None:
        self._events.append(_Event(action, (), None))
        self._step_due.set()

    def identify(self, secret: str) -> Token | None:
        """Needs no turn: nobody knows an uncommitted token, and an early refusal does no harm."""
        token = self._cluster.tokens.get(hash_of(secret))
        return None if token and token.expires_at and token.expires_at <= time.time() else token

    @contextlib.asynccontextmanager
    async def committed(self) -> AsyncIterator[Cluster]:
        """Holds off the loop, so be brief. Inside, memory and the store agree."""
        async with self._turn:
            self._cluster.now = self._now()
            yield self._cluster

    async def with_store(self, use: Callable[[Store], T]) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._store_thread, use, self._store)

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
        try:
            while True:
                async with self._turn:
                    await self._step()
                    due_at = next_step_at(self._cluster)
                timeout_s = max(due_at - self._now(), 0.001)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(timeout_s):
                        await self._step_due.wait()
        finally:
            self._store_thread.shutdown()

    async def _step(self) -> None:
        events, self._events = self._events, []
        self._step_due.clear()
        try:
            await self._recall([reference for event in events for reference in event.jobs])
            self._cluster.now = self._now()
            for event in events:
                try:
                    event.result = event.action(self._cluster)
                except MusterError as error:
                    event.error = error
            batch = finish_step(self._cluster)
            if batch.changes:
                await self.with_store(lambda store: store.commit(batch.changes))
        except Exception as error:
            await self._recover(events, error)
        else:
            self._publish(batch)
        for event in events:
            if event.reply and not event.reply.cancelled():
                if event.error:
                    event.reply.set_exception(event.error)
                else:
                    event.reply.set_result(event.result)

    async def _recall(self, references: list[str]) -> None:
        """Brings in the finished jobs that these name, and the present bearers of their names."""
        cluster = self._cluster
        wanted = [reference for reference in references if not cluster.lookup(reference)]

        def read(store: Store) -> list[LiveJob]:
            found = [read_finished_job(store, reference) for reference in wanted]
            old_names = [job.record.name for job in found if job and job.record.superseded]
            found += [read_finished_job(store, name) for name in old_names]
            return list({job.record.id: job for job in found if job}.values())

        for job in await self.with_store(read) if wanted else ():
            cluster.admit(job)

    async def _recover(self, events: list[_Event], error: Exception) -> None:
        """Memory may now be ahead of the store, so it is dropped. Agents report again."""
        if isinstance(error, MusterError):
            log.error("a step was not stored", error=error.message)
        else:
            log.error("a step failed", exc_info=error)
            error = Unavailable("internal_error", "the server failed; its log has the details")
        for event in events:
            event.error = error
        self._cluster = await self.with_store(self._restore)
        for outbox in self.outboxes.values():
            outbox.put_nowait(None)

    def _publish(self, batch: Batch) -> None:
        for connection, message in [*batch.messages, *((gone, None) for gone in batch.hang_up)]:
            if outbox := self.outboxes.get(connection):
                outbox.put_nowait(message)
        for topic in self._watchers.keys() & batch.topics:
            for watcher in self._watchers[topic]:
                watcher.changed.set()
                if watcher.wants_attempts:
                    watcher.begun += [one for one in batch.begun if one.job_id == topic]
                    watcher.ended += [one for one in batch.ended if one.job_id == topic]
                    if len(watcher.ended) > _MOST_UNREAD_ATTEMPTS:
                        watcher.wants_attempts, watcher.begun, watcher.ended = False, [], []
        for level, event, facts in batch.notes:
            getattr(log, level)(event, **facts)

    def _restore(self, store: Store) -> Cluster:
        return restore(store, self._settings, self._now(), Random())

    def _now(self) -> float:
        return time.monotonic() + self._clock_offset
