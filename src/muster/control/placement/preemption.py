"""Stops work of lower priority, if that makes room for work that waits."""

import heapq
from itertools import islice

from muster.control.jobs.orders import stop_attempt
from muster.control.placement.room import allowed, occupant, taken_from
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.model.records import Attempt
from muster.model.states import Reason
from muster.scheduler.queue import backfill, preemption
from muster.scheduler.queue.backfill import BackfillReservation
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.queue import QueueKey

_MOST_SEARCHED = 1000  # Nodes, for what is stopping already.
_MOST_MADE_ROOM_FOR = 64  # Instances of one class at a time, unless it is a gang.


def preempt_for(
    cluster: Cluster, queue_class: QueueClass, lower: list[LiveJob]
) -> BackfillReservation | None:
    queue_key = cluster.queue.head_of(queue_class)
    assert queue_key
    job, taken = (
        cluster.jobs[queue_key.job_id],
        taken_from(cluster, queue_class) | queue_class.avoid,
    )
    lacks = backfill.nearest_nodes(cluster.engine, queue_class, taken)
    on_node: dict[str, list[Attempt]] = {}
    for attempt in (a for one in lower for a in one.all_attempts()):
        if attempt.node in lacks:
            on_node.setdefault(attempt.node, []).append(attempt)
    most = instances_waiting(cluster, queue_class)
    likeliest = heapq.nsmallest(
        most + backfill.MOST_NODES_TRIED, on_node, key=lambda n: lacks[n] * len(on_node[n])
    )
    victims: dict[str, preemption.Victim] = {}
    members: dict[str, list[Attempt]] = {}
    victims_on: dict[str, list[preemption.Victim]] = {}
    for node in likeliest:
        for attempt in (one for one in on_node[node] if not one.stop_reason):
            owner = cluster.jobs.of(attempt)
            key = attempt.job_id if owner.starts_together else attempt.id
            if key not in victims:
                members[key] = list(owner.group_of(attempt))
                occupants = [occupant(cluster, one) for one in members[key]]
                victims[key] = preemption.Victim(
                    key, owner.spec.priority, attempt.created_at, occupants
                )
            if all(one.key != key for one in victims_on.setdefault(node, [])):
                victims_on[node].append(victims[key])
    nearest = dict.fromkeys([*likeliest, *islice(lacks, _MOST_SEARCHED)])
    leaving = [
        a for node in nearest for a in cluster.nodes[node].attempts.values() if a.stop_reason
    ]
    how_many = range(
        queue_class.together, max(allowed(cluster, queue_class, most), queue_class.together) + 1
    )
    facts = (taken, [occupant(cluster, one) for one in leaving], victims_on)
    if not (found := preemption.plan(cluster.engine, queue_class.request, how_many, *facts)):
        return None
    places, chosen = found
    stopped = [attempt for victim in chosen for attempt in members[victim.key]]
    others = " and jobs like it" if len(_some_keys(cluster, queue_class)) > 1 else ""
    words = f"preempted by {job.record.name}{others}, and will be queued again"
    for attempt in stopped:
        cluster.jobs.of(attempt).on_preempted(cluster, words)
        stop_attempt(cluster, attempt, Reason.PREEMPTED, words)
    awaited = [attempt for attempt in leaving + stopped if attempt.node in places]
    if not awaited:
        return None
    grace_s = max(cluster.jobs.of(one).spec.grace.seconds for one in awaited)
    keys = [(attempt.node, attempt.id) for attempt in awaited]
    return BackfillReservation(queue_class, places, cluster.now + grace_s, cluster.now, keys, most)


def instances_waiting(cluster: Cluster, queue_class: QueueClass) -> int:
    """As many of a class as room is made for at once."""
    if queue_class.together > 1:
        return queue_class.together
    waiting = sum(
        _waiting(cluster.jobs[queue_key.job_id], queue_key)
        for queue_key in _some_keys(cluster, queue_class)
    )
    return min(waiting, _MOST_MADE_ROOM_FOR)


def _some_keys(cluster: Cluster, queue_class: QueueClass) -> set[QueueKey]:
    return set(islice(cluster.queue.keys_of(queue_class), _MOST_MADE_ROOM_FOR))


def _waiting(job: LiveJob, queue_key: QueueKey) -> int:
    if queue_key.instance >= 0:
        return 1
    record = job.record
    waiting = len(job.due.get(queue_key.version, ())) + max(record.count - record.next_index, 0)
    if job.spec.parallel:
        waiting = min(waiting, job.spec.parallel - len(job.attempts))
    return max(waiting, 1)
