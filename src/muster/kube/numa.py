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
    attributes = {one.name: one.value for one in topology.attributes}
    older = re.fullmatch(r"(\w+?)(Pod|Container)Level", next(iter(topology.topology_policies), ""))
    policy = _POLICIES.get(older[1], "none") if older else "none"
    policy = next(
        (p for p in _POLICIES.values() if p == attributes.get("topologyManagerPolicy")), policy
    )
    scope = attributes.get("topologyManagerScope")
    most = attributes.get("topologyManagerMaxNUMANodes", "")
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
        pod_scope=scope == "pod"
        if scope in ("pod", "container")
        else bool(older and older[2] == "Pod"),
        most_zones=min(int(most), _MOST_ZONES)
        if re.fullmatch("[0-9]{1,9}", most) and int(most) > 1
        else 8,
    )
    version = topology.metadata.resource_version
    if fingerprint := attributes.get("nodeTopologyPodsFingerprint"):
        method = attributes.get("nodeTopologyPodsFingerprintMethod")
        return Report(zones, fingerprint, method == "with-exclusive-resources", version)
    annotated = topology.metadata.annotations.get("topology.node.k8s.io/fingerprint", "")
    return Report(zones, annotated, False, version)


def aligned_of(spec: objects.PodSpec) -> Aligned | None:
    """Devices, and of a Guaranteed pod its memory and each container's CPUs if they are whole."""
    containers = [(one, is_sidecar(one)) for one in spec.init_containers]
    containers += [(one, True) for one in spec.containers]
    if not any(one.resources and one.resources.limits for one, _ in containers):
        return None  # A device is always given as a limit.
    limits = [read_amounts(one.resources.limits if one.resources else {}) for one, _ in containers]
    requests = [
        most | read_amounts(one.resources.requests if one.resources else {})
        for (one, _), most in zip(containers, limits, strict=True)
    ]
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


def is_exclusive(needs: Aligned | None, zones: Zones) -> bool:
    """As exporters count it, for whom an init container holds nothing."""
    listed = {stock.name for stock in zones.stocks}
    lasting = (
        [name for part in needs.parts if part.lasting for name, _ in part.amounts] if needs else []
    )
    return any("/" not in name or name in listed for name in lasting)


def _is_aligned(name: str, amount: int, is_pinned: bool) -> bool:
    if name == CPU:
        return is_pinned and amount % 1000 == 0
    return is_pinned if name == MEMORY or name.startswith("hugepages-") else "/" in name


def _at_least_none(quantity: Quantity) -> Quantity:
    """An exporter's subtraction can go below zero."""
    return 0 if str(quantity).startswith("-") else quantity


def _stocks(zones: list[objects.Zone]) -> Iterable[Stock]:
    columns = [
        [
            read_amounts({one.name: _at_least_none(getattr(one, column)) for one in zone.resources})
            for zone in zones
        ]
        for column in ("capacity", "allocatable", "available")
    ]
    for name in sorted({name for amounts in columns[0] for name in amounts}):
        yield Stock(
            name, *(tuple(amounts.get(name, 0) for amounts in column) for column in columns)
        )
