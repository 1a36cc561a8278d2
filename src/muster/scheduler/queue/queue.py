"""Waiting work, in order, grouped by what it needs.

If the first of a class fits nowhere, none of it does, so the whole class sleeps until woken. A
million waiting instances of one shape cost one look.
"""

import heapq
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

QueueClass = TypeVar("QueueClass", bound=Hashable)


class QueueKey(NamedTuple):
    """A job's place in the queue. The lowest goes first."""

    precedence: int  # Minus the priority.
    job_id: str  # It sorts by age.
    version: int = 0
    instance: int = -1  # An index, if it is for just one.


class Queue(Generic[QueueClass]):
    """The heaps keep entries that no longer hold, and skip them when they come to the top."""

    def __init__(self) -> None:
        self._class_of: dict[QueueKey, QueueClass] = {}
        self._classes: dict[QueueClass, list[QueueKey]] = {}
        self._sizes: dict[QueueClass, int] = {}
        self.asleep: dict[QueueClass, None] = {}
        self._heads: list[QueueKey] = []

    def class_of(self, queue_key: QueueKey) -> QueueClass | None:
        return self._class_of.get(queue_key)

    def head_of(self, queue_class: QueueClass) -> QueueKey | None:
        queue_keys = self._classes.get(queue_class)
        while queue_keys and self._class_of.get(queue_keys[0]) != queue_class:
            heapq.heappop(queue_keys)
        return queue_keys[0] if queue_keys else None

    def keys_of(self, queue_class: QueueClass) -> Iterable[QueueKey]:
        """In no order. One that left and came back may be there twice."""
        return (
            queue_key
            for queue_key in self._classes.get(queue_class, ())
            if self._class_of.get(queue_key) == queue_class
        )

    def entries(self) -> Iterable[tuple[QueueKey, QueueClass]]:
        return self._class_of.items()

    def __len__(self) -> int:
        return len(self._class_of)

    def add(self, queue_key: QueueKey, queue_class: QueueClass) -> None:
        if self._class_of.get(queue_key) == queue_class:
            return
        self.discard(queue_key)
        self._class_of[queue_key] = queue_class
        self._sizes[queue_class] = self._sizes.get(queue_class, 0) + 1
        heapq.heappush(self._classes.setdefault(queue_class, []), queue_key)
        self._offer_head(queue_class)

    def discard(self, queue_key: QueueKey) -> None:
        queue_class = self._class_of.pop(queue_key, None)
        if queue_class is None:
            return
        self._sizes[queue_class] -= 1
        if self._sizes[queue_class]:
            self._offer_head(queue_class)
        else:
            del self._sizes[queue_class], self._classes[queue_class]
            self.asleep.pop(queue_class, None)

    def first(self) -> tuple[QueueKey, QueueClass] | None:
        """The best bid that is not asleep. It stays in the queue."""
        while self._heads:
            queue_class = self._class_of.get(self._heads[0])
            if queue_class is not None and queue_class not in self.asleep:
                return self._heads[0], queue_class
            heapq.heappop(self._heads)
        return None

    def sleep(self, queue_class: QueueClass) -> None:
        self.asleep[queue_class] = None

    def wake(self, might_fit: Callable[[QueueClass], bool]) -> None:
        for queue_class in [queue_class for queue_class in self.asleep if might_fit(queue_class)]:
            self.wake_one(queue_class)

    def wake_one(self, queue_class: QueueClass) -> None:
        del self.asleep[queue_class]
        self._offer_head(queue_class)

    def _offer_head(self, queue_class: QueueClass) -> None:
        if queue_class not in self.asleep and (head := self.head_of(queue_class)):
            heapq.heappush(self._heads, head)
