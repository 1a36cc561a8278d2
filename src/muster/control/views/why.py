"""Why an instance waits, or went where it did."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from operator import itemgetter

from muster.control.jobs.waiting import why_waiting
from muster.control.placement import forecast
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users.access import Caller
from muster.control.views import jobs as job_views
from muster.control.views.queue import ahead_of
from muster.model.api.why import Turn, Why
from muster.model.codec import decode
from muster.model.decisions import Decision
from muster.model.records import Attempt, Job
from muster.model.states import Reason
from muster.scheduler import gang
from muster.scheduler.explain import Resident
from muster.scheduler.queue.fair_queue import NO_LIMIT, QueueClass
from muster.scheduler.queue.queue import QueueKey

ALL_INSTANCES_UP_TO = 5
FORESEEN = 100  # So many jobs at the head of the queue get an expected start.


def telling_indexes(cluster: Cluster, record: Job) -> list[int]:
    """The indexes to explain: all of a few, or else the first waiting, placed and failed ones."""
    job = cluster.jobs.get(record.id)
    if record.count <= ALL_INSTANCES_UP_TO:
        return [index for index in range(record.count) if not (job and job.is_vacant(index))]
    chosen = {record.lowest_failure.index} if record.lowest_failure else set()
    if job:
        begun = [i for i in job.instances if i < record.count and _waits(cluster, job, i)]
        waiting = begun or list(range(record.next_index, record.count)[:1])
        chosen.update(sorted(waiting)[:1], sorted(job.attempts)[:1])
    return sorted(chosen) or [0]


def has_untold_failures(record: Job) -> bool:
    """Whether more failed than `telling_indexes` gives. A gang fails as one, of one cause."""
    return record.count > ALL_INSTANCES_UP_TO and record.failed > 1 and not record.is_gang


def why(
    cluster: Cluster,
    reader: Caller,
    record: Job,
    index: int,
    ended: list[Attempt],
    *,
    was_left_out: bool = False,
) -> Why:
    job = cluster.jobs.get(record.id)
    live = job.attempts.get(index, []) if job else []
    waits = job is not None and _waits(cluster, job, index)
    if job and (live or waits):
        instance = job_views.live_instance_view(cluster, job, index, reader)
    elif ended:
        instance = job_views.attempt_view(cluster, record, ended[-1], reader)
    else:
        instance = job_views.unstarted_view(record, index, was_left_out=was_left_out)
    attempts = sorted([*ended, *live], key=lambda attempt: attempt.number)
    shown = next((attempt for attempt in attempts if attempt.id == instance.attempt_id), None)
    answer = Why(
        job=record.name,
        owner=record.owner,
        index=record.index_at(index),
        state=instance.state,
        reason=instance.reason,
        message=instance.message,
        node=instance.node,
        decision=decode(bytes(shown.decision), Decision) if shown else None,
        attempts=[job_views.attempt_view(cluster, record, attempt, reader) for attempt in attempts],
    )
    if job and waits:
        key = job.queue_key(job.version_of(index), index)
        if waiting := cluster.queue.class_of(record.owner, key):
            answer.queue = _turn(cluster, job, key, waiting)
            refusal = cluster.engine.explain(request := job.request_at(index, waiting.request))
            reason = why_waiting(cluster, job, index).reason
            nearest_to = partial(cluster.engine.nearest, residents_of=partial(_residents, cluster))
            if reason in (Reason.NO_ROOM, Reason.NEVER_FITS) and not refusal.feasible:
                answer.refusal, answer.nearest = refusal, nearest_to(request)
            elif reason == Reason.NO_ROOM and waiting.together > 1:
                members = [request] * waiting.together
                answer.nearest = gang.in_the_way(cluster.engine, members, nearest_to)
    return answer


def _turn(cluster: Cluster, job: LiveJob, key: QueueKey, waiting: QueueClass) -> Turn:
    """Its place in the queue, and when it would start if nothing else were submitted."""
    ahead, start_at = ahead_of(cluster, key, waiting), NO_LIMIT
    is_head = cluster.queue.head_of(waiting) == key
    reservation = cluster.scheduling.backfill_reservations.get(waiting) if is_head else None
    if len(ahead) < FORESEEN and not job.is_tied_to_nodes:
        line = [(rank.queue_key, other) for rank, other in sorted(ahead, key=itemgetter(0))]
        start_at = forecast.expected_start(cluster, [*line, (key, waiting)])
    if start_at < NO_LIMIT and not cluster.engine.goes_by_amounts(waiting.request):
        # The forecast counts only amounts. A plan also obeys rules such as `spread`.
        plan = reservation or forecast.plan_for(cluster, waiting)
        start_at = max(start_at, plan.start_at) if plan else start_at
    if start_at <= cluster.now and waiting in cluster.queue.asleep:
        start_at = NO_LIMIT  # It has just been tried, so more than amounts is in its way.
    if reservation and (start_at == NO_LIMIT or reservation.victims is not None):
        start_at = max(reservation.start_at, cluster.now)
    return Turn(
        position=len(ahead) + 1,
        share=round(cluster.scheduling.shares.of(job.record.owner, cluster.now).mean, 6),
        reserved_nodes=sorted(reservation.places) if reservation else [],
        expected_start=datetime.fromtimestamp(start_at, UTC) if start_at < 2**36 else None,
    )


def _waits(cluster: Cluster, job: LiveJob, index: int) -> bool:
    """Whether the instance lacks an attempt that will last. It may run an old one meanwhile."""
    if not job.wants(index):
        return False
    if job.starts_together:
        return not job.attempts
    if index in job.instances:
        return job_views.successor_of(cluster, job, index) is None
    return index >= job.record.next_index


def _residents(cluster: Cluster, node: str) -> Iterator[Resident]:
    for attempt in cluster.nodes[node].attempts.values():
        job = cluster.jobs.of(attempt)
        request = job.requests[attempt.version]
        yield Resident(job.record.name, job.record.owner, request, attempt.grant)
