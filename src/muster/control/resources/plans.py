"""Turns what users ask of volumes, reservations and plug-ins into operations. Changes nothing."""

from collections import Counter

from muster.control.resources.operations import fits_beside_other_reservations, plan_on
from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode
from muster.control.users.access import Caller
from muster.errors import BadInput, Forbidden, NotFound, Refused
from muster.model.node import BUILT_IN, DISK, amount_in_words
from muster.model.records import Operation, Volume
from muster.model.wire.providers import VOLUME_KINDS, Kind
from muster.model.wire.supply import Provider
from muster.model.wording import about_size


def create_volume(
    cluster: Cluster, by: Caller, name: str, size_bytes: int, on: str | None
) -> Operation:
    """By default on an open node: the disk with the largest part of it free."""
    if name in cluster.resources.volumes:
        raise Refused(
            "name_in_use",
            f"there is a volume {name} already, on {cluster.resources.volumes[name].node}",
        )
    nodes = (
        [cluster.nodes.find(on)]
        if on is not None
        else [
            node
            for node in cluster.nodes.values()
            if node.record.scheduling == "open" and not node.unreachable
        ]
    )
    disks = [(n, p) for n in nodes for p in n.record.providers if Kind.CREATE_VOLUME in p.kinds]
    usable = [(n, p, _free_bytes(n, p)) for n, p in disks if not p.problem]
    roomy = [disk for disk in usable if disk[2] >= size_bytes]
    if not roomy:
        why = (
            "no open node has a disk for volumes" if on is None else f"{on} has no disk for volumes"
        )
        if usable:
            most = about_size(max(0, *(free for _, _, free in usable)))
            why = f"it needs {about_size(size_bytes)}, and no disk has more than {most} free"
        elif disks:
            why = f"on {disks[0][0].record.name}, {disks[0][1].problem}"
        raise Refused("no_room", f"cannot create {name}: {why}")
    node, provider, _ = max(
        roomy,
        key=lambda d: (
            d[0].session is not None,
            not d[0].record.offer.taints,
            d[2] / d[1].total[DISK],
        ),
    )
    parameters = {"name": name, "size_bytes": str(size_bytes), "owner": by.user}
    return plan_on(
        cluster, node, provider, Kind.CREATE_VOLUME, by.user, parameters, {DISK: size_bytes}
    )


def grow_volume(cluster: Cluster, by: Caller, name: str, size_bytes: int) -> Operation:
    volume = _own_volume(cluster, by, name)
    node, provider = _idle_place_of(cluster, volume)
    more = size_bytes - volume.size_bytes
    if more < 0:
        raise Refused(
            "cannot_shrink",
            f"{name} has {about_size(volume.size_bytes)} already; --size is its new size",
        )
    if volume.problem:
        raise Refused("volume_not_ready", f"{name} has failed: {volume.problem}")
    if more > (free := max(_free_bytes(node, provider), 0)):
        raise Refused(
            "no_room",
            f"{name} needs {about_size(more)} more, and {about_size(free)} is free on its disk",
        )
    parameters = {"name": name, "size_bytes": str(size_bytes)}
    return plan_on(cluster, node, provider, Kind.GROW_VOLUME, by.user, parameters, {DISK: more})


def delete_volume(cluster: Cluster, by: Caller, name: str, force: bool) -> Operation:
    volume = _own_volume(cluster, by, name)
    if users := users_of(cluster, name):
        raise Refused("volume_in_use", f"{name} is in use by {users[0]}; stop that first")
    node = cluster.nodes.get(volume.node)
    provider = node.provider(volume.provider) if node else None
    if node is None or (force and (provider is None or provider.problem or node.unreachable)):
        what = (volume.node, volume.provider, Kind.DELETE_VOLUME, "", by.user, cluster.now)
        message = "only its record was removed, since its disk is out of reach"
        return Operation("", *what, {"name": name}, state="finished", message=message)
    node, provider = _idle_place_of(cluster, volume)
    return plan_on(cluster, node, provider, Kind.DELETE_VOLUME, by.user, {"name": name}, {})


def reserve(
    cluster: Cluster, by: Caller, name: str, user: str, amounts: dict[str, int]
) -> Operation:
    """It replaces that user's reservation on the node. With no amounts, it removes it."""
    node = cluster.nodes.find(name)
    provider = next((one for one in node.record.providers if Kind.RESERVE in one.kinds), None)
    if provider is None:
        raise Refused("provider_down", f"{name} has not yet told of its resources")
    if any(
        one.kind in provider.kinds and one.parameters.get("user") == user
        for one in node.operations.values()
    ):
        raise Refused("operation_pending", f"a change to {user}'s reservation on {name} is pending")
    if not amounts and user not in node.reservations():
        raise NotFound(f"nothing is reserved for {user} on {name}")
    if len(node.reservations()) >= 100 and user not in node.reservations():
        raise Refused("no_room", "a node can have reservations for at most 100 users")
    kind = Kind.RESERVE if amounts else Kind.UNRESERVE
    operation = plan_on(cluster, node, provider, kind, by.user, {"user": user}, amounts)
    if not fits_beside_other_reservations(node, operation):
        left = Counter(node.record.offer.total)
        for other, held in node.reservations().items():
            left.subtract(held if other != user else {})
        short = next(resource for resource, amount in amounts.items() if amount > left[resource])
        words = f"{amount_in_words(short, max(left[short], 0))} {short}"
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
    """One of a plug-in's own kinds."""
    node = cluster.nodes.find(name)
    provider = node.provider(provider_name)
    if provider is None:
        known = ", ".join(one.name for one in node.record.providers)
        raise NotFound(f"{name} has no provider {provider_name}; it has {known}")
    own = [one for one in provider.kinds if one not in tuple(Kind)]
    if kind not in own and (not provider.problem or kind in tuple(Kind)):
        raise BadInput(
            f"{provider_name} has no kind {kind} of its own; it has {', '.join(own) or 'none'}"
        )
    table = cluster.engine.table
    for resource, amount in holds.items():
        if resource in BUILT_IN or resource not in provider.total:
            raise BadInput(f"holds: {resource} is not one of {provider_name}'s own resources")
        free = table.free.get(resource, table.zeros)[table.rows[name]]
        if not provider.problem and amount > free:
            raise Refused("no_room", f"{name} does not have {amount:,} {resource} free")
    return plan_on(cluster, node, provider, kind, by.user, parameters, holds)


def users_of(cluster: Cluster, volume: str) -> list[str]:
    """The jobs that hold it, or may yet."""
    return [
        job.record.name
        for job in cluster.jobs.volume_users.values()
        if volume in job.volume_names()
    ]


def _own_volume(cluster: Cluster, by: Caller, name: str) -> Volume:
    volume = cluster.resources.find_volume(name)
    if not by.admin and volume.owner != by.user:
        raise Forbidden(f"{name} belongs to {volume.owner}; only they or an admin can change it")
    return volume


def _idle_place_of(cluster: Cluster, volume: Volume) -> tuple[LiveNode, Provider]:
    node = cluster.nodes.get(volume.node)
    provider = node.provider(volume.provider) if node else None
    if node is None or provider is None or provider.problem:
        raise Refused(
            "provider_down",
            f"the disk of {volume.name} is out of reach: {volume.problem or 'it is not made'}. "
            "`muster volume delete --force` would remove only its record.",
        )
    for one in node.operations.values():
        if one.kind in VOLUME_KINDS and one.parameters.get("name") == volume.name:
            raise Refused("operation_pending", f"{volume.name} has an operation pending, {one.id}")
    return node, provider


def _free_bytes(node: LiveNode, provider: Provider) -> int:
    return provider.total.get(DISK, 0) - node.booked(provider.name)[DISK]
