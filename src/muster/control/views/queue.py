"""The jobs that wait, in the order in which they will be tried."""

import heapq
from datetime import UTC, datetime

from muster.control.jobs.waiting import why_waiting
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users.access import Caller
from muster.control.views.jobs import job_view
from muster.model.api.cluster import Queued
from muster.model.api.jobs import QueueEntry
from muster.model.codec import to_document
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.order import Rank
from muster.scheduler.queue.queue import QueueKey


def head(cluster: Cluster, reader: Caller, limit: int) -> list[Queued]:
    """The first jobs in the queue."""
    ranks = heapq.nsmallest(limit, _ranks(cluster).values())
    first = [cluster.jobs[rank.queue_key.job_id] for rank in ranks]
    shares = (cluster.scheduling.shares.of(job.record.owner, cluster.now).mean for job in first)
    return [
        Queued(position, job.spec.priority, share, job_view(cluster, job.record, reader))
        for position, (job, share) in enumerate(zip(first, shares, strict=True), 1)
    ]


def ahead_of(cluster: Cluster, key: QueueKey, waiting: QueueClass) -> list[tuple[Rank, QueueClass]]:
    """The other jobs that come before this one as things stand, in no order."""
    ours = cluster.queue.rank(key, waiting)
    ahead = {
        entry[0].queue_key.job_id: entry for entry in cluster.queue.ranked() if entry[0] < ours
    }
    ahead.pop(key.job_id, None)
    return list(ahead.values())


def waiting_jobs(cluster: Cluster) -> list[tuple[int | None, LiveJob]]:
    """Those in the queue with their positions, and then the others that may have a wait."""
    ranks = _ranks(cluster)
    in_line = enumerate(sorted(ranks, key=ranks.__getitem__), 1)
    others = [cluster.jobs[job_id] for job_id in sorted(cluster.jobs.keys() - ranks.keys())]
    return [
        *((position, cluster.jobs[job_id]) for position, job_id in in_line),
        *((None, job) for job in others if _count_waiting(job)),
    ]


def entry_of(cluster: Cluster, position: int | None, job: LiveJob) -> QueueEntry:
    record = job.record
    begun = (i for i in job.instances if i not in job.attempts and job.wants(i))
    reason, message = why_waiting(
        cluster, job, next(begun, min(record.next_index, record.count - 1))
    )
    return QueueEntry(
        position=position,
        job=record.name,
        job_id=record.id,
        number=record.number,
        owner=record.owner,
        priority=job.spec.priority,
        waiting=max(_count_waiting(job), 1),  # A service may wait only for a replacement.
        resources=to_document(job.spec.resources),
        reason=reason,
        message=message,
        created_at=datetime.fromtimestamp(record.created_at, UTC),
    )


def _ranks(cluster: Cluster) -> dict[str, Rank]:
    """Each job's best, since it may have several keys in the queue."""
    best: dict[str, Rank] = {}
    for rank, _ in cluster.queue.ranked():
        best[rank.queue_key.job_id] = min(rank, best.get(rank.queue_key.job_id, rank))
    return best


def _count_waiting(job: LiveJob) -> int:
    record = job.record
    if record.stop_requested or (job.starts_together and job.attempts):
        return 0
    ended = record.succeeded + record.failed + record.stopped
    return max(job.wanted_count - len(job.attempts) - ended, 0)
