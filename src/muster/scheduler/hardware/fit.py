"""The exact fit on one node: which cores, which NUMA nodes' memory, and which cards.

It succeeds whenever any fit exists. Among the fits it looks for the fewest NUMA nodes, exactly
while there are few combinations and greedily beyond that, so its cost is bounded. A *zone* is
a NUMA node. A *share* is CPU that is not pinned; pinned cores must leave room for a zone's shares.
"""

from collections import Counter
from collections.abc import Mapping
from itertools import combinations
from math import comb, inf

from msgspec.structs import replace

from muster.model.hardware import Core, Gpu, NamedDevice, is_model
from muster.model.node import CPU, MEMORY, REVOCABLE
from muster.model.request import Shape
from muster.model.wire.attempts import GpuShare, Grant
from muster.scheduler.hardware.cards import choose_cards, links_in
from muster.scheduler.hardware.machine import FAR, Machine, Zone

NOT_IN_ONE_NODE = "enough in total, but not within one NUMA node (see `numa: single`)"
SHARES_WOULD_NOT_FIT = "too few `cores` to pin without taking `cpu` from running jobs"
_MOST_COMBINATIONS = 40


def fit(
    machine: Machine, shape: Shape, free_cpu: int, card_loss: Mapping[str, float]
) -> Grant | str:
    """Returns a grant, or why there is none. The caller has checked the node's totals."""
    amounts = dict(shape.amounts)
    custom = {name: amounts[name] for name in shape.custom}
    devices = {name: free for name in custom if (free := machine.free_devices(name)) is not None}
    if short := [name for name, free in devices.items() if len(free) < custom[name]]:
        return f"too few {short[0]} devices free"
    grant = _Search(machine, shape, free_cpu, card_loss, devices).run()
    if isinstance(grant, str) or not (custom or REVOCABLE in amounts):
        return grant
    granted = {share.uuid for share in grant.gpus}
    home = {grant.share_in, *(card.numa_node for card in machine.cards if card.uuid in granted)}
    home |= {core.numa_node for core in machine.hardware.cores if core.cpu_ids[0] in grant.cpu_ids}

    def distance(device: NamedDevice) -> tuple[bool, bool]:
        zone = device.numa_node
        return zone not in home and zone in machine.zones, zone is None

    nearest = {name: sorted(free, key=distance)[: custom[name]] for name, free in devices.items()}
    chosen = tuple((name, device.id) for name, some in nearest.items() for device in some)
    return replace(grant, custom=custom, devices=chosen, revocable_milli=amounts.get(REVOCABLE, 0))


class _Search:
    def __init__(
        self,
        machine: Machine,
        shape: Shape,
        free_cpu: int,
        card_loss: Mapping[str, float],
        devices: Mapping[str, list[NamedDevice]],
    ) -> None:
        amounts = dict(shape.amounts)
        self._devices = [(amounts[name], free) for name, free in devices.items()]
        self._machine, self._shape, self._free_cpu, self._loss = machine, shape, free_cpu, card_loss
        self._cpu, self._memory = amounts.get(CPU, 0), amounts.get(MEMORY, 0)
        self._bound_memory = 0 if shape.numa == "any" else self._memory
        self._zones = list(machine.zones.values())
        self._cards = [
            card
            for card in (machine.cards if shape.gpus else ())
            if machine.free_milli(card) >= shape.gpu_milli
            and card_loss.get(card.uuid) != inf  # It is reserved for another user.
            and is_model(card.model, shape.gpu_models)
        ]

    def run(self) -> Grant | str:
        shape = self._shape
        if len(self._cards) < shape.gpus:
            models = sorted({card.model for card in self._machine.cards})
            if any(is_model(model, shape.gpu_models) for model in models):
                kind = f" of model {' or '.join(shape.gpu_models)}" if shape.gpu_models else ""
                return f"too few free GPUs{kind}"
            return f"no `gpu_model` {' or '.join(shape.gpu_models)} (only {', '.join(models)})"
        if not shape.cores and shape.numa != "single":
            return Grant(self._cpu, self._memory, gpus=self._shares(self._choose(self._cards)))
        if grant := self._in_one_zone():
            return grant
        room = {zone: len(self._affordable(zone)) for zone in self._zones}
        ample = self._free_cpu >= shape.cores * self._machine.widest_core_milli
        if sum(room.values()) < shape.cores or not (ample or self._lightest(self._zones)):
            enough = sum(len(zone.cores) for zone in self._zones) >= shape.cores
            return SHARES_WOULD_NOT_FIT if enough else "too few whole `cores`"
        if shape.numa == "single":
            return NOT_IN_ONE_NODE
        return self._across_zones(room)

    def _in_one_zone(self) -> Grant | None:
        """Fits it in the fullest zone that will do, so that the others stay whole."""
        shape, options = self._shape, []
        for zone in self._zones:
            if len(zone.cores) < shape.cores or zone.memory < self._bound_memory:
                continue
            if self._devices and not self._has_devices_near(zone):
                continue
            if shape.numa == "single":
                if not zone.total_memory:
                    continue
                near = [card for card in self._cards if card.numa_node in (zone.id, None)]
            else:
                near = [card for card in self._cards if self._zone_of(card) in (zone, None)]
            if len(near) >= shape.gpus and zone.cpu_milli >= self._cpu:
                cards = self._choose(near)
                loss = sum([self._loss.get(card.uuid, 0) for card in cards])
                # A job that asks for no memory is bound here all the same, and will use some.
                starved = not self._memory and zone.memory <= zone.total_memory // 4
                # Work with no card keeps away from the cores that idle cards will want.
                idle_cards = 0 if cards else self._idle_cards(zone)
                rank = (-links_in(cards), starved, loss, idle_cards, zone.cpu_milli)
                options.append((rank, zone.id, cards))
        for _, zone_id, cards in sorted(options):
            zone = self._machine.zones[zone_id]
            cores = self._closest_cores(zone, shape.cores)
            if self._machine.cost_of(cores) > self._free_cpu:
                cores = self._lightest([zone])
            if len(cores) == shape.cores:
                return self._grant([zone], cores, cards)
        return None

    def _has_devices_near(self, zone: Zone) -> bool:
        zones = self._machine.zones
        return all(
            sum(device.numa_node == zone.id or device.numa_node not in zones for device in free)
            >= count
            for count, free in self._devices
        )

    def _across_zones(self, room: dict[Zone, int]) -> Grant | str:
        zones = self._fewest_zones([], room)
        cards = self._cards_beside(zones or [], room)
        cards_in = Counter(filter(None, map(self._zone_of, cards)))
        if zones and not cards_in.keys() <= set(zones):
            zones = self._fewest_zones(list(cards_in), room)
        if zones is None:
            return "too little memory free in its NUMA nodes"
        counts = dict.fromkeys(zones, 0)
        left = self._shape.cores
        # Beside the cards first, in proportion to them, and then where most are free.
        cards_left = cards_in.total()
        for zone in sorted(cards_in, key=lambda zone: room[zone] / cards_in[zone]):
            counts[zone] = min(max(left * cards_in[zone] // cards_left, 1), room[zone], left)
            left, cards_left = left - counts[zone], cards_left - cards_in[zone]
        for zone in sorted(zones, key=lambda zone: (zone not in cards_in, -room[zone])):
            more = min(left, room[zone] - counts[zone])
            counts[zone], left = counts[zone] + more, left - more
        cores = [core for zone, n in counts.items() for core in self._closest_cores(zone, n)]
        if self._machine.cost_of(cores) > self._free_cpu:
            cores = self._lightest(self._zones)
            zones = list(
                dict.fromkeys([*(self._machine.zones[c.numa_node] for c in cores), *zones])
            )
        return self._grant(zones, cores, cards)

    def _cards_beside(self, zones: list[Zone], room: dict[Zone, int]) -> list[Gpu]:
        """Chooses cards in `zones`, or else in any zone with a free core, or else anywhere."""
        for wanted in (zones, self._zones):
            places = {None, *(zone for zone in wanted if room[zone])}
            near = [card for card in self._cards if self._zone_of(card) in places]
            if len(near) >= self._shape.gpus:
                return self._choose(near)
        return self._choose(self._cards)

    def _fewest_zones(self, required: list[Zone], room: dict[Zone, int]) -> list[Zone] | None:
        cores = self._shape.cores - sum(room[zone] for zone in required)
        memory = self._bound_memory - sum(zone.memory for zone in required)
        others = [z for z in self._zones if z not in required and (room[z] or z.memory)]
        most_cores, most_memory = max(room.values()), max([zone.memory for zone in self._zones])
        for size in range(len(others) + 1):
            if comb(len(others), size) > _MOST_COMBINATIONS:
                break
            if size * most_cores < cores or size * most_memory < memory:
                continue
            enough = [
                [*required, *group]
                for group in combinations(others, size)
                if sum([room[z] for z in group]) >= cores
                and sum([z.memory for z in group]) >= memory
            ]
            if enough:
                return min(enough, key=lambda group: sum([_distance(z, group) for z in group]))
        return _greedily(list(required), others, room, cores, memory)

    def _closest_cores(self, zone: Zone, count: int) -> list[Core]:
        """Chooses cores in the fewest L3 groups: the tightest that will do, or the largest."""
        if count == len(zone.cores) and self._machine.cost_of(zone.cores) <= zone.cpu_milli:
            return zone.cores
        groups: dict[int, list[Core]] = {}
        for core in zone.cores if count else ():
            groups.setdefault(core.l3, []).append(core)
        ordered, chosen = sorted(groups.values(), key=len), list[Core]()
        while left := count - len(chosen):
            group = next((group for group in ordered if len(group) >= left), ordered[-1])
            ordered.remove(group)
            chosen += group[:left]
        if self._machine.cost_of(chosen) > zone.cpu_milli:
            return self._affordable(zone)[:count]
        return chosen

    def _affordable(self, zone: Zone) -> list[Core]:
        """The zone's cores that can be pinned with room left for its shares, narrowest first."""
        cores, left = zone.cores[::-1], zone.cpu_milli
        if not cores or len(cores) * self._machine.cost_of(cores[-1:]) <= left:
            return cores
        return [core for core in cores if (left := left - self._machine.cost_of([core])) >= 0]

    def _lightest(self, zones: list[Zone]) -> list[Core]:
        """The cores that take least from the node's shares. If these do not fit, none do."""
        cores = [core for zone in zones for core in self._affordable(zone)]
        cores = sorted(cores, key=lambda core: len(core.cpu_ids))[: self._shape.cores]
        fits = len(cores) == self._shape.cores and self._machine.cost_of(cores) <= self._free_cpu
        return cores if fits else []

    def _grant(self, zones: list[Zone], cores: list[Core], cards: list[Gpu]) -> Grant:
        cores_in = Counter(core.numa_node for core in cores)
        memory = {
            zone: min(self._bound_memory * cores_in[zone.id] // max(len(cores), 1), zone.memory)
            for zone in zones
        }
        left = self._bound_memory - sum(memory.values())
        for zone in zones:
            more = min(left, zone.memory - memory[zone])
            memory[zone], left = memory[zone] + more, left - more
        homes = {self._memory_for(z) for z in zones if memory[z] or cores_in[z.id] or not cores}
        return Grant(
            cpu_milli=self._machine.cost_of(cores) or self._cpu,
            memory_bytes=self._memory,
            cpu_ids=tuple(sorted(cpu for core in cores for cpu in core.cpu_ids)),
            share_in=None if cores else zones[0].id,
            numa_nodes=() if self._shape.numa == "any" else tuple(sorted(homes)),
            numa_memory=tuple((zone.id, amount) for zone, amount in memory.items() if amount),
            gpus=self._shares(cards),
        )

    def _memory_for(self, zone: Zone) -> int:
        """The zone whose memory these cores use: their own, or the nearest that has any."""
        if zone.total_memory:
            return zone.id
        having = [other for other in self._zones if other.total_memory] or [zone]
        return min(having, key=lambda other: other.distances.get(zone.id, FAR)).id

    def _choose(self, cards: list[Gpu]) -> list[Gpu]:
        return choose_cards(cards, self._shape.gpus, self._loss) if self._shape.gpus else []

    def _shares(self, cards: list[Gpu]) -> tuple[GpuShare, ...]:
        return tuple(GpuShare(card.index, card.uuid, self._shape.gpu_milli) for card in cards)

    def _zone_of(self, card: Gpu) -> Zone | None:
        """The card's zone, or None if it is equally far from all of them."""
        return None if card.numa_node is None else self._machine.zones.get(card.numa_node)

    def _idle_cards(self, zone: Zone) -> int:
        cards = [card for card in self._machine.cards if card.numa_node == zone.id]
        return sum(map(self._machine.free_milli, cards))


def _greedily(
    chosen: list[Zone], others: list[Zone], room: dict[Zone, int], cores: int, memory: int
) -> list[Zone] | None:
    """Adds the zones that cover most of what is missing, and of equals the nearest.

    Their order changes little until either amount is nearly met, so only then are they re-sorted.
    """
    while cores > 0 or memory > 0:
        if not others:
            return None
        per_core, per_byte = (1 / missing if missing > 0 else 0 for missing in (cores, memory))
        cover = [min(room[z] * per_core, 1) + min(z.memory * per_byte, 1) for z in others]
        away = (chosen or [others[cover.index(max(cover))]])[0].distances
        ranks = [(c, -away.get(z.id, FAR), -z.id, z) for c, z in zip(cover, others, strict=True)]
        others = [rank[-1] for rank in sorted(ranks)]
        while True:
            chosen.append(best := others.pop())
            cores, memory = cores - room[best], memory - best.memory
            nearly = (per_core and cores <= room[best]) or (per_byte and memory <= best.memory)
            if nearly or not others:
                break
    return chosen


def _distance(zone: Zone, others: list[Zone]) -> int:
    return sum([other.distances.get(zone.id, FAR) for other in others if other is not zone])
