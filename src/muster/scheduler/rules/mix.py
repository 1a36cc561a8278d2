"""Learns the *mix*: the commonest kinds of GPU work lately, which stranding is judged by."""

from collections import Counter
from typing import NamedTuple

from muster.model.node import CPU, MEMORY
from muster.model.request import Shape

KINDS_KEPT = 32
# Each new mix drops the shape cache, so one is made only when what was seen has doubled. At this
# many, counts are halved, which is how old work fades.
MEMORY_SPAN = 16_384


class Kind(NamedTuple):
    gpus: int
    gpu_milli: int
    cpu_milli: int
    memory_bytes: int
    models: tuple[str, ...]


Mix = tuple[tuple[Kind, int], ...]  # The commonest kinds, with how often each was seen.


class MixLearner:
    def __init__(self) -> None:
        self._seen: Counter[Kind] = Counter()
        self._total = 0
        self._next_mix_at = 1

    def add(self, shape: Shape, times: int) -> Mix | None:
        """Counts instances of a shape. Returns a new mix when one is due."""
        amounts = dict(shape.amounts)
        feeding = (amounts.get(CPU, 0), amounts.get(MEMORY, 0))
        self._seen[Kind(shape.gpus, shape.gpu_milli, *feeding, shape.gpu_models)] += times
        self._total += times
        if self._total < self._next_mix_at:
            return None
        mix = tuple(self._seen.most_common(KINDS_KEPT))
        if self._total >= MEMORY_SPAN:
            self._seen = +Counter({kind: count // 2 for kind, count in self._seen.items()})
            self._total = self._seen.total()
        self._next_mix_at = min(2 * self._total, MEMORY_SPAN)
        return mix
