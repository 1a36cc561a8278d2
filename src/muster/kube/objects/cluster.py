"""Nodes and their NUMA reports, namespaces, priority classes and disruption budgets."""

from muster.kube.objects.base import (
    LabelSelector,
    Named,
    Object,
    Open,
    Quantities,
    passing_over,
)
from muster.kube.quantity import Quantity
from muster.model.selectors import Effect


class Taint(passing_over("timeAdded"), frozen=True):  # type: ignore[misc,call-arg]
    key: str
    effect: Effect
    value: str = ""


class NodeSpec(passing_over("podCIDR podCIDRs providerID configSource externalID"), frozen=True):  # type: ignore[misc,call-arg]
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Open, frozen=True):
    capacity: Quantities = {}
    allocatable: Quantities | None = None


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Namespace(Object, frozen=True):
    pass


class PriorityClass(Object, frozen=True):
    value: int
    global_default: bool = False


class BudgetSpec(Open, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Open, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}


class DisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class Attribute(Named, frozen=True):
    value: str = ""


class Cost(Named, frozen=True):
    value: int = 0


class ZoneResource(Open, frozen=True):
    name: str
    capacity: Quantity
    allocatable: Quantity
    available: Quantity


class Zone(Open, frozen=True):
    name: str
    type: str
    costs: tuple[Cost, ...] = ()
    resources: tuple[ZoneResource, ...] = ()


class Topology(Object, frozen=True, kw_only=True):
    """A NodeResourceTopology, v1alpha2."""

    zones: tuple[Zone, ...]
    attributes: tuple[Attribute, ...] = ()
    topology_policies: tuple[str, ...] = ()
