"""The end of each step: deadlines, a slice of placement, and the batch to commit."""

import heapq

from muster.control import (
    answers,
    attempts,
    dependencies,
    liveness,
    maintenance,
    orders,
    placing,
    restored,
    supply,
    usage,
)
from muster.control.cluster import Batch, Cluster, Timer
from muster.control.converge import BACK_OFF_TIMER, converge_instance, converge_job
from muster.control.making_way import make_way, settle_claims
from muster.model.records import Table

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
    _queue_again(cluster)
    settle_claims(cluster)
    dependencies.pass_on_results(cluster)
    placing.place(cluster)
    if not cluster.queue.first():
        for job in list(cluster.needing_way.values()):
            make_way(cluster, job)
    maintenance.finish_drains(cluster)
    dependencies.pass_on_results(cluster)
    _queue_again(cluster)
    answers.drop_old(cluster)
    usage.save_shares(cluster)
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


def _queue_again(cluster: Cluster) -> None:
    while cluster.to_queue_again:
        if not (job := cluster.to_queue_again.popitem()[1]).finished:
            job.way_tried = None
            converge_job(cluster, job)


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
