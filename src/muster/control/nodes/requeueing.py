"""Takes work that can resume off a node that is draining, has a faulty card, or is silent.

On a silent node nothing can be stopped, so there the attempt is *written off*: the record calls it
lost, though it may still run. The node remembers its id, and is told to stop it when next heard.
"""

from muster.control.jobs import attempts
from muster.control.jobs.orders import stop_attempt
from muster.control.state.cluster import Cluster, Timer
from muster.control.state.live_node import LiveNode
from muster.model.records import Attempt
from muster.model.states import Reason
from muster.model.wording import about_time

TIMER = "requeue"


def review_soon(cluster: Cluster, node: LiveNode) -> None:
    """Call it when any of the three causes may have begun."""
    record = node.record
    has_faults = any(card.is_faulty for card in record.offer.hardware.gpus)
    if has_faults or record.given_up or record.scheduling == "draining":
        cluster.set_timer(Timer(cluster.now, TIMER, record.name))


def review(cluster: Cluster, node: LiveNode) -> None:
    name, settings = node.record.name, cluster.settings
    if cluster.recovery.unreported:  # The record may yet prove to be from the past.
        return cluster.set_timer(Timer(cluster.now + settings.heartbeat_s, TIMER, name))
    write_off_at = node.heard_at + settings.requeue_after_s
    for attempt in list(node.attempts.values()):
        job = cluster.jobs.of(attempt)
        if job.runs_until_stopped or job.is_set_aside:
            continue
        with job.blame:
            spec = job.spec
            if spec.requeue and node.record.given_up and cluster.now >= write_off_at:
                _write_off(cluster, node, attempt)
            elif job.record.restore_hold or attempt.id not in node.attempts:
                pass  # It could not start again.
            elif spec.requeue and (fault := _fault_of_cards(node, attempt)):
                _interrupt(cluster, attempt, Reason.GPU_FAULT, f"on {name}, {fault}")
            elif (spec.requeue or spec.preemptible) and node.record.scheduling == "draining":
                _interrupt(cluster, attempt, Reason.DRAINED, f"{name} is being drained")
    if node.record.given_up and cluster.now < write_off_at:
        cluster.set_timer(Timer(write_off_at, TIMER, name))


def _fault_of_cards(node: LiveNode, attempt: Attempt) -> str:
    ours = {share.uuid for share in attempt.grant.gpus}
    faulty = (c for c in node.record.offer.hardware.gpus if c.is_faulty and c.uuid in ours)
    return next((f"its GPU {card.index} has failed: {card.problem}" for card in faulty), "")


def _interrupt(cluster: Cluster, attempt: Attempt, reason: Reason, cause: str) -> None:
    if not attempt.stop_reason:
        words = f"{cause}; it will be queued again"
        stop_attempt(cluster, attempt, reason, words)
        cluster.jobs.of(attempt).on_interrupted(cluster, reason, words)


def _write_off(cluster: Cluster, node: LiveNode, attempt: Attempt) -> None:
    node.record.written_off.append(attempt.id)
    cluster.nodes.save(node)
    silence = about_time(cluster.now - (node.record.silent_since or node.heard_at))
    attempts.lose(
        cluster, attempt, Reason.NODE_SILENT, f"{attempt.node} has been silent for {silence}"
    )
