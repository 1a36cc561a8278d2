"""Backfill: keeps small work from passing large work for ever, without leaving nodes idle.

Work may start ahead of a class that sleeps for lack of room. But before it takes anything that the
sleeper is short of, the sleeper gets a *backfill reservation*: nodes, and a time by which they will
have room. Those nodes then take only work that would not delay it (`scheduler.queue.backfill`). If
stopping work of lower priority would make the room, `preemption` does so, and the reservation lists
its `victims`.

Planning is costly, so a step makes only a few plans, and a class is planned for again only after a
pause and a change. Nothing is stored: after a restart, the same work earns the same reservations.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property, partial

from muster.control.jobs.waiting import FOR_ITS_NODES
from muster.control.placement.preemption import instances_waiting, preempt_for
from muster.control.placement.room import occupants_of, ways_to_bar, within_quota
from muster.control.state.cluster import Cluster
from muster.model.states import Reason
from muster.model.wording import about_time
from muster.scheduler import gang
from muster.scheduler.queue import backfill
from muster.scheduler.queue.backfill import REPLAN_S, BackfillReservation
from muster.scheduler.queue.fair_queue import NO_LIMIT, QueueClass, Rank, Wait
from muster.scheduler.queue.queue import QueueKey

_MOST_WATCHED = 100
_PLANS_PER_STEP = 4
_RETRY_S = {"reservation": 30.0, "preemption": 1.0}


class Planner:
    """Makes and enforces the reservations during one slice of placement, caching as it goes."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._state = cluster, cluster.scheduling
        self._reservations = cluster.scheduling.backfill_reservations
        self._closed: dict[QueueClass, dict[str, BackfillReservation]] = {}
        self._sleepers: list[tuple[Rank, QueueClass]] | None = None
        self._plans_left = _PLANS_PER_STEP
        # By `room_key`, why work has found no room since the last start.
        self.no_room: dict[Hashable, Wait | None] = {}

    def room_key(self, waiting: QueueClass) -> Hashable:
        """What decides whether a class finds room. Many differ only in user or time limit."""
        closed = frozenset(self._reserved_from(waiting))
        return waiting.request, waiting.together, waiting.avoid, closed

    def closed_to(self, waiting: QueueClass) -> Collection[str]:
        """The nodes that a class may not use: those it avoids, and those reserved against it."""
        if not self._reservations:
            return waiting.avoid
        return waiting.avoid | self._reserved_from(waiting).keys()

    def in_the_way_of(self, waiting: QueueClass) -> Wait | None:
        """Says whose reservation a class waits behind, if it would start but for that."""
        cluster, engine, closed = self._cluster, self._cluster.engine, self._reserved_from(waiting)
        if not closed or gang.room_for(engine, waiting.request, waiting.avoid) < waiting.together:
            return None
        if (node := engine.choose(waiting.request, waiting.avoid)) is None:
            return None
        reservation = closed.get(node) or next(iter(closed.values()))
        key = cluster.queue.head_of(reservation.queue_class)
        name = cluster.jobs[key.job_id].record.name if key else "another job"
        where = node if node in closed else min(reservation.places)
        words = f"the room on {where} is reserved for {name}"
        if reservation.victims is None and cluster.now < reservation.start_at < NO_LIMIT:
            words += f", which needs it within {about_time(reservation.start_at - cluster.now)}"
            words += "; a task whose `time` and `grace` end sooner would start"
        return Wait(Reason.RESERVED, words)

    def lets_pass(self, key: QueueKey, waiting: QueueClass, nodes: Sequence[str]) -> bool:
        """Whether work may start there. If not, a sleeper ahead of it has just reserved room."""
        cluster = self._cluster
        if not cluster.queue.asleep or waiting.service or waiting in self._reservations:
            return True
        ours = cluster.queue.rank(waiting.user, key)
        for rank, ahead in self._watched():
            if not self._plans_left:
                break
            is_passed = rank < ours and ahead not in self._reservations
            is_delayed = is_passed and backfill.competes(
                cluster.engine.table, waiting, nodes, ahead
            )
            if is_delayed and (self._preempt_for(ahead) or self._reserve(ahead)):
                return False
        return True

    def note_sleeper(self, waiting: QueueClass, wait: Wait | None) -> None:
        self.no_room[self.room_key(waiting)], self._sleepers = wait, None

    def note_start(self, waiting: QueueClass, nodes: Sequence[str]) -> None:
        """Uses up the class's reserved places, and forgets what the start has made stale."""
        self.no_room.clear()
        if reservation := self._reservations.get(waiting):
            for node in nodes:
                if reservation.places:
                    reservation.take_place(node)
            if not reservation.places:
                drop(self._cluster, waiting)
            self._state.backfill_changed = True
            self._closed.clear()
        elif any(node in other.places for other in self._reservations.values() for node in nodes):
            self._closed.clear()

    def preempt(self) -> None:
        """Tries preemption for sleepers. Of equals, the one tried longest ago goes first."""
        if self._cluster.jobs.preemptible and self._cluster.queue.asleep:
            planned, never = self._state.planned, (-NO_LIMIT, 0)
            turns = {
                waiting: (rank.precedence, planned.get(("preemption", waiting), never)[0], rank)
                for rank, waiting in self._waiting_for_room()
                if waiting.priority > self._lowest_preemptible
            }
            for waiting in sorted(turns, key=turns.__getitem__):
                if self._plans_left:
                    self._preempt_for(waiting)

    @cached_property
    def _lowest_preemptible(self) -> float:
        specs = (job.spec for job in self._cluster.jobs.preemptible.values() if job.attempts)
        return min((spec.priority for spec in specs if spec.preemptible), default=NO_LIMIT)

    def _waiting_for_room(self) -> Iterator[tuple[Rank, QueueClass]]:
        for rank, waiting in self._cluster.queue.sleepers():
            if may_be_planned_for(self._cluster.queue.asleep[waiting]):
                yield rank, waiting

    def _reserved_from(self, waiting: QueueClass) -> dict[str, BackfillReservation]:
        """The nodes where a class would delay a reservation, each with that reservation."""
        if waiting not in self._closed:
            now, table = self._cluster.now, self._cluster.engine.table
            occupants = partial(occupants_of, self._cluster)
            self._closed[waiting] = {
                node: reservation
                for reservation in self._reservations.values()
                for node in reservation.closed_to(waiting, now, table, occupants)
            }
        return self._closed[waiting]

    def _watched(self) -> list[tuple[Rank, QueueClass]]:
        """The sleepers that may get a reservation, by priority and age, and at most two alike."""
        if self._sleepers is None:
            self._sleepers, alike = [], Counter[Hashable]()
            for rank, waiting in sorted(self._waiting_for_room(), key=lambda s: s[0].queue_key):
                is_hopeless = self._state.hopeless.get(waiting, 0) > self._cluster.now
                if not (is_hopeless or waiting in self._reservations):
                    alike[kind := (waiting.request.shape, waiting.together, waiting.user)] += 1
                    if alike[kind] <= 2 and len(self._sleepers) < _MOST_WATCHED:
                        self._sleepers.append((rank, waiting))
        return self._sleepers

    def _reserve(self, waiting: QueueClass) -> bool:
        cluster = self._cluster
        if not backfill.may_add(self._reservations.values(), waiting, len(cluster.nodes)):
            return False
        if not self._spend_plan("reservation", waiting):
            return False
        if (reservation := forecast(cluster, waiting)) is None:
            self._state.hopeless[waiting] = cluster.now + _RETRY_S["reservation"]
        return self._keep(reservation)

    def _preempt_for(self, waiting: QueueClass) -> bool:
        own = self._reservations.get(waiting)
        if (own and own.victims is not None) or waiting.priority <= self._lowest_preemptible:
            return False
        if not self._spend_plan("preemption", waiting):
            return False
        return self._keep(preempt_for(self._cluster, waiting))

    def _spend_plan(self, kind: str, waiting: QueueClass) -> bool:
        """Takes one of this step's plans for a class, unless planning now would be in vain."""
        cluster, generation = self._cluster, self._cluster.engine.table.generation
        at, then = self._state.planned.get((kind, waiting), (-NO_LIMIT, -1))
        if not self._plans_left or cluster.now < at + _RETRY_S[kind] or then == generation:
            return False
        if not cluster.queue.head_of(waiting) or cluster.engine.explain(waiting.request).never:
            self._state.hopeless[waiting] = cluster.now + _RETRY_S["reservation"]
            return False
        if within_quota(cluster, waiting, waiting.together) < waiting.together:
            return False
        self._plans_left -= 1
        self._state.planned[kind, waiting] = (cluster.now, generation)
        return True

    def _keep(self, reservation: BackfillReservation | None) -> bool:
        if reservation:
            _install(self._cluster, reservation)
            self._closed.clear()
        return reservation is not None


def may_be_planned_for(wait: Wait | None) -> bool:
    """Whether a class that sleeps with this would be helped by room on any node that suits it."""
    return not (wait and (wait.reason == Reason.QUOTA or wait is FOR_ITS_NODES))


def review(cluster: Cluster) -> None:
    """Drops the reservations that no longer serve, updates the rest, and replans an old one."""
    state, table, now = cluster.scheduling, cluster.engine.table, cluster.now
    reservations, asleep = state.backfill_reservations, cluster.queue.asleep
    for waiting, reservation in list(reservations.items()):
        rows = [table.rows[node] for node in reservation.places]
        is_open = all(table.connected[row] and not table.cordoned[row] for row in rows)
        if not (is_open and cluster.queue.head_of(waiting)):
            drop(cluster, waiting)
        elif reservation.victims and instances_waiting(cluster, waiting) > reservation.wanted:
            drop(cluster, waiting)  # It is planned again at once, for the newcomers too.
        elif reservation.victims:
            awaited = [victim for victim in reservation.victims if victim[0] in reservation.places]
            if not any(key in cluster.nodes[node].attempts for node, key in awaited):
                reservation.victims = []
        elif reservation.victims is None:
            reservation.bring_forward(now, table, partial(occupants_of, cluster))
        elif waiting in asleep:
            drop(cluster, waiting)  # It has had a step to take the room, which is no longer there.
    old = (r for r in reservations.values() if r.victims is None and r.planned_at + REPLAN_S <= now)
    if due := next(old, None):
        again = forecast(cluster, due.queue_class)
        drop(cluster, due.queue_class)
        if again:
            _install(cluster, again)
    if len(state.planned) + len(state.hopeless) > 2 * len(asleep) + 100:
        state.planned = {key: when for key, when in state.planned.items() if key[1] in asleep}
        state.hopeless = {waiting: at for waiting, at in state.hopeless.items() if at > now}


def drop(cluster: Cluster, waiting: QueueClass) -> None:
    """Removes a class's reservation. To every other plan, that counts as a change in the nodes."""
    state = cluster.scheduling
    if state.backfill_reservations.pop(waiting, None):
        state.backfill_changed = True
        state.planned = {key: (at, -1) for key, (at, _) in state.planned.items()}
        for kind in _RETRY_S:
            state.planned.pop((kind, waiting), None)


def forecast(cluster: Cluster, waiting: QueueClass) -> BackfillReservation | None:
    """Works out where and when a class could start, if nothing else did. It changes nothing."""
    own = cluster.scheduling.backfill_reservations.get(waiting)
    plans = []
    for barred in ways_to_bar(cluster, waiting):
        nearest = backfill.nearest_nodes(cluster.engine, waiting, barred)
        kept = [node for node in own.places if node in nearest] if own else []
        nodes, occupants = dict.fromkeys([*kept, *nearest]), partial(occupants_of, cluster)
        plans.append(backfill.plan(cluster.engine, waiting, nodes, occupants, cluster.now))
    return min(filter(None, plans), key=lambda plan: plan.start_at, default=None)


def _install(cluster: Cluster, new: BackfillReservation) -> None:
    """Adds a reservation in place of its class's last one, and of any that shares a node."""
    reservations = cluster.scheduling.backfill_reservations
    for waiting, other in list(reservations.items()):
        if waiting == new.queue_class or other.places.keys() & new.places.keys():
            drop(cluster, waiting)
    reservations[new.queue_class] = new
