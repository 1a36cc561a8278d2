"""What a plan for waiting work has to go by: who is in the way, and what is spoken for."""

from muster.control.state.cluster import Cluster
from muster.control.users import quotas
from muster.model.records import Attempt
from muster.scheduler.queue.backfill import Occupant
from muster.scheduler.queue.fair_queue import QueueClass


def occupant(cluster: Cluster, attempt: Attempt) -> Occupant:
    job = cluster.jobs.of(attempt)
    began = (attempt.seen and attempt.seen.started_at) or cluster.now
    ends_at = cluster.now if attempt.stop_reason else began + job.longest_s
    return Occupant(attempt.node, job.requests[attempt.version], attempt.grant, ends_at)


def occupants_of(cluster: Cluster, node: str) -> list[Occupant]:
    return [
        occupant(cluster, attempt)
        for attempt in cluster.nodes[node].attempts.values()
        if attempt.stop_reason or not cluster.jobs.of(attempt).runs_until_stopped
    ]


def taken_from(cluster: Cluster, queue_class: QueueClass) -> set[str]:
    return {
        node
        for other, reservation in cluster.scheduling.backfill_reservations.items()
        if other != queue_class and other.priority >= queue_class.priority
        for node in reservation.places
    }


def allowed(cluster: Cluster, queue_class: QueueClass, wanted: int) -> int:
    """How many of so many instances its owner's quota has room for."""
    queue_key = cluster.queue.head_of(queue_class)
    kept = [
        quotas.asked_by(other.request, sum(map(len, reservation.places.values())))
        for other, reservation in cluster.scheduling.backfill_reservations.items()
        if other.user == queue_class.user
        and other != queue_class
        and reservation.victims is not None
    ]
    while queue_key and wanted and not queue_class.service:
        asked = [
            sum(each)
            for each in zip(quotas.asked_by(queue_class.request, wanted), *kept, strict=True)
        ]
        if not quotas.excess(cluster, cluster.jobs[queue_key.job_id], asked):
            break
        wanted -= 1
    return wanted
