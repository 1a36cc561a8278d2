"""What nodes report, and the roll call that keeps the record true to them.

A node reports each change in its attempts. In case one is missed, every heartbeat carries a
*digest* of what is alive there. If the record's differs, the node is asked for its whole list: what
it lacks is lost, and what only it has is an orphan. Then the two have *agreed*.

Our messages are numbered by *revision*, and the node tells the last that it has read. An order in a
later one is *in flight*, so its absence proves nothing.
"""

from muster.control.jobs import attempts
from muster.control.nodes import closures, liveness, orphans, requeueing
from muster.control.resources import reports
from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode, Session
from muster.control.state.node_sync import show_scheduler
from muster.control.users import usage
from muster.model.wire import protocol


def report(cluster: Cluster, connection: int, message: protocol.Report) -> None:
    node = cluster.nodes.connections.get(connection)
    if node is None or node.session is None:
        return  # From a connection that a newer one has voided.
    session = node.session
    liveness.hear(cluster, node)
    if message.supply:
        before = node.record.offer
        reports.take_in(cluster, node, session, message.supply, message.revision)
        closures.tell_of_check(cluster, node, before)
        requeueing.review_soon(cluster, node)
    if message.problems is not None:
        session.problems = message.problems
    if message.revocable_milli is not None:
        node.revocable_milli = message.revocable_milli
        show_scheduler(cluster, node, "reported")
    for attempt_id, seen in message.changes.items():
        session.ordered.pop(attempt_id, None)
        if attempt := node.attempts.get(attempt_id):
            if (job := cluster.jobs.of(attempt)).is_set_aside:
                continue
            if session.list_asked and attempt.seen not in (None, seen) and not seen.result:
                node.repairs += 1
                words = "the server's database was corrected to match its node's report"
                cluster.events.of_attempt(job.record, attempt, "corrected", "roll_call", words)
            attempts.observe(cluster, attempt, seen)
        else:
            orphans.observe(cluster, node, session, attempt_id, seen)
        if seen.result:
            cluster.batch.draft_for(session).forget.append(attempt_id)
    for attempt_id, holding in message.described.items():
        orphans.charge(cluster, node, attempt_id, holding)
    if message.held is not None:
        _prune_absent(cluster, node, session, set(message.held), message.revision)
        _agree(cluster, node, session, message.revision)
    if len(node.orphans) > orphans.MOST_ORPHANS:
        cluster.batch.log("warning", "too much unknown work", node=node.record.name)
        orphans.keep_only(cluster, node, set())
        liveness.disconnect(cluster, connection)


def beat(cluster: Cluster, connection: int, message: protocol.Beat) -> None:
    """Answers a heartbeat, and asks for the node's list if its digest is not the record's."""
    node = cluster.nodes.connections.get(connection)
    if node is None or node.session is None:
        return
    session = node.session
    liveness.hear(cluster, node)
    session.clock_ms = max(session.clock_ms, message.clock_ms)
    session.used = message.used or session.used
    for attempt_id in message.samples.keys() & node.attempts.keys():
        usage.note_sample(cluster, node.attempts[attempt_id], message.samples[attempt_id])
    serial = cluster.recovery.serial.value
    news, session.serial_told = serial if serial != session.serial_told else 0, serial
    cluster.batch.messages.append((connection, protocol.Echo(message.clock_ms, news)))
    if session.list_asked:
        return
    expected = node.digest
    for attempt_id, revision in session.ordered.items():
        if revision > message.revision and (attempt := node.attempts.get(attempt_id)):
            expected ^= protocol.digest_of(attempt_id, attempt.seen)  # It is still on its way.
    for attempt_id, orphan in node.orphans.items():
        expected ^= protocol.digest_of(attempt_id, orphan.seen)
    if message.digest == expected:
        _agree(cluster, node, session, message.revision)
    else:
        session.list_asked = cluster.batch.draft_for(session).list_all = True


def call(cluster: Cluster, session: Session) -> int:
    """Starts a roll call now. It is over when `session.agreed_at` reaches what this returns."""
    if session.list_asked:  # A heartbeat would be ignored until the list has come.
        cluster.batch.draft_for(session).list_all = True
    else:
        cluster.batch.draft_for(session).beat_now = True
    return session.revision


def _in_flight(session: Session, attempt_id: str, revision: int) -> bool:
    return session.ordered.get(attempt_id, 0) > revision


def _agree(cluster: Cluster, node: LiveNode, session: Session, revision: int) -> None:
    is_first = not session.agreed_at
    if session.list_asked or is_first or revision > session.agreed_at:
        session.list_asked, session.agreed_at = False, max(revision, session.agreed_at, 1)
        cluster.batch.topics.add(node.topic)
    if node.record.written_off:
        orphans.forget_written_off(cluster, node)
    if is_first:
        liveness.welcome_back(cluster, node)


def _prune_absent(
    cluster: Cluster, node: LiveNode, session: Session, listed: set[str], revision: int
) -> None:
    orphans.keep_only(cluster, node, listed)
    for attempt in list(node.attempts.values()):
        if attempt.id not in listed and not _in_flight(session, attempt.id, revision):
            session.ordered.pop(attempt.id, None)
            attempts.lose(cluster, attempt)
