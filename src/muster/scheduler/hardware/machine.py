"""One node's hardware, and who holds what of it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from muster.model.hardware import WHOLE_CARD, Core, Gpu, Hardware, NamedDevice
from muster.model.node import CPU, MEMORY
from muster.model.wire.attempts import Grant

FAR = 255  # A distance that is not known.
_LAYOUT_BYTES = 256 * 2**20


@dataclass(slots=True, eq=False)
class Zone:
    """A NUMA node, and what is free in it."""

    id: int
    total_memory: int = 0
    memory: int = 0
    cpu_milli: int = 0  # Less its granted cores, and the shares that are confined to it.
    cores: list[Core] = field(default_factory=list)  # Widest first.
    distances: dict[int, int] = field(default_factory=dict)


class Machine:
    """Tracks what is held by CPU id, NUMA id and UUID, so it outlasts a change of hardware."""

    def __init__(self, hardware: Hardware, total: Mapping[str, int]) -> None:
        self._held_cpus: Counter[int] = Counter()  # An orphan's may have been granted again.
        self._held_milli: Counter[int] = Counter()  # Of shares, by NUMA node.
        self._held_memory: Counter[int] = Counter()
        self._held_cards: Counter[str] = Counter()
        self._held_devices: Counter[tuple[str, str]] = Counter()
        self.describe(hardware, total)

    def describe(self, hardware: Hardware, total: Mapping[str, int]) -> None:
        self.hardware = hardware
        self.cards = [gpu for gpu in hardware.gpus if not gpu.problem]
        threads = sum(len(core.cpu_ids) for core in hardware.cores)
        # A node that offers more CPU than it has must still have none left when all cores are gone.
        self.milli_a_thread = max(total.get(CPU, 0) // max(threads, 1), 1000)
        widest = max((len(core.cpu_ids) for core in hardware.cores), default=0)
        self.widest_core_milli = widest * self.milli_a_thread
        self._cores: dict[int, list[Core]] = {}
        for core in sorted(hardware.cores, key=lambda core: (-len(core.cpu_ids), core.cpu_ids)):
            self._cores.setdefault(core.numa_node, []).append(core)
        self._memory = _shared_out(total.get(MEMORY, 0), hardware)
        self.zones = {zone_id: Zone(zone_id) for zone_id in sorted({*self._cores, *self._memory})}
        for node in hardware.numa_nodes:
            self.zones[node.id].distances = dict(node.distances)
        for zone in self.zones.values():
            self._recount(zone)

    def free_milli(self, card: Gpu) -> int:
        return max(WHOLE_CARD - self._held_cards[card.uuid], 0)

    def free_devices(self, resource: str) -> list[NamedDevice] | None:
        """A resource's free named devices, or None if the resource is only counted."""
        units = [unit for unit in self.hardware.devices if unit.resource == resource]
        return [u for u in units if not self._held_devices[resource, u.id]] if units else None

    def cost_of(self, cores: list[Core]) -> int:
        return self.milli_a_thread * sum([len(core.cpu_ids) for core in cores])

    def hold(self, grant: Grant, sign: int) -> None:
        for share in grant.gpus:
            self._held_cards[share.uuid] += sign * share.milli
        for device in grant.devices:
            self._held_devices[device] += sign
        for zone_id, amount in grant.numa_memory:
            self._held_memory[zone_id] += sign * amount
        if grant.share_in is not None:
            self._held_milli[grant.share_in] += sign * grant.cpu_milli
        if sign > 0:
            self._held_cpus.update(grant.cpu_ids)
        elif grant.cpu_ids:
            self._held_cpus -= Counter(grant.cpu_ids)
        if grant.cpu_ids or grant.numa_nodes:
            for zone in self.zones.values():
                self._recount(zone)

    def _recount(self, zone: Zone) -> None:
        cores, held = self._cores.get(zone.id, []), self._held_cpus.keys()
        idle = [core for core in cores if held.isdisjoint(core.cpu_ids)]
        zone.cores = [core for core in idle if core.whole]
        zone.cpu_milli = self.cost_of(idle) - self._held_milli[zone.id]
        zone.total_memory = self._memory.get(zone.id, 0)
        zone.memory = max(zone.total_memory - self._held_memory[zone.id], 0)


class Layout(NamedTuple):
    """What an empty node can take, in a form that nodes of one build share."""

    hardware: Hardware
    cpu_milli: int
    memory_bytes: int
    models: frozenset[str]


@lru_cache(maxsize=256)
def layout_of(hardware: Hardware, cpu_milli: int, memory_bytes: int) -> Layout:
    """A node's layout. Memory is rounded up, since nodes of one build differ a little in it.

    A card that is out of use counts, since it may come back.
    """
    shares = _shared_out(memory_bytes, hardware)
    zones = tuple(
        replace(node, memory_bytes=-(-shares[node.id] // _LAYOUT_BYTES) * _LAYOUT_BYTES)
        for node in hardware.numa_nodes
    )
    cards = tuple(
        replace(gpu, uuid=str(gpu.index), problem="", is_taken=False, device="")
        for gpu in hardware.gpus
    )
    devices = tuple(replace(device, id=str(n)) for n, device in enumerate(hardware.devices))
    rounded = sum(node.memory_bytes for node in zones)
    models = frozenset(gpu.model for gpu in cards)
    return Layout(
        Hardware(zones, hardware.cores, cards, "", devices), cpu_milli, rounded or 2**62, models
    )


def _shared_out(offered: int, hardware: Hardware) -> dict[int, int]:
    """Divides the memory that a node offers among its NUMA nodes, in proportion to their size."""
    real = sum(node.memory_bytes for node in hardware.numa_nodes)
    shares = {node.id: offered * node.memory_bytes // (real or 1) for node in hardware.numa_nodes}
    if shares:
        shares[max(shares, key=shares.__getitem__)] += offered - sum(shares.values())
    return shares
