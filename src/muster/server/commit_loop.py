"""The one writer. It applies every waiting input, stores the outcome, and only then speaks.

Between applying and storing, memory is ahead of the store. Readers take turns with the loop, so
they never see that.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from random import Random
from typing import Any, Protocol, TypeVar

import structlog

from muster.control import bugs, step, store_trouble
from muster.control.inputs import Input, take_for_step
from muster.control.load import load, read_finished
from muster.control.nodes import liveness
from muster.control.state.batch import Batch
from muster.control.state.cluster import Cluster, Settings
from muster.control.state.quarantine import Quarantine
from muster.control.users import access
from muster.daemon import collector
from muster.daemon.running import first_to_end
from muster.errors import MusterError, Unavailable
from muster.model.records import Attempt, Changes, Table, Token
from muster.model.tokens import hash_of
from muster.model.wire import protocol
from muster.server import pacing
from muster.server.late_echoes import LateEchoes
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
_ROOM_CHECK_S = 1.0
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0  # After a failed commit, each of which costs a reload.
_PAUSE_AFTER_BUG_S = 1.0  # If nothing can be blamed for it, so that it may come again at once.


class AgentLink(Protocol):
    async def send(self, message: protocol.Message) -> None:
        """Never waits for the agent."""

    def hang_up(self) -> None: ...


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

    def __init__(
        self, store: Store, settings: Settings, leader: int, is_crowded: Callable[[], bool]
    ) -> None:
        """`is_crowded` says whether new connections are having to wait."""
        self.links: dict[int, AgentLink] = {}  # By connection.
        self.leader = leader
        self.tallies = Tallies()
        self._store = store
        self._store_thread = ThreadPoolExecutor(1, "store")
        # Reads as the wall clock, but never steps: deadlines must not move when someone sets it.
        self._clock_offset = time.time() - time.monotonic()
        self._settings = settings
        self._turn = asyncio.Lock()
        self._waiting: list[Input[Any]] = []
        self._replies: dict[Input[Any], asyncio.Future[Any]] = {}
        self._step_due = asyncio.Event()
        self._linger: asyncio.TimerHandle | None = None
        self._watchers: dict[str, set[Watcher]] = {}
        self._notes = NoteLog()
        self._is_crowded = is_crowded
        self._late_echoes = LateEchoes(settings.heartbeat_s / 6, store.election)
        self._ending: Unavailable | None = None
        self._room_asked_at = 0.0
        self._store_failure: MusterError | None = None
        self._retry_pause_s = self._retry_at = 0.0

    async def load(self, quarantine: Quarantine | None = None) -> None:
        def read(store: Store) -> Cluster:
            return load(store, self._settings, self._now(), Random(), self.leader, quarantine)

        with collector.paused():
            self._cluster = await self.with_store(read, patience_s=None)

    async def ask(self, one: Input[T]) -> T:
        """Applies an input, and returns its result once the outcome is stored."""
        self._check_running()
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._replies[one] = reply
        self.tell(one)
        return await reply

    def tell(self, one: Input[Any], *, is_urgent: bool = True) -> None:
        """Applies an input in the next step."""
        self._waiting.append(one)
        if one.clock_ms:
            self._late_echoes.add(one)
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
        async with pacing.one_slice(self._turn):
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
        await first_to_end(self._take_steps(), self._late_echoes.run(self._echo))

    def close(self) -> None:
        self._ending = self._ending or Unavailable(
            "no_leader", "this server is no longer the leader"
        )
        self._reply_to(self._waiting, self._ending)
        if self._store.election:
            self._store.election.interrupt()
        self._store_thread.shutdown()

    async def _take_steps(self) -> None:
        while True:
            async with self._turn:
                if self._store_failure:
                    await self._wait_for_store(self._store_failure)
                else:
                    await self._step()
                due_at = self._retry_at if self._store_failure else step.next_step_at(self._cluster)
                timeout_s = due_at - self._now()
            await asyncio.sleep(0)
            if timeout_s > 0 and not self._step_due.is_set():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(max(timeout_s, 0.001)):
                        await self._step_due.wait()

    def _check_running(self) -> None:
        if self._ending:
            raise Unavailable(self._ending.reason, self._ending.message)

    async def _step(self) -> None:
        inputs = take_for_step(self._waiting)
        behind = {one.connection for one in self._waiting if one.connection}
        if self._waiting:
            self._drop_echoed_heartbeats()
        else:
            self._step_due.clear()
        if self._linger:
            self._linger.cancel()
            self._linger = None
        try:
            lack_of_room = await self._consult_store(inputs)
            self._cluster.now = self._now()
            self._cluster.clock_set_by_s = time.time() - self._cluster.now
            store_trouble.note_room(self._cluster, lack_of_room)
            self._note_backlog(behind)
            for one in inputs:
                step.apply(self._cluster, one)
            began = time.perf_counter()
            batch = step.finish_step(self._cluster)
            decided = time.perf_counter()
            # Even an echo renews a lease, so a shared store is asked whether we still lead.
            if batch.changes or self._store.election:
                await self.with_store(lambda store: store.commit(batch.changes))
        except asyncio.CancelledError:
            self._lose_store(inputs, "this server is no longer the leader.")
            raise
        except MusterError as error:
            await self._survive_store_failure(inputs, error)
        except Exception as error:
            await self._survive_bug(inputs, error)
        else:
            step.after_commit(self._cluster)
            self._retry_pause_s = 0.0
            self.tallies.count(batch, decided - began, time.perf_counter() - decided)
            await self._publish(batch)
            self._reply_to(inputs)

    def _note_backlog(self, behind: set[int]) -> None:
        liveness.note_backlog(self._cluster, behind, is_crowded=self._is_crowded())

    def _drop_echoed_heartbeats(self) -> None:
        """Spares a server that is behind their digests. A later heartbeat has another."""
        beats = {one for one in self._waiting if one.is_echoed_heartbeat}
        self._waiting = [one for one in self._waiting if one not in beats]
        self._reply_to(list(beats))

    async def _consult_store(self, inputs: list[Input[Any]]) -> str:
        """Brings in the finished jobs that the inputs name, and returns any lack of room."""
        naming = [one for one in inputs if one.jobs]

        def consult(store: Store) -> str:
            for one in naming:  # It has the cluster to itself.
                read_finished(store, self._cluster, one.jobs, one.user)
            return store.lack_of_room()

        if not naming and self._now() < self._room_asked_at + _ROOM_CHECK_S:
            return self._cluster.lack_of_room
        self._room_asked_at = self._now()
        return await self.with_store(consult)

    async def _survive_store_failure(self, inputs: list[Input[Any]], error: MusterError) -> None:
        """Memory may now be ahead of the store, so it is dropped. See `control.store_trouble`."""
        if isinstance(error, Unavailable) and self._store.election:
            self._lose_store(inputs, error.message)
            raise error
        log.error("a step was not stored; work goes on", error=error.message)
        failed, self._store_failure = self._cluster, error
        self._waiting[:0] = inputs
        await self.load(failed.quarantine)
        self._cluster.now = self._now()
        store_trouble.begin_failure(failed, self._cluster, inputs, error)
        self._retry_at = self._now() + self._retry_pause_s
        self._retry_pause_s = min(2 * self._retry_pause_s or _FIRST_RETRY_S, _LONGEST_RETRY_S)
        await self._step_without_store(error)

    async def _wait_for_store(self, error: MusterError) -> None:
        """Tries a small commit if it is time to, and ends the failure if that works."""
        if self._now() >= self._retry_at:
            self._retry_at, probe = self._now() + _FIRST_RETRY_S, Changes()
            probe.put(Table.META, "cluster_id", self._cluster.id)
            with contextlib.suppress(MusterError):
                await self.with_store(lambda store: store.commit(probe))
                log.info("the store takes commits again")
                self._store_failure, self._cluster.store_failure = None, ""
                return self._step_due.set()
        await self._step_without_store(error)

    async def _step_without_store(self, error: MusterError) -> None:
        self._step_due.clear()
        self._linger, self._cluster.now = None, self._now()
        self._drop_echoed_heartbeats()
        done, said = store_trouble.step_without_store(self._cluster, self._waiting, error)
        await self._publish(said)
        self._reply_to(done)

    async def _survive_bug(self, inputs: list[Input[Any]], error: Exception) -> None:
        """Reloads the cluster, and queues the innocent inputs again. See `control.bugs`."""
        failed, culprit = self._cluster, bugs.judge(self._cluster, inputs, error)
        log.error("a step failed", blamed=str(culprit or "nothing yet"), exc_info=error)
        self._waiting[:0] = inputs  # So that they are answered if we cease to lead meanwhile.
        is_stuck = culprit is None and failed.quarantine.failures_in_a_row > 1
        pause_s = _PAUSE_AFTER_BUG_S if is_stuck else 0
        await asyncio.sleep(pause_s)
        await self.load(failed.quarantine)
        self._cluster.now = self._now()
        self._waiting[: len(inputs)] = bugs.carry_on(failed, self._cluster, inputs, culprit)
        if is_stuck:  # They would pile up.
            self._drop_echoed_heartbeats()
        self._reply_to([one for one in inputs if one.error])
        for link in filter(None, map(self.links.get, self._cluster.batch.hang_up)):
            link.hang_up()
        self._step_due.set()

    async def _echo(self, beat: Input[Any]) -> None:
        is_heard = liveness.hear_ahead(self._cluster, beat.connection, beat.clock_ms, self._now())
        if is_heard and (link := self.links.get(beat.connection)):
            await link.send(protocol.Echo(beat.clock_ms))
        beat.clock_ms = 0

    def _lose_store(self, inputs: list[Input[Any]], cause: str) -> None:
        self._ending = Unavailable("no_leader", cause)
        self._reply_to(inputs, Unavailable("outcome_unknown", cause))

    def _reply_to(self, inputs: list[Input[Any]], instead: MusterError | None = None) -> None:
        for one in inputs:
            one.clock_ms, one.is_done = 0, True
            if (reply := self._replies.pop(one, None)) and not reply.done():
                if error := instead or one.error:
                    reply.set_exception(error)
                else:
                    reply.set_result(one.result)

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
        self._notes.write(batch.log_lines)

    def _now(self) -> float:
        return time.monotonic() + self._clock_offset
