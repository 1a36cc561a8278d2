"""An operation's life in the record: planned on a provider's version, sent, and ended once."""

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
    """`request` sums up what was asked, and by whom. Asking again gives the same operation."""
    if known := lookup(cluster, operation_id):
        if known.request != request:
            raise Refused("id_in_use", f"the operation {operation_id} was another request")
        return known
    operation = plan()
    operation.id, operation.request = operation_id, request
    return begin(cluster, operation)


def lookup(cluster: Cluster, operation_id: str) -> Operation | None:
    return cluster.resources.operations.get(operation_id) or cluster.resources.ended_operations.get(
        operation_id
    )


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
    name = node.record.name
    if provider.problem:
        raise Refused(
            "provider_down", f"{provider.name} on {name} is not available: {provider.problem}"
        )
    if sum(one.provider == provider.name for one in node.operations.values()) >= MAX_OPERATIONS:
        words = f"{provider.name} on {name} has {MAX_OPERATIONS} operations pending; let some end"
        raise Refused("provider_busy", words)
    return Operation(
        "", name, provider.name, kind, provider.version, user, cluster.now, parameters, holds
    )


def begin(cluster: Cluster, operation: Operation) -> Operation:
    """One that has its outcome already only removes the record of a volume."""
    if operation.state != "pending":
        home = cluster.nodes.get(operation.node)
        for other in list(home.operations.values()) if home else ():
            if (
                other.kind in VOLUME_KINDS
                and other.parameters.get("name") == operation.parameters["name"]
            ):
                end(cluster, other, "gone", "operator", f"{operation.owner} removed its volume")
        _settle_volume(cluster, operation)
        if home:
            show_scheduler(cluster, home, "operation")
        return _file(cluster, operation)
    node = cluster.nodes[operation.node]
    track(cluster, operation)
    name = operation.parameters.get("name", "")
    if operation.kind == Kind.CREATE_VOLUME and name not in cluster.resources.volumes:
        size = int(operation.parameters["size_bytes"])
        where = (operation.node, operation.provider)
        cluster.resources.save_volume(Volume(name, *where, size, operation.owner, cluster.now))
    elif operation.kind == Kind.DELETE_VOLUME:
        cluster.resources.save_volume(replace(cluster.resources.volumes[name], deleting=True))
    send(cluster, node, operation)
    show_scheduler(cluster, node, "operation")
    return operation


def track(cluster: Cluster, operation: Operation) -> None:
    cluster.resources.save_operation(operation)
    if operation.kind == Kind.RESERVE and operation.owner:
        cluster.resources.note_reserver(operation.parameters.get("user", ""))


def send(cluster: Cluster, node: LiveNode, operation: Operation) -> None:
    """A node that is away is told when it comes back. Telling it twice does no harm."""
    if session := node.session:
        what = (
            operation.kind,
            operation.version,
            operation.parameters,
            operation.holds,
            operation.was_listed,
        )
        cluster.batch.draft_for(session).operations.append(
            OperationOrder(operation.id, operation.provider, *what)
        )
        session.operations_ordered.setdefault(operation.id, session.revision)


def end(
    cluster: Cluster, operation: Operation, state: str, reason: str | None, message: str
) -> None:
    """Follow it with `show_scheduler`."""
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
        again = replace(
            operation, id=f"{cluster.rng.getrandbits(64):016x}", version=provider.version
        )
        again.state, again.reason, again.message, again.request = "pending", None, "", ""
        again.created_at, again.replans, again.was_listed = (
            cluster.now,
            operation.replans + 1,
            False,
        )
        operation.planned_again_as = again.id
        track(cluster, again)
        send(cluster, node, again)
    else:
        _settle_volume(cluster, operation)
    _file(cluster, operation)


def abandon(cluster: Cluster, operation_id: str, user: str) -> Operation:
    """For one whose provider will not be back."""
    operation = find(cluster, operation_id)
    if operation.state == "pending":
        node = cluster.nodes[operation.node]
        provider = node.provider(operation.provider)
        if provider and not (provider.problem or node.unreachable):
            raise Refused("provider_alive", f"{provider.name} is there, and is still working on it")
        end(cluster, operation, "gone", "operator", f"{user} abandoned it")
        show_scheduler(cluster, node, "operation")
    return operation


def _can_plan_again(operation: Operation, node: LiveNode) -> bool:
    is_ours = bool(operation.owner) and operation.kind in tuple(Kind)
    if (
        not is_ours
        or operation.replans >= MOST_REPLANS
        or operation.reason not in (STALE, "not_listed")
    ):
        return False
    return operation.kind != Kind.RESERVE or fits_beside_other_reservations(node, operation)


def fits_beside_other_reservations(node: LiveNode, operation: Operation) -> bool:
    others = [
        held for user, held in node.reservations().items() if user != operation.parameters["user"]
    ]
    total = node.record.offer.total
    return all(
        amount + sum(held.get(name, 0) for held in others) <= total.get(name, 0)
        for name, amount in operation.holds.items()
    )


def _settle_volume(cluster: Cluster, operation: Operation) -> None:
    """The provider's list says the same, if it is there to be read."""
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
