"""The end of each step: deadlines, a slice of placement, and the batch to commit."""

import heapq

from muster.control import answers, attempts, liveness, maintenance, orders, restored, supply
from muster.control.cluster import Batch, Cluster, Timer
from muster.control.converge import BACK_OFF_TIMER, converge_instance, converge_job
from muster.control.making_way import make_way, settle_claims
from muster.model.records import Table

# Small enough that heartbeats and the API never wait long for placement.
PLACEMENTS_PER_STEP = 160
_NODE_TIMERS = {
    liveness.SILENCE_TIMER: liveness.check_silence,
    liveness.FENCE_TIMER: liveness.fence,
    maintenance.DRAIN_TIMER: maintenance.enforce_deadline,
}


def finish_step(cluster: Cluster) -> Batch:
    liveness.excuse_own_pause(cluster)
    while cluster.timers and cluster.timers[0].at <= cluster.now:
        _fire(cluster, heapq.heappop(cluster.timers))
    liveness.decide_on_silent_nodes(cluster)
    restored.end_first_moment(cluster)
    if cluster.batch.changes:
        supply.uncover_volumes(cluster)
    while cluster.to_queue_again:
        if not (job := cluster.to_queue_again.popitem()[1]).finished:
            job.way_tried = None
            converge_job(cluster, job)
    settle_claims(cluster)
    _place(cluster)
    if not cluster.queue.first():
        for job in list(cluster.needing_way.values()):
            make_way(cluster, job)
    maintenance.finish_drains(cluster)
    answers.drop_old(cluster)
    batch, cluster.batch = cluster.batch, Batch()
    if batch.changes_work:
        cluster.serial += 1
        batch.changes.put(Table.META, "serial", cluster.serial)
    while cluster.drafts:
        session, draft = cluster.drafts.pop()
        draft.serial = session.serial_told = cluster.serial
        session.draft = None
    while cluster.visitors:
        cluster.dismiss(cluster.visitors.pop())
    if cluster.engine.table.generation != cluster.stored_generation:
        cluster.stored_generation = cluster.engine.table.generation
        batch.changes.put(Table.META, "generation", cluster.stored_generation)
    return batch


def next_step_at(cluster: Cluster) -> float:
    """When a step is due even if no event comes."""
    if cluster.queue.first():
        return cluster.now
    tick = cluster.stepped_at + cluster.settings.heartbeat_s
    return min(cluster.timers[0].at, tick) if cluster.timers else tick


def _fire(cluster: Cluster, timer: Timer) -> None:
    if timer.kind in _NODE_TIMERS:
        if node := cluster.nodes.get(timer.key):
            _NODE_TIMERS[timer.kind](cluster, node)
        return
    job = cluster.jobs.get(timer.key)
    if job is None or job.finished:
        return
    if timer.kind == BACK_OFF_TIMER and timer.instance in job.instances:
        converge_instance(cluster, job, timer.instance)
    elif timer.kind == attempts.AVOID_TIMER:
        job.avoid_until = {node: at for node, at in job.avoid_until.items() if at > cluster.now}
    elif timer.kind == orders.LINGER_TIMER:
        for attempt in job.attempts.get(timer.instance, ()):
            if attempt.stop_at and attempt.stop_at <= cluster.now:
                orders.end_linger(cluster, attempt)
    converge_job(cluster, job)


def _place(cluster: Cluster) -> None:
    engine, queue = cluster.engine, cluster.queue
    _wake(cluster)
    for _ in range(PLACEMENTS_PER_STEP):
        first = queue.first()
        if first is None:
            break
        (_, job_id, version, index), need = first
        job = cluster.jobs[job_id]
        if decision := engine.decide(*need):
            attempts.start_attempt(cluster, job, version, decision, None if index < 0 else index)
            # While an array has more indexes to begin, its place in the queue stays as it is.
            if not (len(job.versions) == len(job.tickets) == 1 and job.can_begin_an_index):
                converge_job(cluster, job)
        else:
            queue.sleep(need)
            generation = engine.table.generation
            cluster.note("debug", "fits nowhere", generation=generation, job=job.record.name)
    _wake(cluster)  # What was just placed may be the company that something waits for.


def _wake(cluster: Cluster) -> None:
    generation = cluster.engine.table.generation
    if generation != cluster.woken_at and cluster.queue.asleep:
        fits_now = cluster.engine.helped_since(cluster.woken_at)
        cluster.queue.wake(lambda need: fits_now(*need))
    cluster.woken_at = generation
