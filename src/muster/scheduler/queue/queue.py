"""Waiting work, in order, grouped into classes that ask for the same.

If the first of a class fits nowhere, none of it does, so the whole class sleeps until woken. A
million waiting instances of one shape cost one look.
"""

import heapq
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

Class = TypeVar("Class", bound=Hashable)


class QueueKey(NamedTuple):
    """A job's place in the queue. The lowest goes first."""

    precedence: int  # Minus the priority.
    job_id: str  # It sorts by age.
    version: int = 0
    instance: int = -1  # An index, if it is for just one.
    since: float = 0.0  # From when it could have started, had there been room.


class Queue(Generic[Class]):
    """A heap of keys for each class, and one of their heads. Stale entries are skipped on top."""

    def __init__(self) -> None:
        self._class_of: dict[QueueKey, Class] = {}
        self._classes: dict[Class, list[QueueKey]] = {}
        self._sizes: dict[Class, int] = {}
        self.asleep: dict[Class, None] = {}
        self.awake: dict[Class, None] = {}
        self.edits = 0  # Rises with each change to what is awake, or first in a class.
        self._heads: list[QueueKey] = []

    def class_of(self, key: QueueKey) -> Class | None:
        return self._class_of.get(key)

    def head_of(self, queue_class: Class) -> QueueKey | None:
        keys = self._classes.get(queue_class)
        while keys and self._class_of.get(keys[0]) != queue_class:
            heapq.heappop(keys)
        return keys[0] if keys else None

    def keys_of(self, queue_class: Class) -> Iterable[QueueKey]:
        """The class's keys, in no order. One that left and came back may be there twice."""
        keys = self._classes.get(queue_class, ())
        return (key for key in keys if self._class_of.get(key) == queue_class)

    def entries(self) -> Iterable[tuple[QueueKey, Class]]:
        return self._class_of.items()

    def __len__(self) -> int:
        return len(self._class_of)

    def add(self, key: QueueKey, queue_class: Class) -> None:
        if self._class_of.get(key) == queue_class:
            return
        self.discard(key)
        self._class_of[key] = queue_class
        self._sizes[queue_class] = self._sizes.get(queue_class, 0) + 1
        heapq.heappush(self._classes.setdefault(queue_class, []), key)
        self._offer_head(queue_class)

    def discard(self, key: QueueKey) -> None:
        queue_class = self._class_of.pop(key, None)
        if queue_class is None:
            return
        self._sizes[queue_class] -= 1
        self.edits += 1
        if self._sizes[queue_class]:
            self._offer_head(queue_class)
        else:
            del self._sizes[queue_class], self._classes[queue_class]
            self.asleep.pop(queue_class, None)
            self.awake.pop(queue_class, None)

    def first(self) -> tuple[QueueKey, Class] | None:
        """The lowest key whose class is awake. It stays in the queue."""
        while self._heads:
            queue_class = self._class_of.get(self._heads[0])
            if queue_class is not None and queue_class not in self.asleep:
                return self._heads[0], queue_class
            heapq.heappop(self._heads)
        return None

    def sleep(self, queue_class: Class) -> None:
        self.asleep[queue_class] = None
        self.edits += 1
        self.awake.pop(queue_class, None)

    def wake(self, might_fit: Callable[[Class], bool]) -> None:
        for queue_class in [queue_class for queue_class in self.asleep if might_fit(queue_class)]:
            self.wake_one(queue_class)

    def wake_one(self, queue_class: Class) -> None:
        del self.asleep[queue_class]
        self._offer_head(queue_class)

    def _offer_head(self, queue_class: Class) -> None:
        if queue_class not in self.asleep and (head := self.head_of(queue_class)):
            self.awake[queue_class] = None
            self.edits += 1
            heapq.heappush(self._heads, head)
