"""A change is stored with its answer, so that a request which is made again takes effect once."""

from collections.abc import Callable

from msgspec import Raw

from muster.control.state.cluster import Cluster
from muster.errors import Refused
from muster.model.codec import encode
from muster.model.records import Answer

KEPT_S = 900.0
KEPT_BYTES = 64 * 1024 * 1024


def once(cluster: Cluster, key: str, request: str, act: Callable[[Cluster], object]) -> bytes:
    """Runs `act` and stores its answer, or returns the answer that this key already has.

    `request` is a digest of what was asked. A refusal changes nothing, and so is not stored.
    """
    answer = cluster.users.answers.get(key)
    if answer is None:
        answer = Answer(cluster.now, request, Raw(encode(act(cluster))))
        cluster.users.answers.put(key, answer)
    elif answer.request != request:
        raise Refused("key_in_use", "that Idempotency-Key was used for another request")
    return bytes(answer.body)


def drop_old(cluster: Cluster) -> None:
    answers = cluster.users.answers
    while answers:
        key, oldest = next(iter(answers.items()))
        if oldest.at + KEPT_S > cluster.now and answers.size_bytes <= KEPT_BYTES:
            return
        answers.drop(key)
