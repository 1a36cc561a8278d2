"""The server's working state. It is made of parts, and each loads, changes and checks its own."""

import heapq
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

from muster.control.state.batch import Batch
from muster.control.state.events import Events
from muster.control.state.jobs import Jobs
from muster.control.state.live_job import LiveJob
from muster.control.state.nodes import Nodes
from muster.control.state.quarantine import Quarantine
from muster.control.state.recovery import Recovery
from muster.control.state.resources import Resources
from muster.control.state.scheduling import Scheduling
from muster.control.state.stored import Records
from muster.control.state.users import Users
from muster.errors import Unavailable
from muster.model.records import Table
from muster.model.wire import protocol


class Settings(NamedTuple):
    unreachable_after_s: float = 15.0  # Also the lease of an exclusive attempt.
    brake: bool = True
    keep_finished_s: float = 30 * 86_400.0
    requeue_after_s: float = 60.0

    @property
    def heartbeat_s(self) -> float:
        return min(self.unreachable_after_s / 5, protocol.HEARTBEAT_S)


class Timer(NamedTuple):
    """A reason to look again at a job or a node. Looking is harmless, so none is ever cancelled."""

    at: float
    kind: str
    key: str  # A job's id, or a node's name.
    instance: int = -1


class Cluster:
    """Make one with `control.load.load`, which also does what spans the parts."""

    def __init__(
        self,
        records: Records,
        settings: Settings,
        now: float,
        rng: Random,
        leader: int,
        quarantine: Quarantine,
    ) -> None:
        self.id = records.require(Table.META, "cluster_id", str)
        self.settings, self.rng, self.quarantine = settings, rng, quarantine
        self.now = self.stepped_at = self.started_at = now
        self.clock_set_by_s = 0.0  # `now` never steps. Add this for what the wall clock reads.
        self.timers: list[Timer] = []  # A heap.
        self.batch = batch = Batch()
        # In words, or else empty. See `control.store_trouble`.
        self.lack_of_room = self.store_failure = ""

        self.users = Users(records, batch, now)
        self.nodes = Nodes(records, batch, now)
        self.jobs = Jobs(records, batch, quarantine)
        self.resources = Resources(records, batch, self.nodes, self.jobs)
        self.scheduling = Scheduling(records, batch, lambda: self.now)
        self.engine, self.queue = self.scheduling.engine, self.scheduling.queue
        self.recovery = Recovery(records, batch, leader, self.engine.table.generation)
        self.events = Events(records, batch, lambda: self.now)

    def check_room(self) -> None:
        """Refuses what would add to a store that is down to its reserve."""
        if self.lack_of_room:
            remedy = "Work goes on. Make room on it, or with `muster delete`"
            raise Unavailable("store_full", f"{self.lack_of_room}. {remedy}.")

    def set_timer(self, timer: Timer) -> None:
        heapq.heappush(self.timers, timer)

    def mark_at(self, at: float, job: LiveJob, index: int = -1) -> None:
        """Has the job, or that instance of it, converged again at that time."""
        self.set_timer(Timer(at, "job", job.record.id, index))

    def due_timers(self) -> Iterator[Timer]:
        while self.timers and self.timers[0].at <= self.now:
            yield heapq.heappop(self.timers)
