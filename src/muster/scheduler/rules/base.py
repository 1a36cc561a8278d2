"""What a rule is. A filter refuses nodes and a score ranks them, and each explains itself.

Scores are in tiers. A stated preference is worth `POINTS_PER_WEIGHT` for each unit of its weight,
each peer in the way of spreading costs one point, and fullness counts for less than one. So a node
with a preferred label of weight 50 and 3 peers scores about 4,997, however full it is.
"""

from collections.abc import Iterable
from typing import ClassVar, Self, TypeVar

import numpy as np
from msgspec import Struct

from muster.model.decisions import Miss, ScorePart
from muster.model.node import CPU, MEMORY
from muster.model.request import Request, Shape
from muster.model.zones import ZoneScore
from muster.scheduler.rules.inputs import Values
from muster.scheduler.rules.stranding import Gauge
from muster.scheduler.table import Column

UNFIT = -np.inf
POINTS_PER_WEIGHT = 100.0


class Policy(Struct, frozen=True):
    """The rules' configuration: all that they know besides a shape and the nodes."""

    packed_resources: tuple[str, ...] = (CPU, MEMORY)
    has_cards: bool = False
    has_reservations: bool = False
    has_zones: bool = False
    zone_score: ZoneScore = "fewest-nodes"
    gauge: Gauge | None = None  # Made from the learnt mix of GPU work.


class Rule:
    code: ClassVar[str]  # Stable: users see it.
    reads_usage: ClassVar[bool] = False  # Whether `nodes` is `Usage` or only `Traits`.

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> Iterable[Self]:
        """Makes the rules of this kind that apply to a shape, which may be none."""
        raise NotImplementedError


class Filter(Rule):
    # What a user writes to get this rule, for a refusal that would not otherwise say.
    job_key: ClassVar[str] = ""
    pod_field: ClassVar[str] = ""

    def passes(self, nodes: Values) -> Values:
        raise NotImplementedError

    def could_pass(self, nodes: Values) -> Values:
        """Whether it would pass if empty and open. What fails is "never", not "not yet"."""
        return True

    def problem(self, nodes: Values, refused: Column, never: bool) -> str:
        """What the refused nodes lack, in words that can follow "3 nodes with"."""
        raise NotImplementedError

    def asked_by(self, is_job: bool) -> str:
        return self.job_key if is_job else self.pod_field

    def miss(self, node: Values) -> Miss:
        problem = self.problem(node, np.array(True), not self.could_pass(node))
        return Miss(self.code, f"has {problem}")

    def shortfall(self, nodes: Values) -> Values:
        """From 0 to 1: how far a refused node is from passing."""
        return 1.0

    def held_by(self, other: Request) -> int:
        """How much of what is missing an instance of `other` has."""
        return 0

    def neighbours(self, row: int) -> Iterable[int]:
        """The rows whose work can be the cause of this row's refusal."""
        return [row]


class Score(Rule):
    def points(self, nodes: Values) -> Values:
        raise NotImplementedError

    def in_words(self, node: Values) -> str:
        raise NotImplementedError

    def part(self, node: Values) -> ScorePart | None:
        words = self.in_words(node)
        return ScorePart(self.code, rounded(self.points(node)), words) if words else None


def rounded(points: float) -> float:
    return round(float(points), 4) + 0.0  # Never minus zero.


R = TypeVar("R", bound=type[Rule])
NODE_RULES: list[type[Rule]] = []


def register(rule: R) -> R:
    NODE_RULES.append(rule)
    return rule
