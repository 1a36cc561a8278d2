"""Operations: changes to a provider's resources, such as making a volume. Each ends exactly once.

An operation is planned on one version of a provider (see `plans`), stored as *pending*, and sent to
its node, again on each connection. Meanwhile its `holds` are booked there. It ends as the provider
reports, or as *dropped* if it was never applied, or as *gone* if its outcome will never be known.
One of Muster's own that was dropped as stale or lost is planned again under a new id.
"""

from collections.abc import Callable

from msgspec.structs import replace

from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode
from muster.control.state.node_sync import show_scheduler
from muster.errors import NotFound, Refused
from muster.model.records import Operation, Volume
from muster.model.wire.providers import MAX_OPERATIONS, STALE, VOLUME_KINDS, Kind
from muster.model.wire.supply import OperationOrder, Provider

MOST_REPLANS = 5


def once(
    cluster: Cluster, operation_id: str, request: str, plan: Callable[[], Operation]
) -> Operation:
    """Plans and begins an operation, unless this id has one. `request` sums up who asked what."""
    if known := lookup(cluster, operation_id):
        if known.request != request:
            raise Refused(
                "id_in_use",
                f"the operation id {operation_id} was already used for another request",
            )
        return known
    operation = plan()
    operation.id, operation.request = operation_id, request
    return begin(cluster, operation)


def lookup(cluster: Cluster, operation_id: str) -> Operation | None:
    resources = cluster.resources
    return resources.operations.get(operation_id) or resources.ended_operations.get(operation_id)


def find(cluster: Cluster, operation_id: str) -> Operation:
    if operation := lookup(cluster, operation_id):
        return operation
    raise NotFound(f"there is no operation {operation_id[:80]!r}; `muster operations` lists them")


def plan_on(
    cluster: Cluster,
    node: LiveNode,
    provider: Provider,
    kind: str,
    user: str,
    parameters: dict[str, str],
    holds: dict[str, int],
) -> Operation:
    """Makes an operation on the provider's present version. It has no id yet."""
    name = node.record.name
    if provider.problem:
        words = f"{provider.name} on {name} is not available: {provider.problem}"
        raise Refused("provider_down", words)
    if sum(op.provider == provider.name for op in node.operations.values()) >= MAX_OPERATIONS:
        words = f"{provider.name} on {name} has {MAX_OPERATIONS} operations pending; let some end"
        raise Refused("provider_busy", words)
    return Operation(
        "", name, provider.name, kind, provider.version, user, cluster.now, parameters, holds
    )


def begin(cluster: Cluster, operation: Operation) -> Operation:
    """Stores an operation and sends it. One that is born finished only erases a volume's record."""
    resources, name = cluster.resources, operation.parameters.get("name", "")
    if operation.state != "pending":
        home = cluster.nodes.get(operation.node)
        for other in home.operations_on(name) if home else ():
            end(cluster, other, "gone", "operator", f"{operation.owner} removed its volume")
        _settle_volume(cluster, operation)
        if home:
            show_scheduler(cluster, home, "operation")
        return _file(cluster, operation)
    node = cluster.nodes[operation.node]
    track(cluster, operation)
    if operation.kind == Kind.CREATE_VOLUME and name not in resources.volumes:
        size, owner = int(operation.parameters["size_bytes"]), operation.owner
        volume = Volume(name, operation.node, operation.provider, size, owner, cluster.now)
        resources.save_volume(volume)
    elif operation.kind == Kind.DELETE_VOLUME:
        resources.save_volume(replace(resources.volumes[name], deleting=True))
    send(cluster, node, operation)
    show_scheduler(cluster, node, "operation")
    return operation


def track(cluster: Cluster, operation: Operation) -> None:
    cluster.resources.save_operation(operation)
    if operation.kind == Kind.RESERVE and operation.owner:
        cluster.resources.note_reserver(operation.parameters.get("user", ""))


def send(cluster: Cluster, node: LiveNode, op: Operation) -> None:
    """Orders an operation, which is safe to repeat. A node that is away is told on its return."""
    if session := node.session:
        order = OperationOrder(
            op.id, op.provider, op.kind, op.version, op.parameters, op.holds, op.was_listed
        )
        cluster.batch.draft_for(session).operations.append(order)
        session.operations_ordered.setdefault(op.id, session.revision)


def end(
    cluster: Cluster, operation: Operation, state: str, reason: str | None, message: str
) -> None:
    """Ends a pending operation, and perhaps plans it again. Follow it with `show_scheduler`."""
    node = cluster.nodes[operation.node]
    del node.operations[operation.id]  # So that it does not count against what is planned below.
    if node.session:
        node.session.operations_ordered.pop(operation.id, None)
        if state == "gone":
            cluster.batch.draft_for(node.session).acknowledge.append(operation.id)
    operation.state, operation.reason, operation.message = state, reason, message
    if state in ("dropped", "gone"):
        words = f"{operation.kind} {operation.id} on {operation.node}: {message}"
        cluster.events.of_node(operation.node, f"operation_{state}", reason or state, words)
    provider = node.provider(operation.provider)
    if state == "dropped" and provider and _can_plan_again(operation, node):
        # Dropped means untouched, and the provider checks Muster's own kinds afresh.
        again = replace(operation, version=provider.version, replans=operation.replans + 1)
        again.id, again.created_at = f"{cluster.rng.getrandbits(64):016x}", cluster.now
        again.state, again.reason, again.message = "pending", None, ""
        again.request, again.was_listed = "", False
        operation.planned_again_as = again.id
        track(cluster, again)
        send(cluster, node, again)
    else:
        _settle_volume(cluster, operation)
    _file(cluster, operation)


def abandon(cluster: Cluster, operation_id: str, user: str) -> Operation:
    """Ends a pending operation as gone, for an operator who has given up on its provider."""
    operation = find(cluster, operation_id)
    if operation.state == "pending":
        node = cluster.nodes[operation.node]
        provider = node.provider(operation.provider)
        if provider and not (provider.problem or node.unreachable):
            raise Refused(
                "provider_alive", f"{provider.name} is connected, and is still working on it"
            )
        end(cluster, operation, "gone", "operator", f"{user} abandoned it")
        show_scheduler(cluster, node, "operation")
    return operation


def _can_plan_again(operation: Operation, node: LiveNode) -> bool:
    is_ours = bool(operation.owner) and operation.kind in tuple(Kind)
    was_missed = operation.reason in (STALE, "not_listed")
    if not (is_ours and was_missed and operation.replans < MOST_REPLANS):
        return False
    return operation.kind != Kind.RESERVE or fits_beside_other_reservations(node, operation)


def fits_beside_other_reservations(node: LiveNode, operation: Operation) -> bool:
    left = node.unreserved(but_for=operation.parameters["user"])
    return all(amount <= left[name] for name, amount in operation.holds.items())


def _settle_volume(cluster: Cluster, operation: Operation) -> None:
    """Applies an operation's outcome to its volume, since the provider's list may never come."""
    volume = cluster.resources.volumes.get(operation.parameters.get("name", ""))
    if volume is None or operation.kind not in VOLUME_KINDS or not operation.owner:
        return
    done = operation.state == "finished"
    if operation.kind == Kind.DELETE_VOLUME:
        if done:
            return cluster.resources.drop_volume(volume)
        cluster.resources.save_volume(replace(volume, deleting=False))
    elif done:
        size = int(operation.parameters["size_bytes"])
        cluster.resources.save_volume(replace(volume, made=True, size_bytes=size))
    elif not volume.made:
        cluster.resources.drop_volume(volume)


def _file(cluster: Cluster, operation: Operation) -> Operation:
    operation.finished_at = cluster.now
    cluster.resources.save_operation(operation)
    cluster.batch.topics.add(topic_of(operation.id))
    return operation


def topic_of(operation_id: str) -> str:
    return f"operation/{operation_id}"
