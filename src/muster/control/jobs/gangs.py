"""A gang's instances start, fail and try again together, in rounds.

Each node first accepts its instances and says that they are ready. Only when all are do they get
the word to go, so a refusal, or a node that falls silent before that, costs nothing.
"""

from muster.control.jobs.converge import BACK_OFF_TIMER, back_off_s
from muster.control.jobs.orders import send_wish, stop_attempt
from muster.control.state.cluster import Cluster, Timer
from muster.control.state.live_job import LiveJob
from muster.model.records import Attempt, Failure
from muster.model.request import Request
from muster.model.states import Reason, State
from muster.model.wire.attempts import Result
from muster.scheduler.queue.fair_queue import QueueClass, Wait


def staying(job: LiveJob) -> list[Attempt]:
    return [one for one in job.all_attempts() if not one.stop_reason]


def lack_of_room(cluster: Cluster, queue_class: QueueClass, room: int) -> Wait | None:
    if never := never_fits(cluster, queue_class.request, queue_class.together):
        return Wait(Reason.NEVER_FITS, never)
    return too_little_room(room, queue_class.together) if room else None


def too_little_room(room: int, count: int) -> Wait:
    words = f"there is room for {room:,} of the {count:,} that must start together"
    return Wait(Reason.NO_ROOM, words)


def never_fits(cluster: Cluster, request: Request, count: int) -> str:
    most = cluster.engine.most_of(request, if_empty=True)
    if 0 < most < count:
        return f"{count:,} must start together, and even empty the nodes have room for {most:,}"
    return ""


def note_ready(cluster: Cluster, job: LiveJob) -> None:
    members = staying(job)
    # One can have started unknown to us, if the record is from the past.
    has_begun = any(one.seen and one.seen.pid for one in members)
    if has_begun or (len(members) == job.record.count and all(one.seen for one in members)):
        for attempt in members:
            if not attempt.cleared:
                attempt.cleared = True
                cluster.jobs.mark_attempt(attempt)
                send_wish(cluster, attempt)


def end_round(
    cluster: Cluster, job: LiveJob, culprit: Failure | None, reason: Reason, words: str
) -> None:
    """With no culprit it is nobody's fault, and no retry is spent. Only the first cause counts."""
    round = job.record.round
    if round and not (round.is_ending or job.record.stop_requested):
        round.is_ending, round.culprit = True, culprit
        cluster.jobs.mark(job)
        for attempt in staying(job):
            stop_attempt(cluster, attempt, reason, words)


def note_end(
    cluster: Cluster, job: LiveJob, attempt: Attempt, result: Result, *, refused: bool
) -> None:
    record, round = job.record, job.record.round
    assert round
    cluster.jobs.mark(job)
    if result.state is State.SUCCEEDED:
        round.succeeded += 1
    else:
        never_ran = not attempt.cleared and (refused or result.state is State.LOST)
        culprit = Failure.of(attempt.index, result)
        is_blameless = never_ran or result.reason is Reason.EVICTED
        words = f"index {attempt.index} of its gang ended: {result.reason}, status {result.status}"
        end_round(cluster, job, None if is_blameless else culprit, Reason.GANG_ENDED, words)
    if job.attempts or record.stop_requested:
        return
    if round.succeeded == record.count:
        record.succeeded = record.count
    elif round.culprit and round.failures >= job.spec.retries:
        record.failed, record.lowest_failure = record.count, round.culprit
    else:
        round.failures += round.culprit is not None
        pause_s = back_off_s(round.failures, cluster.rng.random()) if round.culprit else 0
        round.is_ending, round.culprit, round.succeeded = False, None, 0
        return pause(cluster, job, cluster.now + pause_s)
    while job.instances:
        cluster.jobs.mark(job, job.instances.popitem()[0])


def pause(cluster: Cluster, job: LiveJob, until: float) -> None:
    assert job.record.round
    job.record.round.not_before = until
    if until > cluster.now:
        cluster.set_timer(Timer(until, BACK_OFF_TIMER, job.record.id, -1))
