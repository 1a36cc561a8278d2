"""Turns what users ask of volumes, reservations and plug-ins into operations. Changes nothing."""

from msgspec.structs import replace

from muster.control.resources.operations import plan_on
from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode
from muster.control.users import quotas
from muster.control.users.access import Caller
from muster.errors import BadInput, Forbidden, NotFound, Refused
from muster.model.node import BUILT_IN, DISK, amount_in_words
from muster.model.records import Operation, Volume
from muster.model.wire.providers import Kind
from muster.model.wire.supply import Provider
from muster.model.wording import about_size


def create_volume(
    cluster: Cluster, by: Caller, name: str, size_bytes: int, on: str | None
) -> Operation:
    """Plans a volume on the node `on`, or else on the emptiest disk of an open node."""
    if existing := cluster.resources.volumes.get(name):
        raise Refused("name_in_use", f"there is a volume {name} already, on {existing.node}")
    cluster.check_room()
    quotas.check_disk(cluster, by.user, size_bytes)
    nodes = [n for n in cluster.nodes.values() if not n.record.closed_by]
    nodes = [n for n in nodes if not n.unreachable] if on is None else [cluster.nodes.find(on)]
    disks = [(n, p) for n in nodes for p in n.record.providers if Kind.CREATE_VOLUME in p.kinds]
    usable = [(n, p, _free_bytes(n, p)) for n, p in disks if not p.problem]
    roomy = [disk for disk in usable if disk[2] >= size_bytes]
    if not roomy:
        why = (
            "no node that takes new work has a disk for volumes"
            if on is None
            else f"{on} has no disk"
        )
        why += " for volumes"
        if usable:
            most = about_size(max(0, *(free for _, _, free in usable)))
            why = f"it needs {about_size(size_bytes)}, and no disk has more than {most} free"
        elif disks:
            why = f"on {disks[0][0].record.name}, {disks[0][1].problem}"
        raise Refused("no_room", f"cannot create {name}: {why}")
    node, provider, _ = max(roomy, key=lambda disk: _merit(*disk))
    parameters = {"name": name, "size_bytes": str(size_bytes), "owner": by.user}
    holds = {DISK: size_bytes}
    return plan_on(cluster, node, provider, Kind.CREATE_VOLUME, by.user, parameters, holds)


def grow_volume(cluster: Cluster, by: Caller, name: str, size_bytes: int) -> Operation:
    volume = _own_volume(cluster, by, name)
    node, provider = _idle_place_of(cluster, volume)
    more = size_bytes - volume.size_bytes
    if more < 0:
        words = f"{name} has {about_size(volume.size_bytes)} already; --size is its new size"
        raise Refused("cannot_shrink", words)
    if volume.problem:
        raise Refused("volume_not_ready", f"{name} has failed: {volume.problem}")
    quotas.check_disk(cluster, volume.owner, more)
    if more > (free := max(_free_bytes(node, provider), 0)):
        words = f"{name} needs {about_size(more)} more, and {about_size(free)} is free on its disk"
        raise Refused("no_room", words)
    parameters = {"name": name, "size_bytes": str(size_bytes)}
    return plan_on(cluster, node, provider, Kind.GROW_VOLUME, by.user, parameters, {DISK: more})


def delete_volume(cluster: Cluster, by: Caller, name: str, force: bool) -> Operation:
    volume = _own_volume(cluster, by, name)
    if users := users_of(cluster, name):
        raise Refused("volume_in_use", f"{name} is in use by {users[0]}; stop that first")
    node = cluster.nodes.get(volume.node)
    provider = node.provider(volume.provider) if node else None
    if node is None or (force and (provider is None or provider.problem or node.unreachable)):
        kind = Kind.DELETE_VOLUME
        done = Operation("", volume.node, volume.provider, kind, "", by.user, cluster.now)
        message = "only its record was removed, since its disk is out of reach"
        return replace(done, parameters={"name": name}, state="finished", message=message)
    node, provider = _idle_place_of(cluster, volume)
    return plan_on(cluster, node, provider, Kind.DELETE_VOLUME, by.user, {"name": name}, {})


def reserve(
    cluster: Cluster, by: Caller, name: str, user: str, amounts: dict[str, int]
) -> Operation:
    """Plans to replace a user's reservation on a node, or with no amounts to remove it."""
    node = cluster.nodes.find(name)
    provider = next((p for p in node.record.providers if Kind.RESERVE in p.kinds), None)
    if provider is None:
        raise Refused("provider_down", f"{name} has not yet reported its resources")
    pending = node.operations.values()
    if any(op.kind in provider.kinds and op.parameters.get("user") == user for op in pending):
        raise Refused("operation_pending", f"a change to {user}'s reservation on {name} is pending")
    if not amounts and user not in node.reservations():
        raise NotFound(f"nothing is reserved for {user} on {name}")
    if len(node.reservations()) >= 100 and user not in node.reservations():
        raise Refused("no_room", "a node can have reservations for at most 100 users")
    kind = Kind.RESERVE if amounts else Kind.UNRESERVE
    operation = plan_on(cluster, node, provider, kind, by.user, {"user": user}, amounts)
    left = node.unreserved(but_for=user)
    for resource, amount in amounts.items():
        if amount > left[resource]:
            words = f"{amount_in_words(resource, max(left[resource], 0))} {resource}"
            raise Refused("no_room", f"{name} has only {words} that is not reserved for others")
    return operation


def operate(
    cluster: Cluster,
    by: Caller,
    name: str,
    provider_name: str,
    kind: str,
    parameters: dict[str, str],
    holds: dict[str, int],
) -> Operation:
    """Plans an operation of a kind that a plug-in defines for itself."""
    node = cluster.nodes.find(name)
    provider = node.provider(provider_name)
    if provider is None:
        known = ", ".join(p.name for p in node.record.providers)
        raise NotFound(f"{name} has no provider {provider_name}; it has {known}")
    own = [offered for offered in provider.kinds if offered not in tuple(Kind)]
    if kind not in own and (not provider.problem or kind in tuple(Kind)):
        known = ", ".join(own) or "none"
        raise BadInput(f"{provider_name} has no kind {kind} of its own; it has {known}")
    table = cluster.engine.table
    for resource, amount in holds.items():
        if resource in BUILT_IN or resource not in provider.total:
            raise BadInput(f"holds: {resource} is not one of {provider_name}'s own resources")
        free = table.free.get(resource, table.zeros)[table.rows[name]]
        if not provider.problem and amount > free:
            raise Refused("no_room", f"{name} does not have {amount:,} {resource} free")
    return plan_on(cluster, node, provider, kind, by.user, parameters, holds)


def users_of(cluster: Cluster, volume: str) -> list[str]:
    """The names of the jobs that use a volume, or may yet ask for it."""
    jobs = cluster.jobs.volume_users.values()
    return [job.record.name for job in jobs if volume in job.volume_names()]


def _own_volume(cluster: Cluster, by: Caller, name: str) -> Volume:
    volume = cluster.resources.find_volume(name)
    if not by.admin and volume.owner != by.user:
        raise Forbidden(f"{name} belongs to {volume.owner}; only they or an admin can change it")
    return volume


def _idle_place_of(cluster: Cluster, volume: Volume) -> tuple[LiveNode, Provider]:
    """A volume's node and disk. Refuses if the disk is away or the volume is being changed."""
    node = cluster.nodes.get(volume.node)
    provider = node.provider(volume.provider) if node else None
    if node is None or provider is None or provider.problem:
        raise Refused(
            "provider_down",
            f"the disk of {volume.name} is out of reach: {volume.problem or 'not yet made'}. "
            "`muster volume delete --force` would remove only its record.",
        )
    if busy := node.operations_on(volume.name):
        raise Refused("operation_pending", f"{volume.name} has an operation pending, {busy[0].id}")
    return node, provider


def _free_bytes(node: LiveNode, provider: Provider) -> int:
    return provider.total.get(DISK, 0) - node.booked(provider.name)[DISK]


def _merit(node: LiveNode, disk: Provider, free_bytes: int) -> tuple[bool, bool, float]:
    return node.session is not None, not node.record.offer.taints, free_bytes / disk.total[DISK]
