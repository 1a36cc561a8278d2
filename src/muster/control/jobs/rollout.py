"""Judges a service's new version, and goes back to the one before if it is bad."""

from muster.control.jobs.converge import begin_update
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.model.records import Attempt, Proven, Rollout, Version
from muster.model.spec import Health
from muster.model.states import Reason, State
from muster.model.wire.attempts import Result
from muster.model.wording import last_line

LEAST_PATIENCE_S = 30.0
PATIENCE_FACTOR = 3  # Times as long as the last version took to get healthy.
BAD_AFTER_CRASHES = 2
# After the last instance is replaced, one that keeps crashing still condemns the version.
PROBATION_S = 60.0
_KILLED_FROM_OUTSIDE = (128 + 9, 128 + 15)


def begin(job: LiveJob, new: Version) -> None:
    """Only a version that has served is worth going back to."""
    record, proven = job.record, job.record.proven
    record.rollout, record.rolled_back = None, ""
    if proven and proven.version != new.number:
        record.rollout = Rollout(proven, _patience_s(new, proven.start_s))


def note_healthy(cluster: Cluster, job: LiveJob, version: int, took_s: float) -> None:
    """One instance proves a version, except during an update, which must get through them all."""
    record, proven = job.record, job.record.proven
    if version != record.version or (record.rollout and not record.rollout.completed_at):
        return
    if not proven or proven.version != version or took_s > proven.start_s + 1:
        record.proven = Proven(version, took_s)
        cluster.jobs.mark(job)


def judge(cluster: Cluster, job: LiveJob, attempt: Attempt, result: Result) -> None:
    """For an attempt that ended though nobody stopped it."""
    record, rollout = job.record, job.record.rollout
    if rollout is None or attempt.version != record.version or not _is_its_own_fault(result):
        return
    if rollout.failure or cluster.now - (rollout.completed_at or cluster.now) >= PROBATION_S:
        return
    rollout.crashes.append(attempt.index)
    cluster.jobs.mark(job)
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
    begin_update(cluster, job)


def _is_its_own_fault(result: Result) -> bool:
    killed = result.reason is Reason.SIGNALLED and result.exit_code in _KILLED_FROM_OUTSIDE
    return result.state is State.FAILED and result.reason is not Reason.NODE_ERROR and not killed


def _patience_s(version: Version, last_took_s: float) -> float:
    spec = version.spec
    if spec.update.within is not None:
        return spec.update.within.seconds
    limit = (spec.health or Health()).start_within
    if "start_within" in version.given.get("health", ()):  # The user has said how long it may take.
        return limit.seconds
    return min(max(LEAST_PATIENCE_S, round(PATIENCE_FACTOR * last_took_s)), limit.seconds)
