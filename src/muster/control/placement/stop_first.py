"""Stop-first replacement: ends a service's old attempt before its successor starts.

A successor normally starts beside the old attempt. It cannot if the service is exclusive or has
volumes, or if the only room is what the old one takes. Then `make_way` releases the old attempt in
a trial. If the successor would fit, that place is charged to it as a *claim*, which is stored, so
that nothing else takes it, and the old attempt is stopped. Otherwise the old one goes on serving.
When it has ended, `settle_claims` trades the claim for an attempt.
"""

from muster.control.jobs import attempts
from muster.control.jobs.converge import converge
from muster.control.jobs.kinds.service import Service
from muster.control.jobs.orders import send_order, stop_attempt
from muster.control.jobs.requests import request_for
from muster.control.jobs.waiting import obstacle_to_job
from muster.control.state.cluster import Cluster
from muster.control.state.node_sync import record_change
from muster.control.users import quotas
from muster.model.records import Attempt, Claim, Instance
from muster.model.request import Request
from muster.model.states import Reason

_TRIALS_A_STEP = 32  # For one service. The rest follow in later steps.


def make_way(cluster: Cluster) -> None:
    """Stops what is in the way of successors. It waits until everything that fits is placed."""
    for job in [] if cluster.queue.first() else list(cluster.scheduling.replacing.values()):
        with job.blame:
            _make_way_in(cluster, job)


def _make_way_in(cluster: Cluster, job: Service) -> None:
    if obstacle_to_job(cluster, job):
        return
    generation, tried = cluster.engine.table.generation, job.stop_first_tried
    if tried and (cluster.now < tried[0] or (generation == tried[1] and not job.last_refusal)):
        return  # Each trial costs a pass over the nodes.
    _pass_over_the_placeless(cluster, job)
    job.stop_first_tried = (cluster.now + cluster.settings.heartbeat_s, generation)
    for index in _to_try(cluster, job):
        instance = job.instances[index]
        old = [attempt for attempt in job.attempts[index] if not attempt.stop_reason]
        is_update = any(attempt.version != instance.version for attempt in old)
        if not job.must_stop_first(instance, old):
            # What a drain frees is on a closed node, so it can only lift an `apart_from`.
            if not (is_update or job.requests[instance.version].affinity.apart):
                continue
            if _nodes_are_coming_back(cluster):
                job.stop_first_tried = None
                break
        if not instance.updating and len(job.updating) >= job.spec.update.parallel:
            continue
        claim = _place_without(cluster, job, instance, old)
        if claim is None:
            if job.is_tied_to_nodes:  # What is wrong with its node must not stall the others.
                job.set_updating(cluster, instance, False)
            if is_update or job.spec.has_own_volumes:
                continue
            break  # The other instances ask for the same, so they have no place either.
        instance.claim = claim
        charge_claim(cluster, job, instance)
        record_change(cluster, cluster.nodes[claim.node], "claimed", _for_whom(job, index))
        job.set_updating(cluster, instance, True)
        for attempt in old:
            stop_attempt(cluster, attempt, Reason.REPLACED if is_update else Reason.DRAINED)


def _to_try(cluster: Cluster, job: Service) -> list[int]:
    """Those whose turn it is come first. Of many, a draw, so that none is always left out."""
    chosen: list[int] = []
    for indexes in (job.without_successor & job.updating, job.without_successor - job.updating):
        some, room = sorted(indexes), _TRIALS_A_STEP - len(chosen)
        chosen += some if len(some) <= room else cluster.rng.sample(some, room)
    return chosen


def charge_claim(cluster: Cluster, job: Service, instance: Instance) -> None:
    """Charges an instance's claim to its node."""
    assert instance.claim
    request = job.requests[instance.claim.version]
    cluster.scheduling.claims[job, instance.index] = (instance.claim, request)
    cluster.engine.charge(instance.claim.node, request, instance.claim.grant)


def settle_claims(cluster: Cluster) -> None:
    """Starts each successor whose way is clear, and drops the claims that no longer serve."""
    for (job, index), (claim, _) in list(cluster.scheduling.claims.items()):
        if not job.is_set_aside:
            with job.blame:
                _settle_claim(cluster, job, index, claim.version)


def _settle_claim(cluster: Cluster, job: Service, index: int, version: int) -> None:
    is_wanted = job.wants(index) and job.version_of(index) == version
    may_go = index in job.due.get(version, ()) and not obstacle_to_job(cluster, job)
    if is_wanted and not may_go and all(old.stop_reason for old in job.attempts.get(index, ())):
        return
    drop_claim(cluster, job, index)
    request = may_go and request_for(cluster, job, version, index)
    if isinstance(request, Request) and (found := cluster.engine.decide(request, job.avoid_until)):
        send_order(cluster, attempts.begin(cluster, job, version, index, found))


def drop_claim(cluster: Cluster, job: Service, index: int) -> None:
    claim, request = cluster.scheduling.claims.pop((job, index))
    cluster.engine.release(claim.node, request, claim.grant)
    record_change(cluster, cluster.nodes[claim.node], "released", _for_whom(job, index))
    if instance := job.instances.get(index):
        instance.claim = None
        cluster.jobs.mark(job, index)


def _for_whom(job: Service, index: int) -> str:
    return f"room for the next attempt of {job.record.name}[{index}]"


def _pass_over_the_placeless(cluster: Cluster, job: Service) -> None:
    """Takes the turn from instances that do not run and fit nowhere, lest they stall the update."""
    for index in sorted(job.updating & job.due.get(job.record.version, set())):
        instance = job.instances[index]
        if job.outdated and not (index in job.without_successor or instance.last_failure):
            job.set_updating(cluster, instance, False)
    converge(cluster)


def _nodes_are_coming_back(cluster: Cluster) -> bool:
    """Whether nodes have yet to reconnect after a start. One may have room for old and new."""
    return cluster.now < cluster.started_at + cluster.settings.unreachable_after_s and any(
        not (node.session or node.unreachable) for node in cluster.nodes.values()
    )


def _place_without(
    cluster: Cluster, job: Service, instance: Instance, old: list[Attempt]
) -> Claim | None:
    """Finds the place that the successor would have if the old attempts were gone."""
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
