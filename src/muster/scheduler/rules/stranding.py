"""How much GPU a placement strands.

A node's *usable* GPU, for one kind of work, is what more instances of that kind could take of it:
as many as fit on its cards, and as its free CPU and memory could feed. Averaged over the learnt
mix, that falls when work is placed, and the best node and card are where it falls least. This
extends the fragmentation measure of Weng et al. (ATC'23) by counting whole instances and feeding.

For work that takes 0.5 of a card, placing 0.3 on a card with 0.9 free loses nothing, and placing it
on a card with 0.6 free loses 0.5.
"""

import numpy as np

from muster.model.hardware import WHOLE_CARD, is_model
from muster.scheduler.rules.mix import Mix
from muster.scheduler.table import Column

# Real neighbours are a blend of kinds, so a node feeds more than one kind alone would suggest.
FEEDING_SLACK = 1.4


class Gauge:
    def __init__(self, mix: Mix) -> None:
        kinds, counts = [kind for kind, _ in mix], np.array([count for _, count in mix])
        self._models = [kind.models for kind in kinds]
        self._cards_each = np.array([kind.gpus for kind in kinds], np.float32)
        milli = np.array([kind.gpu_milli for kind in kinds])
        demand = self._cards_each * milli
        # Small kinds can use what large ones leave, so they count for more than their number.
        weights = counts / np.sqrt(demand)
        self._worth = (demand * weights / weights.sum()).astype(np.float32)
        self._per_cpu = np.array([1 / max(k.cpu_milli, 1e-3) for k in kinds], np.float32)
        self._per_byte = np.array([1 / max(k.memory_bytes, 1e-3) for k in kinds], np.float32)
        self._slots_on = (np.arange(WHOLE_CARD + 1)[:, None] // milli).astype(np.float32)
        self._worth_on: dict[frozenset[str], Column] = {}

    def worth_on(self, models: frozenset[str]) -> Column:
        """What an instance of each kind is worth on such cards: nothing if no model suits it."""
        if models not in self._worth_on:
            suits = [any(is_model(model, wanted) for model in models) for wanted in self._models]
            self._worth_on[models] = self._worth * suits
        return self._worth_on[models]

    def losses(
        self,
        cards: Column,
        cpu: Column,
        memory: Column,
        worth: Column,
        taken: tuple[int, int, int, int],
    ) -> Column:
        """The usable GPU lost, by node and card. Unless a fraction is taken, only by node.

        `cards` is what each has free, most first. `taken` is cards, thousandths of each, CPU and
        memory. A choice that is impossible, or the same as the one before it, loses infinity.
        """
        count, milli, taken_cpu, taken_memory = taken
        slots = self._slots_on[cards.T].sum(axis=0)
        before = self._usable(slots, cpu, memory, worth)
        cpu, memory = cpu - taken_cpu, memory - taken_memory
        if not 0 < milli < WHOLE_CARD:
            slots = np.maximum(slots - count * self._slots_on[WHOLE_CARD], 0)
            whole: Column = before - self._usable(slots, cpu, memory, worth)
            return whole[:, None]
        choices = cards >= milli
        choices[:, 1:] &= cards[:, 1:] != cards[:, :-1]
        node, card = np.nonzero(choices)
        level = cards[node, card]
        slots = slots[node] + self._slots_on[level - milli] - self._slots_on[level]
        losses = np.full(cards.shape, np.inf)
        losses[node, card] = before[node] - self._usable(
            slots, cpu[node], memory[node], worth[node]
        )
        return losses

    def _usable(self, slots: Column, cpu: Column, memory: Column, worth: Column) -> Column:
        fed = np.minimum(
            cpu.astype(np.float32)[:, None] * self._per_cpu,
            memory.astype(np.float32)[:, None] * self._per_byte,
        )
        instances = np.minimum(np.floor(slots / self._cards_each), fed * np.float32(FEEDING_SLACK))
        usable: Column = (instances * (fed >= 0.9999) * worth).sum(axis=1)
        return usable
