"""Whose turn it is: by priority, then by the user's share of the cluster, then by age."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from muster.model.request import Request
from muster.scheduler.queue.queue import Queue, QueueKey

NO_LIMIT = float("inf")


class Rank(NamedTuple):
    """The lowest goes first."""

    precedence: int
    share: float
    queue_key: QueueKey


class QueueClass(NamedTuple):
    """All that decides whether work may start. Work that is equal in this sleeps as one class."""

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
        self._lines: dict[str, Queue[QueueClass]] = {}  # By user.
        self._awake: dict[str, Queue[QueueClass]] = {}  # Those that may have something awake.
        self.asleep: dict[QueueClass, Wait | None] = {}

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def class_of(self, user: str, key: QueueKey) -> QueueClass | None:
        return self._lines[user].class_of(key) if user in self._lines else None

    def add(self, key: QueueKey, queue_class: QueueClass) -> None:
        if self.class_of(queue_class.user, key) != queue_class:
            self.discard(queue_class.user, key)
            if queue_class.user not in self._lines:
                self._lines[queue_class.user] = Queue()
            self._awake[queue_class.user] = self._lines[queue_class.user]
            self._lines[queue_class.user].add(key, queue_class)

    def discard(self, user: str, key: QueueKey) -> None:
        if queue_class := self.class_of(user, key):
            line = self._lines[user]
            line.discard(key)
            if line.head_of(queue_class) is None:
                self.asleep.pop(queue_class, None)
            if not line:
                del self._lines[user]
                self._awake.pop(user, None)

    def first(self) -> tuple[QueueKey, QueueClass] | None:
        """The best ranked key whose class is awake. It stays in the queue."""
        heads = []
        for user, line in list(self._awake.items()):
            if head := line.first():
                heads.append(head)
            else:
                del self._awake[user]
        if len(heads) > 1:
            return min(heads, key=lambda head: self.rank(head[1].user, head[0]))
        return heads[0] if heads else None

    def head_of(self, queue_class: QueueClass) -> QueueKey | None:
        line = self._lines.get(queue_class.user)
        return line.head_of(queue_class) if line else None

    def keys_of(self, queue_class: QueueClass) -> Iterable[QueueKey]:
        return self._lines[queue_class.user].keys_of(queue_class)

    def rank(self, user: str, key: QueueKey) -> Rank:
        return Rank(key.precedence, self._share_of(user), key)

    def position(self, user: str, key: QueueKey) -> int:
        """A job's place among the jobs that wait, from 1, as shares stand now."""
        ours = self.rank(user, key)
        ahead = {rank.queue_key.job_id for rank, _ in self.ranked() if rank < ours}
        return len(ahead - {key.job_id}) + 1

    def ranked(self) -> Iterator[tuple[Rank, QueueClass]]:
        """Every entry with its rank, in no order."""
        for user, line in self._lines.items():
            share = self._share_of(user)
            for key, queue_class in line.entries():
                yield Rank(key.precedence, share, key), queue_class

    def sleepers(self) -> Iterator[tuple[Rank, QueueClass]]:
        for queue_class in self.asleep:
            if key := self.head_of(queue_class):
                yield self.rank(queue_class.user, key), queue_class

    def sleep(self, queue_class: QueueClass, wait: Wait | None = None) -> None:
        self.asleep[queue_class] = wait
        self._lines[queue_class.user].sleep(queue_class)

    def wake(self, might_start: Callable[[QueueClass, Wait | None], bool]) -> None:
        for queue_class in [each for each, wait in self.asleep.items() if might_start(each, wait)]:
            del self.asleep[queue_class]
            self._awake[queue_class.user] = self._lines[queue_class.user]
            self._lines[queue_class.user].wake_one(queue_class)
