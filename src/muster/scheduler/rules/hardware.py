"""The node rules about cores, NUMA nodes and cards.

The filters here see columns, and so may let through a node on which the exact fit then fails. The
engine runs that on the winner, and its refusal goes back into the cached row.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import numpy as np

from muster.model.hardware import WHOLE_CARD
from muster.model.node import CPU, GPU, MEMORY, hardware_total
from muster.model.request import Request, Shape
from muster.scheduler.hardware.fit import fit
from muster.scheduler.hardware.machine import Layout, Machine
from muster.scheduler.rules.base import POINTS_PER_WEIGHT, Filter, Policy, Score, register
from muster.scheduler.rules.inputs import Traits, Usage, Values
from muster.scheduler.rules.stranding import Gauge
from muster.scheduler.table import Column


@register
@dataclass
class HardwareSuits(Filter):
    """Requires that the exact fit succeeds on the empty node. Each layout is tried once."""

    code = "hardware"
    shape: Shape
    _problems: list[str] = field(default_factory=list)  # By layout.

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(shape)] if shape.gpu_models or shape.cores or shape.numa == "single" else []

    def passes(self, nodes: Traits) -> Values:
        for layout in nodes.layouts()[len(self._problems) :]:
            self._problems.append(self._problem_of(layout))
        return nodes.by_layout([not problem for problem in self._problems])

    could_pass = passes

    def problem(self, nodes: Traits, refused: Column, never: bool) -> str:
        found = np.broadcast_to(nodes.by_layout(self._problems), refused.shape)[refused]
        return " or ".join(sorted(set(found.tolist())))

    def _problem_of(self, layout: Layout) -> str:
        machine, total = _empty(layout)
        if any(amount > total.get(name, amount) for name, amount in self.shape.amounts):
            return ""  # `Room` says this better.
        outcome = fit(machine, self.shape, layout.cpu_milli, {})
        return outcome if isinstance(outcome, str) else ""


@lru_cache(maxsize=1024)
def _empty(layout: Layout) -> tuple[Machine, dict[str, int]]:
    total = {CPU: layout.cpu_milli, MEMORY: layout.memory_bytes} | hardware_total(layout.hardware)
    return Machine(layout.hardware, total), total


class ExactFit(Filter):
    """Names the exact fit in explanations. Not registered, since the engine runs it itself."""

    code = "exact_fit"

    def held_by(self, other: Request) -> int:
        return 1


@register
@dataclass
class CardsFree(Filter):
    """Requires enough cards that each have the room: leftovers on two cards do not add up."""

    code = "gpu_cards"
    reads_usage = True
    count: int
    milli: int

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        return [cls(shape.gpus, shape.gpu_milli)] if shape.gpus else []

    def passes(self, nodes: Usage) -> Values:
        cards = nodes.cards()
        roomy = cards[..., min(self.count, cards.shape[-1]) - 1] >= self.milli
        only_counted = nodes.by_layout([not layout.hardware.gpus for layout in nodes.layouts()])
        # `Room` refuses those that have too little in all.
        return roomy | only_counted | (nodes.free(GPU) < self.count * self.milli)

    def problem(self, nodes: Usage, refused: Column, never: bool) -> str:
        wanted = "on any one GPU" if self.milli < WHOLE_CARD else "as whole GPUs"
        return f"enough gpu free in total, but not {wanted}"

    def held_by(self, other: Request) -> int:
        return other.shape.gpus


@register
@dataclass
class Stranding(Score):
    """Scores the GPU that a placement strands. A card weighs as a preference of weight 1."""

    code = "stranding"
    reads_usage = True
    taken: tuple[int, int, int, int]
    gauge: Gauge | None
    _worth_by_layout: Column | None = None

    @classmethod
    def of(cls, shape: Shape, policy: Policy) -> list[Self]:
        if not policy.has_cards or (shape.gpus and shape.strategy == "spread"):
            return []
        return [cls.for_shape(shape, policy)]

    @classmethod
    def for_shape(cls, shape: Shape, policy: Policy) -> Self:
        asked = dict(shape.amounts)
        taken = (shape.gpus, shape.gpu_milli, asked.get(CPU, 0), asked.get(MEMORY, 0))
        return cls(taken, policy.gauge)

    def points(self, nodes: Usage) -> Values:
        free = (nodes.free(GPU), nodes.free(CPU), nodes.free(MEMORY))
        if self.gauge is None:
            return self._before_any_is_seen(nodes) * -POINTS_PER_WEIGHT / WHOLE_CARD
        idle, cpu, memory = map(np.atleast_1d, free)
        count, milli, taken_cpu, taken_memory = self.taken
        cards = np.atleast_2d(nodes.cards())
        # Only nodes that have a card to lose, and that might take the work, are worth the sums.
        some = np.flatnonzero(
            (cards[:, 0] >= max(milli, 1)) & (cpu >= taken_cpu) & (memory >= taken_memory)
        )
        points = np.zeros(len(idle))
        if len(some):
            worth = self._worth(nodes, self.gauge)[np.atleast_1d(nodes.layout_codes())[some]]
            losses = self.gauge.losses(cards[some], cpu[some], memory[some], worth, self.taken)
            points[some] = (losses.min(axis=1) - count * milli) * (-POINTS_PER_WEIGHT / WHOLE_CARD)
        return points.reshape(np.shape(free[0]))[()]

    def loss_by_level(self, node: Usage) -> dict[int, float]:
        """What a fraction strands, by how much is free on the card that it is taken from."""
        cards = node.cards()
        if self.gauge is None:
            return {level: level for level in cards.tolist()}
        worth = self._worth(node, self.gauge)[[node.layout_codes()]]
        cpu, memory = np.array([node.free(CPU)]), np.array([node.free(MEMORY)])
        losses = self.gauge.losses(cards[None], cpu, memory, worth, self.taken)[0].tolist()
        # Of equal losses, the fuller card.
        pairs = zip(cards.tolist(), losses, strict=True)
        return {level: loss + level * 1e-6 for level, loss in pairs if loss < np.inf}

    def in_words(self, node: Usage) -> str:
        if not node.total(GPU):
            return ""
        cards = -float(self.points(node)) / POINTS_PER_WEIGHT
        if cards >= 0:
            return f"would leave {abs(cards):.2f} GPU unusable by typical GPU jobs"
        return f"would use {-cards:.2f} GPU that typical GPU jobs cannot use"

    def _before_any_is_seen(self, nodes: Usage) -> Values:
        """What it strands with no mix yet, if each card needs an even share of CPU and memory."""
        count, milli, cpu, memory = self.taken

        def unfed(idle: Values, less_cpu: int, less_memory: int) -> Values:
            cpu_share = (nodes.free(CPU) - less_cpu) * nodes.per_unit(CPU)
            memory_share = (nodes.free(MEMORY) - less_memory) * nodes.per_unit(MEMORY)
            return np.maximum(idle - nodes.total(GPU) * np.minimum(cpu_share, memory_share), 0)

        return unfed(nodes.free(GPU) - count * milli, cpu, memory) - unfed(nodes.free(GPU), 0, 0)

    def _worth(self, nodes: Usage, gauge: Gauge) -> Column:
        if self._worth_by_layout is None or len(self._worth_by_layout) != len(nodes.layouts()):
            self._worth_by_layout = np.array(
                [gauge.worth_on(layout.models) for layout in nodes.layouts()]
            )
        return self._worth_by_layout
