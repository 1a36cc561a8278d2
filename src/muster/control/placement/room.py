"""What a plan for waiting work has to go by: who is in the way, and what is spoken for."""

from muster.control.state.cluster import Cluster
from muster.control.users import quotas
from muster.model.records import Attempt
from muster.scheduler.queue.backfill import Occupant
from muster.scheduler.queue.fair_queue import Need


def occupant(cluster: Cluster, attempt: Attempt) -> Occupant:
    job = cluster.jobs[attempt.job_id]
    began = (attempt.seen and attempt.seen.started_at) or cluster.now
    ends_at = cluster.now if attempt.stop_reason else began + job.longest_s
    return Occupant(attempt.node, job.requests[attempt.version], attempt.grant, ends_at)


def occupants_of(cluster: Cluster, node: str) -> list[Occupant]:
    return [
        occupant(cluster, attempt)
        for attempt in cluster.nodes[node].attempts.values()
        if attempt.stop_reason or cluster.jobs[attempt.job_id].record.kind == "task"
    ]


def taken_from(cluster: Cluster, need: Need) -> set[str]:
    return {
        node
        for other, earmark in cluster.earmarks.items()
        if other != need and other.priority >= need.priority
        for node in earmark.places
    }


def allowed(cluster: Cluster, need: Need, wanted: int) -> int:
    """How many of so many instances its owner's quota has room for."""
    bid = cluster.queue.head_of(need)
    kept = [
        quotas.asked_by(other.request, sum(map(len, earmark.places.values())))
        for other, earmark in cluster.earmarks.items()
        if other.user == need.user and other != need and earmark.victims is not None
    ]
    while bid and wanted and not need.service:
        asked = [
            sum(each) for each in zip(quotas.asked_by(need.request, wanted), *kept, strict=True)
        ]
        if not quotas.excess(cluster, cluster.jobs[bid.job_id], asked):
            break
        wanted -= 1
    return wanted
