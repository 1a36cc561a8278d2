"""Stops an old attempt before its successor starts, where the two cannot run side by side.

It does so only if that gives the successor a place, and claims that place at once, so that nothing
else takes it while the old one ends. Otherwise the old one goes on serving.
"""

from muster.control.jobs import attempts
from muster.control.jobs.converge import (
    converge,
    mark_updating,
    must_stop_first,
    must_wait,
)
from muster.control.jobs.orders import send_wish, stop_attempt
from muster.control.jobs.requests import request_for
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.state.node_sync import record_change
from muster.control.users import quotas
from muster.model.records import Attempt, Claim, Instance
from muster.model.request import Request
from muster.model.states import Reason


def make_way(cluster: Cluster, job: LiveJob) -> None:
    """Call it when everything that fits has been placed."""
    if job.record.held or must_wait(cluster, job):
        return
    generation, tried = cluster.engine.table.generation, job.way_tried
    if tried and (cluster.now < tried[0] or (generation == tried[1] and not job.last_refusal)):
        return  # Each trial costs a pass over the nodes.
    _pass_over_the_placeless(cluster, job)
    job.way_tried = (cluster.now + cluster.settings.heartbeat_s, generation)
    for index in sorted(job.without_successor):
        instance = job.instances[index]
        old = [attempt for attempt in job.attempts[index] if not attempt.stop_reason]
        is_update = any(attempt.version != instance.version for attempt in old)
        if not must_stop_first(job, instance, old):
            # What a drain frees is on a closed node, so it can only lift a ban on company.
            if not (is_update or job.requests[instance.version].affinity.apart):
                continue
            if _nodes_are_coming_back(cluster):
                job.way_tried = None
                break
        if not instance.updating and len(job.updating) >= job.spec.update.parallel:
            continue
        claim = _place_without(cluster, job, instance, old)
        if claim is None:
            if is_update or job.spec.has_own_volumes:
                continue
            break  # Nor have the others a place.
        instance.claim = claim
        cluster.jobs.mark(job, instance.index)
        hold_claim(cluster, job, instance)
        record_change(cluster, cluster.nodes[claim.node], "claimed", _for_whom(job, index))
        mark_updating(cluster, job, instance, True)
        for attempt in old:
            stop_attempt(cluster, attempt, Reason.REPLACED if is_update else Reason.DRAINED)
        cluster.jobs.mark(job, index)
    cluster.jobs.mark(job)


def hold_claim(cluster: Cluster, job: LiveJob, instance: Instance) -> None:
    assert instance.claim
    request = job.requests[instance.claim.version]
    cluster.scheduling.claims[job, instance.index] = (instance.claim, request)
    cluster.engine.charge(instance.claim.node, request, instance.claim.grant)


def settle_claims(cluster: Cluster) -> None:
    """Before anything else is placed, starts each successor whose way is clear."""
    for (job, index), (claim, _) in list(cluster.scheduling.claims.items()):
        old = job.attempts.get(index, ())
        is_wanted = index < job.record.count and not job.record.stop_requested
        holds = is_wanted and job.instances[index].version == claim.version
        is_due = index in job.due.get(claim.version, ())
        may_go = is_due and not must_wait(cluster, job)
        if holds and not may_go and all(attempt.stop_reason for attempt in old):
            continue
        drop_claim(cluster, job, index)
        request = may_go and not job.record.held and request_for(cluster, job, claim.version, index)
        if isinstance(request, Request) and (
            found := cluster.engine.decide(request, job.avoid_until)
        ):
            send_wish(cluster, attempts.begin_attempt(cluster, job, claim.version, found, index))
            cluster.jobs.mark(job)


def drop_claim(cluster: Cluster, job: LiveJob, index: int) -> None:
    claim, request = cluster.scheduling.claims.pop((job, index))
    cluster.engine.release(claim.node, request, claim.grant)
    record_change(cluster, cluster.nodes[claim.node], "released", _for_whom(job, index))
    if instance := job.instances.get(index):
        instance.claim = None
        cluster.jobs.mark(job, instance.index)


def _for_whom(job: LiveJob, index: int) -> str:
    return f"room for the next attempt of {job.record.name}[{index}]"


def _pass_over_the_placeless(cluster: Cluster, job: LiveJob) -> None:
    """An instance that does not run and fits nowhere says nothing of a version, and can wait."""
    for index in sorted(job.updating & job.due.get(job.record.version, set())):
        instance = job.instances[index]
        if job.outdated and not (index in job.without_successor or instance.last_failure):
            mark_updating(cluster, job, instance, False)
    converge(cluster)


def _nodes_are_coming_back(cluster: Cluster) -> bool:
    """One of them may have room for both."""
    return cluster.now < cluster.started_at + cluster.settings.unreachable_after_s and any(
        not (node.session or node.unreachable) for node in cluster.nodes.values()
    )


def _place_without(
    cluster: Cluster, job: LiveJob, instance: Instance, old: list[Attempt]
) -> Claim | None:
    engine, request = cluster.engine, request_for(cluster, job, instance.version, instance.index)
    if not isinstance(request, Request):
        return None
    if quotas.excess(cluster, job, quotas.asked_by(request), instance.index):
        return None
    with engine.trial():
        for attempt in old:
            engine.release(attempt.node, job.requests[attempt.version], attempt.grant)
        node = engine.choose(request, job.avoid_until)
        grant = engine.grant_on(node, request) if node else None
    return Claim(node, instance.version, grant) if node and grant else None
