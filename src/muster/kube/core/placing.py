"""One slice of scheduling: place what fits, preempt for what may, and say why the rest waits."""

import heapq

from muster.kube.claims.devices import CLAIM_NOT_READY
from muster.kube.core import backfill, binding, fitting, gangs, nominating, queueing, telling
from muster.kube.core.actions import Announce
from muster.kube.core.gangs import starting, status
from muster.kube.core.pods import Gang, Pod
from muster.kube.core.view import ClusterView
from muster.kube.translate import GATED
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.queue import QueueKey

SLICE = 50
REVIEW_S = 5.0  # How often pods that fit nowhere look again at preempting.
MISMATCH_S = 60.0
# A gang that did not fit is tried no sooner, and later if many wait, since each try is costly.
GANG_RETRY_S = 1.0
# A new pod is not told of these, since its controller is likely still making what it lacks.
_SOON_OVER, _SETTLING_S = (starting.GANG_NOT_READY, CLAIM_NOT_READY), 2.0
_DEVICES_A_SLICE = 500  # On which a new selector is evaluated.


def step(view: ClusterView, room: int) -> bool:
    """Places about `room` pods at most. Returns whether there is more to do at once."""
    _fire_timers(view)
    _catch_up(view)
    if view.devices.evaluate_new_selectors(_DEVICES_A_SLICE):
        return True
    searches = view.searches  # One a slice, so that the lease is renewed in between.
    backfill.review(view)
    _review(view)
    _catch_up(view)
    for pod in list(view.to_recheck):
        if pod in view.to_recheck:
            del view.to_recheck[pod]
            nominating.recheck(view, pod)
            _catch_up(view)
    _wake(view)
    left = min(room, SLICE)
    while left > 0 and view.searches == searches and (first := view.queue.first()):
        left -= _take_turn(view, *first)
        queueing.take_changed_claims(view)
    _catch_up(view)
    _wake(view)
    if view.searches != searches or view.queue.first():
        return room > 0
    for _ in range(min(len(view.unjudged), SLICE)):
        del view.unjudged[pod := next(iter(view.unjudged))]
        _judge(view, pod)
        if view.searches != searches:
            return True
    left_over = (view.unjudged, view.to_recheck, view.devices.changed, view.queue.first())
    return any(left_over) or view.engine.table.generation != view.woken_at


def next_step_at(view: ClusterView) -> float:
    return min(view.timers[0][0] if view.timers else float("inf"), view.now + REVIEW_S)


def _catch_up(view: ClusterView) -> None:
    """Follows changes through claims, assigned pods and gangs. Each can change the others."""
    while view.volumes.changed or view.devices.changed or view.to_advance or view.stale_gangs:
        queueing.take_changed_claims(view)
        pods, view.to_advance = view.to_advance, {}
        for pod in pods:
            binding.advance(view, pod)
        for gang in list(view.stale_gangs):
            gangs.refresh(view, gang)


def _take_turn(view: ClusterView, key: QueueKey, queue_class: QueueClass) -> int:
    """Tries what is first in the queue. Returns how many pods' worth of work that was."""
    entry, closed = view.queued[key], backfill.closed_to(view, queue_class)
    if isinstance(entry, Pod):
        decision = fitting.decide(view, entry, closed)
        nodes = [decision.candidates[0].node] if decision else []
    elif entry in view.stale_gangs:
        gangs.refresh(view, entry)
        return 1
    else:
        fit = fitting.fit_together(view, entry.starters, closed)
        nodes = list(fit.places.values())
    if nodes and backfill.lets_pass(view, key, queue_class, nodes):
        if isinstance(entry, Gang):
            queueing.dequeue(view, entry)
            binding.assign_together(view, fit.places, fit.avoid)
            gangs.refresh(view, entry)  # If one did not fit after all, this frees the others' room.
        elif decision:
            binding.assign(view, entry, decision)
        backfill.note_start(view, queue_class, nodes)
    elif not nodes and not nominating.preempt(view, entry, queue_class):
        view.queue.sleep(queue_class)
        view.backfill.watched = None
        if isinstance(entry, Gang):
            crowd = 0 if queue_class in view.backfill.reservations else len(view.queue.asleep)
            entry.retry_at = view.now + min(max(GANG_RETRY_S, crowd / 20), binding.LONGEST_PAUSE_S)
            starting.set_wait(view, entry, starting.lack_of_room(view, entry, fit.room))
    return queue_class.together


def _wake(view: ClusterView) -> None:
    engine, generation = view.engine, view.engine.table.generation
    since = -1 if view.backfill.has_changed else view.woken_at
    view.woken_at, view.backfill.has_changed = generation, False
    if generation == since or not view.queue.asleep:
        return
    fits_now = engine.helped_since(since)

    def might_fit(waiting: QueueClass) -> bool:
        if gang := view.gangs.get(waiting.user):
            kinds = {member.wanted.shape: member.wanted for member in gang.starters}
            if gang.is_retry_due or not any(fits_now(kind, ()) for kind in kinds.values()):
                return False
            if view.now < gang.retry_at:
                gang.is_retry_due = True
                view.set_timer(gang.retry_at, "gang", gang.key)
            return not gang.is_retry_due
        if not fits_now(waiting.request, ()):
            return False
        closed = backfill.closed_to(view, waiting)
        return not closed or fits_now(waiting.request, closed)

    view.queue.wake(might_fit)


def _fire_timers(view: ClusterView) -> None:
    while view.timers and view.timers[0][0] <= view.now:
        _, kind, key = heapq.heappop(view.timers)
        if kind == "node" and key in view.nodes:
            view.show_zones(view.nodes[key])
        elif kind == "pod" and (pod := view.pods.get(key)) and pod.waiting:
            if pod.node:
                view.to_advance[pod] = None
            else:
                queueing.enqueue(view, pod)
        elif kind == "gang" and (gang := view.gangs.get(key)):
            gang.is_retry_due = False
            if gang.queue_class and gang.queue_class in view.queue.asleep:
                view.queue.wake_one(gang.queue_class)


def _review(view: ClusterView) -> None:
    at, generation = view.reviewed
    if view.now - at < REVIEW_S:
        return
    is_behind, has_changed = bool(view.unjudged), generation != view.engine.table.generation
    view.reviewed = (view.now, generation if is_behind else view.engine.table.generation)
    for pod in sorted(view.waiting, key=lambda pod: -pod.priority):
        assert pod.waiting
        if pod.waiting.nominated:
            view.to_recheck[pod] = None
        elif pod.is_only_assigned:
            view.to_advance[pod] = None
        elif not is_behind and (has_changed or view.hopeless or not pod.waiting.told.message):
            view.unjudged[pod] = None
    for gang in view.gangs.values():
        is_unsettled = gang.half_bound_since is not None or not gang.reported.phase
        if status.is_unclaimed(gang) or (gang.ours and (is_unsettled or gang.starters)):
            view.stale_gangs[gang] = None
    view.hopeless = {key: tried for key, tried in view.hopeless.items() if view.queue.head_of(key)}
    _review_topology(view)


def _review_topology(view: ClusterView) -> None:
    for name in view.topology.review():
        view.show_zones(view.nodes[name])
    view.dirty_since = {name: view.dirty_since.get(name, view.now) for name in view.topology.dirty}
    for name, since in view.dirty_since.items():
        if view.now - since >= MISMATCH_S and (words := view.topology.mismatch(name)):
            view.dirty_since[name] = view.now + telling.EVENT_EVERY_S - MISMATCH_S
            view.counts["lasting_mismatches"] += 1
            view.log("warning", "topology mismatch", **view.generations(), node=name, why=words)
            view.actions.append(Announce(name, "TopologyMismatch", words))


def _judge(view: ClusterView, pod: Pod) -> None:
    """Looks again at preempting for a pod that waits, and otherwise tells it why it does."""
    waiting, gang = pod.waiting, pod.gang
    if waiting is None or pod.node or waiting.not_before > view.now:
        return
    wait = telling.wait_of(view, pod)
    if wait == telling.QUEUED or wait.reason == GATED:  # The API server tells of gates itself.
        return
    if wait.reason in _SOON_OVER and view.now < waiting.since + _SETTLING_S:
        return
    if waiting.queue_key and nominating.preempt(view, pod, queueing.class_of(pod)):
        return
    is_first = gang and gang.queue_key and gang not in view.stale_gangs and pod is gang.starters[0]
    if is_first and gang and gang.queue_class and nominating.preempt(view, gang, gang.queue_class):
        return
    telling.tell(view, pod, wait)
    if not waiting.nominated:
        binding.free_idle_devices(view, pod)
