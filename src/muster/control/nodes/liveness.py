"""Nodes that fall silent, and the brake on replacing too many of them.

A silent node is first *unreachable*: it gets no work, and what it has stays in the record and
stays charged. Unless the brake holds, it is then *given up*: its services get replacements. It is
neither once it has come back and a roll call has agreed with it.
"""

from collections.abc import Iterable

from muster.control.jobs.orders import stop_attempt
from muster.control.nodes import requeueing
from muster.control.state.cluster import Cluster, Timer
from muster.control.state.live_node import LiveNode
from muster.control.state.node_sync import show_scheduler
from muster.model.records import Node
from muster.model.states import Reason
from muster.model.wire.attempts import fence_s
from muster.model.wording import about_time, counted

SILENCE_TIMER = "silence"
FENCE_TIMER = "fence"
_LONGEST_EXCUSE_S = 600.0  # So that a server which is always crowded still finds its dead nodes.


def add_node(cluster: Cluster, record: Node) -> LiveNode:
    node = cluster.nodes.add(record, cluster.now)
    node.volumes = {k: v for k, v in cluster.resources.volumes.items() if v.node == record.name}
    hear(cluster, node)
    return node


def hear(cluster: Cluster, node: LiveNode) -> None:
    node.heard_at = max(node.heard_at, cluster.now)
    if node.check_at is None:
        _check_at(cluster, node, cluster.now + cluster.settings.unreachable_after_s)


def hear_ahead(cluster: Cluster, connection: int, clock_ms: int, now: float) -> bool:
    """Hears a heartbeat that has yet to get its step. Only if this is true may it be echoed.

    It changes nothing that is stored, so it is safe at any time, even in the middle of a step.
    """
    node = cluster.nodes.connections.get(connection)
    if node and node.session:
        node.session.clock_ms = max(node.session.clock_ms, clock_ms)
        node.heard_at = now
    return node is not None


def note_backlog(cluster: Cluster, connections: Iterable[int], *, is_crowded: bool = False) -> None:
    """Notes that the server is behind, with these connections' messages or with new connections.

    That is no node's silence: those are heard, and one with no connection may be waiting for it.
    """
    for node in map(cluster.nodes.connections.get, connections):
        if node:
            hear(cluster, node)
        else:
            is_crowded = True  # Its hello waits.
    if is_crowded:
        cluster.nodes.backlog_at = cluster.now


def remember(cluster: Cluster, node: LiveNode, old: LiveNode) -> None:
    """Keeps a node's silence through a reload, so that a bug which recurs cannot hide it.

    One that was connected counts as just heard, since its lease was renewed during the reload.
    """
    node.has_connected, node.heard_at = old.has_connected, cluster.now
    if old.session is None:
        node.heard_at = old.heard_at
        _check_at(cluster, node, node.heard_at + cluster.settings.unreachable_after_s)


def disconnect(cluster: Cluster, connection: int) -> None:
    if node := cluster.nodes.disconnect(connection):
        show_scheduler(cluster, node, "disconnected")


def excuse_own_pause(cluster: Cluster) -> None:
    """Takes a stall of the server off every node's silence. A step is due each heartbeat."""
    gap_s, cluster.stepped_at = cluster.now - cluster.stepped_at, cluster.now
    if gap_s > 1.5 * cluster.settings.heartbeat_s and cluster.nodes:
        for node in cluster.nodes.values():
            node.heard_at = min(node.heard_at + gap_s, cluster.now)
        cluster.batch.log("warning", "the server stood still", seconds=round(gap_s, 1))


def check_silence(cluster: Cluster, node: LiveNode) -> None:
    """Makes a node unreachable if it has been silent too long, or else sets the next check."""
    if node.check_at is None or node.check_at > cluster.now:
        return  # The timer of an earlier node of this name.
    deadline = node.heard_at + cluster.settings.unreachable_after_s
    if not node.has_connected:  # After a restart it may be far back in the line.
        deadline = max(deadline, cluster.nodes.last_return_at + cluster.settings.heartbeat_s)
    if node.session is None:  # If it was turned away, it tries the other servers first.
        retried_at = cluster.nodes.backlog_at + cluster.settings.unreachable_after_s
        deadline = max(deadline, min(retried_at, node.heard_at + _LONGEST_EXCUSE_S))
    if cluster.now < deadline:
        return _check_at(cluster, node, deadline)
    node.check_at = None
    if node.session:
        disconnect(cluster, node.session.connection)
    if not node.unreachable:
        name, node.record.silent_since = node.record.name, node.heard_at
        cluster.nodes.save(node)
        cluster.batch.tell_watchers_of(node)
        message = f"{name} has been silent for {about_time(cluster.now - node.heard_at)}"
        cluster.events.of_node(name, "node_unreachable", Reason.NODE_SILENT, message)
    if not node.record.given_up:
        cluster.nodes.silent[node.record.name] = node
    for attempt in list(node.attempts.values()):
        with (job := cluster.jobs.of(attempt)).blame:
            if not job.is_set_aside:
                job.on_node_unreachable(cluster, attempt)
    fence(cluster, node)


def fence(cluster: Cluster, node: LiveNode) -> None:
    """Writes off exclusive attempts whose lease is surely over. The brake could not save those."""
    if node.fence_at is not None and node.fence_at > cluster.now:
        return
    node.fence_at = None
    for attempt in [a for a in node.attempts.values() if a.lease_s and not a.fenced]:
        at = node.heard_at + fence_s(attempt.lease_s or 0)
        if cluster.now >= at:
            attempt.fenced = True
            cluster.jobs.mark_attempt(attempt)  # It may be stopping already.
            stop_attempt(cluster, attempt, Reason.LEASE_ENDED)
        elif node.unreachable:
            node.fence_at = min(node.fence_at or at, at)
    if node.fence_at is not None:
        cluster.set_timer(Timer(node.fence_at, FENCE_TIMER, node.record.name))


def decide_on_silent_nodes(cluster: Cluster) -> None:
    """Sets or lifts the brake, which is on while most nodes are silent, and gives nodes up."""
    if not (cluster.nodes.silent or cluster.nodes.braking):
        return
    # Nodes that fell silent together reach their deadlines a heartbeat apart, so those count
    # too that are only half way there.
    limit_s = cluster.settings.unreachable_after_s
    counted_on = [node for node in cluster.nodes.values() if _is_counted_on(node)]
    quiet = sum(n.unreachable or cluster.now - n.heard_at > limit_s / 2 for n in counted_on)
    braking = cluster.settings.brake and quiet > 1 and 2 * quiet > len(counted_on)
    if braking != cluster.nodes.braking:
        cluster.nodes.braking = braking
        silent = f"{quiet:,} of {counted(len(counted_on), 'node')} in use are silent"
        if braking:
            message = f"{silent}, so the fault may be the server's network; nothing is replaced"
            cluster.events.of_node(None, "brake_on", Reason.NODE_SILENT, message)
        else:
            cluster.nodes.patient_until = cluster.now + limit_s  # The rest may be on their way.
            cluster.events.of_node(None, "brake_off", "fewer_silent", f"only {silent}")
    is_patient = braking or cluster.now < cluster.nodes.patient_until
    for node in list(cluster.nodes.silent.values()):
        if not _is_counted_on(node) or not (is_patient or node.session):
            _give_up(cluster, node)


def welcome_back(cluster: Cluster, node: LiveNode) -> None:
    """Makes a node reachable and marks its work, now that a roll call has agreed with it."""
    record, was_given_up = node.record, node.record.given_up
    if record.silent_since is not None:
        message = f"{record.name} is back after {about_time(cluster.now - record.silent_since)}"
        cluster.events.of_node(record.name, "node_back", "roll_call", message)
        record.silent_since, record.given_up = None, False
        cluster.nodes.silent.pop(record.name, None)
        cluster.nodes.save(node)
        cluster.batch.tell_watchers_of(node)
        show_scheduler(cluster, node, "back")
    for attempt in node.attempts.values():  # After a restart, nearly all need nothing.
        job, index = cluster.jobs.of(attempt), attempt.index
        if was_given_up or len(job.attempts[index]) > 1 or job.instances[index].updating:
            cluster.jobs.mark(job, index)


def _is_counted_on(node: LiveNode) -> bool:
    """Whether the brake counts this node. A drained one may have been switched off on purpose."""
    scheduling = node.record.scheduling
    in_use = scheduling == "open" or (scheduling == "cordoned" and bool(node.attempts))
    return in_use and not node.record.given_up


def _give_up(cluster: Cluster, node: LiveNode) -> None:
    del cluster.nodes.silent[node.record.name]
    node.record.given_up = True
    cluster.nodes.save(node)
    show_scheduler(cluster, node, "given_up")
    for attempt in node.attempts.values():
        cluster.jobs.of(attempt).on_node_given_up(cluster, attempt)
    cluster.jobs.mark_instances_of(node.attempts.values())
    requeueing.review_soon(cluster, node)


def _check_at(cluster: Cluster, node: LiveNode, at: float) -> None:
    node.check_at = at
    cluster.set_timer(Timer(at, SILENCE_TIMER, node.record.name))
