"""What attempts make of the cards that they hold."""

from collections import Counter

from muster.control.state.cluster import Cluster
from muster.control.users.usage import gpu_use_of
from muster.model.hardware import WHOLE_CARD
from muster.model.records import Attempt
from muster.model.wording import about_size, about_time

IDLE_S = 600.0  # Longer than most jobs take to load their data or to write a checkpoint.


def waste_of(cluster: Cluster, attempt: Attempt) -> tuple[str, str] | None:
    """A reason and a message, if a live attempt leaves its cards idle or overruns its share."""
    if not attempt.grant.gpus or (use := gpu_use_of(cluster, attempt)) is None:
        return None
    share, *others = attempt.grant.gpus
    cards = cluster.nodes[attempt.node].record.offer.hardware.gpus
    size = next((card.memory_bytes for card in cards if card.uuid == share.uuid), 0)
    if (
        share.milli < WHOLE_CARD
        and 0 < (due := size * share.milli // WHOLE_CARD) < use.memory_bytes
    ):
        words = f"it takes {about_size(use.memory_bytes)} of its GPU's memory"
        return "gpu_over_share", f"{words}, and its share is {about_size(due)}"
    if use.idle_s >= IDLE_S:
        return (
            "gpu_idle",
            f"its {'GPUs have' if others else 'GPU has'} been idle for {about_time(use.idle_s)}",
        )
    return None


def totals(cluster: Cluster) -> Counter[str]:
    """Over the attempts that are measured: cards busy and idle, memory, and overrun shares."""
    sums = Counter[str]()
    for node in cluster.nodes.values():
        for attempt_id, (_, sample, _) in (
            node.samples.items() if node.record.offer.hardware.gpus else ()
        ):
            if sample.gpu:
                attempt = node.attempts[attempt_id]
                milli = sum(share.milli for share in attempt.grant.gpus)
                sums["busy_milli"] += round(milli * sample.gpu.load)
                sums["idle_milli"] += milli * (sample.gpu.idle_s >= IDLE_S)
                sums["memory_bytes"] += sample.gpu.memory_bytes
                sums["over_share"] += (waste_of(cluster, attempt) or [""])[0] == "gpu_over_share"
    return sums
