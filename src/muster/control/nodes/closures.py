"""Closes a node that no operator has: for its site's health check, or for work that fails there.

To the scheduler a closure is a cordon. What runs there goes on. The check's closure is part of the
node's offer, and so only its agent lifts it. The other ends by itself, or with `muster uncordon`.
"""

from muster.control.state.cluster import Cluster, Timer
from muster.control.state.live_node import LiveNode
from muster.control.state.node_sync import show_scheduler
from muster.model.node import Offer
from muster.model.wording import about_time

REOPEN_TIMER = "reopen"
JOBS_TO_CLOSE = 3
CLOSED_S = 1800.0
CLOSED_SHARE = 0.1  # Of the nodes, or one.
_EVIDENCE_S = 3600.0
_MOST_EVIDENCE = 100


def close_the_accused(cluster: Cluster) -> None:
    while cluster.nodes.accused:
        _, node = cluster.nodes.accused.popitem()
        recent = [pair for pair in node.evidence.items() if pair[1].at > cluster.now - _EVIDENCE_S]
        node.evidence = dict(recent[-_MOST_EVIDENCE:])
        evidence = list(node.evidence.values())
        # What fails for one user alone may be their doing, and others can still use the node.
        is_believed = len({one.owner for one in evidence}) > 1 or any(
            one.by_admin for one in evidence
        )
        # Jobs that exit together may share an outage elsewhere, unless one had done well by then.
        lasts = any(one.never_ran or one.failed_at >= evidence[0].at for one in evidence)
        if len(evidence) >= JOBS_TO_CLOSE and is_believed and lasts and _may_close(cluster, node):
            words = "; ".join(one.words for one in evidence[-JOBS_TO_CLOSE:])
            _close(cluster, node, f"{len(evidence)} jobs failed here and not elsewhere: {words}")


def resume(cluster: Cluster, node: LiveNode) -> None:
    """Sets the timer for its next chance. That is no later than if it had just been closed."""
    if (until := node.record.closed_until) is not None:
        cluster.set_timer(Timer(min(until, cluster.now + CLOSED_S), REOPEN_TIMER, node.record.name))


def reopen_if_due(cluster: Cluster, node: LiveNode) -> None:
    until = node.record.closed_until
    if until is not None and not cluster.now < until <= cluster.now + CLOSED_S:
        name = node.record.name
        lift(cluster, node)
        cluster.events.of_node(name, "node_reopened", "failures", f"{name} gets another chance")
    else:
        resume(cluster, node)


def lift(cluster: Cluster, node: LiveNode) -> None:
    node.record.failures, node.record.closed_until, node.evidence = "", None, {}
    cluster.nodes.save(node)
    show_scheduler(cluster, node, "open")


def tell_of_check(cluster: Cluster, node: LiveNode, before: Offer | None) -> None:
    name, failure = node.record.name, node.record.offer.failed_check
    if failure and not (before and before.failed_check):
        cluster.events.of_node(
            name, "node_closed", "check", f"the check of {name} fails: {failure}"
        )
    elif before and before.failed_check and not failure:
        cluster.events.of_node(name, "node_reopened", "check", f"the check of {name} passes")


def _may_close(cluster: Cluster, node: LiveNode) -> bool:
    others = [other for other in cluster.nodes.values() if other is not node]
    closed = sum(bool(other.record.failures) for other in others)
    has_another = any(not (other.record.closed_by or other.unreachable) for other in others)
    has_room = closed + 1 <= max(CLOSED_SHARE * len(cluster.nodes), 1)
    return has_another and has_room and not node.record.failures


def _close(cluster: Cluster, node: LiveNode, words: str) -> None:
    record = node.record
    record.failures, record.closed_until = words, cluster.now + CLOSED_S
    cluster.nodes.save(node)
    show_scheduler(cluster, node, "closed")
    resume(cluster, node)
    message = f"{record.name} is closed for {about_time(CLOSED_S)}, since {words}"
    cluster.events.of_node(record.name, "node_closed", "failures", message)
