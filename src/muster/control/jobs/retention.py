"""How long the record of a finished job stays, and its removal."""

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.model.records import MOST_LOG_NODES, Job, Table, finished_key, instance_key

KEPT_INSTANCES = 2_000_000
SHORTEST_S = 600.0  # However many there are, so that whoever waits for a job learns its result.
INDEXES_A_SLICE = 1000


def keep(cluster: Cluster, record: Job) -> None:
    cluster.batch.changes.put(Table.FINISHED_JOBS, finished_key(record), record.id)
    _count(cluster, size_of(record))


def size_of(record: Job) -> int:
    return max(record.next_index, 1)


def due_of(cluster: Cluster, oldest: list[Job]) -> list[Job]:
    """Of the jobs that finished first, in that order."""
    due, excess = [], cluster.finished_instances - KEPT_INSTANCES
    for record in oldest:
        age_s = cluster.now - (record.finished_at or 0)
        if age_s < cluster.settings.keep_finished_s and (excess <= 0 or age_s < SHORTEST_S):
            break
        due.append(record)
        excess -= size_of(record)
    return due


def shrink(cluster: Cluster, job_id: str, first_index: int) -> None:
    """Removes one slice of a large job's attempts, so that no commit takes long."""
    prefix = instance_key(job_id, first_index).removesuffix("000")
    cluster.batch.changes.purge(Table.ENDED_ATTEMPTS, prefix)


def expire(cluster: Cluster, job: LiveJob) -> None:
    """Its logs are left to their nodes, which have limits of their own."""
    record, changes = job.record, cluster.batch.changes
    changes.delete(Table.JOBS, record.id)
    changes.delete(Table.FINISHED_JOBS, finished_key(record))
    changes.purge(Table.VERSIONS, f"{record.id}/")
    changes.purge(Table.ENDED_ATTEMPTS, f"{record.id}/")
    if not record.superseded:
        changes.delete(Table.NAMES, record.name)
    _count(cluster, -size_of(record))
    cluster.dismiss(job)


def delete(cluster: Cluster, job: LiveJob) -> None:
    """With its logs."""
    expire(cluster, job)
    names = job.record.log_nodes
    for name in names if len(names) < MOST_LOG_NODES else cluster.nodes:
        if (node := cluster.nodes.get(name)) and node.session:
            cluster.draft_for(node.session).deleted_jobs.append(job.record.id)


def _count(cluster: Cluster, instances: int) -> None:
    cluster.finished_instances += instances
    cluster.batch.changes.put(Table.META, "finished_instances", cluster.finished_instances)
