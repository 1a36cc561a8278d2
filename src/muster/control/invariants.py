"""The slow, obvious check that every index agrees with the primary facts. Tests run it."""

from collections import Counter

from muster.control.cluster import Cluster, LiveJob, LiveNode
from muster.control.nodes import traits_of


def check(cluster: Cluster) -> None:
    by_job = [a for job in cluster.jobs.values() for each in job.attempts.values() for a in each]
    by_node = [attempt for node in cluster.nodes.values() for attempt in node.attempts.values()]
    assert sorted(a.id for a in by_job) == sorted(a.id for a in by_node)
    assert all(attempt.result is None for attempt in by_job)
    assert cluster.names == {job.record.name: job for job in cluster.jobs.values()}
    sessions = {node.session.connection: node for node in cluster.nodes.values() if node.session}
    assert cluster.connections == sessions
    for node in cluster.nodes.values():
        _check_node(cluster, node)
    cluster.engine.check(
        [(a.node, cluster.jobs[a.job_id].requests[a.version], a.grant) for a in by_job]
    )
    assert not any(cluster.engine.choose(*need) for need in cluster.queue.asleep)
    assert len(cluster.queue) == sum(_check_job(cluster, job) for job in cluster.jobs.values())


def _check_node(cluster: Cluster, node: LiveNode) -> None:
    table = cluster.engine.table
    row = table.rows[node.record.name]
    assert table.nodes[row] == traits_of(node)
    assert table.stamps[row] == node.last_change
    ports = [port for attempt in node.attempts.values() for port in attempt.grant.ports.values()]
    assert Counter(ports) == node.holdings.ports


def _check_job(cluster: Cluster, job: LiveJob) -> int:
    """Returns how many tickets the job should have in the queue."""
    record = job.record
    assert not job.finished
    assert record.next_index == len(job.instances) + record.succeeded + record.failed
    assert len(job.instances) <= (job.spec.parallel or record.next_index)
    assert job.attempts.keys() <= job.instances.keys()
    assert job.updating == {index for index, one in job.instances.items() if one.updating}
    due = set()
    for index, instance in job.instances.items():
        attempts = job.attempts.get(index, [])
        wanted = index < record.count and not record.stop_requested
        staying = [attempt.version for attempt in attempts if not attempt.stop_reason]
        assert len(staying) == len(set(staying)) <= (2 if wanted else 0)
        assert record.kind == "service" or len(attempts) <= 1
        assert instance.version == record.version or index in job.outdated or not wanted
        blocked = instance.version in staying or len(staying) < len(attempts)
        if wanted and not blocked and (instance.not_before or 0) <= cluster.now:
            due.add((instance.version, index))
    assert due == {(version, index) for version, each in job.due.items() for index in each}
    queued = {version for version, _ in due} | (
        {record.version} if job.can_begin_an_index else set()
    )
    for number in queued:
        assert job.ticket(number, replacing=job.awaits_replacement(number)) in cluster.queue
    return len(queued)
