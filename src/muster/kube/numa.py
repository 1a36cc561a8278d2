"""NodeResourceTopology objects as zones, and pods as what the kubelet will align."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from muster.documents.convert import BadValue
from muster.kube import objects
from muster.kube.amounts import is_sidecar, read_amounts
from muster.kube.quantity import Quantity
from muster.model.node import CPU, MEMORY
from muster.model.zones import Aligned, Part, Policy, Stock, Zones

_POLICIES: dict[str, Policy] = {
    "None": "none",
    "BestEffort": "best-effort",
    "Restricted": "restricted",
    "SingleNUMANode": "single-numa-node",
}
_UNKNOWN_DISTANCE = 255
_MOST_ZONES = 1024


class Report(NamedTuple):
    zones: Zones
    fingerprint: str  # Of the pods that it covers. Empty if it does not say.
    only_exclusive: bool  # Whether that is of only the pods that hold something of a zone.
    version: str


def report_of(topology: objects.Topology) -> Report:
    attributes = {attribute.name: attribute.value for attribute in topology.attributes}
    older = re.fullmatch(r"(\w+?)(Pod|Container)Level", next(iter(topology.topology_policies), ""))
    policy = _POLICIES.get(older[1], "none") if older else "none"
    named = attributes.get("topologyManagerPolicy")
    policy = next((known for known in _POLICIES.values() if known == named), policy)
    scope = attributes.get("topologyManagerScope")
    most = attributes.get("topologyManagerMaxNUMANodes", "")
    was_pod_scope = bool(older and older[2] == "Pod")
    has_most = re.fullmatch("[0-9]{1,9}", most) and int(most) > 1
    by_id = {
        int(match[1]): zone
        for zone in topology.zones
        if zone.type == "Node" and (match := re.fullmatch("node-([0-9]{1,9})", zone.name))
    }
    ordered = [by_id[number] for number in sorted(by_id)]
    if len(ordered) > _MOST_ZONES:
        raise BadValue(("zones",), f"expected at most {_MOST_ZONES:,} NUMA zones")
    costs = [{cost.name: cost.value for cost in zone.costs} for zone in ordered]
    zones = Zones(
        ids=tuple(sorted(by_id)),
        stocks=tuple(_stocks(ordered)),
        distances=tuple(
            tuple(row.get(z.name, _UNKNOWN_DISTANCE) for z in ordered) for row in costs
        ),
        policy=policy,
        pod_scope=scope == "pod" if scope in ("pod", "container") else was_pod_scope,
        most_zones=min(int(most), _MOST_ZONES) if has_most else 8,
    )
    version = topology.metadata.resource_version
    if fingerprint := attributes.get("nodeTopologyPodsFingerprint"):
        method = attributes.get("nodeTopologyPodsFingerprintMethod")
        return Report(zones, fingerprint, method == "with-exclusive-resources", version)
    return Report(zones, topology.metadata.annotations.fingerprint, False, version)


def aligned_of(spec: objects.PodSpec) -> Aligned | None:
    """What the kubelet aligns: devices and, for a Guaranteed pod, memory and whole CPUs."""
    containers = [(container, is_sidecar(container)) for container in spec.init_containers]
    containers += [(container, True) for container in spec.containers]
    if not any(container.resources and container.resources.limits for container, _ in containers):
        return None  # A device is always given as a limit.
    resources = [container.resources or objects.Resources() for container, _ in containers]
    limits = [read_amounts(own.limits) for own in resources]
    requests = [read_amounts(own.limits) | read_amounts(own.requests) for own in resources]
    # The CPU and memory managers pass over a pod that has resources of its own.
    is_pinned = not (spec.resources and (spec.resources.limits or spec.resources.requests)) and all(
        asked.get(name) == most.get(name) and most.get(name)
        for asked, most in zip(requests, limits, strict=True)
        for name in (CPU, MEMORY)
    )
    parts, running, peak = [], dict[str, int](), dict[str, int]()
    for (_, lasting), asked in zip(containers, requests, strict=True):
        amounts = {name: n for name, n in asked.items() if n and _is_aligned(name, n, is_pinned)}
        for name, amount in amounts.items():
            peak[name] = max(peak.get(name, 0), running.get(name, 0) + amount)
            running[name] = running.get(name, 0) + amount * lasting
        if amounts:
            parts.append(Part(tuple(sorted(amounts.items())), lasting))
    return Aligned(tuple(parts), tuple(sorted(peak.items()))) if parts else None


def is_exclusive(aligned: Aligned | None, zones: Zones) -> bool:
    """Whether exporters count the pod as holding part of a zone. Init containers do not count."""
    listed = {stock.name for stock in zones.stocks}
    parts = [part for part in aligned.parts if part.lasting] if aligned else []
    return any("/" not in name or name in listed for part in parts for name, _ in part.amounts)


def _is_aligned(name: str, amount: int, is_pinned: bool) -> bool:
    if name == CPU:
        return is_pinned and amount % 1000 == 0
    return is_pinned if name == MEMORY or name.startswith("hugepages-") else "/" in name


def _not_negative(quantity: Quantity) -> Quantity:
    """Reads a negative quantity as 0, since an exporter's subtraction can go below it."""
    return 0 if str(quantity).startswith("-") else quantity


def _stocks(zones: list[objects.Zone]) -> Iterable[Stock]:
    columns = [
        [
            read_amounts({r.name: _not_negative(getattr(r, column)) for r in zone.resources})
            for zone in zones
        ]
        for column in ("capacity", "allocatable", "available")
    ]
    for name in sorted({name for amounts in columns[0] for name in amounts}):
        capacity, allocatable, available = (
            tuple(amounts.get(name, 0) for amounts in column) for column in columns
        )
        # An exporter that cannot tell what is allocatable says 0, though some is available.
        rows = zip(capacity, allocatable, available, strict=True)
        allocatable = tuple(most if most >= now else max(size, now) for size, most, now in rows)
        yield Stock(name, capacity, allocatable, available)
