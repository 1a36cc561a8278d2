"""Sums providers' states into a node's one total, and gives a job what its grant comes with."""

from collections import Counter

from msgspec.structs import replace

from muster.model.hardware import Hardware, NamedDevice
from muster.model.node import BUILT_IN, CPU, DISK, MEMORY, Offer, check_offer, hardware_total
from muster.model.spec import variable_for
from muster.model.wire.attempts import Grant
from muster.model.wire.providers import Device, Resource, State

_MOST_PLACED_UNITS = 1024


def sum_up(base: Offer, states: list[State]) -> Offer:
    """Adds the providers' states to `base`. Raises ValueError if they do not go together."""
    parts = [state.hardware for state in states if state.hardware]
    resources = [resource for state in states for resource in state.resources]
    named = [NamedDevice(r.name, d.id, d.numa_node) for r in resources for d in _devices(r)]
    if len({(device.resource, device.id) for device in named}) < len(named):
        raise ValueError("two devices of one resource have the same id")
    counted = {resource.name for resource in resources if resource.count and not _devices(resource)}
    if mixed := counted & {device.resource for device in named}:
        raise ValueError(f"{min(mixed)} is offered both as a count and as devices")
    hardware = Hardware(
        tuple(node for part in parts for node in part.numa_nodes),
        tuple(core for part in parts for core in part.cores),
        tuple(gpu for part in parts for gpu in part.gpus),
        "; ".join(part.problem for part in parts if part.problem),
        tuple(named),
        any(part.is_renumbered for part in parts),
    )
    total = Counter({CPU: 0, MEMORY: 0} | dict.fromkeys(hardware_total(hardware), 0))
    for state in states:
        total.update(amounts_of(state))
    if max(total.values()) > 2**53:
        raise ValueError("an amount is above 2**53")
    offer = replace(base, total=dict(total), hardware=hardware)
    check_offer(offer)
    return offer


def amounts_of(state: State, *, is_plug_in: bool = False) -> dict[str, int]:
    amounts: Counter[str] = Counter()
    for resource in state.resources:
        amounts[resource.name] += len(resource.devices) or resource.count
    if is_plug_in and (taken := amounts.keys() & (BUILT_IN - {DISK})):
        raise ValueError(f"a plug-in cannot offer {min(taken)}")
    if is_plug_in and any(r.name == DISK and _devices(r) for r in state.resources):
        raise ValueError("disk must be given as a number of bytes")
    if is_plug_in and (state.hardware or state.reservations):
        raise ValueError("a plug-in cannot report hardware or reservations")
    found = hardware_total(state.hardware) if state.hardware else {}
    return dict(amounts) | {name: amount for name, amount in found.items() if amount}


def environment_for(grant: Grant, states: list[State]) -> dict[str, str]:
    """The variables for a grant's custom resources. Commas join several devices' values."""
    env = {variable_for("RESOURCE", name): str(amount) for name, amount in grant.custom.items()}
    joined: dict[str, list[str]] = {}
    for resource in (r for state in states for r in state.resources if r.name in grant.custom):
        granted = [d for d in resource.devices if (resource.name, d.id) in grant.devices]
        by_id = {device.id for device in _devices(resource)}
        if not by_id or any(r == resource.name and i in by_id for r, i in grant.devices):
            env |= resource.env
        for device in granted:
            own_id = {variable_for("RESOURCE", resource.name): device.id}
            for name, value in (device.env | own_id).items():
                joined.setdefault(name, []).append(value)
    return env | {name: ",".join(values) for name, values in joined.items()}


def _devices(resource: Resource) -> list[Device]:
    """A resource's devices. A count that lies in one NUMA node becomes so many devices there."""
    zone = resource.numa_node
    if resource.devices or zone is None:
        return [
            device if device.numa_node is not None else replace(device, numa_node=zone)
            for device in resource.devices
        ]
    if resource.count > _MOST_PLACED_UNITS:
        raise ValueError(f"a count with a NUMA node can be at most {_MOST_PLACED_UNITS}")
    return [Device(f"{zone}.{number}", zone) for number in range(resource.count)]
