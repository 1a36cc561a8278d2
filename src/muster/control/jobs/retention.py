"""How long the record of a finished job stays, and its removal."""

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.model.records import MOST_LOG_NODES, PURGING, Job, Table, instance_key

KEPT_INSTANCES = 2_000_000
SHORTEST_S = 600.0  # However many there are, so that whoever waits for a job learns its result.


def due_of(cluster: Cluster, oldest: list[Job]) -> list[Job]:
    """Picks the jobs to delete, for their age or for room, from those that finished first."""
    due, excess = [], cluster.jobs.finished_instances.value - KEPT_INSTANCES
    for record in oldest:
        age_s = cluster.now - (record.finished_at or 0)
        if age_s < cluster.settings.keep_finished_s and (excess <= 0 or age_s < SHORTEST_S):
            break
        due.append(record)
        excess -= record.size
    return due


def purge_some(cluster: Cluster, job_id: str, indexes_left: int) -> None:
    """Removes the attempts of an erased job's last thousand indexes, so no commit takes long."""
    changes, first = cluster.batch.changes, (indexes_left - 1) // 1000 * 1000
    changes.purge(Table.ENDED_ATTEMPTS, instance_key(job_id, first).removesuffix("000"))
    if first:
        changes.put(Table.META, f"{PURGING}{job_id}", first)
    else:
        changes.delete(Table.META, f"{PURGING}{job_id}")


def delete(cluster: Cluster, job: LiveJob) -> None:
    """Erases a finished job, and tells the nodes that may have its logs to remove them."""
    cluster.jobs.erase(job)
    names = job.record.log_nodes
    for name in names if len(names) < MOST_LOG_NODES else cluster.nodes:
        if (node := cluster.nodes.get(name)) and node.session:
            cluster.batch.draft_for(node.session).deleted_jobs.append(job.record.id)
