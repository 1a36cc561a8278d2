"""What the scheduler keeps of a pod."""

from dataclasses import dataclass

from muster.kube import objects
from muster.model.request import Request
from muster.model.wire.attempts import Grant
from muster.model.zones import Aligned
from muster.scheduler.queue.queue import QueueKey

ENDED = ("Succeeded", "Failed")


@dataclass(eq=False, slots=True)
class Waiting:
    """The state of a pod that is ours to place, until the API server says that it is bound."""

    source: objects.Pod
    since: float
    unreadable: str = ""
    request: Request | None = None
    held: tuple[str, str] | None = None  # Why it is not even tried: a reason and a message.
    queue_key: QueueKey | None = None  # While it is in the queue.
    failed_binds: int = 0
    not_before: float = 0.0
    nominated: str = ""
    nominated_until: float = 0.0
    told: tuple[str, str] = ("", "")  # The message and nomination in its status.
    told_at: float = float("-inf")
    event: tuple[str, float] = ("", float("-inf"))  # The gist of the last one, and when.


@dataclass(eq=False, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    priority: int
    created: str
    ours: bool
    request: Request  # What it takes from its node.
    node: str = ""  # Where it is bound or being bound.
    phase: str = "Pending"
    charged: tuple[str, Grant | None] | None = None  # A nominated node is charged too.
    evicted: bool = False
    waiting: Waiting | None = None
    decision: bytes = b""  # Encoded, at a fifth of the size.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def aligned(self) -> Aligned | None:
        return self.request.shape.aligned

    @property
    def is_going(self) -> bool:
        return self.evicted or self.request.affinity.terminating
