"""Keeps the cost of a change small for a user who has thousands of different classes waiting.

The user's classes are kept in queue order. The first few are the *front*, which every change looks
at. The rest are searched by their amounts, in one pass over arrays, and tried one at a time, in
order. Tries that start nothing are limited to so many a second. When they run short, the least
recently tried goes first, so that classes which never start cannot hide those behind them.
"""

from array import array
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

import numpy as np

from muster.scheduler.queue.queue import QueueKey
from muster.scheduler.queue.shares import RESOURCES

Class = TypeVar("Class", bound=Hashable)
FRONT = 16
TRIES_A_SECOND = 100
_TRIES_AT_ONCE = 20
_AWAKE = 2**62


class Backlog(Generic[Class]):
    def __init__(self) -> None:
        self.classes: list[Class] = []
        self.on_trial: Class | None = None  # What `search` last gave, until it sleeps or goes.
        self._heads: list[QueueKey] = []
        self._head_of: dict[Class, QueueKey] = {}
        self._amounts = [array("q") for _ in RESOURCES]
        self._slept_at = array("q")  # The number of the change that each was last tried after.
        self._tries, self._tries_as_of = float(_TRIES_AT_ONCE), 0.0
        self._window, self._window_moved_at = 0, 0.0

    @property
    def front(self) -> list[Class]:
        return self.classes[:FRONT]

    def file(self, one: Class, head: QueueKey | None, amounts: Sequence[int]) -> Class | None:
        """Moves a class to where its first key belongs. Returns what has thus reached the front."""
        if (old := self._head_of.get(one)) == head:
            return None
        was_in_front, is_in_front, slept_at = False, False, _AWAKE
        if old:
            place = bisect_left(self._heads, self._head_of.pop(one))
            was_in_front, slept_at = place < FRONT, self._slept_at[place]
            del self._heads[place], self.classes[place]
            for numbers in (self._slept_at, *self._amounts):
                del numbers[place]
        if head:
            place = bisect_left(self._heads, head)
            self._head_of[one], is_in_front = head, place < FRONT
            self._heads.insert(place, head)
            self.classes.insert(place, one)
            for numbers, n in zip(
                (self._slept_at, *self._amounts), (slept_at, *amounts), strict=True
            ):
                numbers.insert(place, n)
        elif self.on_trial == one:
            self.on_trial = None
        if was_in_front and not is_in_front and len(self.classes) >= FRONT:
            return self.classes[FRONT - 1]
        return one if is_in_front and not was_in_front else None

    def note_sleep(self, one: Class, change: int) -> None:
        self._slept_at[bisect_left(self._heads, self._head_of[one])] = change
        if self.on_trial == one:
            self.on_trial, self._tries = None, self._tries - 1

    def may_search(self, now: float) -> bool:
        earned = max(now - self._tries_as_of, 0) * TRIES_A_SECOND
        self._tries, self._tries_as_of = min(self._tries + earned, _TRIES_AT_ONCE), now
        return self._tries >= 1 and self.on_trial is None

    def search(self, most_free: Sequence[int], change: int) -> Class | None:
        """A class behind the front that is small enough, and has not been tried since `change`."""
        slept_at = np.array(self._slept_at)
        is_wanted = slept_at < change
        is_wanted[:FRONT] = False
        for amounts, most in zip(self._amounts, most_free, strict=True):
            is_wanted &= np.frombuffer(amounts, np.int64) <= most
        if is_wanted.any():
            in_order = self._tries > _TRIES_AT_ONCE / 2
            turns = ~is_wanted if in_order else np.where(is_wanted, slept_at, _AWAKE)
            self.on_trial = self.classes[turns.argmin()]
        return self.on_trial

    def watched(self, now: float) -> list[Class]:
        """The front, and as many of the rest, which are others each second.

        So classes that can never start do not hide one that room could be made for.
        """
        if len(self.classes) > FRONT and abs(now - self._window_moved_at) >= 1:
            self._window, self._window_moved_at = self._window + FRONT, now
        if not FRONT <= self._window < len(self.classes):
            self._window = FRONT
        return self.front + self.classes[self._window : self._window + FRONT]
