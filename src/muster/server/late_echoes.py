"""Renews leases while steps are late, as during a slow commit, a reload or a backlog.

A heartbeat is normally echoed by its step. One that has waited too long is echoed from here.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from muster.control.inputs import Input
from muster.store.base import Election


class LateEchoes:
    def __init__(self, late_s: float, election: Election | None) -> None:
        self._late_s, self._election = late_s, election
        self._beats: deque[tuple[float, Input[Any]]] = deque()  # With when each is late.
        self._has_any = asyncio.Event()

    def add(self, beat: Input[Any]) -> None:
        self._beats.append((time.monotonic() + self._late_s, beat))
        self._has_any.set()

    async def run(self, echo: Callable[[Input[Any]], Awaitable[None]]) -> None:
        while await self._has_any.wait():
            await asyncio.sleep(self._late_s)
            late, now = [], time.monotonic()
            while self._beats and (self._beats[0][0] <= now or not self._beats[0][1].clock_ms):
                late.append(self._beats.popleft()[1])
            if not self._beats:
                self._has_any.clear()
            # As in a step, only if we still lead, now that the heartbeats have arrived.
            if self._election and any(beat.clock_ms for beat in late):
                await asyncio.to_thread(self._election.renew)
            for beat in late:
                if beat.clock_ms:
                    await echo(beat)
