"""What the scheduler keeps of a pod, and of a gang of them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from muster.kube import objects
from muster.kube.groups import Group
from muster.kube.translate import Held
from muster.model.request import Request
from muster.model.wire.attempts import Grant
from muster.model.zones import Aligned
from muster.scheduler.queue.fair_queue import NO_LIMIT, QueueClass
from muster.scheduler.queue.queue import QueueKey

ENDED = ("Succeeded", "Failed")
PREEMPTED = "PreemptionByScheduler"  # The reason in a victim's DisruptionTarget condition.
STUCK_S = 300.0
LONG_AGO = float("-inf")


class Told(NamedTuple):
    """What a waiting pod's status says."""

    reason: str = ""
    message: str = ""
    nominated: str = ""


@dataclass(eq=False, slots=True)
class Waiting:
    """The state of a pod that is ours to place, until the API server says that it is bound."""

    source: objects.Pod
    since: float
    unreadable: str = ""
    request: Request | None = None
    held: Held | None = None
    queue_key: QueueKey | None = None  # While it is in the queue by itself.
    failures: int = 0  # Of its binds and claims.
    not_before: float = 0.0
    nominated: str = ""
    nominated_until: float = 0.0
    assigned_at: float = 0.0
    awaited: str = ""  # What its claims still need, once it is assigned.
    note: str = ""  # For the event of its bind.
    sent_at: float | None = None  # When its bind was sent, unless that has been refused.
    told: Told = field(default_factory=Told)
    told_at: float = LONG_AGO
    event: tuple[str, float] = ("", LONG_AGO)  # The gist of the last one, and when.


@dataclass(eq=False, slots=True)
class Pod:
    namespace: str
    name: str
    uid: str
    priority: int
    created: str
    ours: bool
    request: Request  # What it takes from its node.
    names_us: bool = False  # As its scheduler, whoever bound it.
    controller: objects.Owner | None = None
    restarts_always: bool = False
    found_bound_at: str | None = None  # If it was bound before it was first seen: when.
    ends_at: float = NO_LIMIT  # At the latest.
    gang: "Gang | None" = None
    task: str = ""  # Its role in the gang.
    node: str = ""  # Where it is bound or assigned.
    phase: str = "Pending"
    charged: tuple[str, Grant | None] | None = None  # A nominated node is charged too.
    evicted: bool = False
    was_marked: bool = False  # As a victim, by an earlier leader.
    waiting: Waiting | None = None
    decision: bytes = b""  # Encoded, at a fifth of the size.

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def aligned(self) -> Aligned | None:
        return self.request.shape.aligned

    @property
    def wanted(self) -> Request:
        """What it asks of a node, if it waits and is not held."""
        assert self.waiting
        assert self.waiting.request
        return self.waiting.request

    @property
    def is_going(self) -> bool:
        return self.evicted or self.request.affinity.terminating

    def is_stuck(self, now: float) -> bool:
        """Whether it should have gone long ago, as happens on a dead node or with a finalizer."""
        return self.request.affinity.terminating and now > self.ends_at + STUCK_S

    @property
    def is_only_assigned(self) -> bool:
        """Whether it has a node that can still be taken back without evicting it."""
        return bool(self.node and self.waiting and self.waiting.sent_at is None)


class GroupStatus(NamedTuple):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    reason: str = ""  # Why it is not scheduled, in Volcano's terms.
    message: str = ""


@dataclass(eq=False, slots=True)
class Gang:
    """A PodGroup and the pods that name it. Either may come first."""

    key: str
    source: objects.PodGroup | None = None
    group: Group | None = None
    seen_at: float = 0.0  # When the PodGroup was first seen.
    members: dict[Pod, None] = field(default_factory=dict)
    ours: bool = False  # Whether a member has named this scheduler.
    has_minimum: bool = False  # Of members with a node. Further ones then wait as lone pods do.
    starters: list[Pod] = field(default_factory=list)  # Those that must start together, now.
    queue_class: QueueClass | None = None  # Of the starters.
    queue_key: QueueKey | None = None
    wait: Held | None = None  # Why its members do not start.
    retry_at: float = 0.0  # After it did not fit.
    is_retry_due: bool = False  # Whether room has come free meanwhile.
    could_ever_fit_at: int = -1  # The table's `traits_generation` when that was last found.
    was_whole: bool = False  # Whether the members that are bound once made up the minimum.
    half_bound_since: float | None = None
    short_by: int = 0  # How many members it then lacked.
    timeouts: int = 0  # Since it became half bound.
    reported: GroupStatus = field(default_factory=GroupStatus)
    reported_at: float = LONG_AGO

    @property
    def placed(self) -> list[Pod]:
        """The members that count toward its minimum.

        Those that have succeeded do, unless they are left from an earlier run of the same group.
        """
        there = [m for m in self.members if m.node and not m.is_going and m.phase != "Failed"]
        if self.was_whole or not (live := [m for m in self.members if m.phase not in ENDED]):
            return there
        runs = {member.controller for member in live if member.controller}
        return [m for m in there if m.phase != "Succeeded" or m.controller in runs]

    def missing(self, beside: list[Pod]) -> int:
        assert self.group
        return self.group.missing(member.task for member in beside)
