"""Moves a service from one version to the next, and back if the new one is bad.

An update replaces `update.parallel` instances at a time, each when the one before is healthy. It
can go back only to a *proven* version, which is one that has served. The new version is bad if an
attempt of it does not get healthy in time, or if attempts crash twice. That still holds for a
minute after the last instance was replaced, if one instance keeps crashing. An update whose `after`
is not yet met has not begun, and is only the job's `next_version` and `next_count`.
"""

import heapq
from typing import TYPE_CHECKING

from muster.control.jobs.orders import stop_attempt
from muster.control.state.cluster import Cluster
from muster.model.quantities import Duration
from muster.model.records import Attempt, Instance, Proven, Rollout, Version
from muster.model.states import Reason, State
from muster.model.wire.attempts import Result
from muster.model.wording import last_line

if TYPE_CHECKING:
    from muster.control.jobs.kinds.service import Service

LEAST_PATIENCE_S = 30.0
PATIENCE_FACTOR = 3  # Times as long as the last version took to get healthy.
BAD_AFTER_CRASHES = 2
# After the last instance is replaced, one that keeps crashing still condemns the version.
PROBATION_S = 60.0
_KILLED_FROM_OUTSIDE = (128 + 9, 128 + 15)


def begin(cluster: Cluster, job: "Service", number: int, count: int) -> None:
    """Makes that version the one to run, with so many instances."""
    record, proven = job.record, job.record.proven
    record.version, record.rollout, record.rolled_back = number, None, ""
    record.next_version = record.next_count = None
    if proven and proven.version != number:
        record.rollout = Rollout(proven, _patience_s(job.versions[number], proven.start_s))
    set_count(cluster, job, record.count if job.is_tied_to_nodes else count)


def begin_if_due(cluster: Cluster, job: "Service") -> None:
    """Begins the update that waits, if its dependencies have all succeeded."""
    record = job.record
    if record.next_version and not record.after:
        begin(cluster, job, record.next_version, record.latest_count)


def set_count(cluster: Cluster, job: "Service", count: int) -> None:
    low, high = sorted((job.record.count, count))
    job.record.count = count
    changed, is_fewer = range(low, min(high, job.record.next_index)), count == low
    for index in changed:
        instance = job.instances[index]
        if not is_fewer or instance.last_failure or index in job.without_successor:
            instance.forget_failures()
            cluster.jobs.mark(job, index)
    cluster.jobs.mark_unwanted(job, changed if is_fewer else ())
    line_up(cluster, job)  # An index that comes back may have last run an older version.


def line_up(cluster: Cluster, job: "Service") -> None:
    """Queues the healthy instances of other versions for their turns. The rest move on at once."""
    job.outdated = []
    cluster.jobs.mark(job)
    for index, instance in sorted(job.instances.items()):
        if instance.version == job.record.version:
            continue
        if instance.updating or not any(a.healthy for a in job.attempts.get(index, ())):
            _update_instance(cluster, job, instance)
        else:
            job.outdated.append(index)
    _drop_unused_versions(job)


def advance(cluster: Cluster, job: "Service") -> None:
    """Gives the next instances their turns, and completes the update after the last."""
    record = job.record
    if record.stop_requested:
        job.outdated = []
    else:
        begin_if_due(cluster, job)
    rollout = record.rollout
    while job.outdated and len(job.updating) < job.spec.update.parallel:
        instance = job.instances[heapq.heappop(job.outdated)]
        if instance.version != record.version:
            _update_instance(cluster, job, instance)
    if rollout and not (rollout.completed_at or job.outdated or job.updating):
        rollout.completed_at, rollout.crashes, rollout.failure = cluster.now, [], ""
        record.proven = _proof_of(job) or record.proven
        if not record.stop_requested:
            message = f"every instance runs version {record.version}"
            cluster.events.of_job(record, "updated", Reason.REPLACED, message)


def time_to_get_healthy_s(job: "Service", attempt: Attempt) -> float | None:
    """For an attempt that is part of an update which can go back. None for any other."""
    rollout = job.record.rollout
    if rollout and not rollout.completed_at and attempt.version == job.record.version:
        return rollout.within_s if job.spec.update.rollback else None
    return None


def note_healthy(job: "Service", version: int, took_s: float) -> None:
    """One healthy instance proves a version, except in an update, which must replace them all."""
    record, proven = job.record, job.record.proven
    if version != record.version or (record.rollout and not record.rollout.completed_at):
        return
    if not proven or proven.version != version or took_s > proven.start_s + 1:
        record.proven = Proven(version, took_s)


def judge(cluster: Cluster, job: "Service", attempt: Attempt, result: Result) -> None:
    """Counts a crash against the update, and fails the update if that makes its version bad."""
    record, rollout = job.record, job.record.rollout
    if rollout is None or attempt.version != record.version or not _is_its_own_fault(result):
        return
    if attempt.index in rollout.excused:
        return
    if rollout.failure or cluster.now - (rollout.completed_at or cluster.now) >= PROBATION_S:
        return
    rollout.crashes.append(attempt.index)
    if rollout.completed_at:
        is_bad = (
            job.spec.update.rollback and rollout.crashes.count(attempt.index) >= BAD_AFTER_CRASHES
        )
    else:
        is_bad = result.reason is Reason.UNHEALTHY or len(rollout.crashes) >= BAD_AFTER_CRASHES
    if not is_bad:
        return
    why = f"version {record.version} failed on {attempt.node}: {result.message}"
    if result.reason is Reason.UNHEALTHY and attempt.healthy_after_s is None:
        why += " ('update: {within: ...}' gives it longer)"
    cause = result.reason or Reason.EXITED
    quote = last_line(result.output_tail) if cause is Reason.EXITED else result.quote
    if not job.spec.update.rollback:
        rollout.failure, rollout.failure_quote = f"goes no further, since {why}", quote
        return cluster.events.of_job(record, "update_failed", cause, rollout.failure, quote)
    record.rolled_back = f"went back to version {rollout.previous.version}, since {why}"
    record.rolled_back_quote = quote
    record.version, record.proven, record.rollout = rollout.previous.version, rollout.previous, None
    cluster.events.of_job(record, "rolled_back", cause, record.rolled_back, quote)
    line_up(cluster, job)


def _update_instance(cluster: Cluster, job: "Service", instance: Instance) -> None:
    rollout, is_excused = job.record.rollout, job.is_failing_by_its_node(instance)
    if rollout and is_excused:
        rollout.excused.append(instance.index)
    instance.version = job.record.version
    instance.forget_failures()
    cluster.jobs.mark(job, instance.index)
    job.set_updating(cluster, instance, not is_excused)
    for attempt in job.attempts.get(instance.index, ()):
        if attempt.version != instance.version and not attempt.healthy:
            stop_attempt(cluster, attempt, Reason.REPLACED)


def _proof_of(job: "Service") -> Proven | None:
    took_s = [
        attempt.healthy_after_s
        for attempt in job.all_attempts()
        if attempt.version == job.record.version and attempt.healthy_after_s is not None
    ]
    return Proven(job.record.version, max(took_s)) if took_s else None


def _drop_unused_versions(job: "Service") -> None:
    """The highest stays, so that its number is never given to another."""
    record = job.record
    used = {record.version, job.latest.number, max(job.versions)}
    used.update(p.version for p in (record.proven, record.rollout and record.rollout.previous) if p)
    used.update(instance.claim.version for instance in job.instances.values() if instance.claim)
    used.update(instance.version for instance in job.instances.values())
    used.update(attempt.version for attempt in job.all_attempts())
    for number in job.versions.keys() - used:
        del job.versions[number], job.requests[number]
        job.due.pop(number, None)


def _is_its_own_fault(result: Result) -> bool:
    killed = result.reason is Reason.SIGNALLED and result.exit_code in _KILLED_FROM_OUTSIDE
    return result.state is State.FAILED and result.reason is not Reason.NODE_ERROR and not killed


def _patience_s(version: Version, last_took_s: float) -> float:
    spec = version.spec
    if spec.update.within is not None:
        return spec.update.within.seconds
    limit = Duration.parse(version.defaults["health"]["start_within"])
    if spec.health and spec.health.start_within != limit:
        return spec.health.start_within.seconds  # The user has said how long it may take.
    return min(max(LEAST_PATIENCE_S, round(PATIENCE_FACTOR * last_took_s)), limit.seconds)
