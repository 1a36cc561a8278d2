"""One slice of placement: whose turn it is, whether they may start, and where.

The queue gives the first job of the best class that is awake. If that cannot start, nor can any of
its class, so the class *sleeps* with the reason. It is woken only by a change that could help it.
"""

from collections.abc import Iterable
from functools import cache

from muster.control.jobs import attempts
from muster.control.jobs.converge import converge
from muster.control.jobs.kinds.gang import STILL_ENDING
from muster.control.jobs.orders import send_order
from muster.control.jobs.waiting import FOR_ITS_NODES, TOO_LITTLE_ROOM
from muster.control.placement import backfill, within_quota
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users import quotas
from muster.model.request import Request
from muster.model.states import Reason
from muster.scheduler import gang
from muster.scheduler.queue.fair_queue import QueueClass, Wait
from muster.scheduler.queue.queue import QueueKey

# Small enough that heartbeats and the API never wait long. A gang is never split.
PLACEMENTS_PER_STEP = 160
# A service's instances spread, so each has a message and a page of the store to itself.
_SERVICE_COST = 1.6


def place(cluster: Cluster) -> None:
    converge(cluster)  # The queue must be true.
    backfill.review(cluster)
    _wake(cluster)
    planner, budget = backfill.Planner(cluster), float(PLACEMENTS_PER_STEP)
    if cluster.nodes.backlog_at == cluster.now:  # Each start brings more to be behind with.
        budget /= 4
    while budget > 0 and (first := _next_turn(cluster)):
        turn = _Turn(cluster, planner, *first)
        if turn.job.is_tied_to_nodes:
            with turn.job.blame:
                budget -= _SERVICE_COST * turn.try_its_nodes(budget / _SERVICE_COST)
        elif not turn.sleep_like_another():
            budget -= _SERVICE_COST if turn.job.runs_until_stopped else turn.waiting.together
            with turn.job.blame:
                turn.try_together() if turn.job.starts_together else turn.try_one()
    planner.preempt()
    converge(cluster)
    _wake(cluster)  # What was just placed may be what something else must be `near`.


def _next_turn(cluster: Cluster) -> tuple[QueueKey, QueueClass] | None:
    if cluster.queue.unsearched:
        cluster.queue.search(cluster.engine.table.most_free)
    return cluster.queue.first()


class _Turn:
    """One try at starting the first in the queue. It starts, or its class goes to sleep."""

    def __init__(
        self, cluster: Cluster, planner: backfill.Planner, key: QueueKey, waiting: QueueClass
    ) -> None:
        self.job: LiveJob = cluster.jobs[key.job_id]
        self.waiting, self._key = waiting, key
        self._cluster, self._planner = cluster, planner

    def sleep_like_another(self) -> bool:
        """Sleeps untried, if a class that needs the same room has just found none."""
        no_room = self._planner.no_room.get((self.waiting.request, self.waiting.together))
        if (
            not no_room
            or self._cluster.users.quotas
            or (self.job.starts_together and self.job.attempts)
        ):
            return False
        if is_known := (room := frozenset(self._planner.closed_to(self.waiting))) in no_room:
            self._sleep(no_room[room])
        return is_known

    def try_one(self) -> None:
        cluster, job, planner, waiting = self._cluster, self.job, self._planner, self.waiting
        engine, request, key = cluster.engine, waiting.request, self._key
        index = job.next_to_start(key.version) if key.instance < 0 else key.instance
        assert index is not None
        has_quotas, is_new = bool(cluster.users.quotas), index not in job.instances
        if has_quotas and self._is_over_quota(quotas.asked_by(request), index):
            return None
        if cluster.scheduling.backfill_reservations and not engine.choose(request, waiting.avoid):
            return self._sleep(None)
        closed, failed_on = planner.closed_to(waiting), job.failed_on(index)
        decision = engine.decide(request, {*closed, *self._known(failed_on)}) if failed_on else None
        if (decision := decision or engine.decide(request, closed)) is None:
            return self._find_no_room(planner.in_the_way_of(waiting))
        node = decision.candidates[0].node
        has_cores = request.shape.cores  # Their siblings count too.
        if has_quotas and has_cores and self._is_over_quota(self._granted_on(node), index):
            return None
        if planner.lets_pass(waiting, [node]):
            send_order(cluster, attempts.begin(cluster, job, key.version, index, decision))
            planner.note_start(waiting, [node])
            # While an array has more indexes to begin, its place in the queue stays as it is.
            if not (is_new and job.can_begin_an_index):
                converge(cluster)

    def try_together(self) -> None:
        cluster, planner, waiting = self._cluster, self._planner, self.waiting
        engine = cluster.engine
        if self.job.attempts:  # It is in the queue only so that room is made for it.
            return cluster.queue.sleep(waiting, STILL_ENDING)
        if self._is_over_quota(quotas.asked_by(waiting.request, waiting.together)):
            return None
        if sum(planner.room_for(waiting).values()) < waiting.together:
            return self._sleep(TOO_LITTLE_ROOM if waiting.together > 1 else None)
        closed, members = planner.closed_to(waiting), [waiting.request] * waiting.together
        fit = gang.Fit([], 0)
        if failed_on := self._known(self.job.failed_on(0)):
            fit = gang.fit(engine, members, {*closed, *failed_on})
        if not fit.places:
            fit = gang.fit(engine, members, closed)
        if not fit.places:
            return self._find_no_room(
                planner.in_the_way_of(waiting) or gang.lack_of_room(engine, members, fit.room)
            )
        nodes = [node for node, _ in fit.places]
        if self._is_over_quota(quotas.granted(grant for _, grant in fit.places)):
            return None
        if planner.lets_pass(waiting, nodes):
            begun = []
            for index, request in enumerate(members):
                decision = (
                    fit.decisions[index] if fit.decisions else engine.decide(request, fit.avoid)
                )
                assert decision
                begun.append(attempts.begin(cluster, self.job, self._key.version, index, decision))
            for attempt in begun:  # Only now, since each is told where the others are.
                send_order(cluster, attempt)
            planner.note_start(waiting, nodes)
            converge(cluster)

    def try_its_nodes(self, most: float) -> int:
        """Starts due instances, each on its own node, and returns how many it tried, at least 1.

        They wait as one class, since 5,000 classes would cost every later step a look at each.
        """
        cluster, job, waiting, version = self._cluster, self.job, self.waiting, self._key.version
        engine, tried = cluster.engine, 0
        room = engine.room_by_row(waiting.request, self._planner.closed_to(waiting))
        for index in list(job.due[version]):
            node = job.instances[index].node
            decision = room[engine.table.rows[node]] and engine.decide_on(node, waiting.request)
            if not decision:
                continue
            if (tried := tried + 1) > max(most, 1):
                break
            if cluster.users.quotas and self._is_over_quota(self._granted_on(node), index):
                break
            if not self._planner.lets_pass(waiting, [node]):
                break
            send_order(cluster, attempts.begin(cluster, job, version, index, decision))
            self._planner.note_start(waiting, [node])
        if not tried:
            cluster.queue.sleep(waiting, FOR_ITS_NODES)
        converge(cluster)
        return max(tried, 1)

    def _granted_on(self, node: str) -> list[int]:
        """What one instance would hold there, as quotas count it."""
        grant = self._cluster.engine.grant_on(node, self.waiting.request)
        return quotas.granted(filter(None, [grant]))

    def _known(self, nodes: Iterable[str]) -> list[str]:
        return [name for name in nodes if name in self._cluster.nodes]

    def _is_over_quota(self, asked: list[int], index: int | None = None) -> bool:
        """Puts the class to sleep if it is."""
        cluster, waiting = self._cluster, self.waiting
        why = quotas.excess(cluster, self.job, asked, index)
        if why and cluster.jobs.preemptible:
            within_quota.make_room(cluster, waiting, self.job.record.name, asked)
        if why := why or quotas.kept_for_earlier(cluster, waiting, asked):
            cluster.queue.sleep(waiting, Wait(Reason.QUOTA, why))
            backfill.drop(cluster, waiting)
        return bool(why)

    def _find_no_room(self, wait: Wait | None) -> None:
        """Sleeps after a full search, which classes that are like it need not repeat."""
        planner, waiting = self._planner, self.waiting
        known = planner.no_room.setdefault((waiting.request, waiting.together), {})
        known[frozenset(planner.closed_to(waiting))] = wait
        self._sleep(wait)

    def _sleep(self, wait: Wait | None) -> None:
        cluster, name = self._cluster, self.job.record.name
        cluster.queue.sleep(self.waiting, wait)
        self._planner.note_sleeper()
        cluster.batch.log(
            "debug", "fits nowhere", generation=cluster.engine.table.generation, job=name
        )


def _wake(cluster: Cluster) -> None:
    """Wakes the classes that a change since the last call may have helped."""
    state, generation = cluster.scheduling, cluster.engine.table.generation
    users, nodes_changed = state.relieved_users, generation != state.woken_at
    if (nodes_changed or users or state.backfill_changed) and cluster.queue.asleep:
        fits_now = cluster.engine.helped_since(state.woken_at)
        room_for = cache(lambda shape: cluster.engine.most_of(Request(shape)))

        def might_start(waiting: QueueClass, wait: Wait | None) -> bool:
            if wait and wait.reason == Reason.QUOTA:
                return waiting.user in users or quotas.EVERYONE in users
            if state.backfill_changed and backfill.is_behind_reservation(wait):
                return True
            if wait is FOR_ITS_NODES or wait is STILL_ENDING:
                return nodes_changed
            if wait is TOO_LITTLE_ROOM:
                return nodes_changed and room_for(waiting.request.shape) >= waiting.together
            return nodes_changed and fits_now(waiting.request, waiting.avoid)

        cluster.queue.wake(might_start, also=state.backfill_reservations)
    state.woken_at, state.backfill_changed = generation, False
    users.clear()
