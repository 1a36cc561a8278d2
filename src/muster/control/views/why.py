"""Why an instance waits, or went where it did."""

from collections import Counter
from datetime import UTC, datetime

from muster.control.placement import backfill
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users.access import Caller
from muster.control.views import jobs as job_views
from muster.model.api.why import Turn, Why
from muster.model.codec import decode
from muster.model.decisions import Decision, Holder, Miss, NearMiss
from muster.model.node import CPU, amount_for_json
from muster.model.records import Attempt, Job
from muster.model.request import Request
from muster.model.states import Reason
from muster.scheduler.queue.fair_queue import NO_LIMIT, QueueClass
from muster.scheduler.queue.queue import QueueKey
from muster.scheduler.rules.base import Filter

MOST_HOLDERS = 5
ALL_INSTANCES_UP_TO = 5


def telling_indexes(cluster: Cluster, record: Job) -> list[int]:
    """All of a small job. Of a large one, the first that waits, that is placed, and that failed."""
    if record.count <= ALL_INSTANCES_UP_TO:
        return list(range(record.count))
    chosen = {record.lowest_failure.index} if record.lowest_failure else set()
    if job := cluster.jobs.get(record.id):
        begun = [i for i in job.instances if i < record.count and _waits(cluster, job, i)]
        waiting = begun or list(range(record.next_index, record.count)[:1])
        chosen.update(sorted(waiting)[:1], sorted(job.attempts)[:1])
    return sorted(chosen) or [0]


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
    shown = next((one for one in attempts if one.id == instance.attempt_id), None)
    answer = Why(
        job=record.name,
        owner=record.owner,
        index=index,
        state=instance.state,
        reason=instance.reason,
        message=instance.message,
        node=instance.node,
        decision=decode(bytes(shown.decision), Decision) if shown else None,
        attempts=[job_views.attempt_view(cluster, record, attempt, reader) for attempt in attempts],
    )
    if job and waits:
        version = job.instances[index].version if index in job.instances else record.version
        if queue_class := job_views.class_of(cluster, job, version, index):
            answer.queue = _turn(
                cluster, job, job_views.queue_key_of(job, version, index), queue_class
            )
            no_place = (Reason.NO_ROOM, Reason.NEVER_FITS)
            refusal = cluster.engine.explain(queue_class.request)
            if (
                job_views.pending_view(cluster, job, index).reason in no_place
                and not refusal.feasible
            ):
                answer.refusal, answer.nearest = refusal, _nearest(cluster, queue_class.request)
    return answer


def _turn(cluster: Cluster, job: LiveJob, queue_key: QueueKey, queue_class: QueueClass) -> Turn:
    """Time limits tell when it starts only if nothing can take the room first."""
    queue, user = cluster.queue, job.record.owner
    position, wait = queue.position(user, queue_key), queue.asleep.get(queue_class)
    reservation = plan = (
        cluster.scheduling.backfill_reservations.get(queue_class)
        if queue.head_of(queue_class) == queue_key
        else None
    )
    if plan is None and position == 1 and not (wait and wait.reason == Reason.QUOTA):
        plan = backfill.forecast(cluster, queue_class)
    start_at = max(plan.start_at, cluster.now) if plan else NO_LIMIT
    return Turn(
        position=position,
        share=round(cluster.scheduling.shares.of(user, cluster.now), 6),
        reserved_nodes=sorted(reservation.places) if reservation else [],
        expected_start=datetime.fromtimestamp(start_at, UTC) if start_at < 2**36 else None,
    )


def _waits(cluster: Cluster, job: LiveJob, index: int) -> bool:
    """An instance that is being replaced can both run and wait."""
    if job.record.stop_requested or index >= job.record.count:
        return False
    if job.record.round:
        return not job.attempts
    if instance := job.instances.get(index):
        return job_views.successor_of(cluster, job.attempts.get(instance.index, [])) is None
    return index >= job.record.next_index


def _nearest(cluster: Cluster, request: Request) -> list[NearMiss]:
    found = []
    for row, refusals in cluster.engine.near_misses(request):
        for rule, miss in refusals:
            miss.holders = _holders(cluster, rule, miss, row)
        found.append(NearMiss(cluster.engine.table.nodes[row].name, [miss for _, miss in refusals]))
    return found


def _holders(cluster: Cluster, rule: Filter, miss: Miss, row: int) -> list[Holder]:
    amounts: Counter[str] = Counter()
    instances: Counter[str] = Counter()
    for neighbour in rule.neighbours(row):
        for attempt in cluster.nodes[cluster.engine.table.nodes[neighbour].name].attempts.values():
            if held := rule.held_by(cluster.jobs.of(attempt).requests[attempt.version]):
                # Only the grant knows how many threads its cores came to.
                amounts[attempt.job_id] += attempt.grant.cpu_milli if miss.resource == CPU else held
                instances[attempt.job_id] += 1
    return [
        Holder(
            job=cluster.jobs[job_id].record.name,
            owner=cluster.jobs[job_id].record.owner,
            instances=instances[job_id],
            amount=amount_for_json(miss.resource, amount) if miss.resource else None,
        )
        for job_id, amount in amounts.most_common(MOST_HOLDERS)
    ]
