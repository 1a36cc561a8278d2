"""The devices that drivers publish in ResourceSlices, and which of them each node can use."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from muster.kube import objects, translate
from muster.kube.claims import selectors
from muster.kube.claims.reach import NOWHERE, Reach, ReachIndex, only_at, rows_in
from muster.scheduler.table import NodeTable, NodeTraits

DeviceId = tuple[str, str, str]  # Its driver, pool and name.
_MOST_VERDICTS = 256  # For each device.


@dataclass(eq=False, slots=True)
class Device:
    id: DeviceId
    source: objects.Device
    slice: objects.ResourceSliceSpec
    _verdicts: dict[str, bool | str] = field(default_factory=dict)  # By expression.

    def is_selected_by(self, expressions: tuple[str, ...]) -> bool | str:
        """An error comes as text. Each expression is evaluated once for each device."""
        for expression in expressions:
            if (verdict := self._verdicts.get(expression)) is None:
                if len(self._verdicts) == _MOST_VERDICTS:
                    del self._verdicts[next(reversed(self._verdicts))]
                verdict = selectors.evaluate(expression, self.slice.driver, self.source)
                self._verdicts[expression] = verdict
            if verdict is not True:
                return verdict
        return True

    def attribute(self, name: str) -> objects.DeviceAttribute | None:
        attributes = self.source.attributes
        return attributes.get(name) or attributes.get(name.removeprefix(f"{self.slice.driver}/"))

    @property
    def unsupported(self) -> str:
        """The field, alpha in Kubernetes 1.34, that keeps Muster from giving it out."""
        source = self.source
        used = {
            "consumesCounters": source.consumes_counters,
            "bindingConditions": source.binding_conditions or source.binds_to_node,
            "allowMultipleAllocations": source.allow_multiple_allocations,
            "perDeviceNodeSelection": self.slice.per_device_node_selection,
            "taints": any(taint.effect != "None" for taint in source.taints),
        }
        return next((name for name, is_used in used.items() if is_used), "")


@dataclass(eq=False, slots=True)
class _Slice:
    name: str
    spec: objects.ResourceSliceSpec
    reach: Reach
    devices: list[Device]


class NodeDevices(NamedTuple):
    usable: list[Device]
    unsupported: list[Device]
    unsure_pool: str  # One that is incomplete or invalid, so that "all devices" has no meaning.


def reach_of(spec: objects.ResourceSliceSpec) -> Reach:
    if spec.node_name:
        return only_at(spec.node_name)
    if spec.node_selector:
        return (translate.node_terms(spec.node_selector),)
    return () if spec.all_nodes or spec.per_device_node_selection else NOWHERE


class Slices:
    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._slices: dict[str, _Slice] = {}
        self._index: ReachIndex[_Slice] = ReachIndex()
        self._of_pool: dict[tuple[str, str], dict[_Slice, None]] = {}
        self._of_node: dict[str, tuple[Mapping[str, str], NodeDevices]] = {}  # With its labels.

    def __bool__(self) -> bool:
        return bool(self._slices)

    def set_slice(self, name: str, source: objects.ResourceSlice | None) -> list[int]:
        """Returns the rows whose devices have changed."""
        before, rows = self._slices.get(name), list[int]()
        if (before and before.spec) == (source and source.spec):
            return []
        if before:
            self._index.remove(self._slices.pop(name))
            del self._of_pool[pool := (before.spec.driver, before.spec.pool.name)][before]
            if not self._of_pool[pool]:
                del self._of_pool[pool]
            rows += self._forget_nodes(before)
        if source:
            spec, pool = source.spec, (source.spec.driver, source.spec.pool.name)
            devices = [Device((*pool, device.name), device, spec) for device in spec.devices]
            after = self._slices[name] = _Slice(name, spec, reach_of(spec), devices)
            self._index.add(after, after.reach)
            self._of_pool.setdefault(pool, {})[after] = None
            rows += self._forget_nodes(after)
        return rows

    def forget_node(self, name: str) -> None:
        self._of_node.pop(name, None)

    def every_device(self) -> Iterator[Device]:
        return (device for each in list(self._slices.values()) for device in each.devices)

    def rows_near(self, devices: list[DeviceId]) -> set[int]:
        """The rows that can use the pools of these devices."""
        slices = (each for pool in {d[:2] for d in devices} for each in self._of_pool.get(pool, ()))
        return {row for each in slices for row in rows_in(self._table, each.reach)}

    def at(self, node: NodeTraits) -> NodeDevices:
        known = self._of_node.get(node.name)
        if known is None or known[0] != node.labels:
            known = self._of_node[node.name] = (node.labels, self._gather(node))
        return known[1]

    def _gather(self, node: NodeTraits) -> NodeDevices:
        """Takes the latest generation of each pool. As in kube-scheduler, it may be incomplete."""
        pools: dict[tuple[str, str], list[_Slice]] = {}
        for each in sorted(self._index.at(node), key=lambda each: each.name):
            pools.setdefault((each.spec.driver, each.spec.pool.name), []).append(each)
        found, unsure = list[Device](), ""
        # Its own devices come before those that other nodes could use too.
        for pool, slices in sorted(pools.items(), key=lambda p: (not p[1][0].spec.node_name, p[0])):
            latest = max(each.spec.pool.generation for each in slices)
            current = [each for each in slices if each.spec.pool.generation == latest]
            devices = [device for each in current for device in each.devices]
            is_valid = len({device.id for device in devices}) == len(devices)
            found += devices if is_valid else []
            if not is_valid or len(current) != current[0].spec.pool.resource_slice_count:
                unsure = "/".join(pool)
        unsupported = [device for device in found if device.unsupported]
        return NodeDevices([d for d in found if d not in unsupported], unsupported, unsure)

    def _forget_nodes(self, changed: _Slice) -> list[int]:
        rows = rows_in(self._table, changed.reach)
        for row in rows:
            self.forget_node(self._table.nodes[row].name)
        return rows
