"""Stops a user's own preemptible work, if their quota is all that keeps more urgent work waiting.

Nothing is reserved. When the victims have gone the class wakes, first by its priority, and
`quotas.kept_for_earlier` keeps them from taking the quota back.
"""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Sequence

from muster.control.jobs.orders import stop_attempt
from muster.control.placement.preemption import instances_waiting
from muster.control.placement.room import occupant, reserved_by_others
from muster.control.state.cluster import Cluster
from muster.control.users import quotas
from muster.model.records import Attempt
from muster.model.states import Reason
from muster.scheduler import gang
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.shares import NOTHING, RESOURCES

_MOST_CONSIDERED = 2000  # Attempts. Of more, those that would be chosen first.
_MOST_SPARED = 64
_Victim = list[Attempt]  # What is stopped as a whole: an attempt, or a gang.


def make_room(cluster: Cluster, waiting: QueueClass, name: str, asked: Sequence[int]) -> None:
    """`asked` is what one start of the class needs, and `name` is its first job's."""
    quota, lower = quotas.quota_of(cluster, waiting.user), _lower_than(cluster, waiting)
    own = [victim for victim in lower if cluster.jobs.of(victim[0]).record.owner == waiting.user]
    if not (quota and own):
        return
    held = cluster.scheduling.shares.held.get(waiting.user, NOTHING)
    limits = [quota.limits.get(resource, float("inf")) for resource in RESOURCES]

    def fits_quota(starts: int, victims: Iterable[_Victim]) -> bool:
        freed = quotas.granted(attempt.grant for victim in victims for attempt in victim)
        amounts = zip(asked, held, freed, limits, strict=True)
        return all(
            not each or has - less + starts * each <= most for each, has, less, most in amounts
        )

    starts = instances_waiting(cluster, waiting) // waiting.together
    while starts and not fits_quota(starts, own):
        starts -= 1
    if not (starts := starts and _starts_that_fit(cluster, waiting, starts, lower)):
        return
    stopping = [victim for victim in own if victim[0].stop_reason]
    running = [victim for victim in own if not victim[0].stop_reason]
    enough = bisect_left(
        range(len(running)), True, key=lambda n: fits_quota(starts, stopping + running[:n])
    )
    chosen = running[:enough]
    for victim in chosen[-_MOST_SPARED:][::-1]:  # Each that is not needed after all is spared.
        if fits_quota(starts, stopping + (rest := [one for one in chosen if one is not victim])):
            chosen = rest
    words = f"preempted by {name} within the quota of {waiting.user}, and will be queued again"
    for attempt in (attempt for victim in chosen for attempt in victim):
        cluster.jobs.of(attempt).on_interrupted(cluster, Reason.PREEMPTED, words)
        stop_attempt(cluster, attempt, Reason.PREEMPTED, words)


def _lower_than(cluster: Cluster, waiting: QueueClass) -> list[_Victim]:
    """Anyone's work that it may preempt: its owner's first, then the lowest and the latest."""
    victims: list[_Victim] = []
    for job in cluster.jobs.preemptible.values():
        if job.spec.preemptible and job.spec.priority < waiting.priority and not job.is_set_aside:
            attempts = list(job.all_attempts())
            victims += (
                [attempts] if job.starts_together and attempts else [[one] for one in attempts]
            )

    def rank(victim: _Victim) -> tuple[object, ...]:
        job, first = cluster.jobs.of(victim[0]), victim[0]
        return (
            job.record.owner != waiting.user,
            not first.stop_reason,
            job.spec.priority,
            -first.created_at,
        )

    return heapq.nsmallest(_MOST_CONSIDERED, victims, key=rank)


def _starts_that_fit(cluster: Cluster, waiting: QueueClass, most: int, lower: list[_Victim]) -> int:
    """How many the nodes could take with all of `lower` gone. If none, stopping is in vain."""
    barred = reserved_by_others(cluster, waiting) | waiting.avoid
    with cluster.engine.trial():
        for one in (occupant(cluster, attempt) for victim in lower for attempt in victim):
            cluster.engine.release(one.node, one.request, one.grant)
        members = [waiting.request] * (most * waiting.together)
        return sum(1 for _ in gang.place_each(cluster.engine, members, barred)) // waiting.together
