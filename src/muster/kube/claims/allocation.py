"""Reads what a ResourceClaim asks for, and writes what it has been given."""

from collections.abc import Iterable, Mapping
from typing import Any

from muster.kube import objects, translate
from muster.kube.claims import selectors
from muster.kube.claims.allocator import MOST_DEVICES, Choice, Constraint, Pick, Wanted
from muster.kube.claims.reach import Reach, only_at
from muster.kube.claims.slices import DeviceId, reach_of
from muster.model.selectors import NODE_NAME, selector_of

Classes = Mapping[str, objects.DeviceClassSpec]


class Unusable(Exception):
    """Why a claim cannot be allocated on any node, in words that can follow its name."""


def wanted_by(claim: objects.ResourceClaim, classes: Classes) -> Wanted:
    devices, requests = claim.spec.devices, []
    for request in devices.requests:
        named = [(f"{request.name}/{each.name}", each) for each in request.first_available]
        if not (named := [(request.name, request.exactly)] if request.exactly else named):
            raise _not_implemented("a request with neither exactly nor firstAvailable")
        requests.append(tuple(_choice(name, each, classes) for name, each in named))
    if sum(min(choice.how_many for choice in choices) for choices in requests) > MOST_DEVICES:
        raise Unusable(f"asks for more than the {MOST_DEVICES} devices that a claim can have")
    for constraint in devices.constraints:
        if not constraint.match_attribute:
            raise _not_implemented(
                "distinctAttribute" if constraint.distinct_attribute else "a new kind of constraint"
            )
    constraints = (Constraint(each.match_attribute, each.requests) for each in devices.constraints)
    return Wanted(tuple(requests), tuple(constraints))


def _choice(name: str, source: objects.DeviceChoice, classes: Classes) -> Choice:
    if source.capacity:
        raise _not_implemented("a request for part of a device's capacity")
    if source.allocation_mode not in ("ExactCount", "All"):
        raise _not_implemented(f"the allocationMode {source.allocation_mode}")
    if (device_class := classes.get(source.device_class_name)) is None:
        raise Unusable(f"names the DeviceClass {source.device_class_name}, which does not exist")
    expressions = []
    for selector in (*device_class.selectors, *source.selectors):
        if selector.cel is None:
            raise _not_implemented("a selector that is not CEL")
        if problem := selectors.problem_with(selector.cel.expression):
            raise Unusable(f"has a selector that Muster cannot evaluate: {problem}")
        expressions.append(selector.cel.expression)
    count = 0 if source.allocation_mode == "All" else source.count or 1
    return Choice(name, source.device_class_name, tuple(expressions), count, source.admin_access)


def _not_implemented(what: str) -> Unusable:
    return Unusable(f"has {what}, which Muster does not implement")


def held_by(allocation: objects.Allocation | None) -> list[DeviceId]:
    results = allocation.devices.results if allocation else ()
    return [(each.driver, each.pool, each.device) for each in results if not each.admin_access]


def held_in(picks: Iterable[Pick]) -> list[DeviceId]:
    return [pick.device.id for pick in picks if not pick.choice.is_admin]


def reach_of_allocation(allocation: objects.Allocation) -> Reach:
    return (translate.node_terms(allocation.node_selector),) if allocation.node_selector else ()


def reach_of_picks(picks: list[Pick]) -> Reach:
    """Where all the devices can be used. A slice's node selector has exactly one term."""
    slices = [pick.device.slice for pick in picks]
    if node := next((each.node_name for each in slices if each.node_name), ""):
        return only_at(node)
    parts = [part for each in slices for any_of in reach_of(each) for part in any_of[0]]
    return ((selector_of(*parts),),) if parts else ()


def as_status(claim: objects.ResourceClaim, picks: list[Pick], classes: Classes) -> dict[str, Any]:
    """The claim's `status.allocation`, with the configuration that applies to its devices."""
    results = [
        dict(zip(("driver", "pool", "device"), device.id, strict=True))
        | {"request": choice.name}
        | ({"adminAccess": True} if choice.is_admin else {})
        for choice, device in picks
    ]
    names_by_class: dict[str, dict[str, None]] = {}
    for choice, _ in picks:
        names_by_class.setdefault(choice.class_name, {})[choice.name] = None
    config = [
        each | {"source": "FromClass", "requests": list(names)}
        for class_name, names in names_by_class.items()
        for each in classes[class_name].config
    ]
    used = {name for choice, _ in picks for name in (choice.name, choice.name.partition("/")[0])}
    for each in claim.spec.devices.config:
        if not each.get("requests") or used.intersection(each["requests"]):
            config.append(each | {"source": "FromClaim"})
    allocation: dict[str, Any] = {"devices": {"results": results, "config": config}}
    for (selector,) in reach_of_picks(picks):
        term: dict[str, list[object]] = {}
        for part in selector:
            is_field = part.key == NODE_NAME
            key = "metadata.name" if is_field else part.key
            written = {"key": key, "operator": part.operator, "values": part.values}
            term.setdefault("matchFields" if is_field else "matchExpressions", []).append(written)
        allocation["nodeSelector"] = {"nodeSelectorTerms": [term]}
    return allocation
