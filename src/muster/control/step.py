"""The end of each step: deadlines, a slice of placement, and the batch to commit."""

import heapq
from collections.abc import Callable
from typing import Any

from muster.control.inputs import Input
from muster.control.jobs import attempts, dependencies, orders
from muster.control.jobs.converge import BACK_OFF_TIMER, converge_instance, converge_job
from muster.control.nodes import liveness, maintenance
from muster.control.placement import placing
from muster.control.placement.stop_first import make_way, settle_claims
from muster.control.recovery import rollback_holds
from muster.control.resources import reports
from muster.control.state import events
from muster.control.state.cluster import Batch, Cluster, Timer
from muster.control.state.quarantine import Source, blame
from muster.control.users import idempotency, usage
from muster.errors import MusterError, Unavailable
from muster.model.records import Event, Table
from muster.model.states import Reason

_NODE_TIMERS = {
    liveness.SILENCE_TIMER: liveness.check_silence,
    liveness.FENCE_TIMER: liveness.fence,
    maintenance.DRAIN_TIMER: maintenance.enforce_deadline,
}


def apply(cluster: Cluster, one: Input[Any]) -> None:
    """Runs an input, and leaves its result or its refusal in it. Raises `Bug`."""
    if cluster.quarantine and _turn_away(cluster, one):
        return
    with blame(one.source, one.name):
        try:
            one.result = one.action(cluster)
        except MusterError as error:
            one.error = error


def next_inputs(waiting: list[Input[Any]]) -> list[Input[Any]]:
    """Removes and returns those for the next step: all, unless a suspect must have it alone."""
    count = 1 if waiting and waiting[0].is_suspect else len(waiting)
    taken, waiting[:count] = waiting[:count], []
    return taken


def _turn_away(cluster: Cluster, one: Input[Any]) -> bool:
    aside = [s for s in (one.source, Source("activity", one.name)) if s in cluster.quarantine]
    if aside:
        words = f"{aside[0]} keeps meeting a bug in the server, and is set aside for some minutes"
        one.error = Unavailable(Reason.SET_ASIDE, f"{words}; the server's log has the details")
        if one.connection:
            liveness.disconnect(cluster, one.connection)
            cluster.batch.hang_up.append(one.connection)
    return bool(aside)


def _announce(cluster: Cluster) -> None:
    for source, error in cluster.quarantine.unannounced:
        job = cluster.names.get(source.name) if source.kind == "job" else None
        event = Event(
            cluster.now,
            Reason.SET_ASIDE,
            "internal_error",
            f"{source} keeps meeting a bug in the server, and is set aside; see the server's log",
            node=source.name if source.kind == "node" else None,
            job=job.record.name if job else None,
            job_id=job.record.id if job else None,
        )
        events.add(cluster, event)
        cluster.note("error", "set aside", what=str(source), error=error)


def _fire_timers(cluster: Cluster) -> None:
    while cluster.timers and cluster.timers[0].at <= cluster.now:
        _fire(cluster, heapq.heappop(cluster.timers))


def _uncover_volumes(cluster: Cluster) -> None:
    if cluster.batch.changes:
        reports.uncover_volumes(cluster)


def _make_way(cluster: Cluster) -> None:
    if not cluster.queue.first():
        for job in list(cluster.needing_way.values()):
            with blame(job.source):
                make_way(cluster, job)


def _queue_again(cluster: Cluster) -> None:
    while cluster.to_queue_again:
        if not (job := cluster.to_queue_again.popitem()[1]).finished:
            job.way_tried = None
            converge_job(cluster, job)


_ACTIVITIES: list[tuple[str, Callable[[Cluster], None]]] = [
    ("liveness", liveness.excuse_own_pause),
    ("timers", _fire_timers),
    ("liveness", liveness.decide_on_silent_nodes),
    ("recovery", rollback_holds.end_first_moment),
    ("volumes", _uncover_volumes),
    ("converging", _queue_again),
    ("replacing", settle_claims),
    ("converging", dependencies.pass_on_results),
    ("placement", placing.place),
    ("replacing", _make_way),
    ("draining", maintenance.finish_drains),
    ("converging", dependencies.pass_on_results),
    ("converging", _queue_again),
    ("housekeeping", idempotency.drop_old),
    ("housekeeping", usage.save_shares),
]


def finish_step(cluster: Cluster) -> Batch:
    """Does what is due, and returns what to store and then to say. Raises `Bug`."""
    for name, activity in _ACTIVITIES:
        if (source := Source("activity", name)) not in cluster.quarantine:
            with blame(source, name):
                activity(cluster)
    _announce(cluster)
    batch = cluster.batch
    if batch.changes_work:
        cluster.serial += 1
        batch.changes.put(Table.META, "serial", cluster.serial)
    while cluster.drafts:
        session, draft = cluster.drafts.pop()
        draft.serial = session.serial_told = cluster.serial
        session.draft = None
    while cluster.recalled:
        cluster.dismiss(cluster.recalled.pop())
    if cluster.engine.table.generation != cluster.stored_generation:
        cluster.stored_generation = cluster.engine.table.generation
        batch.changes.put(Table.META, "generation", cluster.stored_generation)
    return batch


def after_commit(cluster: Cluster) -> None:
    """Ends the step, whose batch is now stored."""
    cluster.batch = Batch()
    cluster.quarantine.end_step(cluster.now)


def next_step_at(cluster: Cluster) -> float:
    """When a step is due even if no event comes."""
    aside = cluster.quarantine
    if Source("activity", "placement") not in aside and cluster.queue.first():
        return cluster.now
    tick = cluster.now + cluster.settings.heartbeat_s
    if Source("activity", "timers") in aside:
        return tick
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
