"""Finds the nodes on which a pod, or a gang, costs the least to pods of lower priority.

A victim's gang goes whole, wherever its members are, since the rest could do nothing without it.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from muster.kube.core.fitting import Places, orders_of, without_zones
from muster.kube.core.pods import ENDED, Gang, Pod
from muster.kube.core.view import Budget, ClusterView, Node
from muster.model.request import Request, Shape
from muster.model.selectors import matches
from muster.model.zones import Aligned
from muster.scheduler import domains
from muster.scheduler.hardware import kubelet

# Each trial releases and charges a node's pods one by one, and nothing is placed meanwhile.
MOST_TRIED = 500
ENOUGH_FOUND = 100
Cost = tuple[int, int, int, int]
_FREE: Cost = (0, -(2**40), 0, 0)


class Plan(NamedTuple):
    places: Places
    victims: list[Pod]
    cost: Cost  # Budgets broken, the highest priority, the number of victims, and their priorities.


class _Candidate(NamedTuple):
    guess: tuple[bool, int]  # At how costly it is.
    node: Node
    room: int  # For how many such pods, by amounts, without every lower pod.


def plan_for(view: ClusterView, pods: list[Pod], avoid: Collection[str]) -> Plan | None:
    """The cheapest way found to make room for a pod, or for all of a gang's starters."""
    if len(pods) == 1:
        with view.engine.trial():
            return min(_Search(view, pods).plans(pods[0], avoid), key=_cost_of, default=None)
    for order in orders_of(view, pods):
        plans, first = list[Plan](), order[0].wanted
        alike = sum(pod.wanted.shape == first.shape for pod in order)
        for closed in _Search(view, pods).ways_to_bar(first, alike, avoid):
            plans += _plans_within(view, order, closed)
        if best := min(plans, key=_cost_of, default=None):
            return best
    return None


def _plans_within(view: ClusterView, pods: list[Pod], avoid: Collection[str]) -> list[Plan]:
    """Tries again without the gangs that must go, since they may leave enough by themselves."""
    with view.engine.trial():
        plan = _Search(view, pods).plan_together(pods, avoid)
    in_gangs = list(filter(gang_that_goes_with, plan.victims)) if plan else []
    again = None
    if plan and 0 < len(in_gangs) < len(plan.victims):
        with view.engine.trial():
            search = _Search(view, pods)
            search.release(in_gangs)
            again = search.plan_together(pods, avoid)
    return list(filter(None, (plan, again)))


def gang_that_goes_with(pod: Pod) -> Gang | None:
    """A group whose minimum is one is no gang: Volcano makes such a group for every workload."""
    gang = pod.gang
    is_there = pod.node and not (pod.is_only_assigned or pod.is_going)
    return gang if gang and gang.group and is_there and gang.group.minimum > 1 else None


def budgets_of(view: ClusterView, pod: Pod) -> list[Budget]:
    labels = dict(pod.request.affinity.labels)
    return [
        budget
        for budget in view.budgets.values()
        if budget.namespace == pod.namespace and budget.selector is not None
        if matches(budget.selector, labels) and pod.name not in budget.disrupted
    ]


class _Search:
    """One search, inside a trial. `_gone` has the victims that the trial has released for good."""

    def __init__(self, view: ClusterView, pods: list[Pod]) -> None:
        self._view, self._engine = view, view.engine
        self._priority, self._gang = min(pod.priority for pod in pods), pods[0].gang
        self._extra = len(pods) - 1  # Nodes to try, beyond those for one pod.
        self._gone: dict[Pod, None] = {}
        self._cleared: set[str] = set()  # Their nodes.
        self._members: dict[Gang, list[Pod]] = {}  # Empty for a gang that may not be evicted.

    def plans(self, pod: Pod, avoid: Collection[str]) -> Iterator[Plan]:
        found = sorted(self._candidates(pod.wanted, avoid), key=lambda each: each.guess)
        tried = (self._plan_on(pod, each.node) for each in found[: MOST_TRIED + self._extra])
        return islice(filter(None, tried), ENOUGH_FOUND + self._extra)

    def ways_to_bar(
        self, request: Request, count: int, avoid: Collection[str]
    ) -> list[Collection[str]]:
        """The nodes to avoid: one set, or one for each domain in which the amounts would add up."""
        engine = self._engine
        free, rows = engine.room_by_row(request, avoid), engine.table.rows
        made = {each.node.name: each.room for each in self._candidates(request, avoid)}

        def could_hold(nodes: Collection[str]) -> bool:
            return sum(made.get(name) or int(free[rows[name]]) for name in nodes) >= count

        if (found := domains.required(engine, request, avoid, if_empty=True)) is None:
            return [avoid] if made and could_hold(rows) else []
        hopeful = [domain.nodes for domain in found if could_hold(domain.nodes)]
        hopeful.sort(key=lambda nodes: -sum(free[rows[name]] for name in nodes))
        return [domains.outside(engine, nodes) for nodes in hopeful[: domains.MOST_PLANNED_FOR]]

    def plan_together(self, pods: list[Pod], avoid: Collection[str]) -> Plan | None:
        """Places the pods in turn, and makes the cheapest room for each that does not fit."""
        places: Places = {}
        heaps: dict[Shape, list[tuple[Cost, str]]] = {}
        for pod in pods:
            if (node := self._engine.choose(pod.wanted, avoid)) is None:
                if (shape := pod.wanted.shape) not in heaps:
                    heaps[shape] = sorted((p.cost, p.places[pod]) for p in self.plans(pod, avoid))
                if (node := self._make_room(pod, heaps[shape], avoid)) is None:
                    return None
            self._engine.take(node, pod.wanted)
            places[pod] = node
        return self._plan(places, list(self._gone)) if self._gone else None

    def release(self, victims: list[Pod]) -> set[str]:
        """Takes victims off their nodes for good. Returns the nodes that had lost none before."""
        self._move(victims, -1)
        self._gone |= dict.fromkeys(victims)
        nodes = {victim.charged[0] for victim in victims if victim.charged} - self._cleared
        self._cleared |= nodes
        return nodes

    def _make_room(
        self, pod: Pod, heap: list[tuple[Cost, str]], avoid: Collection[str]
    ) -> str | None:
        """Clears the cheapest node. The costs in the heap are from before earlier members came."""
        while heap:
            cost, name = heapq.heappop(heap)
            if (plan := self._plan_on(pod, self._view.nodes[name])) is None:
                continue
            heapq.heappush(heap, (plan.cost, name))
            if plan.cost <= cost:
                for node in self.release(plan.victims):
                    if node not in avoid:
                        heapq.heappush(heap, (_FREE, node))
                return name
        return None

    def _candidates(self, request: Request, avoid: Collection[str]) -> Iterator[_Candidate]:
        table = self._engine.table
        for row in self._engine.open_rows(request):
            node = self._view.nodes[table.nodes[row].name]
            if node.name in avoid or not (
                (lower := self._lower(node)) or node.name in self._cleared
            ):
                continue
            freed: Counter[str] = Counter()
            for other in lower:
                freed.update(dict(other.request.shape.amounts))
            room = min(
                (int(table.free.get(name, table.zeros)[row]) + freed[name]) // amount
                for name, amount in request.shape.amounts
            )
            if room > 0:
                none_going = bool(lower) and not any(other.is_going for other in lower)
                lowest = min((other.priority for other in lower), default=_FREE[1])
                yield _Candidate((none_going, lowest), node, room)

    def _lower(self, node: Node) -> list[Pod]:
        """The pods there that may be victims."""
        return [
            other
            for other in (*node.pods, *node.nominees)
            if other.priority < self._priority and other.charged and other not in self._gone
            if other.gang is None or self._with_its_gang(other)
            if not other.is_stuck(self._view.now)
        ]

    def _with_its_gang(self, pod: Pod) -> list[Pod]:
        """All that goes if the pod does. Empty if some of that may not."""
        if pod.gang and pod.gang is self._gang and not pod.is_going:
            return []
        if (gang := gang_that_goes_with(pod)) is None:
            return [pod]
        if gang not in self._members:
            members = [member for member in gang.members if member.charged and not member.is_going]
            are_lower = all(member.priority < self._priority for member in members)
            self._members[gang] = members if are_lower else []
        return self._members[gang]

    def _plan_on(self, pod: Pod, node: Node) -> Plan | None:
        """Releases every lower pod, and then spares each that it can, the most valuable first."""
        view, lower = self._view, self._lower(node)
        units: dict[Pod | Gang, list[Pod]] = {}
        for other in sorted(lower, key=self._turn_to_be_spared):
            units.setdefault(gang_that_goes_with(other) or other, []).append(other)
        victims, let_go = dict.fromkeys(lower), view.topology.let_go(node.name)

        def fits() -> bool:
            if not self._engine.fits_on(node.name, plain):
                return False
            if not (zones and pod.aligned):
                return True
            if let_go is None:  # No report would show that the victims had made room.
                return not kubelet.refusal(zones, pod.aligned)
            staying, going = list[Aligned](), list(let_go)
            for other in node.pods:
                if other.aligned and other.phase not in ENDED:
                    is_going = other in victims or other in self._gone
                    (going if is_going else staying).append(other.aligned)
            return kubelet.is_sure_without(zones, pod.aligned, staying, going)

        plain, zones = without_zones(pod.wanted), self._engine.zones_of(node.name)
        self._move(lower, -1)
        if could_fit := fits():
            protected = _beyond_their_budgets(view, [p for u in units.values() for p in u][::-1])
            for unit in sorted(units.values(), key=protected.isdisjoint):
                self._move(unit, 1)
                victims = {victim: None for victim in victims if victim not in unit}
                if not fits():
                    self._move(unit, -1)
                    victims |= dict.fromkeys(unit)
        self._move(victims, 1)
        # With no victim, it may need only the next report.
        if not (could_fit and (victims or let_go or node.name in self._cleared)):
            return None
        everyone = {each: None for victim in victims for each in self._with_its_gang(victim)}
        return self._plan({pod: node.name}, [each for each in everyone if each not in self._gone])

    def _turn_to_be_spared(self, pod: Pod) -> tuple[bool, int, int, str]:
        return pod.is_going, -pod.priority, -len(self._with_its_gang(pod)), pod.created

    def _plan(self, places: Places, victims: list[Pod]) -> Plan:
        """Pods that are going anyway are free."""
        priorities = [pod.priority for pod in victims if not pod.is_going]
        broken, highest = (
            _beyond_their_budgets(self._view, victims),
            max(priorities, default=_FREE[1]),
        )
        return Plan(places, victims, (len(broken), highest, len(priorities), sum(priorities)))

    def _move(self, pods: Collection[Pod], sign: int) -> None:
        for pod in pods:
            assert pod.charged
            self._engine.charge(pod.charged[0], pod.request, pod.charged[1], sign)


def _cost_of(plan: Plan) -> Cost:
    return plan.cost


def _beyond_their_budgets(view: ClusterView, pods: list[Pod]) -> set[Pod]:
    spent: Counter[int] = Counter()
    beyond = set()
    for pod in pods if view.budgets else ():
        for budget in budgets_of(view, pod) if pod.node and not pod.is_going else ():
            spent[id(budget)] += 1
            if spent[id(budget)] > budget.allowed:
                beyond.add(pod)
    return beyond
