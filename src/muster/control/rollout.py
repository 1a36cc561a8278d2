"""Judges a service's new version, and goes back to the one before if it is bad."""

from muster.control import events
from muster.control.cluster import Cluster, LiveJob
from muster.control.converge import begin_update
from muster.model.attempts import Result
from muster.model.records import Attempt, Rollout
from muster.model.spec import Health, JobSpec
from muster.model.states import Reason, State

LEAST_PATIENCE_S = 30.0
PATIENCE_FACTOR = 3  # Times as long as the last version took to get healthy.
BAD_AFTER_CRASHES = 2
# After the last instance is replaced, one that keeps crashing still condemns the version.
PROBATION_S = 60.0
_KILLED_FROM_OUTSIDE = (128 + 9, 128 + 15)


def begin(job: LiveJob, spec: JobSpec, number: int) -> None:
    """Call it while `job` has the old version. Only one that serves is worth going back to."""
    record = job.record
    unfinished = record.rollout if record.rollout and not record.rollout.completed_at else None
    previous = unfinished.previous if unfinished else record.version
    took_s = [
        attempt.healthy_after_s or 0
        for attempts in job.attempts.values()
        for attempt in attempts
        if attempt.version == previous and attempt.healthy
    ]
    record.rollout, record.rolled_back = None, ""
    if number != previous and (took_s or unfinished):
        record.rollout = Rollout(previous, _patience_s(spec, max(took_s, default=0)))


def judge(cluster: Cluster, job: LiveJob, attempt: Attempt, result: Result) -> None:
    """For an attempt that ended though nobody stopped it."""
    record, rollout = job.record, job.record.rollout
    if rollout is None or attempt.version != record.version or not _is_its_own_fault(result):
        return
    if rollout.completed_at is None:
        rollout.crashes += 1
        cluster.save_job(job)
        is_bad = result.reason is Reason.UNHEALTHY or rollout.crashes >= BAD_AFTER_CRASHES
    else:
        on_probation = cluster.now - rollout.completed_at < PROBATION_S
        is_bad = on_probation and job.instances[attempt.index].failures >= BAD_AFTER_CRASHES
    if not (is_bad and job.spec.update.rollback):
        return
    last_words = "".join(result.output_tail.strip().splitlines()[-1:])[-200:]
    why = result.message
    if result.reason is Reason.UNHEALTHY and attempt.healthy_after_s is None:
        why += " ('update: {within: ...}' gives it longer)"
    elif result.reason is Reason.EXITED and last_words:
        why += f": {last_words}"
    record.rolled_back = (
        f"went back to version {rollout.previous}, since version {record.version} failed on "
        f"{attempt.node}: {why}"
    )
    record.version, record.rollout = rollout.previous, None
    cluster.save_job(job)
    events.of_job(cluster, record, "rolled_back", str(result.reason), record.rolled_back)
    begin_update(cluster, job)


def _is_its_own_fault(result: Result) -> bool:
    killed = result.reason is Reason.SIGNALLED and result.exit_code in _KILLED_FROM_OUTSIDE
    return result.state is State.FAILED and result.reason is not Reason.NODE_ERROR and not killed


def _patience_s(spec: JobSpec, last_took_s: float) -> float:
    if spec.update.within is not None:
        return spec.update.within.seconds
    limit = (spec.health or Health()).start_within
    if limit != Health().start_within:  # The user has said how long it may take.
        return limit.seconds
    return min(max(LEAST_PATIENCE_S, round(PATIENCE_FACTOR * last_took_s)), limit.seconds)
