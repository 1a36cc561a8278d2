"""The slow, obvious check that every index agrees with the primary facts. Tests run it."""

from collections import Counter

from muster.control.jobs.converge import classes_of, is_outgoing, is_written_off, must_stop_first
from muster.control.nodes.orphans import charge_for
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.state.live_node import LiveNode
from muster.control.state.node_sync import traits_of
from muster.control.users.quotas import granted
from muster.model.states import Reason
from muster.model.wire.attempts import Grant, Observation
from muster.model.wire.protocol import digest


def check(cluster: Cluster) -> None:
    by_job = [a for job in cluster.jobs.values() for a in job.all_attempts()]
    by_node = [attempt for node in cluster.nodes.values() for attempt in node.attempts.values()]
    assert sorted(a.id for a in by_job) == sorted(a.id for a in by_node)
    assert all(attempt.result is None for attempt in by_job)
    assert cluster.names == {job.record.name: job for job in cluster.jobs.values()}
    sessions = {node.session.connection: node for node in cluster.nodes.values() if node.session}
    assert cluster.connections == sessions
    for node in cluster.nodes.values():
        _check_node(cluster, node)
    nodes = cluster.nodes.items()
    assert cluster.draining == {name: n for name, n in nodes if n.record.scheduling == "draining"}
    assert cluster.operations == {k: op for _, n in nodes for k, op in n.operations.items()}
    for name, node in nodes:
        assert node.volumes == {k: one for k, one in cluster.volumes.items() if one.node == name}
    assert cluster.engine.table.count == len(cluster.nodes)
    cluster.engine.check(
        [(a.node, cluster.jobs[a.job_id].requests[a.version], a.grant) for a in by_job]
        + [(claim.node, request, claim.grant) for claim, request in cluster.claims.values()]
        + [(name, charge_for(grant), grant) for name, n in nodes for grant in _orphan_grants(n)]
    )
    for queue_class, wait in cluster.queue.asleep.items():
        assert (
            wait
            or queue_class.together > 1
            or not cluster.engine.choose(queue_class.request, queue_class.avoid)
        )
        assert not wait or wait.reason != Reason.RESERVED or cluster.backfill_reservations
    reserved = [
        node
        for reservation in cluster.backfill_reservations.values()
        for node in reservation.places
    ]
    assert len(reserved) == len(set(reserved))
    for user, held in cluster.shares.held.items():
        assert list(held) == granted(
            a.grant for a in by_job if cluster.jobs[a.job_id].record.owner == user
        )
    tended = [job for job in cluster.jobs.values() if not job.is_set_aside]
    assert len(cluster.queue) == sum(_check_job(cluster, job) for job in tended)


def _check_node(cluster: Cluster, node: LiveNode) -> None:
    table = cluster.engine.table
    row = table.rows[node.record.name]
    assert table.nodes[row] == traits_of(cluster, node)
    assert table.stamps[row] == node.last_change
    grants = [*(attempt.grant for attempt in node.attempts.values()), *_orphan_grants(node)]
    assert Counter(port for grant in grants for port in grant.ports.values()) == node.holdings.ports
    assert node.digest == digest((key, a.seen or Observation()) for key, a in node.attempts.items())
    assert node.unreachable or not node.record.given_up
    # A silent node is never overlooked.
    assert node.check_at or node.record.given_up or node.record.name in cluster.undecided


def _orphan_grants(node: LiveNode) -> list[Grant]:
    return [orphan.holding.grant for orphan in node.orphans.values() if orphan.holding]


def _check_job(cluster: Cluster, job: LiveJob) -> int:
    """Returns how many bids the job should have in the queue."""
    record = job.record
    assert not job.finished
    assert record.next_index == len(job.instances) + record.succeeded + record.failed
    under_way = job.attempts if record.rerun_of else job.instances
    assert len(under_way) <= (job.spec.parallel or record.next_index)
    assert all(cluster.jobs[key].dependents[record.id] is job for key in record.after)
    assert not (record.after and job.attempts)
    if record.round and not (record.round.is_ending or record.stop_requested):
        assert len(job.attempts) + record.round.succeeded in (0, record.count)
    assert job.attempts.keys() <= job.instances.keys()
    assert job.updating == {index for index, one in job.instances.items() if one.updating}
    due, without_successor = set(), set()
    for index, instance in job.instances.items():
        attempts = job.attempts.get(index, [])
        wanted = index < record.count and not record.stop_requested
        present = [attempt for attempt in attempts if not is_written_off(cluster, attempt)]
        staying = [attempt for attempt in present if not attempt.stop_reason]
        current = [attempt for attempt in staying if not is_outgoing(cluster, attempt)]
        assert len(current) <= 1
        assert instance.claim == cluster.claims.get((job, index), [None])[0]
        assert wanted or all(attempt.stop_reason for attempt in attempts)
        assert record.kind == "service" or len(attempts) <= 1
        assert instance.version == record.version or index in job.outdated or not wanted
        paused = max(instance.not_before or 0, job.held_until.get(index, 0)) > cluster.now
        if wanted and not (record.round or current or paused or len(staying) < len(present)):
            if staying:
                without_successor.add(index)
            if not (staying and must_stop_first(job, instance, staying)):
                due.add((instance.version, index))
    assert without_successor == job.without_successor
    assert due == {(version, index) for version, each in job.due.items() for index in each}
    assert job.queue_keys == classes_of(cluster, job).keys()
    assert all(
        cluster.queue.class_of(record.owner, t) == queue_class
        for t, queue_class in classes_of(cluster, job).items()
    )
    return len(job.queue_keys)
