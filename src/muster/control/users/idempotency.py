"""A change is stored with its answer, so that a request which is made again takes effect once."""

from collections.abc import Callable

from msgspec import Raw

from muster.control.state.cluster import Cluster
from muster.errors import Refused
from muster.model.codec import encode
from muster.model.records import Answer, Table

KEPT_S = 900.0
KEPT_BYTES = 64 * 1024 * 1024
_OVERHEAD_BYTES = 400


def once(cluster: Cluster, key: str, request: str, act: Callable[[Cluster], object]) -> bytes:
    """`request` sums up what was asked. A refusal changes nothing, and so is not kept."""
    answer = cluster.answers.get(key)
    if answer is None:
        answer = Answer(cluster.now, request, Raw(encode(act(cluster))))
        remember(cluster, key, answer)
        cluster.batch.changes.put(Table.ANSWERS, key, answer)
    elif answer.request != request:
        raise Refused("key_in_use", "that Idempotency-Key was used for another request")
    return bytes(answer.body)


def remember(cluster: Cluster, key: str, answer: Answer) -> None:
    answer.at = min(answer.at, cluster.now)  # The clock may have been set back.
    cluster.answers[key] = answer
    cluster.answers_bytes += len(answer.body) + _OVERHEAD_BYTES


def drop_old(cluster: Cluster) -> None:
    while cluster.answers:
        key, oldest = next(iter(cluster.answers.items()))
        if oldest.at + KEPT_S > cluster.now and cluster.answers_bytes <= KEPT_BYTES:
            return
        del cluster.answers[key]
        cluster.answers_bytes -= len(oldest.body) + _OVERHEAD_BYTES
        cluster.batch.changes.delete(Table.ANSWERS, key)
