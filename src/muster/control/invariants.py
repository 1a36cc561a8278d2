"""The slow, obvious check that every index agrees with the primary facts. Tests run it."""

from random import Random

from muster.control.jobs.converge import (
    queue_entries,
)
from muster.control.load import load
from muster.control.nodes.orphans import charge_for
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.state.node_sync import traits_of
from muster.control.state.stored import Records
from muster.control.users.quotas import granted
from muster.model.records import Attempt


def check(cluster: Cluster) -> None:
    """Call it between steps."""
    for part in (cluster.jobs, cluster.nodes, cluster.resources, cluster.scheduling):
        part.check()
    attempts = [attempt for job in cluster.jobs.values() for attempt in job.all_attempts()]
    on_nodes = [attempt for node in cluster.nodes.values() for attempt in node.attempts.values()]
    assert sorted(a.id for a in attempts) == sorted(a.id for a in on_nodes)
    assert all(attempt.result is None for attempt in attempts)
    _check_engine(cluster, attempts)
    for user, held in cluster.scheduling.shares.held.items():
        theirs = (a.grant for a in attempts if cluster.jobs.of(a).record.owner == user)
        assert list(held) == granted(theirs)
    tended = [job for job in cluster.jobs.values() if not job.is_set_aside]
    assert len(cluster.queue) == sum(_check_job(cluster, job) for job in tended)


def check_reload(cluster: Cluster, records: Records) -> None:
    """Checks that a server which read the store now would have what this one has in memory."""
    fresh = load(records, cluster.settings, cluster.now, Random(0), cluster.recovery.leader)
    for name in ("users", "nodes", "jobs", "resources", "scheduling", "recovery"):
        ours, theirs = (getattr(one, name).as_stored() for one in (cluster, fresh))
        assert ours == theirs, f"a reload differs from memory in its {name}"


def _check_engine(cluster: Cluster, attempts: list[Attempt]) -> None:
    table, nodes = cluster.engine.table, cluster.nodes
    assert table.count == len(nodes)
    for name, node in nodes.items():
        assert table.nodes[table.rows[name]] == traits_of(cluster, node)
        assert table.stamps[table.rows[name]] == node.last_change
    cluster.engine.check(
        [(a.node, cluster.jobs.of(a).requests[a.version], a.grant) for a in attempts]
        + [(c.node, request, c.grant) for c, request in cluster.scheduling.claims.values()]
        + [(name, charge_for(g), g) for name, node in nodes.items() for g in node.orphan_grants()]
    )


def _check_job(cluster: Cluster, job: LiveJob) -> int:
    """Returns how many entries the job should have in the queue."""
    record = job.record
    unbegun = sum(
        len(range(max(start, record.next_index), end)) for start, end in record.called_off
    )
    ended = record.succeeded + record.failed + record.stopped - unbegun
    assert record.next_index == len(job.instances) + ended
    under_way = job.attempts if record.rerun_of else job.instances
    assert len(under_way) <= (job.spec.parallel or record.next_index)
    assert all(cluster.jobs[key].dependents[record.id] is job for key in record.after)
    assert record.next_version or not (record.after and job.attempts)
    assert record.next_version or record.next_count is None
    assert job.attempts.keys() <= job.instances.keys()
    if job not in cluster.jobs.to_mark_later:
        assert all(job.wants(one.index) or one.stop_reason for one in job.all_attempts())
        job.check(cluster)
    entries = queue_entries(cluster, job)
    assert entries == {key: cluster.queue.class_of(record.owner, key) for key in job.queue_keys}
    return len(entries)
