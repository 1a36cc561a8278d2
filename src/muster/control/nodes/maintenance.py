"""What an operator does to a node: cordon, drain, forget."""

from msgspec.structs import replace

from muster.control.jobs import attempts
from muster.control.jobs.orders import stop_attempt
from muster.control.nodes import closures, joining, liveness, orphans, requeueing
from muster.control.placement.stop_first import drop_claim
from muster.control.recovery import rollback_holds
from muster.control.resources import reports
from muster.control.state.cluster import Cluster, Timer
from muster.control.state.live_node import LiveNode
from muster.control.state.node_sync import show_scheduler, tell_jobs_of
from muster.errors import Refused
from muster.model.states import Reason
from muster.model.wording import about_time, counted

DRAIN_TIMER = "drain"


def cordon(cluster: Cluster, name: str, user: str, reason: str) -> LiveNode:
    """Closes a node to new work and leaves what runs there, so it also calls off a drain."""
    node = cluster.nodes.find(name)
    node.record = replace(node.record, scheduling="cordoned", drain_deadline=None)
    return _changed(cluster, node, "cordoned", user, reason)


def uncordon(cluster: Cluster, name: str, user: str) -> LiveNode:
    node = cluster.nodes.find(name)
    if node.record.scheduling == "open" and not node.record.failures:
        return node
    closures.lift(cluster, node)
    node.record = replace(node.record, scheduling="open", drain_deadline=None)
    return _changed(cluster, node, "uncordoned", user, "")


def drain(cluster: Cluster, name: str, user: str, reason: str, within_s: float | None) -> LiveNode:
    """Closes a node and moves its work off. Asked again, it keeps whatever is not given anew."""
    node = cluster.nodes.find(name)
    if node.record.scheduling == "draining" and not reason and within_s is None:
        return node
    node.record.scheduling = "draining"
    if within_s is not None:
        node.record.drain_deadline = cluster.now + within_s
    return _changed(cluster, node, "drained", user, reason)


def resume_drain(cluster: Cluster, node: LiveNode) -> None:
    """Sets the timer for the node's drain, if that has a deadline."""
    record = node.record
    if record.drain_deadline is not None:
        cluster.set_timer(Timer(record.drain_deadline, DRAIN_TIMER, record.name))


def enforce_deadline(cluster: Cluster, node: LiveNode) -> None:
    if node.record.drain_deadline is None or node.record.drain_deadline > cluster.now:
        return
    if not cluster.recovery.unreported:
        for attempt in node.attempts.values():
            if not cluster.jobs.of(attempt).is_tied_to_nodes:
                stop_attempt(cluster, attempt, Reason.DRAINED)
        orphans.stop_all(cluster, node)
    again_at = cluster.now + cluster.settings.heartbeat_s  # For orphans that turn up later.
    cluster.set_timer(Timer(again_at, DRAIN_TIMER, node.record.name))


def finish_drains(cluster: Cluster) -> None:
    """Stops what is tied to a node once all else has left it, and then calls the node empty."""
    for node in [] if cluster.recovery.unreported else cluster.nodes.draining.values():
        left = node.attempts.values()
        if not node.orphans and all(cluster.jobs.of(one).is_tied_to_nodes for one in left):
            for attempt in left:
                stop_attempt(cluster, attempt, Reason.DRAINED)
    for node in [n for n in cluster.nodes.draining.values() if not (n.attempts or n.orphans)]:
        name = node.record.name
        node.record = replace(node.record, scheduling="cordoned", drain_deadline=None)
        cluster.nodes.save(node)
        cluster.events.of_node(name, "drain_finished", Reason.DRAINED, f"{name} is empty")


def forget(cluster: Cluster, name: str, user: str, *, force: bool = False) -> None:
    """Removes a node for good. Its attempts are lost, and its agent is refused if it returns."""
    node = cluster.nodes.find(name)
    if node.session and (node.attempts or node.orphans) and not force:
        work = counted(len(node.attempts) + len(node.orphans), "attempt")
        raise Refused(
            "node_alive",
            f"{name} is connected and has {work}. Run `muster drain {name}` first, or give --force "
            "to end them.",
        )
    for job in (cluster.jobs.of(attempt) for attempt in node.attempts.values()):
        if job.is_set_aside:
            words = f"{name} has an attempt of {job.record.name}, which is set aside"
            raise Refused(
                Reason.SET_ASIDE, f"{words}. `muster release {job.record.name}` must succeed first."
            )
    if node.session:
        cluster.batch.messages.append((node.session.connection, joining.forgotten(name)))
        liveness.disconnect(cluster, node.session.connection)
    cluster.events.of_node(name, "node_forgotten", "operator", f"{name} was forgotten by {user}")
    for attempt in list(node.attempts.values()):
        cluster.jobs.of(attempt).on_node_forgotten(cluster, attempt)
        attempts.lose(cluster, attempt, Reason.NODE_FORGOTTEN, f"{name} was forgotten")
    orphans.keep_only(cluster, node, set())
    reports.lose_node(cluster, node)
    for (job, index), (claim, _) in list(cluster.scheduling.claims.items()):
        if claim.node == name:
            drop_claim(cluster, job, index)
    if token := cluster.users.tokens.get(node.record.credential):
        cluster.users.tokens.put(node.record.credential, replace(token, forgotten=True))
    cluster.nodes.remove(node)
    if name in cluster.recovery.awaited:
        rollback_holds.hold_jobs(cluster, "rolled_back")  # What it ran will never be known.
    cluster.engine.table.remove_node(name)
    tell_jobs_of(cluster, name)


def _changed(cluster: Cluster, node: LiveNode, deed: str, user: str, reason: str) -> LiveNode:
    """Saves and announces what an operator did to a node, and marks the work on it."""
    record = node.record
    if reason or not record.reason or record.scheduling == "open":
        record.reason = "" if record.scheduling == "open" else reason or f"closed by {user}"
    cluster.nodes.save(node)
    message = f"{record.name} {'is being' if deed == 'drained' else 'was'} {deed} by {user}"
    if record.drain_deadline is not None:
        message += f", for {about_time(record.drain_deadline - cluster.now)} at most"
    kind = "drain_begun" if deed == "drained" else f"node_{deed}"
    cluster.events.of_node(record.name, kind, "operator", message + (reason and f": {reason}"))
    show_scheduler(cluster, node, record.scheduling)
    resume_drain(cluster, node)
    requeueing.review_soon(cluster, node)
    cluster.batch.tell_watchers_of(node)
    cluster.jobs.mark_instances_of(node.attempts.values())
    return node
