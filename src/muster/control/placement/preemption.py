"""Preemption: stops preemptible work of lower priority, to make room for work that waits.

A *victim* is what must be stopped as a whole: an attempt, or a gang. This module gathers those on
the likeliest nodes, and `scheduler.queue.preemption` chooses among them, counting what is already
stopping as free. Nothing is stopped unless that makes room. The room is then kept by a backfill
reservation while the victims end, and they are queued again without spending a retry.
"""

import heapq
from itertools import islice
from typing import NamedTuple

from muster.control.jobs.orders import stop_attempt
from muster.control.placement.room import occupant, temporary_attempts_on, ways_to_bar, within_quota
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.model.records import Attempt
from muster.model.states import Reason
from muster.scheduler.queue import backfill, preemption
from muster.scheduler.queue.backfill import BackfillReservation
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.preemption import Victim
from muster.scheduler.queue.queue import QueueKey

_MOST_SEARCHED = 1000  # Nodes, for what is stopping already.
_MOST_MADE_ROOM_FOR = 64  # Instances of one class at a time, unless it is a gang.


class _Plan(NamedTuple):
    places: backfill.Places
    stopped: list[Attempt]  # For it.
    stopping: list[Attempt]  # Anyway.


def preempt_for(cluster: Cluster, waiting: QueueClass) -> BackfillReservation | None:
    """Stops victims for a class, and returns the reservation of the room that they will leave."""
    head = cluster.queue.head_of(waiting)
    assert head
    most = instances_waiting(cluster, waiting)
    lower = (
        job for job in cluster.jobs.preemptible.values() if job.spec.priority < waiting.priority
    )
    hopeful = (
        {one.node for job in lower for one in job.all_attempts()} if waiting.together > 1 else ()
    )
    ways = ways_to_bar(cluster, waiting, hopeful)
    plans = (_plan(cluster, waiting, barred, most) for barred in ways)
    if not (best := min(filter(None, plans), key=lambda plan: len(plan.stopped), default=None)):
        return None
    places, stopped, stopping = best
    others = " and jobs like it" if len(_some_keys(cluster, waiting)) > 1 else ""
    name = cluster.jobs[head.job_id].record.name
    words = f"preempted by {name}{others}, and will be queued again"
    for attempt in stopped:
        cluster.jobs.of(attempt).on_interrupted(cluster, Reason.PREEMPTED, words)
        stop_attempt(cluster, attempt, Reason.PREEMPTED, words)
    awaited = [attempt for attempt in stopping + stopped if attempt.node in places]
    if not awaited:
        return None
    grace_s = max(cluster.jobs.of(attempt).spec.grace.seconds for attempt in awaited)
    keys = [(attempt.node, attempt.id) for attempt in awaited]
    return BackfillReservation(waiting, places, cluster.now + grace_s, cluster.now, keys, most)


def _plan(cluster: Cluster, waiting: QueueClass, barred: set[str], most: int) -> _Plan | None:
    lacks = backfill.nearest_nodes(cluster.engine, waiting, barred)
    lower: dict[str, list[Attempt]] = {}  # By node.
    for job in cluster.jobs.preemptible.values():
        if job.spec.preemptible and job.spec.priority < waiting.priority and not job.is_set_aside:
            for attempt in (a for a in job.all_attempts() if a.node in lacks):
                lower.setdefault(attempt.node, []).append(attempt)
    tried = most + backfill.MOST_NODES_TRIED
    likeliest = heapq.nsmallest(tried, lower, key=lambda node: lacks[node] * len(lower[node]))
    victims: dict[str, Victim] = {}
    members: dict[str, list[Attempt]] = {}
    victims_on: dict[str, list[Victim]] = {}
    for attempt in (a for node in likeliest for a in lower[node] if not a.stop_reason):
        job = cluster.jobs.of(attempt)
        key = attempt.job_id if job.starts_together else attempt.id
        if key not in victims:
            members[key] = list(job.group_of(attempt))
            occupants = [occupant(cluster, member) for member in members[key]]
            victims[key] = Victim(key, job.spec.priority, attempt.created_at, occupants)
        if all(victim.key != key for victim in victims_on.setdefault(attempt.node, [])):
            victims_on[attempt.node].append(victims[key])
    nearest = dict.fromkeys([*likeliest, *islice(lacks, _MOST_SEARCHED)])
    stopping = [
        a for node in nearest for a in temporary_attempts_on(cluster, node) if a.stop_reason
    ]
    allowed = max(within_quota(cluster, waiting, most), waiting.together)
    how_many = range(waiting.together, allowed + 1)
    leaving = [occupant(cluster, attempt) for attempt in stopping]
    found = preemption.plan(cluster.engine, waiting.request, how_many, barred, leaving, victims_on)
    if not found:
        return None
    places, chosen = found
    return _Plan(
        places, [attempt for victim in chosen for attempt in members[victim.key]], stopping
    )


def instances_waiting(cluster: Cluster, waiting: QueueClass) -> int:
    """How many instances of a class to make room for at once."""
    if waiting.together > 1:
        return waiting.together
    counts = (count_under(cluster.jobs[key.job_id], key) for key in _some_keys(cluster, waiting))
    return min(sum(counts), _MOST_MADE_ROOM_FOR)


def _some_keys(cluster: Cluster, waiting: QueueClass) -> set[QueueKey]:
    return set(islice(cluster.queue.keys_of(waiting), _MOST_MADE_ROOM_FOR))


def count_under(job: LiveJob, key: QueueKey) -> int:
    if key.instance >= 0:
        return 1
    record = job.record
    count = len(job.due.get(key.version, ())) + max(record.count - record.next_index, 0)
    if job.spec.parallel:
        count = min(count, job.spec.parallel - len(job.attempts))
    return max(count, 1)
