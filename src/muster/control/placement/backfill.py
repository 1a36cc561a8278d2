"""Keeps room for work that would otherwise be passed for ever, and makes room for urgent work.

Nothing here is stored. After a restart the same waiting work earns the same earmarks.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property, partial

from muster.control.placement.preemption import instances_waiting, preempt_for
from muster.control.placement.room import allowed, occupants_of, taken_from
from muster.control.state.cluster import Cluster
from muster.model.node import CPU, MEMORY
from muster.model.states import Reason
from muster.model.wording import about_time
from muster.scheduler.queue import backfill
from muster.scheduler.queue.backfill import BackfillReservation
from muster.scheduler.queue.fair_queue import NO_LIMIT, QueueClass, Rank, Wait
from muster.scheduler.queue.queue import QueueKey

REPLAN_S = 300.0
RESERVED_SHARE = 0.2  # Of the nodes, beyond which no more earmarks are made,
FEWEST_RESERVATIONS = 3  # once there are this many.
_MOST_WATCHED = 100
_PLANS_PER_STEP = 4
_RETRY_S = {"reservation": 30.0, "preemption": 1.0}


class Planner:
    """For one slice of placement."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._closed: dict[QueueClass, dict[str, BackfillReservation]] = {}
        self._sleepers: list[tuple[Rank, QueueClass]] | None = None
        self._plans_left = _PLANS_PER_STEP
        # Since the last start. Classes that differ only in user or time limit mostly fare alike.
        self.no_room: dict[Hashable, Wait | None] = {}

    def room_key(self, queue_class: QueueClass) -> Hashable:
        return (
            queue_class.request,
            queue_class.together,
            queue_class.avoid,
            frozenset(self._reserved_from(queue_class)),
        )

    def closed_to(self, queue_class: QueueClass) -> Collection[str]:
        return (
            queue_class.avoid | self._reserved_from(queue_class).keys()
            if self._cluster.scheduling.backfill_reservations
            else queue_class.avoid
        )

    def in_the_way_of(self, queue_class: QueueClass) -> Wait | None:
        """If it would start but for an earmark."""
        cluster, closed = self._cluster, self._reserved_from(queue_class)
        if (
            not closed
            or cluster.engine.most_of(queue_class.request, queue_class.avoid) < queue_class.together
        ):
            return None
        node = cluster.engine.choose(queue_class.request, queue_class.avoid)
        if node is None:
            return None
        reservation = closed.get(node) or next(iter(closed.values()))
        queue_key = cluster.queue.head_of(reservation.queue_class)
        holder = cluster.jobs[queue_key.job_id].record.name if queue_key else "another job"
        where = node if node in closed else min(reservation.places)
        words = f"the room on {where} is reserved for {holder}"
        if reservation.victims is None and cluster.now < reservation.start_at < NO_LIMIT:
            words += f", which needs it within {about_time(reservation.start_at - cluster.now)}"
            words += "; a task whose `time` and `grace` end sooner would start"
        return Wait(Reason.RESERVED, words)

    def lets_pass(self, queue_key: QueueKey, queue_class: QueueClass, nodes: Sequence[str]) -> bool:
        """False if work ahead of it has just been given an earmark, so that it must look again."""
        cluster = self._cluster
        if (
            not cluster.queue.asleep
            or queue_class.service
            or queue_class in cluster.scheduling.backfill_reservations
        ):
            return True
        ours = cluster.queue.rank(queue_class.user, queue_key)
        for rank, ahead in self._watched():
            if not self._plans_left:
                break
            is_passed = (
                rank < ours
                and ahead not in cluster.scheduling.backfill_reservations
                and _competes(cluster, queue_class, nodes, ahead)
            )
            if is_passed and (self._make_room(ahead) or self._reserve(ahead)):
                return False
        return True

    def note_sleeper(self, queue_class: QueueClass, wait: Wait | None) -> None:
        self.no_room[self.room_key(queue_class)], self._sleepers = wait, None

    def note_start(self, queue_class: QueueClass, nodes: Sequence[str]) -> None:
        cluster = self._cluster
        self.no_room.clear()
        if reservation := cluster.scheduling.backfill_reservations.get(queue_class):
            for node in nodes:
                if reservation.places:
                    reservation.take_place(node)
            if not reservation.places:
                drop(cluster, queue_class)
            cluster.scheduling.backfill_changed = True
            self._closed.clear()
        elif any(
            node in one.places
            for one in cluster.scheduling.backfill_reservations.values()
            for node in nodes
        ):
            self._closed.clear()

    def preempt(self) -> None:
        """What was planned for longest ago comes first, so that all get their turn."""
        cluster = self._cluster
        if cluster.jobs.preemptible and cluster.queue.asleep:
            never = (-NO_LIMIT, 0)
            line = [
                (
                    rank.precedence,
                    cluster.scheduling.planned.get(("preemption", queue_class), never)[0],
                    rank,
                    queue_class,
                )
                for rank, queue_class in self._waiting_for_room()
                if queue_class.priority > self._lowest_preemptible
            ]
            for *_, queue_class in sorted(line, key=lambda one: one[:3]):
                if self._plans_left:
                    self._make_room(queue_class)

    @cached_property
    def _lowest_preemptible(self) -> float:
        jobs = self._cluster.jobs.preemptible.values()
        return min(
            (j.spec.priority for j in jobs if j.attempts and j.spec.preemptible), default=NO_LIMIT
        )

    def _waiting_for_room(self) -> Iterator[tuple[Rank, QueueClass]]:
        cluster = self._cluster
        for rank, queue_class in cluster.queue.sleepers():
            wait = cluster.queue.asleep[queue_class]
            if not (wait and wait.reason == Reason.QUOTA):
                yield rank, queue_class

    def _reserved_from(self, queue_class: QueueClass) -> dict[str, BackfillReservation]:
        cluster = self._cluster
        if queue_class not in self._closed:
            facts = (queue_class, cluster.now, cluster.engine.table, partial(occupants_of, cluster))
            each = cluster.scheduling.backfill_reservations.values()
            self._closed[queue_class] = {
                node: one for one in each for node in one.closed_to(*facts)
            }
        return self._closed[queue_class]

    def _watched(self) -> list[tuple[Rank, QueueClass]]:
        """Those that could do with an earmark, by priority and then age, and a few of each kind."""
        cluster = self._cluster
        if self._sleepers is None:
            self._sleepers, kinds = [], Counter[Hashable]()
            for rank, queue_class in sorted(
                self._waiting_for_room(), key=lambda one: one[0].queue_key
            ):
                if (
                    queue_class not in cluster.scheduling.backfill_reservations
                    and cluster.scheduling.hopeless.get(queue_class, 0) <= cluster.now
                ):
                    kinds[
                        kind := (queue_class.request.shape, queue_class.together, queue_class.user)
                    ] += 1
                    if kinds[kind] <= 2 and len(self._sleepers) < _MOST_WATCHED:
                        self._sleepers.append((rank, queue_class))
        return self._sleepers

    def _reserve(self, queue_class: QueueClass) -> bool:
        cluster = self._cluster
        peers = [
            one
            for one in cluster.scheduling.backfill_reservations.values()
            if one.queue_class.priority >= queue_class.priority
        ]
        taken = sum(len(one.places) for one in peers)
        if len(peers) >= FEWEST_RESERVATIONS and taken >= RESERVED_SHARE * len(cluster.nodes):
            return False
        if not self._may_plan("reservation", queue_class):
            return False
        if (reservation := forecast(cluster, queue_class)) is None:
            cluster.scheduling.hopeless[queue_class] = cluster.now + _RETRY_S["reservation"]
        return self._keep(reservation)

    def _make_room(self, queue_class: QueueClass) -> bool:
        cluster, own = (
            self._cluster,
            self._cluster.scheduling.backfill_reservations.get(queue_class),
        )
        if (own and own.victims is not None) or queue_class.priority <= self._lowest_preemptible:
            return False
        if not self._may_plan("preemption", queue_class):
            return False
        each = cluster.jobs.preemptible.values()
        lower = [
            job for job in each if job.spec.preemptible and job.spec.priority < queue_class.priority
        ]
        return self._keep(preempt_for(cluster, queue_class, lower))

    def _may_plan(self, kind: str, queue_class: QueueClass) -> bool:
        cluster, generation = self._cluster, self._cluster.engine.table.generation
        at, then = cluster.scheduling.planned.get((kind, queue_class), (-NO_LIMIT, -1))
        if not self._plans_left or cluster.now < at + _RETRY_S[kind] or then == generation:
            return False
        if (
            not cluster.queue.head_of(queue_class)
            or cluster.engine.explain(queue_class.request).never
        ):
            cluster.scheduling.hopeless[queue_class] = cluster.now + _RETRY_S["reservation"]
            return False
        if allowed(cluster, queue_class, queue_class.together) < queue_class.together:
            return False
        self._plans_left -= 1
        cluster.scheduling.planned[kind, queue_class] = (cluster.now, generation)
        return True

    def _keep(self, reservation: BackfillReservation | None) -> bool:
        if reservation:
            _install(self._cluster, reservation)
            self._closed.clear()
        return reservation is not None


def review(cluster: Cluster) -> None:
    """Drops the earmarks that no longer hold, and plans an old one afresh."""
    table, now = cluster.engine.table, cluster.now
    for queue_class, reservation in list(cluster.scheduling.backfill_reservations.items()):
        rows = [table.rows[node] for node in reservation.places]
        is_open = all(table.connected[row] and not table.cordoned[row] for row in rows)
        if not (is_open and cluster.queue.head_of(queue_class)):
            drop(cluster, queue_class)
        elif reservation.victims and instances_waiting(cluster, queue_class) > reservation.wanted:
            drop(cluster, queue_class)  # It is planned again at once, for the newcomers too.
        elif reservation.victims:
            awaited = [
                (node, key) for node, key in reservation.victims if node in reservation.places
            ]
            if not any(key in cluster.nodes[node].attempts for node, key in awaited):
                reservation.victims = []
        elif reservation.victims is not None and queue_class in cluster.queue.asleep:
            drop(
                cluster, queue_class
            )  # It has had a step to take the room, which is no longer there.
        elif reservation.victims is None:
            reservation.bring_forward(now, table, partial(occupants_of, cluster))
    old = [one for one in cluster.scheduling.backfill_reservations.values() if one.victims is None]
    if due := next((one for one in old if one.planned_at + REPLAN_S <= now), None):
        again = forecast(cluster, due.queue_class)
        drop(cluster, due.queue_class)
        if again:
            _install(cluster, again)
    if (
        len(cluster.scheduling.planned) + len(cluster.scheduling.hopeless)
        > 2 * len(cluster.queue.asleep) + 100
    ):
        asleep = cluster.queue.asleep
        cluster.scheduling.planned = {
            key: one for key, one in cluster.scheduling.planned.items() if key[1] in asleep
        }
        cluster.scheduling.hopeless = {
            queue_class: at for queue_class, at in cluster.scheduling.hopeless.items() if at > now
        }


def drop(cluster: Cluster, queue_class: QueueClass) -> None:
    if cluster.scheduling.backfill_reservations.pop(queue_class, None):
        cluster.scheduling.backfill_changed = True
        cluster.scheduling.planned = {
            key: (at, -1) for key, (at, _) in cluster.scheduling.planned.items()
        }
        for kind in _RETRY_S:
            cluster.scheduling.planned.pop((kind, queue_class), None)


def forecast(cluster: Cluster, queue_class: QueueClass) -> BackfillReservation | None:
    """Where and when it could start, if nothing else did. It changes nothing."""
    own = cluster.scheduling.backfill_reservations.get(queue_class)
    nodes = backfill.nearest_nodes(cluster.engine, queue_class, taken_from(cluster, queue_class))
    kept = [node for node in own.places if node in nodes] if own else []
    in_the_way = partial(occupants_of, cluster)
    return backfill.plan(
        cluster.engine, queue_class, dict.fromkeys([*kept, *nodes]), in_the_way, cluster.now
    )


def _install(cluster: Cluster, reservation: BackfillReservation) -> None:
    for queue_class, other in list(cluster.scheduling.backfill_reservations.items()):
        if (
            queue_class == reservation.queue_class
            or other.places.keys() & reservation.places.keys()
        ):
            drop(cluster, queue_class)
    cluster.scheduling.backfill_reservations[reservation.queue_class] = reservation


def _competes(
    cluster: Cluster, queue_class: QueueClass, nodes: Sequence[str], ahead: QueueClass
) -> bool:
    """Whether starting there would leave less of something that the one ahead is short of."""
    table, asked = cluster.engine.table, dict(queue_class.request.shape.amounts)
    is_plain = ahead.together == 1 and ahead.request.shape.numa != "single"
    return bool(ahead.request.affinity.apart) or any(
        name not in (CPU, MEMORY)
        or not is_plain
        or any(table.free[name][table.rows[node]] - asked[name] < amount for node in nodes)
        for name, amount in ahead.request.shape.amounts
        if name in asked
    )
