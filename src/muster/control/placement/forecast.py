"""Foresees where and when waiting work could start, by time limits. It changes nothing."""

from bisect import insort
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from muster.control.placement.preemption import count_under
from muster.control.placement.room import (
    endings_of,
    occupant,
    occupants_of,
    openings_on,
    ways_to_bar,
)
from muster.control.state.cluster import Cluster
from muster.control.users import quotas
from muster.model.node import REVOCABLE
from muster.model.request import Request
from muster.scheduler import domains
from muster.scheduler.queue import backfill
from muster.scheduler.queue.backfill import MOST_NODES_TRIED, BackfillReservation
from muster.scheduler.queue.fair_queue import NO_LIMIT, QueueClass
from muster.scheduler.queue.openings import Amounts, Ending, Opening, earliest, openings
from muster.scheduler.queue.order import slack_s
from muster.scheduler.queue.queue import QueueKey
from muster.scheduler.queue.shares import NOTHING, RESOURCES

_MOST_BOOKED = 64  # Instances of one array, or groups of them.
_MOST_UNDER_QUOTA = 5000  # Attempts that are gone through.


def plan_for(cluster: Cluster, waiting: QueueClass) -> BackfillReservation | None:
    """The reservation that a class would get now."""
    plans = (_plan(cluster, waiting, barred) for barred in ways_to_bar(cluster, waiting))
    best = min(filter(None, plans), key=lambda plan: plan.start_at, default=None)
    if best and (key := cluster.queue.head_of(waiting)):
        now, best.generation = cluster.now, cluster.engine.table.generation
        best.slack_s = slack_s(now - key.since, waiting.longest_s, best.start_at - now)
    return best


def _plan(cluster: Cluster, waiting: QueueClass, barred: set[str]) -> BackfillReservation | None:
    """Chooses nodes by amounts, and checks them in a trial if more than amounts counts."""
    engine, request, now = cluster.engine, waiting.request, cluster.now
    own = cluster.scheduling.backfill_reservations.get(waiting)
    nearest = backfill.nearest_nodes(engine, waiting, barred)
    kept = [node for node in own.places if node in nearest] if own else []
    nodes, asked = dict.fromkeys([*kept, *nearest]), request.shape.amounts
    hopeful: dict[str, Sequence[Opening]] = {}
    left, wanted = iter(nodes), waiting.together + MOST_NODES_TRIED
    while some := list(islice(left, wanted - len(hopeful))):
        hopeful |= {node: each for node, each in openings_on(cluster, some, asked).items() if each}
    slot = earliest(hopeful, waiting.together, now)
    if engine.goes_by_amounts(request):
        places = {node: [dict(asked)] * n for node, n in slot.counts.items()} if slot else {}
        return slot and BackfillReservation(waiting, places, slot.start_at, now)
    try_on = partial(
        backfill.plan, engine, waiting, occupants_of=partial(occupants_of, cluster), now=now
    )
    if slot and (plan := try_on(slot.counts)) and plan.start_at <= slot.start_at:
        return plan
    return try_on(nodes)


def expected_start(cluster: Cluster, line: Sequence[tuple[QueueKey, QueueClass]]) -> float:
    """When the last of these would start, if each in turn took the first room for it.

    It is `NO_LIMIT` if that waits for work with no time limit, or would never be.
    """
    schedule, (last_key, last) = _Schedule(cluster), line[-1]
    for key, waiting in line[:-1]:
        job = cluster.jobs[key.job_id]
        count = 1 if job.starts_together else count_under(job, key)
        # Another user's array soon raises their share, and so does not all go first.
        all_go_first = waiting.user == last.user or key.precedence < last_key.precedence
        if count > _MOST_BOOKED and all_go_first:
            schedule.book_array(waiting, count)
        else:
            schedule.book(waiting, [waiting.together] * min(count, _MOST_BOOKED))
    return schedule.book(last, [last.together])


def _places(found: Iterable[Opening]) -> int:
    return sum(count for at, count in found if at < NO_LIMIT)


class _Future:
    """What a node, or a quota, has free, and what will come back to it.

    Work that is booked takes its amounts at once, and gives them back at its end. So what is booked
    later starts after it, unless both fit.
    """

    def __init__(self, free: dict[str, int], endings: list[Ending]) -> None:
        self._free, self._endings = free, endings

    def openings(self, asked: Amounts, most: int) -> list[Opening]:
        counted = [(name, amount) for name, amount in asked if name in self._free]
        return openings([self._free[name] for name, _ in counted], self._endings, counted, most)

    def book(self, asked: Amounts, count: int, until: float) -> None:
        taken = {name: amount * count for name, amount in asked if name in self._free}
        self._free |= {name: self._free[name] - amount for name, amount in taken.items()}
        insort(self._endings, (until, taken), key=itemgetter(0))


class _Schedule:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._booked = cluster, 0
        self._nodes: dict[str, _Future] = {}
        self._quotas: dict[str, _Future] = {}
        self._room: dict[Request, NDArray[np.int64]] = {}  # On each node, if it were empty.

    def book(self, waiting: QueueClass, groups: list[int], rounds: float = 1) -> float:
        """Books groups of instances, each to start at once, and returns the last one's start."""
        asked, now = waiting.request.shape.amounts, self._cluster.now
        quota, start_at = self._quota(waiting.user), NO_LIMIT
        choices = [
            self._openings(waiting, nodes, groups[0])
            for nodes in self._choices_of_nodes(waiting, sum(groups))
        ]
        for count in groups:
            slots = [earliest(choice, count, now) for choice in choices]
            slot = min(filter(None, slots), key=itemgetter(0), default=None)
            allowed = earliest({"": quota.openings(asked, count)}, count, now)
            if not (slot and allowed):
                return NO_LIMIT
            start_at = max(slot.start_at, allowed.start_at)
            until = start_at + waiting.longest_s * rounds
            quota.book(asked, count, until)
            if allowed.start_at > slot.start_at:  # While it waits for quota, others have the nodes.
                continue
            for node, each in slot.counts.items():
                self._node(node).book(asked, each, until)
            self._booked += count
            for choice in choices:
                choice.update(self._openings(waiting, choice.keys() & slot.counts, groups[0]))
        return start_at

    def book_array(self, waiting: QueueClass, count: int) -> None:
        """Books all the room that a large array can use, for as many rounds as it needs there."""
        engine, asked = self._cluster.engine, waiting.request.shape.amounts
        nodes = next(iter(self._choices_of_nodes(waiting, count)), [])
        places = sum(_places(each) for each in self._openings(waiting, nodes, count).values())
        allowed = _places(self._quota(waiting.user).openings(asked, count))
        if not (booked := min(count, places, allowed)):
            return
        # Only some nodes are looked at. The others are taken to be like them.
        room = engine.room_by_row(waiting.request, if_empty=True).clip(0, count)
        width = places * room.sum() / sum(room.item(engine.table.rows[node]) for node in nodes)
        size = -(-booked // _MOST_BOOKED)
        groups = [min(size, booked - done) for done in range(0, booked, size)]
        self.book(waiting, groups, rounds=max(count / min(width, allowed), 1))

    def _choices_of_nodes(self, waiting: QueueClass, instances: int) -> list[list[str]]:
        """The likeliest nodes, or for a gang that keeps to one domain, those of a few domains."""
        engine, together = self._cluster.engine, waiting.together
        ways = domains.ways_to_bar(engine, waiting.request, together, set(waiting.avoid))[:4]
        most = together + min(self._booked + instances, MOST_NODES_TRIED) + 16
        return [list(backfill.nearest_nodes(engine, waiting, way, most)) for way in ways]

    def _openings(
        self, waiting: QueueClass, nodes: Iterable[str], most: int
    ) -> dict[str, list[Opening]]:
        engine, asked = self._cluster.engine, waiting.request.shape.amounts
        if waiting.request not in self._room:
            self._room[waiting.request] = engine.room_by_row(waiting.request, if_empty=True)
        room, rows = self._room[waiting.request], engine.table.rows
        return {n: self._node(n).openings(asked, min(room.item(rows[n]), most)) for n in nodes}

    def _node(self, name: str) -> _Future:
        if name not in self._nodes:
            table = self._cluster.engine.table
            free = {resource: each.item(table.rows[name]) for resource, each in table.free.items()}
            free.pop(REVOCABLE, None)
            self._nodes[name] = _Future(free, endings_of(occupants_of(self._cluster, name)))
        return self._nodes[name]

    def _quota(self, user: str) -> _Future:
        if user not in self._quotas:
            cluster, quota = self._cluster, quotas.quota_of(self._cluster, user)
            held = zip(RESOURCES, cluster.scheduling.shares.held.get(user, NOTHING), strict=True)
            limits = quota.limits if quota else {}
            free = {name: limits[name] - amount for name, amount in held if name in limits}
            jobs = (job for job in cluster.jobs.values() if job.attempts) if free else ()
            own = (j for j in jobs if j.record.owner == user and not j.runs_until_stopped)
            attempts = islice((one for job in own for one in job.all_attempts()), _MOST_UNDER_QUOTA)
            endings = endings_of(occupant(cluster, attempt) for attempt in attempts)
            self._quotas[user] = _Future(free, endings)
        return self._quotas[user]
