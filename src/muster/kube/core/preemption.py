"""Finds the node on which a pod costs the least to those of lower priority."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from muster.kube.core.pods import ENDED, Pod
from muster.kube.core.view import Budget, ClusterView, Node
from muster.model.request import Request
from muster.model.selectors import matches
from muster.scheduler.hardware import kubelet

# Each trial releases and charges a node's pods one by one, and nothing is placed meanwhile.
MOST_TRIED = 500
ENOUGH_FOUND = 100


class Plan(NamedTuple):
    node: Node
    victims: list[Pod]
    broken_budgets: int

    @property
    def cost(self) -> tuple[int, int, int, int]:
        """Ranks plans by budgets broken, then by victims. Pods that are going anyway are free."""
        priorities = [pod.priority for pod in self.victims if not pod.is_going]
        highest = max(priorities, default=-(2**40))
        return self.broken_budgets, highest, len(priorities), sum(priorities)


def without_zones(request: Request) -> Request:
    return Request(replace(request.shape, aligned=None), request.affinity)


def plan_for(view: ClusterView, pod: Pod, request: Request) -> Plan | None:
    plans: list[Plan] = []
    candidates = sorted(_candidates(view, pod, request), key=lambda found: found[0])[:MOST_TRIED]
    if candidates:
        with view.engine.trial():
            tried = (_plan_on(view, pod, request, node, lower) for _, node, lower in candidates)
            plans += islice(filter(None, tried), ENOUGH_FOUND)
    return min(plans, key=lambda plan: plan.cost, default=None)


def budgets_of(view: ClusterView, pod: Pod) -> list[Budget]:
    labels = dict(pod.request.affinity.labels)
    return [
        budget
        for budget in view.budgets.values()
        if budget.namespace == pod.namespace and budget.selector is not None
        if matches(budget.selector, labels) and pod.name not in budget.disrupted
    ]


def _candidates(
    view: ClusterView, pod: Pod, request: Request
) -> Iterator[tuple[tuple[bool, int], Node, list[Pod]]]:
    """Nodes on which the amounts would add up, with a guess at which are cheapest."""
    table = view.engine.table
    for row in view.engine.open_rows(request):
        node = view.nodes[table.nodes[row].name]
        present = (*node.pods, *node.nominees)
        lower = [other for other in present if other.priority < pod.priority and other.charged]
        if not lower:
            continue
        freed: Counter[str] = Counter()
        for other in lower:
            freed.update(dict(other.request.shape.amounts))
        if all(
            table.free.get(name, table.zeros)[row] + freed[name] >= n
            for name, n in request.shape.amounts
        ):
            none_going = not any(other.is_going for other in lower)
            yield (none_going, min(other.priority for other in lower)), node, lower


def _plan_on(
    view: ClusterView, pod: Pod, request: Request, node: Node, lower: list[Pod]
) -> Plan | None:
    """Releases every lower pod, and then spares each that it can, the most valuable first."""
    engine, plain, zones = view.engine, without_zones(request), view.engine.zones_of(node.name)
    victims, let_go = dict.fromkeys(lower), view.topology.let_go(node.name)

    def move(other: Pod, sign: int) -> None:
        assert other.charged
        engine.charge(node.name, other.request, other.charged[1], sign)

    def fits() -> bool:
        if not engine.fits_on(node.name, plain):
            return False
        if not (zones and pod.aligned):
            return True
        if let_go is None:  # No report would show that the victims had made room.
            return not kubelet.refusal(zones, pod.aligned)
        live = [other for other in node.pods if other.phase not in ENDED]
        staying = [other.aligned for other in live if other.aligned and other not in victims]
        going = [other.aligned for other in live if other.aligned and other in victims]
        return kubelet.is_sure_without(zones, pod.aligned, staying, going + let_go)

    for other in lower:
        move(other, -1)
    plan = None
    if fits():
        by_worth = sorted(lower, key=lambda other: (other.is_going, -other.priority, other.created))
        protected = _beyond_their_budgets(view, by_worth[::-1])
        for other in sorted(by_worth, key=lambda other: other not in protected):
            move(other, 1)
            del victims[other]
            if not fits():
                move(other, -1)
                victims[other] = None
        plan = Plan(node, list(victims), len(_beyond_their_budgets(view, list(victims))))
    for other in victims:
        move(other, 1)
    return plan if plan and (plan.victims or let_go) else None  # It may need only the next report.


def _beyond_their_budgets(view: ClusterView, pods: list[Pod]) -> set[Pod]:
    spent: Counter[int] = Counter()
    beyond = set()
    for pod in pods if view.budgets else ():
        for budget in budgets_of(view, pod) if pod.node and not pod.is_going else ():
            spent[id(budget)] += 1
            if spent[id(budget)] > budget.allowed:
                beyond.add(pod)
    return beyond
