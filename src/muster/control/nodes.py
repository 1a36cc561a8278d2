"""Agents come, report, fall silent and go. The roll call keeps the record true to them."""

from muster.control import attempts, history
from muster.control.cluster import Cluster, LiveNode, Session, Timer
from muster.control.orders import send_wish
from muster.model import protocol
from muster.model.attempts import Observation
from muster.model.node import DYNAMIC_PORTS, PORTS
from muster.model.records import Node, Table
from muster.scheduler.table import NodeTraits

SILENCE_TIMER = "silence"
UNREACHABLE_AFTER_S = 15.0


def hello(cluster: Cluster, connection: int, message: protocol.Hello) -> None:
    if rejection := _rejection(cluster, message):
        cluster.note("warning", "agent rejected", node=message.name, why=rejection.message)
        cluster.batch.messages.append((connection, rejection))
        cluster.batch.hang_up.append(connection)
        return
    record = Node(message.name, message.node_id, message.offer)
    known = cluster.nodes.get(record.name)
    node = known or add_node(cluster, record)
    if node.session:
        disconnect(cluster, node.session.connection)
    if node.record.id != record.id:
        # This agent has no memory of the old one's orders, so it would run them a second time.
        for attempt in list(node.attempts.values()):
            attempts.lose(cluster, attempt)
    if not known or node.record != record:
        cluster.batch.changes.put(Table.NODES, record.name, record)
    node.record = record
    node.session = Session(connection, message.run_id)
    cluster.connections[connection] = node
    _hear(cluster, node)
    _show_scheduler(cluster, node, "connected" if known else "joined")
    cluster.batch.messages.append((connection, protocol.Welcome(cluster.id, connection)))
    cluster.draft_for(node.session)  # Even an empty one: the agent answers it with its digest.
    for attempt in node.attempts.values():
        if attempt.seen is None or (attempt.stop_reason and not attempt.seen.stopping):
            send_wish(cluster, attempt)


def add_node(cluster: Cluster, record: Node) -> LiveNode:
    node = cluster.nodes[record.name] = LiveNode(record, heard_at=cluster.now)
    cluster.set_timer(Timer(cluster.now + UNREACHABLE_AFTER_S, SILENCE_TIMER, record.name))
    return node


def disconnect(cluster: Cluster, connection: int) -> None:
    """The node gets no new work. What it has stays in the record, and stays charged."""
    if node := cluster.connections.pop(connection, None):
        node.session = None
        cluster.batch.hang_up.append(connection)
        _show_scheduler(cluster, node, "disconnected")


def report(cluster: Cluster, connection: int, message: protocol.Report) -> None:
    node = cluster.connections.get(connection)
    if node is None or node.session is None:
        return  # From a connection that a newer one has voided.
    session = node.session
    _hear(cluster, node)
    if message.offer and message.offer != node.record.offer:
        node.record.offer = message.offer
        cluster.batch.changes.put(Table.NODES, node.record.name, node.record)
        _show_scheduler(cluster, node, "reported")
    for attempt_id, seen in message.changes.items():
        session.ordered.pop(attempt_id, None)
        if attempt := node.attempts.get(attempt_id):
            attempts.observe(cluster, attempt, seen)
        elif seen.result:
            node.orphans.pop(attempt_id, None)
        else:
            node.orphans[attempt_id] = seen
            cluster.note("warning", "unknown work", node=node.record.name, attempt=attempt_id)
        if seen.result:
            cluster.draft_for(session).forget.append(attempt_id)
    if message.held is not None:
        _prune_absent(cluster, node, session, set(message.held), message.revision)
    if message.digest is not None and not session.list_asked:
        _call_roll(cluster, node, session, message)


def check_silence(cluster: Cluster, node: LiveNode) -> None:
    deadline = node.heard_at + UNREACHABLE_AFTER_S
    if cluster.now < deadline:
        cluster.set_timer(Timer(deadline, SILENCE_TIMER, node.record.name))
        return
    if node.session:
        disconnect(cluster, node.session.connection)
    _set_unreachable(cluster, node, True)
    cluster.note("warning", "node unreachable", node=node.record.name)


def _hear(cluster: Cluster, node: LiveNode) -> None:
    node.heard_at = cluster.now
    if node.unreachable:
        _set_unreachable(cluster, node, False)
        check_silence(cluster, node)


def _set_unreachable(cluster: Cluster, node: LiveNode, unreachable: bool) -> None:
    node.unreachable = unreachable
    for attempt in node.attempts.values():
        cluster.batch.changed_jobs[attempt.job_id] = cluster.jobs[attempt.job_id]


def _call_roll(
    cluster: Cluster, node: LiveNode, session: Session, message: protocol.Report
) -> None:
    """Digests can be compared only when no wish is on its way."""
    if message.revision == session.revision:
        recorded = [(key, attempt.seen or Observation()) for key, attempt in node.attempts.items()]
        session.agreed = message.digest == protocol.digest([*recorded, *node.orphans.items()])
    if not session.agreed:
        session.list_asked = cluster.draft_for(session).list_all = True


def _prune_absent(
    cluster: Cluster, node: LiveNode, session: Session, held: set[str], revision: int
) -> None:
    session.list_asked, session.agreed = False, True
    node.orphans = {key: seen for key, seen in node.orphans.items() if key in held}
    for attempt in list(node.attempts.values()):
        in_flight = session.ordered.get(attempt.id, 0) > revision
        if attempt.id not in held and not in_flight:
            session.ordered.pop(attempt.id, None)
            attempts.lose(cluster, attempt)


def _rejection(cluster: Cluster, message: protocol.Hello) -> protocol.Rejection | None:
    name, node = message.name, cluster.nodes.get(message.name)
    if message.cluster_id not in (None, cluster.id):
        return protocol.Rejection(
            "other_cluster",
            f"the state of agent {name} belongs to another cluster. Join that one, or use another "
            "MUSTER_HOME or --name.",
        )
    if node is None or node.unreachable:
        return None
    taken = f"another agent is the node {name}. Stop that one, or use another --name."
    if node.record.id != message.node_id and node.session:
        return protocol.Rejection("name_taken", taken)
    if node.session and node.session.run_id != message.run_id:
        return protocol.Rejection(protocol.NAME_BUSY, taken)
    if node.record.id != message.node_id and node.attempts:
        return protocol.Rejection(protocol.NAME_BUSY, taken)
    return None


def traits_of(node: LiveNode) -> NodeTraits:
    offer = node.record.offer
    total = offer.total | {PORTS: len(DYNAMIC_PORTS)}
    connected = node.session is not None
    return NodeTraits(
        node.record.name,
        total,
        offer.labels,
        offer.taints,
        connected=connected,
        hardware=offer.hardware,
    )


def _show_scheduler(cluster: Cluster, node: LiveNode, cause: str) -> None:
    table, traits = cluster.engine.table, traits_of(node)
    before = table.nodes[table.rows[traits.name]] if traits.name in table.rows else None
    if cluster.engine.set_node(traits):
        offered = list(node.record.offer.total)
        history.record_change(cluster, node, cause, history.difference(before, traits, offered))
