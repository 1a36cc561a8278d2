"""A job as the server holds it in memory: its record, its instances and what is due."""

from collections.abc import Iterator
from itertools import chain

from muster.control.state.quarantine import Source
from muster.model.placement import request_of
from muster.model.records import Attempt, DayOfUse, Instance, Job, Version
from muster.model.request import Request
from muster.model.spec import MAX_PRIORITY, JobSpec
from muster.scheduler.queue.fair_queue import NO_LIMIT
from muster.scheduler.queue.queue import QueueKey


class LiveJob:
    def __init__(self, record: Job) -> None:
        self.record = record
        self.source = Source(
            "job", record.name
        )  # By name: a submission that is tried again has a new id.
        self.is_set_aside = False
        self.versions: dict[int, Version] = {}
        self.requests: dict[int, Request] = {}
        self.instances: dict[int, Instance] = {}
        self.attempts: dict[int, list[Attempt]] = {}  # By index, oldest first, never empty.
        self.queue_keys: set[QueueKey] = set()
        self.due: dict[int, set[int]] = {}  # By version: instances that need an attempt now.
        self.outdated: list[int] = []  # A heap of the indexes that an update has yet to reach.
        self.updating: set[int] = set()
        self.without_successor: set[int] = set()  # Their attempts are outgoing.
        self.way_tried: tuple[float, int] | None = None  # When to try again, and the generation.
        self.held_until: dict[int, float] = {}  # See `Instance.hold_s`.
        self.dependents: dict[str, LiveJob] = {}
        self.usage: dict[int, DayOfUse] = {}  # By day, since the record was read.
        # As they are in the store, so that only what differs is written.
        self.stored = b""
        self.stored_versions: dict[int, Version] = {}
        self.stored_instances: dict[int, bytes] = {}
        # Refusals are not stored: after a restart the worst outcome is one more of them.
        self.avoid_until: dict[str, float] = {}
        self.refusals_in_a_row = 0
        self.last_refusal: tuple[str, str] | None = None  # Reason and message.

    @property
    def spec(self) -> JobSpec:
        """Its `count` is as first applied. `record.count` is the present one."""
        return self.versions[self.record.version].spec

    @property
    def finished(self) -> bool:
        return self.record.final_state is not None

    @property
    def longest_s(self) -> float:
        spec = self.spec
        return spec.time.seconds + spec.grace.seconds if spec.time else NO_LIMIT

    @property
    def at_parallel_limit(self) -> bool:
        under_way = self.attempts if self.record.rerun_of else self.instances
        return self.spec.parallel is not None and len(under_way) >= self.spec.parallel

    @property
    def can_begin_an_index(self) -> bool:
        record = self.record
        return not (
            record.stop_requested or record.next_index >= record.count or self.at_parallel_limit
        )

    def is_implied(self, instance: Instance) -> bool:
        """Whether its first attempt, which is live, says all that there is to say of it."""
        attempts = self.attempts.get(instance.index)
        return attempts is not None and instance == attempts[0].implied_instance

    def all_attempts(self) -> Iterator[Attempt]:
        return chain.from_iterable(self.attempts.values())

    def queue_key(self, version: int, index: int | None) -> QueueKey:
        """A replacement goes before all other work, which must not get the room it has made."""
        replacing = self.awaits_replacement(version) if index is None else index in self.updating
        priority = MAX_PRIORITY + 1 if replacing else self.versions[version].spec.priority
        return QueueKey(-priority, self.record.id, version, -1 if index is None else index)

    def volume_names(self) -> set[str]:
        """Those that it holds or may yet ask for."""
        if self.finished:
            return set()
        names = {name for one in self.all_attempts() for name in one.grant.volumes.values()}
        specs = {self.record.version, *(instance.version for instance in self.instances.values())}
        for spec in (self.versions[number].spec for number in specs):
            for index in range(self.record.count if spec.has_own_volumes else 1):
                names.update(spec.volume_names(index).values())
        return names

    def awaits_replacement(self, version: int) -> bool:
        return not self.updating.isdisjoint(self.due.get(version, ()))

    def add_version(self, version: Version) -> None:
        self.versions[version.number] = version
        self.requests[version.number] = request_of(version.spec, version.number)
