"""One step of the server: its inputs, its own activities, and then the batch to commit."""

from collections.abc import Callable
from copy import copy
from typing import Any

from muster.control.inputs import Input
from muster.control.jobs.converge import converge
from muster.control.nodes import closures, liveness, maintenance, requeueing
from muster.control.placement import placing
from muster.control.placement.stop_first import make_way, settle_claims
from muster.control.recovery import rollback_holds
from muster.control.resources import reports
from muster.control.state.batch import Batch
from muster.control.state.cluster import Cluster
from muster.control.state.quarantine import Source, raise_bug
from muster.control.users import idempotency
from muster.errors import MusterError, Unavailable
from muster.model import references
from muster.model.records import Event
from muster.model.states import Reason

_SEARCH_AGAIN_S = 0.2  # See `scheduler.queue.backlog`.
_NODE_TIMERS = {
    liveness.SILENCE_TIMER: liveness.check_silence,
    liveness.FENCE_TIMER: liveness.fence,
    maintenance.DRAIN_TIMER: maintenance.enforce_deadline,
    requeueing.TIMER: requeueing.review,
    closures.REOPEN_TIMER: closures.reopen_if_due,
}


def apply(cluster: Cluster, one: Input[Any]) -> None:
    """Runs an input, and leaves its result or its refusal in it. Raises `Bug`."""
    if one.source.kind == "request":  # It must see what the inputs before it have led to.
        _run(cluster, "converging", converge)
    try:
        if not (cluster.quarantine.aside_until and _turn_away(cluster, one)):
            cluster.jobs.is_strict = True
            one.result = one.action(cluster)
    except MusterError as error:
        one.error = error
    except Exception as error:
        raise_bug(error, one.source, one.name)
    cluster.jobs.is_strict = False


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
        job = cluster.jobs.lookup(source.name) if source.kind == "job" else None
        event = Event(
            cluster.now,
            Reason.SET_ASIDE,
            "internal_error",
            f"{source} keeps meeting a bug in the server, and is set aside; see the server's log",
            node=source.name if source.kind == "node" else None,
            # It may be yet to be submitted.
            job=references.split(source.name)[1] if source.kind == "job" else None,
            job_id=job.record.id if job else None,
        )
        cluster.events.add(event)
        cluster.batch.log("error", "set aside", what=str(source), error=error)


def _fire_timers(cluster: Cluster) -> None:
    for timer in cluster.due_timers():
        if timer.kind not in _NODE_TIMERS:
            if job := cluster.jobs.get(timer.key):
                cluster.jobs.mark(job, timer.instance)
        elif node := cluster.nodes.get(timer.key):
            _NODE_TIMERS[timer.kind](cluster, node)


# What the server does in each step after its inputs, in order. After each, marked jobs converge.
_ACTIVITIES: list[tuple[str, Callable[[Cluster], None]]] = [
    ("liveness", liveness.excuse_own_pause),  # First, so that no node is blamed for our pause.
    ("timers", _fire_timers),
    ("stopping", lambda cluster: cluster.jobs.mark_some_more()),
    ("liveness", liveness.decide_on_silent_nodes),
    ("closing", closures.close_the_accused),
    ("recovery", rollback_holds.end_first_moment),
    ("volumes", reports.uncover_volumes),
    ("replacing", settle_claims),  # Before placement, which must not get the room that they kept.
    ("placement", placing.place),
    ("replacing", make_way),  # Only for what placement has found no room for.
    ("draining", maintenance.finish_drains),
    ("housekeeping", idempotency.drop_old),
]


def finish_step(cluster: Cluster) -> Batch:
    """Does what is due, and returns what to store and then to say. Raises `Bug`."""
    for name, activity in _ACTIVITIES:
        _run(cluster, name, activity)
        if cluster.jobs.has_marks:
            _run(cluster, "converging", converge)
    _announce(cluster)
    work_changed = cluster.jobs.save()
    cluster.scheduling.save(work_changed=work_changed)
    cluster.recovery.serial.value += work_changed
    cluster.batch.close_drafts(cluster.recovery.serial.value)
    return copy(cluster.batch)


def after_commit(cluster: Cluster) -> None:
    """Ends the step, whose batch is now stored."""
    cluster.batch.clear()
    cluster.quarantine.end_step(cluster.now)


def _run(cluster: Cluster, name: str, activity: Callable[[Cluster], None]) -> None:
    aside = cluster.quarantine.aside_until
    try:
        if not (aside and Source("activity", name) in aside):
            activity(cluster)
    except Exception as error:
        raise_bug(error, Source("activity", name), name)


def next_step_at(cluster: Cluster) -> float:
    """When a step is due even if no input comes."""
    aside = cluster.quarantine
    if Source("activity", "placement") not in aside and cluster.queue.first():
        return cluster.now
    if Source("activity", "stopping") not in aside and cluster.jobs.to_mark_later:
        return cluster.now
    tick = cluster.now + cluster.settings.heartbeat_s
    if cluster.queue.unsearched and Source("activity", "placement") not in aside:
        tick = min(tick, cluster.now + _SEARCH_AGAIN_S)
    if Source("activity", "timers") in aside:
        return tick
    return min(cluster.timers[0].at, tick) if cluster.timers else tick
