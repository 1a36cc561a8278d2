"""What backfill and preemption plan with: who is on a node, what is reserved, and quotas."""

from collections.abc import Container, Iterable, Iterator, Sequence
from operator import itemgetter

from muster.control.state.cluster import Cluster
from muster.control.users import quotas
from muster.model.records import Attempt
from muster.model.spec import MAX_GANG
from muster.scheduler import domains
from muster.scheduler.queue.backfill import BackfillReservation, Occupant
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.openings import Amounts, Ending, Opening, openings


def occupant(cluster: Cluster, attempt: Attempt) -> Occupant:
    job = cluster.jobs.of(attempt)
    began = (attempt.seen and attempt.seen.started_at) or cluster.now
    ends_at = cluster.now if attempt.stop_reason else began + job.longest_s
    return Occupant(attempt.node, job.requests[attempt.version], attempt.grant, ends_at)


def occupants_of(cluster: Cluster, node: str) -> list[Occupant]:
    return [occupant(cluster, attempt) for attempt in temporary_attempts_on(cluster, node)]


def endings_of(occupants: Iterable[Occupant]) -> list[Ending]:
    """When each gives back what it holds, soonest first."""
    return sorted(((one.ends_at, one.amounts) for one in occupants), key=itemgetter(0))


def openings_on(
    cluster: Cluster, nodes: Iterable[str], asked: Amounts
) -> dict[str, Sequence[Opening]]:
    """When each node will have room. It is remembered until the node or a time limit changes."""
    table, found, edits = cluster.engine.table, {}, cluster.scheduling.limits_changed
    for name in nodes:
        node, row = cluster.nodes[name], table.rows[name]
        if node.openings[0] != (basis := (table.stamps[row], node.digest, edits, asked)):
            free = [table.free.get(resource, table.zeros).item(row) for resource, _ in asked]
            endings = endings_of(occupants_of(cluster, name))
            node.openings = basis, openings(free, endings, asked, MAX_GANG)
        found[name] = node.openings[1]
    return found


def temporary_attempts_on(cluster: Cluster, node: str) -> Iterator[Attempt]:
    """The attempts there whose room will come free. That of a job which is set aside will not."""
    for attempt in cluster.nodes[node].attempts.values():
        job = cluster.jobs.of(attempt)
        if (attempt.stop_reason or not job.runs_until_stopped) and not job.is_set_aside:
            yield attempt


def reservations_over(
    cluster: Cluster, waiting: QueueClass, *, to_start: bool = False
) -> list[BackfillReservation]:
    """Those that it must plan around: of work ahead of it, or that victims are stopped for.

    `to_start`, it must not delay its owner's older work either. That is no total order, so plans
    that went by it could displace each other for ever.
    """
    return [
        reservation
        for other, reservation in cluster.scheduling.backfill_reservations.items()
        if other != waiting and other.priority >= waiting.priority
        if reservation.victims is not None
        or cluster.queue.is_ahead(other, waiting, own_by_age=to_start)
    ]


def reserved_by_others(cluster: Cluster, waiting: QueueClass) -> set[str]:
    return {node for one in reservations_over(cluster, waiting) for node in one.places}


def ways_to_bar(
    cluster: Cluster, waiting: QueueClass, hopeful: Container[str] = ()
) -> list[set[str]]:
    """The nodes that a plan for a class may not use: one set, or one for each domain to try."""
    barred = reserved_by_others(cluster, waiting) | waiting.avoid
    return domains.ways_to_bar(cluster.engine, waiting.request, waiting.together, barred, hopeful)


def within_quota(cluster: Cluster, waiting: QueueClass, wanted: int) -> int:
    """How many of `wanted` instances fit in the owner's quota, beside their other preemptions."""
    key = cluster.queue.head_of(waiting)
    promised = [
        quotas.asked_by(other.request, sum(map(len, reservation.places.values())))
        for other, reservation in cluster.scheduling.backfill_reservations.items()
        if other.user == waiting.user and other != waiting and reservation.victims is not None
    ]
    while key and wanted and not waiting.service:
        asked = quotas.total([quotas.asked_by(waiting.request, wanted), *promised])
        if not quotas.excess(cluster, cluster.jobs[key.job_id], asked):
            break
        wanted -= 1
    return wanted
