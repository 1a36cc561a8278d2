"""A schedule: it has no instances, and submits a task, its *run*, at each of its times.

A time fires at most once: the commit that stores its run also moves `Runs.settled_until` past it.
A restored record may have lost such a commit, so it drops all times from before the server started.
"""

from functools import lru_cache

from msgspec.structs import replace

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.errors import MusterError, Refused
from muster.model.records import Attempt, Instance, Job, Run, Runs, Version
from muster.model.spec import SCHEDULE_KEYS, JobSpec
from muster.model.states import JobState
from muster.model.timetable import Timetable
from muster.model.wire.attempts import Result

CATCH_UP_S = 3600.0
MOST_AT_ONCE = 100  # Runs, with `overlap: allow`.
_ON_TIME_S = 60.0  # This late is on time, whatever its `catch_up`.
_LOOK_S = 60.0  # At least this often, in case the clock has been set.
_STEM_LENGTH = 44  # Of a run's name, which leaves room for a time and four digits.
_timetable = lru_cache(maxsize=1024)(Timetable)


class Schedule(LiveJob):
    runs_until_stopped = True

    def __init__(self, record: Job) -> None:
        super().__init__(record)
        self._next: tuple[object, float] = (None, 0.0)  # What it was worked out from, and the time.
        self._is_run_late = False  # The one being submitted is for a time before this server began.

    @classmethod
    def suits(cls, spec: JobSpec) -> bool:
        return spec.schedule is not None

    @property
    def given_count(self) -> int:
        return self.spec.count

    @property
    def runs(self) -> Runs:
        assert self.record.runs
        return self.record.runs

    @property
    def timetable(self) -> Timetable:
        return _timetable(self.spec.schedule, self.spec.timezone)

    @property
    def next_at(self) -> float:
        if self._next[0] != (basis := (self.record.version, self.runs.settled_until)):
            self._next = (basis, self.timetable.first_after(self.runs.settled_until))
        return self._next[1]

    def set_up(self, cluster: Cluster) -> None:
        self.record.count = 0
        self.record.runs = self.record.runs or Runs(_wall_time(cluster))

    def is_waiting_for_the_clock(self, cluster: Cluster) -> bool:
        return self.runs.settled_until > _wall_time(cluster) + _LOOK_S

    def take_update(self, cluster: Cluster, version: Version) -> None:
        """New times count from now. Runs that have been submitted stay as they are."""
        if (version.spec.schedule, version.spec.timezone) != (
            self.spec.schedule,
            self.spec.timezone,
        ):
            self._settle_until(_wall_time(cluster))
        self.versions, self.requests, self.record.version = {}, {}, version.number
        self.add_version(version)

    def take_over_from(self, earlier: LiveJob) -> None:
        self._settle_until(earlier.record.runs.settled_until if earlier.record.runs else 0)

    def converge_instance(self, cluster: Cluster, instance: Instance) -> bool:
        raise AssertionError("a schedule has no instances")

    def on_end(self, cluster: Cluster, attempt: Attempt, result: Result) -> None:
        raise AssertionError("a schedule has no attempts")

    def outcome(self) -> JobState | None:
        return JobState.STOPPED if self.record.stop_requested else None

    def may_run_twice(self) -> bool:
        return False

    def on_record_doubted(self, cluster: Cluster) -> None:
        self._settle_until(cluster.started_at + cluster.clock_set_by_s)
        cluster.jobs.mark(self)

    def next_submission(self, cluster: Cluster) -> Version | None:
        # Until the nodes have reported, this may be an old record. That moment's end marks it.
        if self.record.stop_requested or cluster.recovery.unreported:
            return None
        now, first, run = _wall_time(cluster), self.next_at, None
        if first <= now and not self.record.on_hold:
            if excuse := self._why_not_now(cluster, now):
                cause, why = excuse
                words = f"no run from {self.timetable.in_words(first)} until now, since {why}"
                cluster.events.of_job(self.record, "run_skipped", cause, words)
            else:
                run = self._new_run(cluster)
        if first <= now:
            self._settle_until(now)
        self._set_timer(cluster)
        return run

    def run_now(self, cluster: Cluster) -> Version:
        if going := self._run_in_the_way(cluster):
            raise Refused("overlap", f"{going} is still going. Wait for it, or stop it.")
        return self._new_run(cluster)

    def on_submitted(self, cluster: Cluster, outcome: LiveJob | MusterError) -> None:
        if isinstance(outcome, MusterError):
            words = f"it was refused: {outcome.message}"
            self.runs.last = Run(cluster.now, None, "", JobState.FAILED, words)
            self.runs.last_ended = self.runs.last
            cluster.events.of_job(self.record, "run_skipped", outcome.reason, outcome.message)
        else:
            self.runs.last = Run(cluster.now, outcome.record.id, outcome.record.name)
            if self._is_run_late:  # A node that is still away may prove that it has run before.
                cluster.recovery.inherited.add(outcome.record.id)
        self._is_run_late = False

    def on_submission_finished(self, cluster: Cluster, other: LiveJob) -> None:
        record, last = other.record, self.runs.last
        failure = record.lowest_failure
        ended = Run(record.created_at, record.id, record.name, record.final_state)
        self.runs.last_ended = replace(ended, message=failure.message if failure else "")
        if last and last.id == record.id:
            self.runs.last = self.runs.last_ended

    def _why_not_now(self, cluster: Cluster, now: float) -> tuple[str, str] | None:
        """A cause and its words, if the times that have come are to have no run."""
        catch_up_s = CATCH_UP_S if self.spec.catch_up is None else self.spec.catch_up.seconds
        since = max(self.runs.settled_until, now - max(catch_up_s, _ON_TIME_S))
        if (due := self.timetable.first_after(since)) > now:
            return "too_late", "the server was down for longer than the schedule's `catch_up`"
        if going := self._run_in_the_way(cluster):
            return "overlap", f"{going} was still going"
        self._is_run_late = due <= cluster.started_at + cluster.clock_set_by_s
        return None

    def _run_in_the_way(self, cluster: Cluster) -> str | None:
        """A live run, even of an earlier schedule of this name, or one that the record has lost."""
        live = cluster.jobs.submitted.get(self.record.full_name, {})
        is_allowed = self.spec.overlap == "allow"
        if len(live) >= (MOST_AT_ONCE if is_allowed else 1):
            return next(iter(live.values())).record.name
        if is_allowed:
            return None
        stem = f"{self.record.name[:_STEM_LENGTH]}-"
        orphans = (name for name in cluster.nodes.orphans_jobs if name.startswith(stem))
        return next((name for name in orphans if len(name) == len(self._name_at(0, 0))), None)

    def _new_run(self, cluster: Cluster) -> Version:
        version = self.latest
        given = {key: value for key, value in version.given.items() if key not in SCHEDULE_KEYS}
        name = self._name_at(_wall_time(cluster), cluster.rng.getrandbits(16))
        return version.but(given=given | {"name": name}, site_defaults={})

    def _name_at(self, moment: float, random_bits: int) -> str:
        stem = self.record.name[:_STEM_LENGTH]
        return f"{stem}-{self.timetable.local(moment):%Y%m%d-%H%M}-{random_bits:04x}"

    def _settle_until(self, moment: float) -> None:
        self.runs.settled_until = max(self.runs.settled_until, moment)

    def _set_timer(self, cluster: Cluster) -> None:
        at = cluster.now + min(self.next_at - _wall_time(cluster), _LOOK_S)
        if not cluster.now < self.timer_at <= at + 0.001:
            self.timer_at = max(at, cluster.now + 0.001)
            cluster.mark_at(self.timer_at, self)


def _wall_time(cluster: Cluster) -> float:
    return cluster.now + cluster.clock_set_by_s
