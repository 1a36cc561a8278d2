"""Whose turn it is: by priority, then by the user's share of the cluster, then by age."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from muster.model.request import Request
from muster.scheduler.queue.queue import Bid, Queue

NO_LIMIT = float("inf")


class Rank(NamedTuple):
    """The lowest goes first."""

    precedence: int
    share: float
    bid: Bid


class Need(NamedTuple):
    """All that decides whether something may start. Equal needs wait as one class."""

    request: Request
    avoid: frozenset[str]
    user: str
    priority: int
    longest_s: float = NO_LIMIT  # Until it has surely ended.
    together: int = 1  # How many instances must start at once.
    service: str = ""  # The id of one that is restoring an instance that it had.


class Wait(NamedTuple):
    """Why a class sleeps, if not simply for lack of room."""

    reason: str
    message: str


class FairQueue:
    def __init__(self, share_of: Callable[[str], float]) -> None:
        self._share_of = share_of
        self._lines: dict[str, Queue[Need]] = {}  # By user.
        self._awake: dict[str, Queue[Need]] = {}  # Those that may have something awake.
        self.asleep: dict[Need, Wait | None] = {}

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def need_of(self, user: str, bid: Bid) -> Need | None:
        return self._lines[user].need_of(bid) if user in self._lines else None

    def add(self, bid: Bid, need: Need) -> None:
        if self.need_of(need.user, bid) != need:
            self.discard(need.user, bid)
            if need.user not in self._lines:
                self._lines[need.user] = Queue()
            self._awake[need.user] = self._lines[need.user]
            self._lines[need.user].add(bid, need)

    def discard(self, user: str, bid: Bid) -> None:
        if need := self.need_of(user, bid):
            line = self._lines[user]
            line.discard(bid)
            if line.head_of(need) is None:
                self.asleep.pop(need, None)
            if not line:
                del self._lines[user]
                self._awake.pop(user, None)

    def first(self) -> tuple[Bid, Need] | None:
        """The best that is not asleep. It stays in the queue."""
        heads = []
        for user, line in list(self._awake.items()):
            if head := line.first():
                heads.append(head)
            else:
                del self._awake[user]
        if len(heads) > 1:
            return min(heads, key=lambda head: self.rank(head[1].user, head[0]))
        return heads[0] if heads else None

    def head_of(self, need: Need) -> Bid | None:
        return self._lines[need.user].head_of(need) if need.user in self._lines else None

    def bids_of(self, need: Need) -> Iterable[Bid]:
        return self._lines[need.user].bids_of(need)

    def rank(self, user: str, bid: Bid) -> Rank:
        return Rank(bid.precedence, self._share_of(user), bid)

    def position(self, user: str, bid: Bid) -> int:
        """Among the jobs that wait, from 1, as shares stand now."""
        ours = self.rank(user, bid)
        ahead = {rank.bid.job_id for rank, _ in self.ranked() if rank < ours}
        return len(ahead - {bid.job_id}) + 1

    def ranked(self) -> Iterator[tuple[Rank, Need]]:
        """Everything, in no order."""
        for user, line in self._lines.items():
            share = self._share_of(user)
            for bid, need in line.entries():
                yield Rank(bid.precedence, share, bid), need

    def sleepers(self) -> Iterator[tuple[Rank, Need]]:
        for need in self.asleep:
            if bid := self.head_of(need):
                yield self.rank(need.user, bid), need

    def sleep(self, need: Need, wait: Wait | None = None) -> None:
        self.asleep[need] = wait
        self._lines[need.user].sleep(need)

    def wake(self, might_start: Callable[[Need, Wait | None], bool]) -> None:
        for need in [need for need, wait in self.asleep.items() if might_start(need, wait)]:
            del self.asleep[need]
            self._awake[need.user] = self._lines[need.user]
            self._lines[need.user].wake_one(need)
