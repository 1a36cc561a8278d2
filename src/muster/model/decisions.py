"""Why work went where it did, or nowhere. These are stored, and shown by the API as they are."""

from msgspec import Struct

from muster.model.states import Reason


class ScorePart(Struct, frozen=True):
    rule: str
    points: float
    message: str


class Candidate(Struct, frozen=True):
    node: str
    score: float
    parts: list[ScorePart]


class Decision(Struct, frozen=True):
    generation: int  # Of the view that was read.
    report_generation: int  # When the winner's own report last changed that view.
    nodes: int
    feasible: int
    candidates: list[Candidate]  # The winner, and then the runners-up.


class RuleCount(Struct, frozen=True):
    rule: str
    nodes: int
    never: bool  # These nodes would be refused even if they were empty.
    message: str


class Holder(Struct, frozen=True):
    job: str
    owner: str
    instances: int
    amount: int | float | None


class Miss(Struct):
    rule: str
    message: str
    resource: str | None = None
    need: int | float | None = None
    free: int | float | None = None
    holders: list[Holder] = []


class NearMiss(Struct, frozen=True):
    node: str
    misses: list[Miss]


class Refusal(Struct, frozen=True):
    generation: int
    nodes: int
    feasible: int
    never: bool  # No node would take it, whatever else finished.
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
