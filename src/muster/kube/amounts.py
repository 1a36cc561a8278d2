"""How much a pod asks for, and how much a node has."""

from collections.abc import Mapping

from muster.documents.convert import BadValue, Path
from muster.kube.objects import (
    Node,
    PodSpec,
    PodStatus,
    Quantities,
    Resources,
)
from muster.kube.objects.pods import Container, ContainerStatus
from muster.kube.quantity import in_units, thousandths
from muster.model.node import CPU, MEMORY

PODS = "pods"
_MOST_ASKED = 2**53  # So that absurd pods on one node cannot wrap its 64-bit column around.
Thousandths = dict[str, int]


def node_total(node: Node) -> dict[str, int]:
    key = "capacity" if node.status.allocatable is None else "allocatable"
    return read_amounts(getattr(node.status, key), ("status", key))


def read_amounts(quantities: Quantities, path: Path = ()) -> dict[str, int]:
    return {name: in_units(name, amount) for name, amount in _read(quantities, path).items()}


def pod_amounts(spec: PodSpec, status: PodStatus) -> dict[str, int]:
    """What a pod takes at its peak. Init containers run in turn, beside earlier sidecars."""
    running: Thousandths = {}
    peak: Thousandths = {}
    for number, container in enumerate(spec.init_containers):
        asked = _requests(container.resources, ("initContainers", number))
        if is_sidecar(container):
            _add(running, _as_resized(asked, container, status))
        else:
            _raise_to(peak, {name: running.get(name, 0) + asked[name] for name in asked})
    for number, container in enumerate(spec.containers):
        asked = _requests(container.resources, ("containers", number))
        _add(running, _as_resized(asked, container, status))
    _raise_to(running, peak)
    if spec.resources:
        own = _pod_level(spec.resources, running)
        running |= {
            name: n for name, n in _during_resize(own, status, status).items() if name in own
        }
    if spec.overhead:
        _add(running, _read(spec.overhead, ("overhead",)))
    amounts = {name: min(in_units(name, n), _MOST_ASKED) for name, n in running.items() if n}
    return amounts | {PODS: 1}


def is_sidecar(container: Container) -> bool:
    return bool(container.restart_policy == "Always")


def _requests(resources: Resources | None, path: Path) -> Thousandths:
    """What a container requests. A limit with no request is the request too."""
    if resources is None:
        return {}
    asked = _read(resources.requests, (*path, "resources", "requests"))
    if resources.limits:
        return _read(resources.limits, (*path, "resources", "limits")) | asked
    return asked


def _pod_level(resources: Resources, of_containers: Thousandths) -> Thousandths:
    """What a pod requests as a whole. Its limit stands in only where no container asks."""
    limits = _read(resources.limits, ("resources", "limits"))
    asked = {
        name: amount
        for name, amount in limits.items()
        if name not in of_containers or name.startswith("hugepages-")
    } | _read(resources.requests, ("resources", "requests"))
    return {r: n for r, n in asked.items() if r in (CPU, MEMORY) or r.startswith("hugepages-")}


def _as_resized(asked: Thousandths, container: Container, status: PodStatus) -> Thousandths:
    for reported in (*status.container_statuses, *status.init_container_statuses):
        if reported.name == container.name:
            return _during_resize(asked, reported, status)
    return asked


def _during_resize(
    asked: Thousandths, reported: ContainerStatus | PodStatus, status: PodStatus
) -> Thousandths:
    """What a container or a whole pod holds: during a resize, the larger of its two sizes."""
    if reported.resources is None:
        return asked
    given_up = any(
        (condition.type, condition.reason) == ("PodResizePending", "Infeasible")
        for condition in status.conditions
    )
    held = {} if given_up else dict(asked)
    _raise_to(held, _read(reported.resources.requests, ()))
    _raise_to(held, _read(reported.allocated_resources, ()))
    return held


def _read(quantities: Quantities, path: Path) -> Thousandths:
    amounts = {}
    for name, quantity in quantities.items():
        try:
            amounts[name] = thousandths(quantity)
        except ValueError as error:
            raise BadValue((*path, name), str(error)) from None
    return amounts


def _add(total: Thousandths, more: Mapping[str, int]) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def _raise_to(total: Thousandths, floor: Mapping[str, int]) -> None:
    for name, amount in floor.items():
        total[name] = max(total.get(name, 0), amount)
