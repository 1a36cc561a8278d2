"""Agents join, connect and go. Only its own credential can speak for a node."""

from msgspec.structs import replace

from muster.control.jobs.orders import is_confirmed, send_order, send_time_limit
from muster.control.nodes import closures, liveness, requeueing
from muster.control.recovery import leader_terms, rollback_holds
from muster.control.resources import operations
from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode, Session
from muster.control.state.node_sync import show_scheduler
from muster.model.records import Node, Role, Token
from muster.model.tokens import hash_of
from muster.model.wire import protocol


def hello(
    cluster: Cluster, connection: int, message: protocol.Hello, token: Token, peer: str
) -> None:
    """Welcomes or rejects an agent, which connected with `token` from the address `peer`."""
    name, host, credential = message.name, message.host or peer, hash_of(message.credential)
    if rejection := _rejection(cluster, message, credential, token):
        cluster.batch.log("warning", "agent rejected", node=name, peer=peer, why=rejection.message)
        cluster.batch.messages.append((connection, rejection))
        cluster.batch.hang_up.append(connection)
        if rejection.reason == protocol.NAME_BUSY and (rival := cluster.nodes[name].session):
            # A machine that has rebooted answers this by resetting the old connection.
            cluster.batch.draft_for(rival).beat_now = True
        return
    before = cluster.nodes[name].record.offer if name in cluster.nodes else None
    node = cluster.nodes.get(name) or liveness.add_node(cluster, Node(name, message.offer))
    if node.session:
        liveness.disconnect(cluster, node.session.connection)
    is_new = node.record.credential != credential
    if is_new:
        cluster.users.tokens.drop(node.record.credential)
        cluster.users.tokens.put(credential, Token(name, "", Role.AGENT, cluster.now))
        cluster.events.of_node(name, "node_joined", "token", f"{name} joined from {peer}")
    record = replace(node.record, offer=message.offer, credential=credential, host=host)
    if record != node.record:
        cluster.batch.tell_watchers_of(node)  # Their endpoints may have moved.
        node.record = record
        cluster.nodes.save(node)
    if not (node.has_connected or is_new):
        cluster.nodes.last_return_at = cluster.now
    session = Session(connection, message.run_id, message.clock_ms)
    cluster.nodes.connect(node, session)
    liveness.hear(cluster, node)
    show_scheduler(cluster, node, "joined" if is_new else "connected")
    closures.tell_of_check(cluster, node, before)
    requeueing.review_soon(cluster, node)
    if leader_terms.has_lost(cluster, message.mark):
        rollback_holds.on_rollback(cluster, node, message.mark)
    rollback_holds.stop_awaiting(cluster, name)
    mark = protocol.Mark(cluster.recovery.leader, cluster.recovery.serial.value)
    heartbeat_s = cluster.settings.heartbeat_s
    welcome = protocol.Welcome(cluster.id, connection, heartbeat_s, mark, takes_any_reason=True)
    cluster.batch.messages.append((connection, welcome))
    _repeat_orders(cluster, node, session)


def resume(cluster: Cluster, node: LiveNode, old: LiveNode) -> None:
    """Takes over a connection from before a reload. As on a new one, nothing counts as agreed."""
    assert old.session
    was = old.session
    session = Session(was.connection, was.run_id, was.clock_ms, was.revision, used=was.used)
    session.problems = was.problems
    cluster.nodes.connect(node, session)
    cluster.nodes.last_return_at = cluster.now
    # The agent tells of these only when they change.
    node.revocable_milli, node.shares = old.revocable_milli, old.shares
    node.hidden_volumes = old.hidden_volumes
    if node.hidden_volumes:
        cluster.resources.hiding_volumes[node.record.name] = node
    liveness.hear(cluster, node)
    show_scheduler(cluster, node, "connected")
    _repeat_orders(cluster, node, session)
    # A result may come in this very step. In one message, its `forget` would be read before the
    # repeated order, which would then count as new.
    session.draft = None


def _repeat_orders(cluster: Cluster, node: LiveNode, session: Session) -> None:
    """Sends again all that may not have arrived, and asks for a heartbeat to compare."""
    first = cluster.batch.draft_for(session)
    first.beat_now = True
    first.describe += [key for key, orphan in node.orphans.items() if orphan.holding is None]
    for attempt in node.attempts.values():
        if not is_confirmed(attempt):
            send_order(cluster, attempt)
        send_time_limit(cluster, attempt)
    first.stop += [key for key in node.record.written_off if key in node.orphans]
    for operation in node.operations.values():
        operations.send(cluster, node, operation)


def ask_for_logs(cluster: Cluster, name: str) -> None:
    if (node := cluster.nodes.get(name)) and node.session:
        cluster.batch.draft_for(node.session).open_logs = True


def _rejection(
    cluster: Cluster, message: protocol.Hello, credential: str, token: Token
) -> protocol.Rejection | None:
    name, node = message.name, cluster.nodes.get(message.name)
    known = cluster.users.tokens.get(credential)
    if message.cluster_id not in (None, cluster.id):
        return protocol.Rejection(
            "other_cluster",
            f"the state of agent {name} belongs to another cluster. Join that one, or use another "
            "MUSTER_HOME or --name.",
        )
    if (known and (known.role, known.name) != (Role.AGENT, name)) or (
        token.role is Role.AGENT and known != token
    ):
        return protocol.Rejection("wrong_node", f"this credential is not that of the node {name}")
    if known and known.forgotten:
        return forgotten(name)
    if message.mark.leader > cluster.recovery.leader:
        return leader_terms.reject_later_mark(cluster, message.mark)
    if node is None:
        return None
    taken = f"another agent is running as the node {name}. Stop that one, or use another --name."
    if known:
        is_clone = node.session and node.session.run_id != message.run_id
        return protocol.Rejection(protocol.NAME_BUSY, taken) if is_clone else None
    if node.session:
        return protocol.Rejection("name_taken", taken)
    if node.attempts or node.orphans or node.operations:
        # Nothing proves that its work has ended: two machines may just have one host name.
        return protocol.Rejection(
            "name_taken",
            f"another agent was the node {name}, and its work may still be running. If it is gone "
            f"for good or has lost its state, run `muster forget {name}`; else use another --name.",
        )
    if node.unreachable or token.role is Role.ADMIN:
        return None
    return protocol.Rejection(protocol.NAME_BUSY, taken)


def forgotten(name: str) -> protocol.Rejection:
    return protocol.Rejection(protocol.FORGOTTEN, f"the node {name} was forgotten")
