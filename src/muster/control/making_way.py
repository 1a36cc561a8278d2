"""Stops an old attempt before its successor starts, where the two cannot run side by side.

It does so only if that gives the successor a place. Otherwise the old one goes on serving.
"""

from muster.control.cluster import Cluster, LiveJob
from muster.control.converge import converge_instance, converge_job, must_stop_first
from muster.control.orders import stop_attempt
from muster.model.records import Attempt
from muster.model.states import Reason


def make_way(cluster: Cluster, job: LiveJob) -> None:
    """Call it when everything that fits has been placed."""
    for index in sorted(job.without_successor):
        instance = job.instances[index]
        old = [attempt for attempt in job.attempts[index] if not attempt.stop_reason]
        request = job.requests[instance.version]
        is_update = any(attempt.version != instance.version for attempt in old)
        # What a drain frees is on a closed node, so it can only lift a ban on company.
        can_help = is_update or request.ties.apart or must_stop_first(job, instance, old)
        if not can_help or (not is_update and _another_is_moving(cluster)):
            continue
        if not _has_a_place_without(cluster, job, instance.version, old):
            if is_update:
                continue
            break  # Nor have the others, and each trial costs a pass over the nodes.
        for attempt in old:
            stop_attempt(cluster, attempt, Reason.REPLACED if is_update else Reason.DRAINED)
        converge_instance(cluster, job, index)
    converge_job(cluster, job)


def _another_is_moving(cluster: Cluster) -> bool:
    """Two could be counting on the same room."""
    return any(
        attempt.stop_reason is Reason.DRAINED
        for node in cluster.draining.values()
        if node.session
        for attempt in node.attempts.values()
    )


def _has_a_place_without(cluster: Cluster, job: LiveJob, version: int, old: list[Attempt]) -> bool:
    engine = cluster.engine
    with engine.trial():
        for attempt in old:
            engine.release(attempt.node, job.requests[attempt.version], attempt.grant)
        return engine.choose(job.requests[version], job.avoid_until) is not None
