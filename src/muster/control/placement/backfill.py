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
from muster.model.wording import about_time, counted
from muster.scheduler.queue import backfill
from muster.scheduler.queue.backfill import Earmark
from muster.scheduler.queue.fair_queue import NO_LIMIT, Need, Rank, Wait
from muster.scheduler.queue.queue import Bid

REPLAN_S = 300.0
EARMARKED_SHARE = 0.2  # Of the nodes, beyond which no more earmarks are made,
FEWEST_EARMARKS = 3  # once there are this many.
_MOST_WATCHED = 100
_PLANS_PER_STEP = 4
_RETRY_S = {"earmark": 30.0, "preemption": 1.0}


class Watch:
    """For one slice of placement."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._closed: dict[Need, dict[str, Earmark]] = {}
        self._sleepers: list[tuple[Rank, Need]] | None = None
        self._plans_left = _PLANS_PER_STEP
        # Since the last start. Classes that differ only in user or time limit mostly fare alike.
        self.no_room: dict[Hashable, Wait | None] = {}

    def room_key(self, need: Need) -> Hashable:
        return need.request, need.together, need.avoid, frozenset(self._earmarked(need))

    def closed_to(self, need: Need) -> Collection[str]:
        return need.avoid | self._earmarked(need).keys() if self._cluster.earmarks else need.avoid

    def in_the_way_of(self, need: Need) -> Wait | None:
        """If it would start but for an earmark."""
        cluster, closed = self._cluster, self._earmarked(need)
        if not closed or cluster.engine.most_of(need.request, need.avoid) < need.together:
            return None
        node = cluster.engine.choose(need.request, need.avoid)
        if node is None:
            return None
        earmark = closed.get(node) or next(iter(closed.values()))
        bid = cluster.queue.head_of(earmark.need)
        holder = cluster.jobs[bid.job_id].record.name if bid else "another job"
        where = node if node in closed else min(earmark.places)
        words = f"the room on {where} is reserved for {holder}"
        if earmark.victims is None and cluster.now < earmark.start_at < NO_LIMIT:
            words += f", which needs it within {about_time(earmark.start_at - cluster.now)}"
            words += "; a task whose `time` and `grace` end sooner would start"
        return Wait(Reason.RESERVED, words)

    def lets_pass(self, bid: Bid, need: Need, nodes: Sequence[str]) -> bool:
        """False if work ahead of it has just been given an earmark, so that it must look again."""
        cluster = self._cluster
        if not cluster.queue.asleep or need.service or need in cluster.earmarks:
            return True
        ours = cluster.queue.rank(need.user, bid)
        for rank, ahead in self._watched():
            if not self._plans_left:
                break
            is_passed = (
                rank < ours
                and ahead not in cluster.earmarks
                and _competes(cluster, need, nodes, ahead)
            )
            if is_passed and (self._make_room(ahead) or self._earmark(ahead)):
                return False
        return True

    def note_sleeper(self) -> None:
        self._sleepers = None

    def note_start(self, need: Need, nodes: Sequence[str]) -> None:
        cluster = self._cluster
        self.no_room.clear()
        if earmark := cluster.earmarks.get(need):
            for node in nodes:
                if earmark.places:
                    earmark.take_place(node)
            if not earmark.places:
                drop(cluster, need)
            cluster.earmarks_moved = True
            self._closed.clear()
        elif any(node in one.places for one in cluster.earmarks.values() for node in nodes):
            self._closed.clear()

    def preempt(self) -> None:
        """What was planned for longest ago comes first, so that all get their turn."""
        cluster = self._cluster
        if cluster.preemptible and cluster.queue.asleep:
            never = (-NO_LIMIT, 0)
            line = [
                (rank.precedence, cluster.planned.get(("preemption", need), never)[0], rank, need)
                for rank, need in self._waiting_for_room()
                if need.priority > self._lowest_preemptible
            ]
            for *_, need in sorted(line, key=lambda one: one[:3]):
                if self._plans_left:
                    self._make_room(need)

    @cached_property
    def _lowest_preemptible(self) -> float:
        jobs = self._cluster.preemptible.values()
        return min(
            (j.spec.priority for j in jobs if j.attempts and j.spec.preemptible), default=NO_LIMIT
        )

    def _waiting_for_room(self) -> Iterator[tuple[Rank, Need]]:
        cluster = self._cluster
        for rank, need in cluster.queue.sleepers():
            wait = cluster.queue.asleep[need]
            if not (wait and wait.reason == Reason.QUOTA):
                yield rank, need

    def _earmarked(self, need: Need) -> dict[str, Earmark]:
        cluster = self._cluster
        if need not in self._closed:
            facts = (need, cluster.now, cluster.engine.table, partial(occupants_of, cluster))
            each = cluster.earmarks.values()
            self._closed[need] = {node: one for one in each for node in one.closed_to(*facts)}
        return self._closed[need]

    def _watched(self) -> list[tuple[Rank, Need]]:
        """Those that could do with an earmark, by priority and then age, and a few of each kind."""
        cluster = self._cluster
        if self._sleepers is None:
            self._sleepers, kinds = [], Counter[Hashable]()
            for rank, need in sorted(self._waiting_for_room(), key=lambda one: one[0].bid):
                if need not in cluster.earmarks and cluster.hopeless.get(need, 0) <= cluster.now:
                    kinds[kind := (need.request.shape, need.together, need.user)] += 1
                    if kinds[kind] <= 2 and len(self._sleepers) < _MOST_WATCHED:
                        self._sleepers.append((rank, need))
        return self._sleepers

    def _earmark(self, need: Need) -> bool:
        cluster = self._cluster
        peers = [one for one in cluster.earmarks.values() if one.need.priority >= need.priority]
        taken = sum(len(one.places) for one in peers)
        if len(peers) >= FEWEST_EARMARKS and taken >= EARMARKED_SHARE * len(cluster.nodes):
            return False
        if not self._may_plan("earmark", need):
            return False
        if (earmark := forecast(cluster, need)) is None:
            cluster.hopeless[need] = cluster.now + _RETRY_S["earmark"]
        return self._keep(earmark)

    def _make_room(self, need: Need) -> bool:
        cluster, own = self._cluster, self._cluster.earmarks.get(need)
        if (own and own.victims is not None) or need.priority <= self._lowest_preemptible:
            return False
        if not self._may_plan("preemption", need):
            return False
        each = cluster.preemptible.values()
        lower = [job for job in each if job.spec.preemptible and job.spec.priority < need.priority]
        return self._keep(preempt_for(cluster, need, lower))

    def _may_plan(self, kind: str, need: Need) -> bool:
        cluster, generation = self._cluster, self._cluster.engine.table.generation
        at, then = cluster.planned.get((kind, need), (-NO_LIMIT, -1))
        if not self._plans_left or cluster.now < at + _RETRY_S[kind] or then == generation:
            return False
        if not cluster.queue.head_of(need) or cluster.engine.explain(need.request).never:
            cluster.hopeless[need] = cluster.now + _RETRY_S["earmark"]
            return False
        if allowed(cluster, need, need.together) < need.together:
            return False
        self._plans_left -= 1
        cluster.planned[kind, need] = (cluster.now, generation)
        return True

    def _keep(self, earmark: Earmark | None) -> bool:
        if earmark:
            _install(self._cluster, earmark)
            self._closed.clear()
        return earmark is not None


def review(cluster: Cluster) -> None:
    """Drops the earmarks that no longer hold, and plans an old one afresh."""
    table, now = cluster.engine.table, cluster.now
    for need, earmark in list(cluster.earmarks.items()):
        rows = [table.rows[node] for node in earmark.places]
        is_open = all(table.connected[row] and not table.cordoned[row] for row in rows)
        if not (is_open and cluster.queue.head_of(need)):
            drop(cluster, need)
        elif earmark.victims and instances_waiting(cluster, need) > earmark.wanted:
            drop(cluster, need)  # It is planned again at once, for the newcomers too.
        elif earmark.victims:
            awaited = [(node, key) for node, key in earmark.victims if node in earmark.places]
            if not any(key in cluster.nodes[node].attempts for node, key in awaited):
                earmark.victims = []
        elif earmark.victims is not None and need in cluster.queue.asleep:
            drop(cluster, need)  # It has had a step to take the room, which is no longer there.
        elif earmark.victims is None:
            earmark.bring_forward(now, table, partial(occupants_of, cluster))
    old = [one for one in cluster.earmarks.values() if one.victims is None]
    if due := next((one for one in old if one.planned_at + REPLAN_S <= now), None):
        again = forecast(cluster, due.need)
        drop(cluster, due.need)
        if again:
            _install(cluster, again)
    if len(cluster.planned) + len(cluster.hopeless) > 2 * len(cluster.queue.asleep) + 100:
        asleep = cluster.queue.asleep
        cluster.planned = {key: one for key, one in cluster.planned.items() if key[1] in asleep}
        cluster.hopeless = {need: at for need, at in cluster.hopeless.items() if at > now}


def drop(cluster: Cluster, need: Need) -> None:
    if cluster.earmarks.pop(need, None):
        cluster.earmarks_moved = True
        cluster.planned = {key: (at, -1) for key, (at, _) in cluster.planned.items()}
        for kind in _RETRY_S:
            cluster.planned.pop((kind, need), None)


def forecast(cluster: Cluster, need: Need) -> Earmark | None:
    """Where and when it could start, if nothing else did. It changes nothing."""
    own = cluster.earmarks.get(need)
    nodes = backfill.nearest_nodes(cluster.engine, need, taken_from(cluster, need))
    kept = [node for node in own.places if node in nodes] if own else []
    in_the_way = partial(occupants_of, cluster)
    return backfill.plan(
        cluster.engine, need, dict.fromkeys([*kept, *nodes]), in_the_way, cluster.now
    )


def in_words(cluster: Cluster, earmark: Earmark) -> str:
    nodes = sorted(earmark.places)
    where = nodes[0] if len(nodes) == 1 else counted(len(nodes), "node")
    if earmark.victims is not None:
        return f"work of lower priority is being stopped for it on {where}"
    if earmark.start_at == NO_LIMIT:
        return f"room is reserved for it on {where}, where some work has no time limit"
    return (
        f"room is reserved for it on {where}, within {about_time(earmark.start_at - cluster.now)}"
    )


def _install(cluster: Cluster, earmark: Earmark) -> None:
    for need, other in list(cluster.earmarks.items()):
        if need == earmark.need or other.places.keys() & earmark.places.keys():
            drop(cluster, need)
    cluster.earmarks[earmark.need] = earmark


def _competes(cluster: Cluster, need: Need, nodes: Sequence[str], ahead: Need) -> bool:
    """Whether starting there would leave less of something that the one ahead is short of."""
    table, asked = cluster.engine.table, dict(need.request.shape.amounts)
    is_plain = ahead.together == 1 and ahead.request.shape.numa != "single"
    return bool(ahead.request.ties.apart) or any(
        name not in (CPU, MEMORY)
        or not is_plain
        or any(table.free[name][table.rows[node]] - asked[name] < amount for node in nodes)
        for name, amount in ahead.request.shape.amounts
        if name in asked
    )
