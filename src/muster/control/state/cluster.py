"""The working state: every node, and every job that has not finished."""

import heapq
from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

from muster.control.state.live_job import LiveJob
from muster.control.state.live_node import LiveNode, Session
from muster.control.state.quarantine import Quarantine
from muster.control.state.referenced_names import ReferencedNames
from muster.errors import NotFound
from muster.model.records import (
    Answer,
    Attempt,
    Changes,
    Claim,
    Instance,
    Operation,
    Quota,
    Table,
    Token,
    Upload,
    Volume,
    instance_key,
)
from muster.model.request import Request
from muster.model.wire import protocol
from muster.scheduler.engine import Engine
from muster.scheduler.queue.backfill import BackfillReservation
from muster.scheduler.queue.fair_queue import FairQueue, QueueClass
from muster.scheduler.queue.shares import Shares


class Settings(NamedTuple):
    unreachable_after_s: float = 15.0  # Also the lease of an exclusive attempt.
    brake: bool = True
    keep_finished_s: float = 30 * 86_400.0

    @property
    def heartbeat_s(self) -> float:
        return min(self.unreachable_after_s / 5, protocol.HEARTBEAT_S)


class Timer(NamedTuple):
    """A reason to look again. Looking is harmless, so a timer is never cancelled."""

    at: float
    kind: str
    key: str
    instance: int = 0


@dataclass
class Batch:
    """The outcome of one step. Nothing in it may be told to anyone before `changes` is stored."""

    changes: Changes = field(default_factory=Changes)
    messages: list[tuple[int, protocol.Message]] = field(default_factory=list)  # By connection.
    hang_up: list[int] = field(default_factory=list)
    topics: set[str] = field(default_factory=set)  # What changed, for those who watch: job ids too.
    begun: list[Attempt] = field(default_factory=list)  # Their nodes now know them.
    ended: list[Attempt] = field(default_factory=list)
    waits_s: list[float] = field(default_factory=list)  # Of first attempts, since submission.
    placed: int = 0
    events: list[tuple[str, str]] = field(default_factory=list)  # Kinds and causes.
    changes_work: bool = False  # And so takes the next serial.
    notes: list[tuple[str, str, dict[str, object]]] = field(default_factory=list)  # Log lines.


class Cluster:
    def __init__(
        self, cluster_id: str, settings: Settings, now: float, rng: Random, generation: int
    ) -> None:
        self.id = cluster_id
        self.settings = settings
        self.now = self.stepped_at = self.started_at = now
        self.rng = rng
        self.engine = Engine(generation)
        self.shares = Shares(self.engine.table)
        self.shares_saved_at, self.shares_are_unsaved = 0.0, False
        self.queue = FairQueue(lambda user: self.shares.of(user, self.now))
        self.quotas: dict[str, Quota] = {}
        self.relieved_users: set[str] = set()  # In this step, they may have come under a quota.
        self.backfill_reservations: dict[QueueClass, BackfillReservation] = {}
        self.backfill_changed = False
        self.planned: dict[
            tuple[str, QueueClass], tuple[float, int]
        ] = {}  # When, and the generation.
        self.hopeless: dict[QueueClass, float] = {}  # Not worth planning for until then.
        self.preemptible: dict[str, LiveJob] = {}
        self.just_finished: list[LiveJob] = []
        self.uploads: dict[str, Upload] = {}
        self.nodes: dict[str, LiveNode] = {}
        self.connections: dict[int, LiveNode] = {}
        self.tokens: dict[str, Token] = {}
        self.volumes: dict[str, Volume] = {}
        self.hiding_volumes: dict[str, LiveNode] = {}
        self.volume_users: dict[str, LiveJob] = {}
        self.operations: dict[str, Operation] = {}  # Those that are pending.
        self.ended_operations: dict[str, Operation] = {}  # The latest, in order.
        self.reservers: set[str] = set()  # Users who have or have had a reservation.
        self.referenced_names = ReferencedNames()
        self.to_queue_again: dict[str, LiveJob] = {}  # What they need has changed.
        self.draining: dict[str, LiveNode] = {}
        self.undecided: dict[str, LiveNode] = {}  # Unreachable, and not given up.
        self.braking = False
        self.patient_until = 0.0
        self.last_return_at = 0.0  # Of a node that had not connected since we began.
        # A finished job is here only during a step that finished it or was told of it.
        self.jobs: dict[str, LiveJob] = {}
        self.names: dict[str, LiveJob] = {}
        self.recalled: list[LiveJob] = []
        self.needing_way: dict[str, LiveJob] = {}
        self.claims: dict[tuple[LiveJob, int], tuple[Claim, Request]] = {}  # By index.
        self.leader = 0  # Our own number.
        self.serial = 0  # See `protocol.Mark`.
        self.began_with = 0  # That serial, when the record was read.
        self.term_ends: dict[int, int] = {}  # The last serial of each earlier leader.
        self.rollback_found_by = 0  # A leader.
        self.inherited: set[str] = set()  # The jobs that were live when we began to lead.
        self.first_generation = generation
        self.unchecked: list[str] = []  # Nodes that may yet show that the record is from the past.
        self.orphaned: Counter[str] = Counter()  # By their jobs' names.
        self.unheard: set[str] = set()  # Nodes that a restored record still waits for.
        self.answers: OrderedDict[str, Answer] = OrderedDict()
        self.answers_bytes = 0
        self.finished_instances = 0
        self.last_event = 0
        self.last_job_id = 0
        self.stored_generation = generation
        self.woken_at = generation  # Whatever sleeps in the queue fitted nowhere at or after it.
        self.timers: list[Timer] = []
        self.drafts: list[tuple[Session, protocol.Assign]] = []
        self.batch = Batch()
        self.quarantine = Quarantine()

    def lookup(self, reference: str) -> LiveJob | None:
        return self.jobs.get(reference) or self.names.get(reference)

    def find(self, reference: str) -> LiveJob:
        if job := self.lookup(reference):
            return job
        raise no_such_job(reference)

    def find_node(self, name: str) -> LiveNode:
        if node := self.nodes.get(name):
            return node
        raise NotFound(f"there is no node {name[:80]!r}; `muster nodes` lists them")

    def admit(self, job: LiveJob) -> None:
        self.jobs[job.record.id] = job
        job.is_set_aside = job.source in self.quarantine
        if not job.record.superseded:
            self.names[job.record.name] = job
        if job.finished:
            self.recalled.append(job)

    def dismiss(self, job: LiveJob) -> None:
        self.jobs.pop(job.record.id, None)
        self.volume_users.pop(job.record.id, None)
        self.preemptible.pop(job.record.id, None)
        self.inherited.discard(job.record.id)
        if self.names.get(job.record.name) is job:
            del self.names[job.record.name]

    def forget_mentions(self, job: LiveJob) -> None:
        self._queue_again(self.referenced_names.remove(job.record.id))

    def notice(self, job: LiveJob, version: int) -> None:
        """For the mix of GPU work, in which one huge array must not drown out everything else."""
        self.engine.notice(job.requests[version], min(job.record.count, 100))
        if job.versions[version].spec.preemptible:
            self.preemptible[job.record.id] = job
        if any(one.spec.volumes for one in job.versions.values()):
            self.volume_users[job.record.id] = job
        self._queue_again(self.referenced_names.add(job.record.id, job.requests.values()))

    def note_reserver(self, user: str) -> None:
        if user not in self.reservers:
            self.reservers.add(user)
            self.to_queue_again |= {
                k: job for k, job in self.jobs.items() if job.record.owner == user
            }

    def must_wait(self, job: LiveJob) -> str:
        """Why it may start nothing, lest that run twice."""
        name, is_exclusive = job.record.name, job.spec.exclusive
        if is_exclusive and self.orphaned[name]:
            return f"an orphan named {name} still runs; `muster roll-call --stop-orphans` ends it"
        is_old_task = job.record.kind == "task" and job.record.id in self.inherited
        if self.unchecked and (is_exclusive or is_old_task):
            return "the server has just started, and its nodes have yet to report"
        return ""

    def count_orphan(self, name: str, sign: int) -> None:
        self.orphaned[name] += sign
        if not self.orphaned[name]:
            del self.orphaned[name]
        self._queue_again([name])

    def _queue_again(self, names: Iterable[str]) -> None:
        for job in filter(None, map(self.names.get, sorted(names))):
            self.to_queue_again[job.record.id] = job

    def find_volume(self, name: str) -> Volume:
        if volume := self.volumes.get(name):
            return volume
        raise NotFound(f"there is no volume {name[:80]!r}; `muster volumes` lists them")

    def save_volume(self, volume: Volume) -> None:
        if before := self.volumes.get(volume.name):
            self.drop_volume(before)
        self.volumes[volume.name] = volume
        if node := self.nodes.get(volume.node):
            node.volumes[volume.name] = volume
        self.batch.changes.put(Table.VOLUMES, volume.name, volume)
        self.to_queue_again |= self.volume_users

    def drop_volume(self, volume: Volume) -> None:
        del self.volumes[volume.name]
        if node := self.nodes.get(volume.node):
            node.volumes.pop(volume.name, None)
        self.batch.changes.delete(Table.VOLUMES, volume.name)
        self.to_queue_again |= self.volume_users

    def save_job(self, job: LiveJob) -> None:
        self.batch.changes.put(Table.JOBS, job.record.id, job.record)
        self.batch.topics.add(job.record.id)
        self.batch.changes_work = True

    def save_node(self, node: LiveNode) -> None:
        self.batch.changes.put(Table.NODES, node.record.name, node.record)
        self.batch.topics.add(node.topic)

    def touch_jobs_on(self, node: LiveNode) -> None:
        self.batch.topics.update(attempt.job_id for attempt in node.attempts.values())

    def hold_back(self, job: LiveJob, index: int, seconds: float) -> None:
        job.instances[index].hold_s, job.held_until[index] = seconds, self.now + seconds
        self.save_instance(job.instances[index])

    def save_instance(self, instance: Instance) -> None:
        key = instance_key(instance.job_id, instance.index)
        self.batch.changes.put(Table.INSTANCES, key, instance)

    def save_attempt(self, attempt: Attempt) -> None:
        self.batch.changes.put(Table.ATTEMPTS, attempt.key, attempt)
        self.batch.topics.add(attempt.job_id)
        self.batch.changes_work = True

    def draft_for(self, session: Session, adding_bytes: int = 0) -> protocol.Assign:
        """The message that this step will send on the connection, or the next if that is full."""
        if session.draft is None or session.draft_bytes > protocol.MAX_SERVER_MESSAGE_BYTES // 4:
            session.revision += 1
            session.draft, session.draft_bytes = protocol.Assign(session.revision), 0
            self.batch.messages.append((session.connection, session.draft))
            self.drafts.append((session, session.draft))
        session.draft_bytes += adding_bytes
        return session.draft

    def set_timer(self, timer: Timer) -> None:
        heapq.heappush(self.timers, timer)

    def note(self, level: str, event: str, **facts: object) -> None:
        self.batch.notes.append((level, event, facts))


def no_such_job(reference: str) -> NotFound:
    return NotFound(f"there is no job {reference[:80]!r}; `muster jobs` lists them")
