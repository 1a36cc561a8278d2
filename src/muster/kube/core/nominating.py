"""Evicts the victims that `preemption` chose, and keeps their room until they have left.

A gang's starters are nominated, and lose their nominations, all together.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from muster.kube import groups
from muster.kube.core import backfill, binding, fitting, preemption, queueing, telling
from muster.kube.core.fitting import Places
from muster.kube.core.pods import Gang, Pod
from muster.kube.core.view import ClusterView
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.table import NodeTraits

SEARCH_EVERY_S = 10.0  # For victims, after a search that found none.
NOMINATION_S = 60.0  # After its victims have gone, for the node's report to show it.


def preempt(view: ClusterView, entry: Pod | Gang, queue_class: QueueClass) -> bool:
    """Makes room for a pod or a gang that does not fit, if it may and can."""
    pods = entry.starters if isinstance(entry, Gang) else [entry]
    relief, tried = view.engine.table.relief_generation, view.hopeless.get(queue_class)
    if tried and (view.now - tried[0] < SEARCH_EVERY_S or tried[1] == relief):
        return False
    lowest = min(view.priorities, default=float("inf"))
    for pod in pods:
        assert pod.waiting
        if pod.priority <= lowest or pod.waiting.source.spec.preemption_policy == "Never":
            return False
    view.searches += 1
    plan = preemption.plan_for(view, pods, backfill.closed_to(view, queue_class))
    if plan is None:
        view.hopeless[queue_class] = (view.now, relief)
        return False
    if isinstance(entry, Gang):
        note = f"Preempted by the PodGroup {groups.title(entry.key)}"
    else:
        note = f"Preempted by {entry.key} on {plan.places[entry]}"
    _remove(view, plan.victims, note)
    queueing.dequeue(view, entry)
    _nominate(view, plan.places, view.now + NOMINATION_S)
    for pod in pods:
        view.to_recheck[pod] = None
        view.note_member_change(pod)
        telling.tell(view, pod, telling.wait_of(view, pod))
    return True


def recheck(view: ClusterView, pod: Pod) -> None:
    """Places a nominee if it now fits. Otherwise keeps its nomination, if that is still of use."""
    if not (pod.waiting and pod.waiting.nominated):
        return
    gang = pod.gang if pod.gang and pod in pod.gang.starters else None
    nominees = {each: each.waiting for each in (gang.starters if gang else [pod]) if each.waiting}
    places = {each: waiting.nominated for each, waiting in nominees.items()}
    for each in nominees:
        view.to_recheck.pop(each, None)
        queueing.withdraw_nomination(view, each)
    with_claims = [each for each in nominees if queueing.has_claims(view, each)]
    if not all([*places.values(), *(queueing.update_request(view, each) for each in with_claims)]):
        return
    if _place(view, places, gang):
        return
    with _without_those_going(view, places.values()) as going:
        in_order = fitting.fit_at(view, places, judges_zones=False)
    until = min(waiting.nominated_until for waiting in nominees.values())
    if going and until:  # It is zero once an eviction has failed.
        until = view.now + NOMINATION_S
    if view.now < until:
        _nominate(view, in_order, until)


def _place(view: ClusterView, places: Places, gang: Gang | None) -> bool:
    pod = next(iter(places))
    queue_class = gang.queue_class if gang and gang.queue_class else queueing.class_of(pod)
    avoid = backfill.closed_to(view, queue_class).keys() - places.values()
    if gang is None:
        if decision := fitting.decide(view, pod, avoid):
            binding.assign(view, pod, decision)
        return decision is not None
    found = fitting.fit_at(view, places) or fitting.fit_together(view, list(places), avoid).places
    binding.assign_together(view, found)
    return bool(found)


def _remove(view: ClusterView, victims: list[Pod], note: str) -> None:
    together: dict[Pod | Gang, list[Pod]] = {}
    for victim in victims:
        if not victim.node:
            queueing.withdraw_nomination(view, victim)
        elif victim.is_only_assigned:
            binding.take_back(view, victim, "gave way to a pod of higher priority")
        elif not victim.is_going:
            for budget in preemption.budgets_of(view, victim):
                budget.allowed -= 1  # Its controller will say so too, in a while.
            view.counts["preemptions"] += 1
            together.setdefault(victim.gang or victim, []).append(victim)
    for pods in together.values():
        binding.evict(view, pods, "Preempted", note)


def _nominate(view: ClusterView, places: Places, until: float) -> None:
    """Keeps room for pods by charging them to their nodes, with the cards that they will have."""
    for pod, name in places.items():
        assert pod.waiting
        node, grant = view.nodes[name], None
        if pod.request.shape.gpus:
            with _without_those_going(view, [name]):
                grant = view.engine.grant_on(name, pod.request)
        pod.waiting.nominated, pod.waiting.nominated_until, node.nominees[pod] = name, until, None
        view.charge(pod, node, "nominated", grant)
        if node.traits and queueing.has_claims(view, pod):
            _promise(view, pod, node.traits)


def _promise(view: ClusterView, pod: Pod, node: NodeTraits) -> None:
    """Sets aside its volumes and devices, or a lower pod could take them while victims leave."""
    assert pod.waiting
    request, supplies = queueing.update_request(view, pod), view.engine.table.supplies
    needs = request.shape.needs if request else ()
    if needs and all(supplies[n.supply].judge(n.wanted, node, False).room for n in needs):
        for tracker in view.trackers:
            tracker.promise(pod.waiting.source, node)


@contextmanager
def _without_those_going(view: ClusterView, nodes: Iterable[str]) -> Iterator[list[Pod]]:
    there = (pod for node in dict.fromkeys(nodes) for pod in view.nodes[node].pods)
    going = [pod for pod in there if pod.is_going and not pod.is_stuck(view.now)]
    with view.engine.trial():
        for pod in going:
            if pod.charged:
                view.engine.release(pod.node, pod.request, pod.charged[1])
        yield [pod for pod in going if pod.charged]
