"""Takes in what a node's providers have and are doing, and makes the record agree with it."""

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
            _reconcile(cluster, node, session, share, status)
    for operation in list(node.operations.values()):
        in_flight = session.operations_ordered.get(operation.id, 0) > revision
        if operation.id not in listed and not in_flight:
            words = f"{node.record.name} has no record of it"
            operations.end(cluster, operation, "dropped", "not_listed", words)
    _reconcile_volumes(cluster, node, supply.shares)
    show_scheduler(cluster, node, "reported")


def lose_node(cluster: Cluster, node: LiveNode) -> None:
    """It is being forgotten."""
    words = f"{node.record.name} was forgotten"
    for operation in list(node.operations.values()):
        operations.end(cluster, operation, "gone", "node_forgotten", words)
    cluster.resources.hiding_volumes.pop(node.record.name, None)
    for volume in list(node.volumes.values()):
        cluster.resources.save_volume(replace(volume, problem=words))


def _with_what_was_known(node: LiveNode, provider: Provider) -> Provider:
    """Reservations hold though their keeper has not been heard since the agent started."""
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
            cluster.events.of_node(
                name, "provider_back", "subscribed", f"{provider.name} on {name} is back"
            )


def _reconcile(
    cluster: Cluster, node: LiveNode, session: Session, share: Share, status: OperationState
) -> None:
    known, provider = operations.lookup(cluster, status.id), share.provider
    if known is None:
        # As after a store was put back from a copy. It has no owner, and is never planned again.
        what = (node.record.name, provider.name, status.kind, provider.version, "", cluster.now)
        known = Operation(status.id, *what, status.parameters, status.holds, was_listed=True)
        operations.track(cluster, known)
    is_pending = node.operations.get(status.id) is known
    if is_pending and known.provider != provider.name:
        return  # Not this one's to end. Its id is acknowledged when the real one has ended.
    if is_pending and status.state != "pending":
        operations.end(cluster, known, status.state, status.reason, status.message)
    elif is_pending and not known.was_listed and status.id in share.listed:
        known.was_listed = True
        operations.track(cluster, known)
    if status.state != "pending" or not is_pending:
        cluster.batch.draft_for(session).acknowledge.append(status.id)


def uncover_volumes(cluster: Cluster) -> None:
    """The volume that hid one may have been deleted, or lost with its node."""
    for node in list(cluster.resources.hiding_volumes.values()):
        if any(
            _is_its_to_claim(cluster, node, where, one.name) for where, one in node.hidden_volumes
        ):
            _reconcile_volumes(cluster, node, node.shares)
            show_scheduler(cluster, node, "reported")


def _reconcile_volumes(cluster: Cluster, node: LiveNode, shares: tuple[Share, ...]) -> None:
    """A volume with an operation pending is that operation's to settle."""
    busy = {
        one.parameters.get("name")
        for one in node.operations.values()
        if one.kind in VOLUME_KINDS and one.owner
    }
    found: dict[str, tuple[str, VolumeState]] = {}
    node.hidden_volumes = []
    for share in shares:
        for state in share.volumes:
            if state.name not in found and _is_its_to_claim(
                cluster, node, share.provider.name, state.name
            ):
                found[state.name] = (share.provider.name, state)
            else:
                node.hidden_volumes.append((share.provider.name, state))
    node.shares = shares if node.hidden_volumes else ()
    cluster.resources.hiding_volumes.pop(node.record.name, None)
    if node.hidden_volumes:
        cluster.resources.hiding_volumes[node.record.name] = node
    for name, (provider_name, state) in found.items():
        volume = cluster.resources.volumes.get(name)
        if name in busy:
            continue
        if volume is None or volume.node != node.record.name:
            words = f"the volume {name} was found on {node.record.name}"
            cluster.events.of_node(node.record.name, "volume_found", "roll_call", words)
        true = Volume(
            name,
            node.record.name,
            provider_name,
            state.size_bytes,
            volume.owner if volume else state.owner,
            volume.created_at if volume else cluster.now,
            made=True,
            problem=state.problem,
            path=state.path,
        )
        if true != volume:
            cluster.resources.save_volume(true)
            if volume and (old := cluster.nodes.get(volume.node)) and old is not node:
                show_scheduler(cluster, old, "reported")
    for volume in [
        one for one in node.volumes.values() if one.name not in found and one.name not in busy
    ]:
        provider = node.provider(volume.provider)
        problem = f"{node.record.name} no longer has the disk {volume.provider}"
        if provider:
            problem = provider.problem or "it is no longer on its disk"
        if volume.problem != problem:
            cluster.resources.save_volume(replace(volume, problem=problem))


def _is_its_to_claim(cluster: Cluster, node: LiveNode, provider: str, name: str) -> bool:
    """A disk that was moved to another node takes its volumes with it."""
    volume = cluster.resources.volumes.get(name)
    if volume is None or (volume.node, volume.provider) == (node.record.name, provider):
        return True
    old = cluster.nodes.get(volume.node)
    is_idle = old is None or not any(
        one.parameters.get("name") == name for one in old.operations.values()
    )
    return volume.provider == provider and bool(volume.problem) and is_idle
