"""Waiting work, in order, grouped by what it needs.

If the first of a class fits nowhere, none of it does, so the whole class sleeps until woken. A
million waiting instances of one shape cost one look.
"""

import heapq
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

Need = TypeVar("Need", bound=Hashable)


class Bid(NamedTuple):
    """A job's place in the queue. The lowest goes first."""

    precedence: int  # Minus the priority.
    job_id: str  # It sorts by age.
    version: int = 0
    instance: int = -1  # An index, if it is for just one.


class Queue(Generic[Need]):
    """The heaps keep entries that no longer hold, and skip them when they come to the top."""

    def __init__(self) -> None:
        self._needs: dict[Bid, Need] = {}
        self._classes: dict[Need, list[Bid]] = {}
        self._sizes: dict[Need, int] = {}
        self.asleep: dict[Need, None] = {}
        self._heads: list[Bid] = []

    def need_of(self, bid: Bid) -> Need | None:
        return self._needs.get(bid)

    def head_of(self, need: Need) -> Bid | None:
        bids = self._classes.get(need)
        while bids and self._needs.get(bids[0]) != need:
            heapq.heappop(bids)
        return bids[0] if bids else None

    def bids_of(self, need: Need) -> Iterable[Bid]:
        """In no order. One that left and came back may be there twice."""
        return (bid for bid in self._classes.get(need, ()) if self._needs.get(bid) == need)

    def entries(self) -> Iterable[tuple[Bid, Need]]:
        return self._needs.items()

    def __len__(self) -> int:
        return len(self._needs)

    def add(self, bid: Bid, need: Need) -> None:
        if self._needs.get(bid) == need:
            return
        self.discard(bid)
        self._needs[bid] = need
        self._sizes[need] = self._sizes.get(need, 0) + 1
        heapq.heappush(self._classes.setdefault(need, []), bid)
        self._offer_head(need)

    def discard(self, bid: Bid) -> None:
        need = self._needs.pop(bid, None)
        if need is None:
            return
        self._sizes[need] -= 1
        if self._sizes[need]:
            self._offer_head(need)
        else:
            del self._sizes[need], self._classes[need]
            self.asleep.pop(need, None)

    def first(self) -> tuple[Bid, Need] | None:
        """The best bid that is not asleep. It stays in the queue."""
        while self._heads:
            need = self._needs.get(self._heads[0])
            if need is not None and need not in self.asleep:
                return self._heads[0], need
            heapq.heappop(self._heads)
        return None

    def sleep(self, need: Need) -> None:
        self.asleep[need] = None

    def wake(self, might_fit: Callable[[Need], bool]) -> None:
        for need in [need for need in self.asleep if might_fit(need)]:
            self.wake_one(need)

    def wake_one(self, need: Need) -> None:
        del self.asleep[need]
        self._offer_head(need)

    def _offer_head(self, need: Need) -> None:
        if need not in self.asleep and (head := self.head_of(need)):
            heapq.heappush(self._heads, head)
