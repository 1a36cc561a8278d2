"""Backfill: keeps small work from passing large work for ever, without leaving nodes idle.

Work may start ahead of a class that sleeps for lack of room. But before it takes anything that the
sleeper is short of, the sleeper gets a *backfill reservation*: nodes, and a time by which they will
have room. Those nodes are then closed to work behind it in the queue that would delay it
(`scheduler.queue.backfill`). If stopping work of lower priority would make the room, `preemption`
does so, and the reservation lists its `victims`.

Planning is costly, so a step makes only a few plans, and a reservation is planned again only when
it is about to keep something waiting. Nothing is stored: after a restart, the same work earns the
same reservations.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cached_property, partial

from muster.control.jobs.waiting import FOR_ITS_NODES
from muster.control.placement.forecast import plan_for
from muster.control.placement.preemption import instances_waiting, preempt_for
from muster.control.placement.room import occupants_of, reservations_over, within_quota
from muster.control.state.cluster import Cluster
from muster.model.request import Request, Shape
from muster.model.states import Reason
from muster.model.wording import about_time
from muster.scheduler import gang
from muster.scheduler.queue import backfill
from muster.scheduler.queue.backfill import REPLAN_S, RESERVED_SHARE, BackfillReservation
from muster.scheduler.queue.fair_queue import NO_LIMIT, QueueClass, Wait
from muster.scheduler.queue.order import Rank

_FRESH_S = 1.0  # A plan as young as this is only brought forward.
_MOST_WATCHED = 100
_PLANS_PER_STEP = 4
_RETRY_S = {"reservation": 30.0, "preemption": 1.0}


class Planner:
    """Makes and enforces the reservations during one slice of placement, caching as it goes."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._state = cluster, cluster.scheduling
        self._reservations = cluster.scheduling.backfill_reservations
        self._closed: dict[tuple[BackfillReservation, QueueClass], list[str]] = {}
        self._reviewed: set[BackfillReservation] = set()
        self._sleepers: list[tuple[Rank, QueueClass]] | None = None
        self._plans_left = _PLANS_PER_STEP
        self._rooms: dict[Shape, dict[str, int]] = {}
        # Why work has found no room since the last start: by its request and how many start
        # together, and then by the nodes closed to it. Many classes differ in nothing else.
        self.no_room: dict[tuple[Request, int], dict[frozenset[str], Wait | None]] = {}

    def room_for(self, waiting: QueueClass) -> dict[str, int]:
        """By node, an upper bound on how many of its instances fit now, were nothing reserved."""
        if (shape := waiting.request.shape) not in self._rooms:
            engine, self._rooms[shape] = self._cluster.engine, {}
            if engine.table.count and engine.choose(Request(shape)):
                room, nodes = engine.room_by_row(Request(shape)), engine.table.nodes
                rows = room.nonzero()[0].tolist()
                self._rooms[shape] = {nodes[row].name: room.item(row) for row in rows}
        return self._rooms[shape]

    def closed_to(self, waiting: QueueClass) -> Collection[str]:
        """The nodes that a class may not use: those it avoids, and those reserved against it."""
        if not self._reservations:
            return waiting.avoid
        return waiting.avoid | self._reserved_from(waiting).keys()

    def in_the_way_of(self, waiting: QueueClass) -> Wait | None:
        """Says whose reservation a class waits behind, if it would start but for that."""
        cluster, engine, closed = self._cluster, self._cluster.engine, self._reserved_from(waiting)
        if not closed:
            return None
        is_plain = not (waiting.avoid or engine.is_affected_by_others(waiting.request))
        if (
            not is_plain
            and gang.room_for(engine, waiting.request, waiting.avoid) < waiting.together
        ):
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

    def lets_pass(self, waiting: QueueClass, nodes: Sequence[str]) -> bool:
        """Whether work may start there. If not, a sleeper ahead of it has just reserved room."""
        cluster, own = self._cluster, self._reservations.get(waiting)
        if not cluster.queue.asleep or waiting.service or (own and own.victims is not None):
            return True
        key = cluster.queue.head_of(waiting)
        assert key
        ours = cluster.queue.rank(key, waiting)
        for rank, ahead in self._watched():
            if not self._plans_left:
                break
            is_passed = rank.queue_key < key if ahead.user == waiting.user else rank < ours
            if (
                is_passed
                and ahead not in self._reservations
                and backfill.competes(cluster.engine.table, waiting, nodes, ahead)
                and (self._preempt_for(ahead) or self._reserve(ahead))
            ):
                return False
        return True

    def note_sleeper(self) -> None:
        self._sleepers = None

    def note_start(self, waiting: QueueClass, nodes: Sequence[str]) -> None:
        """Uses up the class's reserved places, and forgets what the start has made stale."""
        self.no_room.clear()
        self._rooms.clear()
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
        cluster, closed = self._cluster, dict[str, BackfillReservation]()
        occupants = partial(occupants_of, cluster)
        for reservation in self._up_to_date_over(waiting):
            if (key := (reservation, waiting)) not in self._closed:
                self._closed[key] = reservation.closed_to(
                    waiting, cluster.now, cluster.engine.table, occupants, self.room_for(waiting)
                )
            closed |= dict.fromkeys(self._closed[key], reservation)
        return closed

    def _up_to_date_over(self, waiting: QueueClass) -> list[BackfillReservation]:
        """The reservations that bind a class. Each is reviewed once in a step, the best first."""
        queue = self._cluster.queue
        while True:
            binding = reservations_over(self._cluster, waiting, to_start=True)
            due = {
                queue.rank(key, one.queue_class): one
                for one in binding
                if one.victims is None and one not in self._reviewed
                if (key := queue.head_of(one.queue_class))
            }
            if not due:
                return binding
            self._renew(due[min(due)])

    def _renew(self, old: BackfillReservation) -> None:
        cluster, table, waiting = self._cluster, self._cluster.engine.table, old.queue_class
        self._reviewed.add(old)
        age_s = cluster.now - old.planned_at
        if not self._may_reserve(waiting):
            drop(cluster, waiting)
        elif old.generation == table.generation and age_s < REPLAN_S:
            pass
        elif age_s < _FRESH_S or not self._plans_left:
            old.bring_forward(cluster.now, table, partial(occupants_of, cluster))
        else:
            self._plans_left -= 1
            if not self._keep(plan_for(cluster, waiting)):
                drop(cluster, waiting)

    def _watched(self) -> list[tuple[Rank, QueueClass]]:
        """The sleepers that may get a reservation, in their order, and at most two alike."""
        if self._sleepers is None:
            self._sleepers, alike = [], Counter[Hashable]()
            for rank, waiting in sorted(self._waiting_for_room(), key=lambda s: s[0]):
                is_hopeless = self._state.hopeless.get(waiting, 0) > self._cluster.now
                if not (is_hopeless or waiting in self._reservations):
                    alike[kind := (waiting.request.shape, waiting.together, waiting.user)] += 1
                    if alike[kind] <= 2 and len(self._sleepers) < _MOST_WATCHED:
                        self._sleepers.append((rank, waiting))
        return self._sleepers

    def _may_reserve(self, waiting: QueueClass) -> bool:
        """Whether the reservations ahead of it are few enough, above all in its own pool."""
        ahead, nodes = reservations_over(self._cluster, waiting), len(self._cluster.nodes)
        alike = [one for one in ahead if _pool_of(one.queue_class) == _pool_of(waiting)]
        is_few = sum(len(one.places) for one in alike) < RESERVED_SHARE * nodes
        return is_few and backfill.may_add(ahead, waiting, nodes)

    def _reserve(self, waiting: QueueClass) -> bool:
        cluster = self._cluster
        if not (self._may_reserve(waiting) and self._spend_plan("reservation", waiting)):
            return False
        if (reservation := plan_for(cluster, waiting)) is None:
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
        if not (
            cluster.queue.head_of(waiting)
            and cluster.engine.most_of(waiting.request, if_empty=True)
        ):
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
            self._reviewed.add(reservation)
        return reservation is not None


def _pool_of(waiting: QueueClass) -> Hashable:
    """Work that differs in this is likely to want other nodes."""
    shape = waiting.request.shape
    return shape.nodes, shape.volume_nodes, bool(shape.gpus), shape.gpu_models, shape.custom


def may_be_planned_for(wait: Wait | None) -> bool:
    """Whether a class that sleeps with this would be helped by room on any node that suits it."""
    return not (wait and (wait.reason == Reason.QUOTA or wait is FOR_ITS_NODES))


def is_behind_reservation(wait: Wait | None) -> bool:
    return wait is not None and (wait.reason == Reason.RESERVED or wait is FOR_ITS_NODES)


def review(cluster: Cluster) -> None:
    """Drops the reservations that no longer serve."""
    state, table, now = cluster.scheduling, cluster.engine.table, cluster.now
    reservations, asleep = state.backfill_reservations, cluster.queue.asleep
    for waiting, reservation in list(reservations.items()):
        rows = [table.rows[node] for node in reservation.places]
        has_changed = table.traits_generation > reservation.generation
        is_closed = has_changed and (table.cordoned[rows] | ~table.connected[rows]).any()
        if is_closed or not cluster.queue.head_of(waiting):
            drop(cluster, waiting)
        elif reservation.victims is None:
            if reservation.start_at + REPLAN_S < now:  # Work that is ahead of it has the room.
                drop(cluster, waiting)
        elif reservation.victims and instances_waiting(cluster, waiting) > reservation.wanted:
            drop(cluster, waiting)  # It is planned again at once, for the newcomers too.
        elif reservation.victims:
            awaited = [victim for victim in reservation.victims if victim[0] in reservation.places]
            if not any(key in cluster.nodes[node].attempts for node, key in awaited):
                reservation.victims = []
        elif waiting in asleep:
            drop(cluster, waiting)  # It has had a step to take the room, which is no longer there.
    if reservations and abs(now - state.ranks_checked_at) >= REPLAN_S:
        state.ranks_checked_at, state.backfill_changed = now, True  # Waiting changes the order.
    if len(state.planned) + len(state.hopeless) > 2 * len(asleep) + 100:
        state.planned = {key: when for key, when in state.planned.items() if key[1] in asleep}
        state.hopeless = {waiting: at for waiting, at in state.hopeless.items() if at > now}


def drop(cluster: Cluster, waiting: QueueClass) -> None:
    """Removes a class's reservation. To every other plan, that counts as a change in the nodes."""
    state = cluster.scheduling
    if state.backfill_reservations.pop(waiting, None):
        cluster.queue.wake(lambda _, wait: is_behind_reservation(wait))
        state.planned = {key: (at, -1) for key, (at, _) in state.planned.items()}
        for kind in _RETRY_S:
            state.planned.pop((kind, waiting), None)


def _install(cluster: Cluster, new: BackfillReservation) -> None:
    """Adds a reservation in place of its class's last one, and of any that shares a node."""
    reservations = cluster.scheduling.backfill_reservations
    for waiting, other in list(reservations.items()):
        if waiting == new.queue_class or other.places.keys() & new.places.keys():
            drop(cluster, waiting)
    reservations[new.queue_class] = new
