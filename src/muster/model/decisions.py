"""Why work went where it did, or nowhere. These are stored, and shown by the API as they are."""

from msgspec import Struct

from muster.model.states import Reason


class ScorePart(Struct, frozen=True):
    """What one rule added to a node's score."""

    rule: str
    points: float
    message: str


class Candidate(Struct, frozen=True):
    """A node that could have taken an instance, with its score."""

    node: str
    score: float
    parts: list[ScorePart]


class Decision(Struct, frozen=True):
    """How an instance's node was chosen."""

    generation: int
    """The generation of the scheduler's view that the decision read."""
    report_generation: int
    """The generation in which the chosen node's own report last changed that view."""
    nodes: int
    """How many nodes were considered."""
    feasible: int
    """How many of them could take the instance."""
    candidates: list[Candidate]
    """The chosen node, and then the runners-up."""


class RuleCount(Struct, frozen=True):
    """A rule that refuses some nodes."""

    rule: str
    nodes: int
    """How many nodes the rule refuses."""
    never: bool
    """Whether these nodes would be refused even if they were empty."""
    message: str


class Holder(Struct, frozen=True):
    """A job that is in the way on a node."""

    job: str
    owner: str
    instances: int
    """How many of the job's instances are on the node."""
    amount: int | float | None
    """How much of the resource they hold."""


class Miss(Struct):
    """One reason why a node refuses an instance."""

    rule: str
    message: str
    resource: str | None = None
    """The resource that the node lacks, if that is the reason."""
    need: int | float | None = None
    """How much of the resource the instance needs."""
    free: int | float | None = None
    """How much of the resource is free."""
    holders: list[Holder] = []


class NearMiss(Struct, frozen=True):
    """A node that nearly takes an instance, and what stops it."""

    node: str
    misses: list[Miss]


class Refusal(Struct, frozen=True):
    """Why no node takes an instance."""

    generation: int
    """The generation of the scheduler's view that was read."""
    nodes: int
    """How many nodes were considered."""
    feasible: int
    """How many of them could take the instance."""
    never: bool
    """Whether no node would take the instance, whatever else finished."""
    rules: list[RuleCount]
    message: str

    @property
    def reason(self) -> Reason:
        return Reason.NEVER_FITS if self.never else Reason.NO_ROOM


class Change(Struct, frozen=True):
    """One link in a node's history."""

    generation: int
    at: float
    cause: str
    message: str
    free: dict[str, int]
