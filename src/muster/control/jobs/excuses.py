"""Whether an attempt's end was its node's doing, so that a job that can resume spends no retry.

A job can itself bring a node down, break a card or fail the site's check. So such an end soon after
a start is *doubtful*, and only a few in a row are excused.
"""

from typing import Literal

from muster.control.jobs.bad_nodes import ITS_OWN
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.model.node import CHECK_PENDING
from muster.model.records import Attempt
from muster.model.states import Reason, State
from muster.model.wire.attempts import Result

MOST_DOUBTS = 3
SOON_S = 600.0


def excuse_for(
    cluster: Cluster, job: LiveJob, attempt: Attempt, result: Result
) -> Literal["sure", "doubtful"] | None:
    spec, offer = job.spec, cluster.nodes[attempt.node].record.offer
    if result.reason is Reason.DRAINED:
        return "sure" if spec.requeue or spec.preemptible else None
    if not spec.requeue:
        return None
    if result.reason in (Reason.NODE_SILENT, Reason.NODE_FORGOTTEN):
        return "sure"
    ours = {share.uuid for share in attempt.grant.gpus}
    is_node_faulty = offer.failed_check not in ("", CHECK_PENDING) or any(
        card.problem and card.uuid in ours for card in offer.hardware.gpus
    )
    has_crashed = result.state is State.FAILED and result.reason not in ITS_OWN
    if (
        result.state is State.LOST
        or result.reason is Reason.GPU_FAULT
        or (has_crashed and is_node_faulty)
    ):
        return "doubtful" if cluster.now - attempt.created_at < SOON_S else "sure"
    return None
