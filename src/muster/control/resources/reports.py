"""Makes the record agree with what a node's providers report.

A report is the node's whole *supply*: for each provider, a *share* with its resources, volumes and
operations. An operation that it lists as ended is ended here and acknowledged, one that it omits is
dropped unless the order is still on its way, and one that we do not know is adopted. So is an
unknown volume, but names are unique in the cluster: a second of one name is *hidden*, and only
takes up space, until the first has gone.
"""

from msgspec.structs import replace

from muster.control.resources import operations
from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode, Session
from muster.control.state.node_sync import show_scheduler
from muster.model.records import Operation, Volume
from muster.model.wire.providers import VOLUME_KINDS, OperationState, VolumeState
from muster.model.wire.supply import Provider, Share, Supply


def take_in(
    cluster: Cluster, node: LiveNode, session: Session, supply: Supply, revision: int
) -> None:
    providers = [_with_what_was_known(node, share.provider) for share in supply.shares]
    if (supply.offer, providers) != (node.record.offer, node.record.providers):
        _tell_of_problems(cluster, node, providers)
        node.record.offer, node.record.providers = supply.offer, providers
        cluster.nodes.save(node)
    for user in node.reservations():
        cluster.resources.note_reserver(user)
    listed = {status.id for share in supply.shares for status in share.operations}
    for share in supply.shares:
        for status in share.operations:
            _reconcile_operation(cluster, node, session, share, status)
    for operation in list(node.operations.values()):
        in_flight = session.operations_ordered.get(operation.id, 0) > revision
        if operation.id not in listed and not in_flight:
            words = f"{node.record.name} has no record of it"
            operations.end(cluster, operation, "dropped", "not_listed", words)
    _reconcile_volumes(cluster, node, supply.shares)
    show_scheduler(cluster, node, "reported")


def lose_node(cluster: Cluster, node: LiveNode) -> None:
    """Ends the operations of a node that is being forgotten, and marks its volumes as failed."""
    words = f"{node.record.name} was forgotten"
    for operation in list(node.operations.values()):
        operations.end(cluster, operation, "gone", "node_forgotten", words)
    cluster.resources.hiding_volumes.pop(node.record.name, None)
    for volume in list(node.volumes.values()):
        cluster.resources.save_volume(replace(volume, problem=words))


def _with_what_was_known(node: LiveNode, provider: Provider) -> Provider:
    """Keeps the last account of a provider that has yet to answer, so its reservations stand."""
    before = node.provider(provider.name)
    if before and provider.problem and not (provider.version or provider.total):
        return replace(before, problem=provider.problem)
    return provider


def _tell_of_problems(cluster: Cluster, node: LiveNode, providers: list[Provider]) -> None:
    name = node.record.name
    for provider in providers:
        before = node.provider(provider.name)
        if provider.problem and not (before and before.problem):
            words = f"{provider.name} on {name}: {provider.problem}"
            cluster.events.of_node(name, "provider_lost", "provider_down", words)
        elif before and before.problem and not provider.problem:
            words = f"{provider.name} on {name} is back"
            cluster.events.of_node(name, "provider_back", "subscribed", words)


def _reconcile_operation(
    cluster: Cluster, node: LiveNode, session: Session, share: Share, status: OperationState
) -> None:
    known, provider = operations.lookup(cluster, status.id), share.provider
    if known is None:
        # As after a store was put back from a copy. It has no owner, and is never planned again.
        home, version = node.record.name, provider.version
        known = Operation(status.id, home, provider.name, status.kind, version, "", cluster.now)
        known.parameters, known.holds, known.was_listed = status.parameters, status.holds, True
        operations.track(cluster, known)
    is_pending = node.operations.get(status.id) is known
    if is_pending and known.provider != provider.name:
        return  # Another provider's. Its id is acknowledged when that one has ended it.
    if is_pending and status.state != "pending":
        operations.end(cluster, known, status.state, status.reason, status.message)
    elif is_pending and not known.was_listed and status.id in share.listed:
        known.was_listed = True
        operations.track(cluster, known)
    if status.state != "pending" or not is_pending:
        cluster.batch.draft_for(session).acknowledge.append(status.id)


def uncover_volumes(cluster: Cluster) -> None:
    """Adopts each hidden volume whose namesake has been deleted, or lost with its node."""
    for node in list(cluster.resources.hiding_volumes.values()):
        if any(_may_have_name(cluster, node, disk, v.name) for disk, v in node.hidden_volumes):
            _reconcile_volumes(cluster, node, node.shares)
            show_scheduler(cluster, node, "reported")


def _reconcile_volumes(cluster: Cluster, node: LiveNode, shares: tuple[Share, ...]) -> None:
    """Records the node's volumes as reported, except those that a pending operation will settle."""
    resources, home, pending = cluster.resources, node.record.name, node.operations.values()
    busy = {op.parameters.get("name") for op in pending if op.kind in VOLUME_KINDS and op.owner}
    found: dict[str, tuple[str, VolumeState]] = {}
    node.hidden_volumes = []
    for disk, state in ((share.provider.name, v) for share in shares for v in share.volumes):
        if state.name not in found and _may_have_name(cluster, node, disk, state.name):
            found[state.name] = (disk, state)
        else:
            node.hidden_volumes.append((disk, state))
    node.shares = shares if node.hidden_volumes else ()
    resources.hiding_volumes.pop(home, None)
    if node.hidden_volumes:
        resources.hiding_volumes[home] = node
    for name, (disk, state) in found.items():
        if name in busy:
            continue
        volume = resources.volumes.get(name)
        if volume is None or volume.node != home:
            words = f"the volume {name} was found on {home}"
            cluster.events.of_node(home, "volume_found", "roll_call", words)
        owner, since = (volume.owner, volume.created_at) if volume else (state.owner, cluster.now)
        reported = Volume(name, home, disk, state.size_bytes, owner, since, made=True)
        reported = replace(reported, problem=state.problem, path=state.path)
        if reported != volume:
            resources.save_volume(reported)
            if volume and (old := cluster.nodes.get(volume.node)) and old is not node:
                show_scheduler(cluster, old, "reported")
    for volume in [v for v in node.volumes.values() if v.name not in found and v.name not in busy]:
        problem = f"{home} no longer has the disk {volume.provider}"
        if provider := node.provider(volume.provider):
            problem = provider.problem or "it is no longer on its disk"
        if volume.problem != problem:
            resources.save_volume(replace(volume, problem=problem))


def _may_have_name(cluster: Cluster, node: LiveNode, disk: str, name: str) -> bool:
    """Whether a volume's name is free, is this disk's, or has moved here with the disk."""
    volume = cluster.resources.volumes.get(name)
    if volume is None or (volume.node, volume.provider) == (node.record.name, disk):
        return True
    pending = old.operations.values() if (old := cluster.nodes.get(volume.node)) else ()
    is_idle = not any(op.parameters.get("name") == name for op in pending)
    return volume.provider == disk and bool(volume.problem) and is_idle
