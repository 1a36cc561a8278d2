"""A job in memory, and the questions that each kind of job answers for itself.

A job has one *instance* for each index, and an instance is run by *attempts*. A kind (task, gang,
service) is a subclass in `jobs.kinds`, with all of its policy. The rest of the server asks the
methods below, and the defaults are those of work that runs to an end.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from muster.control.state.quarantine import Blame, Source
from muster.errors import MusterError
from muster.model.placement import request_of
from muster.model.records import Attempt, DayOfUse, FailedOn, Instance, Job, Version
from muster.model.request import Request
from muster.model.spec import MAX_PRIORITY, JobSpec
from muster.model.states import JobState, Reason
from muster.model.wire.attempts import Order, Result
from muster.scheduler.queue.fair_queue import NO_LIMIT, Wait
from muster.scheduler.queue.queue import QueueKey

if TYPE_CHECKING:
    from muster.control.state.cluster import Cluster


class Failures(NamedTuple):
    times: int = 0
    message: str = ""  # Of the last,
    at: float = 0.0  # and when that was.


class LiveJob(ABC):
    runs_until_stopped: ClassVar[bool] = False  # Then nobody can count on its room coming free.
    starts_together: ClassVar[bool] = False  # Its instances are placed all at once, or not at all.
    # Each instance has one node that it must run on, and that node's drain stops it last.
    is_tied_to_nodes: ClassVar[bool] = False

    def __init__(self, record: Job) -> None:
        self.record = record
        self.versions: dict[int, Version] = {}
        self.requests: dict[int, Request] = {}  # By version.
        self.instances: dict[int, Instance] = {}  # Those that have started, and may run again.
        self.attempts: dict[int, list[Attempt]] = {}  # By index, oldest first, never empty.
        self.due: dict[int, set[int]] = {}  # By version: instances that need an attempt now.
        self.size_bytes = 0  # Of its versions, as counted against its owner.
        self.queue_keys: set[QueueKey] = set()
        self.dependents: dict[str, LiveJob] = {}
        self.is_start_awaited = False  # By one of those.
        self.timer_at = 0.0  # When it was last set to be converged, for its `not_before`.
        self.usage: dict[int, DayOfUse] = {}  # By day, since the record was read.
        # By name, since a submission that is tried again after a bug gets a new id.
        self.blame, self.is_set_aside = Blame(Source("job", record.full_name)), False
        # As they are in the store, so that only what differs is written.
        self.stored = b""
        self.stored_versions: dict[int, Version] = {}
        self.stored_instances: dict[int, bytes] = {}
        # Refusals are not stored: after a restart the worst outcome is one more of them.
        self.avoid_until: dict[str, float] = {}  # By node.
        self.refusals_in_a_row = 0
        self.last_refusal: Wait | None = None
        # Nor are these, which `jobs.bad_nodes` keeps.
        self.failures_on: dict[str, Failures] = {}  # By node.
        self.succeeded_on: set[str] = set()
        self.has_begun = record.totals.started_at is not None

    @property
    def spec(self) -> JobSpec:
        """The present version's. Its `count` is as first applied: use `record.count`."""
        return self.versions[self.record.version].spec

    @property
    def latest(self) -> Version:
        """The version that was last applied, which may have yet to begin."""
        return self.versions[self.record.next_version or self.record.version]

    @property
    def finished(self) -> bool:
        return self.record.final_state is not None

    @property
    def longest_s(self) -> float:
        """How long an attempt can hold its resources."""
        spec = self.spec
        return spec.time.seconds + spec.grace.seconds if spec.time else NO_LIMIT

    @property
    def together(self) -> int:
        return self.record.count if self.starts_together else 1

    @property
    def at_parallel_limit(self) -> bool:
        if (most := self.spec.parallel) is None:
            return False
        return len(self.attempts if self.record.rerun_of else self.instances) >= most

    @property
    def can_begin_an_index(self) -> bool:
        return self.wants(self.record.next_index) and not self.at_parallel_limit

    def wants(self, index: int) -> bool:
        record = self.record
        is_called_off = bool(record.called_off) and record.run_from(index)[0]
        return index < record.count and not (record.stop_requested or is_called_off)

    def version_of(self, index: int) -> int:
        """The one that this instance should run."""
        instance = self.instances.get(index)
        return instance.version if instance else self.record.version

    def all_attempts(self) -> Iterator[Attempt]:
        return chain.from_iterable(self.attempts.values())

    def add_version(self, version: Version) -> None:
        self.avoid_until, self.failures_on = {}, {}  # They were about another.
        self.versions[version.number] = version
        self.requests[version.number] = request_of(version.spec, version.number)

    def is_implied(self, instance: Instance) -> bool:
        """Whether its first attempt, which is live, says all that there is to say of it."""
        attempts = self.attempts.get(instance.index)
        return attempts is not None and instance == attempts[0].implied_instance

    def queue_key(self, version: int, index: int) -> QueueKey:
        """Instances wait under one key, unless each has a volume of its own to go to."""
        spec = self.versions[version].spec
        own = index if spec.has_own_volumes else -1
        priority = MAX_PRIORITY + 1 if self.goes_first(version, own) else spec.priority
        not_before = spec.not_before.seconds if spec.not_before else 0
        since = max(self.record.created_at, self.record.freed_at, not_before)
        return QueueKey(-priority, self.record.id, version, own, since)

    def volume_names(self) -> set[str]:
        """Those that it holds or may yet ask for."""
        if self.finished:
            return set()
        names = {name for one in self.all_attempts() for name in one.grant.volumes.values()}
        versions = {self.record.version, self.latest.number}
        versions.update(instance.version for instance in self.instances.values())
        for spec in (self.versions[number].spec for number in versions):
            for index in range(self.record.count if spec.has_own_volumes else 1):
                names.update(spec.volume_names(index).values())
        return names

    # The policy of a kind. First, what it wants.

    @classmethod
    @abstractmethod
    def suits(cls, spec: JobSpec) -> bool:
        """Whether a job with this spec is of this kind."""

    @classmethod
    def nodes_for(cls, cluster: "Cluster", request: Request) -> list[str]:
        """If it is tied to nodes, those that a new job with this request would run on."""
        return []

    @property
    def given_count(self) -> int:
        """The `count` that its file should have, which `scale` changes too."""
        return self.record.latest_count

    @property
    def wanted_count(self) -> int:
        """How many instances users are told that it has."""
        return self.record.count

    def is_vacant(self, index: int) -> bool:
        """Whether this index is a gap among the others, which no listing should show."""
        return False

    def set_up(self, cluster: "Cluster") -> None:
        """Makes the kind's own state, for a job that was just submitted or read from the store."""

    def take_over_from(self, earlier: "LiveJob") -> None:
        """It has just been submitted, and set up, under the name of this finished job."""

    @abstractmethod
    def converge_instance(self, cluster: "Cluster", instance: Instance) -> bool:
        """Stops the instance's attempts that should go, and says whether it needs a new one now."""

    def converge(self, cluster: "Cluster") -> None:
        """Does what spans its instances, after those that were marked have converged."""

    def outcome(self) -> JobState | None:
        """Its final state, if it has nothing left to do. It is asked only when nothing runs."""
        record = self.record
        if record.succeeded + record.failed + record.stopped == record.count:
            if record.failed:
                return JobState.FAILED
            return JobState.STOPPED if record.stopped else JobState.SUCCEEDED
        return JobState.STOPPED if record.stop_requested else None

    def may_run_twice(self) -> bool:
        """Whether going on from an older record of it could repeat something that has run."""
        record = self.record
        has_unstarted = record.next_index < record.count or len(self.attempts) < len(self.instances)
        spec = self.spec
        return bool(has_unstarted or spec.retries or spec.requeue or spec.continuations)

    def on_record_doubted(self, cluster: "Cluster") -> None:
        """The record that it was read from may lack what happened before this server began."""

    # Jobs that it submits.

    def next_submission(self, cluster: "Cluster") -> Version | None:
        """A job to submit now, for its owner. It is asked after each `converge`."""
        return None

    def on_submitted(self, cluster: "Cluster", outcome: "LiveJob | MusterError") -> None:
        """That job has been made, or refused."""

    def on_submission_finished(self, cluster: "Cluster", other: "LiveJob") -> None:
        """One that it made has got its final state."""

    # How it waits.

    def paused_until(self, index: int) -> float:
        """The time before which this instance gets no attempt."""
        instance = self.instances.get(index)
        return (instance and instance.not_before) or 0.0

    def obstacle(self, cluster: "Cluster", index: int) -> Wait | None:
        """The kind's own reason, if any, for which this instance may not start now."""
        return None

    def next_to_start(self, version: int) -> int | None:
        """The index that would get this version's next attempt."""
        if due := self.due.get(version):
            due.add(index := due.pop())  # Unlike iterating, this passes over emptied slots once.
            return index
        is_new = version == self.record.version and self.wants(self.record.next_index)
        return self.record.next_index if is_new else None

    def failed_on(self, index: int) -> FailedOn:
        """Where the instance has failed. Its next attempt prefers other nodes."""
        instance = self.instances.get(index)
        return instance.failed_on if instance else {}

    def goes_first(self, version: int, index: int) -> bool:
        """Whether it goes before all other work. `index` is -1 for any of that version."""
        return False

    def request_at(self, index: int, request: Request) -> Request:
        """What this instance asks for, given what all of its version do."""
        return request

    def queued_request(self, cluster: "Cluster", request: Request) -> Request:
        """What it waits as. Equal requests are one class in the queue."""
        return request

    # Its attempts.

    def complete_order(self, cluster: "Cluster", attempt: Attempt, order: Order) -> Order:
        return order

    def may_have_begun(self, attempt: Attempt) -> bool:
        """Whether its node must be told only to go on, and never again to accept it."""
        return False

    def group_of(self, attempt: Attempt) -> Iterable[Attempt]:
        """The attempts that are stopped with this one."""
        return [attempt]

    def is_outgoing(self, cluster: "Cluster", attempt: Attempt) -> bool:
        """Whether it runs only until it has a successor."""
        return False

    def is_written_off(self, cluster: "Cluster", attempt: Attempt) -> bool:
        """Whether its instance has stopped waiting for it. It is charged until it ends."""
        return False

    def on_report(self, cluster: "Cluster", attempt: Attempt) -> None:
        """Its node has reported a change in an attempt that has not ended."""

    @abstractmethod
    def on_end(self, cluster: "Cluster", attempt: Attempt, result: Result) -> None:
        """Decides what follows from an attempt's result."""

    def on_withdrawn(self, cluster: "Cluster", attempt: Attempt, why: Result) -> None:
        """An attempt has gone without running."""

    def on_interrupted(self, cluster: "Cluster", reason: Reason, message: str) -> None:
        """Some of its attempts are about to be stopped through no fault of theirs."""

    def on_node_changed(self, cluster: "Cluster", name: str) -> None:
        """A node has joined, gone or changed. Only a job that is tied to nodes is told."""

    def on_node_unreachable(self, cluster: "Cluster", attempt: Attempt) -> None:
        """The node of an attempt has fallen silent. See `nodes.liveness`."""

    def on_node_given_up(self, cluster: "Cluster", attempt: Attempt) -> None:
        """That node has been silent for long enough to act on it."""

    def on_node_forgotten(self, cluster: "Cluster", attempt: Attempt) -> None:
        """An operator has said that its node is gone. The attempt is about to be lost."""

    def check(self, cluster: "Cluster") -> None:
        """Asserts what must hold of this kind after each step. Only tests call it."""
