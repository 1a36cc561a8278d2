"""What each attempt uses of its cards, summed over the GPU provider's looks at them."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from muster.agent.hardware.nvidia import keeper_of
from muster.agent.hardware.nvml_look import Seen
from muster.model.hardware import WHOLE_CARD
from muster.model.wire.attempts import GpuShare, GpuUse


class _Holder(NamedTuple):
    shares: tuple[GpuShare, ...]
    pid: int | None
    since: float


class GpuMeter:
    """The provider's thread calls `held_cards` and `take`. Each other method is one assignment."""

    def __init__(self) -> None:
        self._holders: dict[str, _Holder] = {}
        self._uses: dict[str, GpuUse] = {}
        self._looked_at = 0.0

    def watch(self, attempt_id: str, shares: tuple[GpuShare, ...], pid: int | None) -> None:
        if shares:
            self._holders[attempt_id] = _Holder(shares, pid, time.monotonic())

    def forget(self, attempt_id: str) -> None:
        self._holders.pop(attempt_id, None)

    def use_of(self, attempt_id: str) -> GpuUse | None:
        return self._uses.get(attempt_id)

    def held_cards(self) -> set[str]:
        return {share.uuid for holder in list(self._holders.values()) for share in holder.shares}

    def take(self, cards: Mapping[str, Seen]) -> None:
        now, uses = time.monotonic(), {}
        for key, holder in list(self._holders.items()):
            before = self._uses.get(key)
            ours = [(share, cards[share.uuid]) for share in holder.shares if share.uuid in cards]
            if loads := [card.load for _, card in ours if card.load is not None and holder.pid]:
                span_s = max(now - max(self._looked_at, holder.since), 0)
                memory = sum(_memory_of(holder, share, card) for share, card in ours)
                before = _added(before or GpuUse(), sum(loads) / len(loads), memory, span_s)
            if before:
                uses[key] = before
        self._uses, self._looked_at = uses, now


def _memory_of(holder: _Holder, share: GpuShare, card: Seen) -> int:
    if share.milli == WHOLE_CARD:
        return sum(card.processes.values())
    keeper = keeper_of(holder.pid or 0)
    return sum(size for pid, size in card.processes.items() if keeper and keeper_of(pid) == keeper)


def _added(use: GpuUse, load: float, memory_bytes: int, span_s: float) -> GpuUse:
    return GpuUse(
        busy_s=round(use.busy_s + load * span_s, 3),
        measured_s=round(use.measured_s + span_s, 3),
        idle_s=0 if load else round(use.idle_s + span_s, 3),
        load=load,
        memory_bytes=memory_bytes,
        peak_memory_bytes=max(use.peak_memory_bytes, memory_bytes),
    )
