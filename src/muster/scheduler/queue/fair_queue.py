"""Whose turn it is, among all users' waiting work. `order` has the rule."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from muster.model.request import Request
from muster.model.states import Reason
from muster.scheduler.queue.backlog import FRONT, Backlog
from muster.scheduler.queue.order import Rank, standing
from muster.scheduler.queue.queue import Queue, QueueKey
from muster.scheduler.queue.shares import RESOURCES, Shares

NO_LIMIT = float("inf")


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
    def __init__(self, shares: Shares, now: Callable[[], float]) -> None:
        self._shares, self._now = shares, now
        self._lines: dict[str, Queue[QueueClass]] = {}  # By user.
        self._backlogs: dict[str, Backlog[QueueClass]] = {}
        self._awake: dict[str, Queue[QueueClass]] = {}  # Those that may have something awake.
        self._best: dict[str, tuple[object, tuple[QueueKey, QueueClass]]] = {}
        self._over_quota: dict[str, dict[QueueClass, None]] = {}  # Asleep for that reason.
        self._changes = 0  # That may have helped a sleeper.
        self.asleep: dict[QueueClass, Wait | None] = {}
        self.unsearched: dict[str, Backlog[QueueClass]] = {}  # Since the last change.

    def __len__(self) -> int:
        return sum(map(len, self._lines.values()))

    def class_of(self, user: str, key: QueueKey) -> QueueClass | None:
        return self._lines[user].class_of(key) if user in self._lines else None

    def add(self, key: QueueKey, queue_class: QueueClass) -> None:
        if self.class_of(user := queue_class.user, key) != queue_class:
            self.discard(user, key)
            if user not in self._lines:
                self._lines[user], self._backlogs[user] = Queue(), Backlog()
            self._awake[user] = self._lines[user]
            self._lines[user].add(key, queue_class)
            self._file(queue_class)

    def discard(self, user: str, key: QueueKey) -> None:
        if queue_class := self.class_of(user, key):
            line = self._lines[user]
            line.discard(key)
            if line.head_of(queue_class) is None:
                self._forget_sleep(queue_class)
            if line:
                self._file(queue_class)
            else:
                for by_user in (
                    self._lines,
                    self._backlogs,
                    self._awake,
                    self._best,
                    self._over_quota,
                    self.unsearched,
                ):
                    by_user.pop(user, None)

    def first(self) -> tuple[QueueKey, QueueClass] | None:
        """The best ranked key whose class is awake. It stays in the queue."""
        heads = []
        for user, line in list(self._awake.items()):
            if oldest := line.first():
                heads.append(self._best_of(line) if 1 < len(line.awake) <= 2 * FRONT else oldest)
            else:
                del self._awake[user]
        if len(heads) > 1:
            return min(heads, key=lambda head: self.rank(*head))
        return heads[0] if heads else None

    def head_of(self, queue_class: QueueClass) -> QueueKey | None:
        line = self._lines.get(queue_class.user)
        return line.head_of(queue_class) if line else None

    def keys_of(self, queue_class: QueueClass) -> Iterable[QueueKey]:
        return self._lines[queue_class.user].keys_of(queue_class)

    def rank(self, key: QueueKey, queue_class: QueueClass) -> Rank:
        now = self._now()
        share, waited_s = self._shares.of(queue_class.user, now), now - key.since
        return Rank(
            key.precedence, standing(share, len(self._lines), waited_s, queue_class.longest_s), key
        )

    def is_ahead(self, one: QueueClass, other: QueueClass, *, own_by_age: bool) -> bool:
        """Compares their first jobs. With `own_by_age`, one user's go by age, and not by rank."""
        ours, theirs = self.head_of(one), self.head_of(other)
        if not (ours and theirs):
            return False
        if own_by_age and one.user == other.user:
            return ours < theirs
        return self.rank(ours, one) < self.rank(theirs, other)

    def ranked(self) -> Iterator[tuple[Rank, QueueClass]]:
        """Every entry with its rank, in no order."""
        now, users = self._now(), len(self._lines)
        for user, line in self._lines.items():
            share = self._shares.of(user, now)
            for key, each in line.entries():
                place = standing(share, users, now - key.since, each.longest_s)
                yield Rank(key.precedence, place, key), each

    def front_of(self, user: str) -> list[QueueClass]:
        """The user's oldest classes. Only these are sure to be woken by the first change."""
        return self._backlogs[user].front if user in self._backlogs else []

    def over_quota(self, user: str) -> list[QueueClass]:
        """A bounded number of the classes that wait for the user's quota, the oldest among them."""
        waiting = self._over_quota.get(user, {})
        return [each for each in self.front_of(user) if each in waiting] + list(
            islice(waiting, FRONT)
        )

    def sleepers(self) -> Iterator[tuple[Rank, QueueClass]]:
        """A bounded number for each user. Over time, it gives them all."""
        for user, backlog in self._backlogs.items():
            for each in backlog.watched(self._now()):
                if each in self.asleep and (key := self._lines[user].head_of(each)):
                    yield self.rank(key, each), each

    def sleep(self, queue_class: QueueClass, wait: Wait | None = None) -> None:
        self._forget_sleep(queue_class)
        self.asleep[queue_class] = wait
        if wait and wait.reason == Reason.QUOTA:
            self._over_quota.setdefault(queue_class.user, {})[queue_class] = None
        self._lines[queue_class.user].sleep(queue_class)
        self._backlogs[queue_class.user].note_sleep(queue_class, self._changes)

    def wake(
        self,
        might_start: Callable[[QueueClass, Wait | None], bool],
        also: Iterable[QueueClass] = (),
    ) -> None:
        """After a change: looks at the fronts and at `also`, and leaves the rest to `search`."""
        self._changes += 1
        looked_at = list(also)
        for user, backlog in self._backlogs.items():
            looked_at += backlog.front
            if user in self._over_quota:
                looked_at += islice(self._over_quota[user], FRONT)
            if len(backlog.classes) > FRONT:
                self.unsearched[user] = backlog
        for each in looked_at:
            if each in self.asleep and might_start(each, self.asleep[each]):
                self._wake(each)

    def search(self, most_free: Callable[[str], int]) -> None:
        """Wakes, from behind each front, one class that asks for no more than some node has."""
        for user, backlog in list(self.unsearched.items()):
            if backlog.may_search(self._now()):
                if found := backlog.search(list(map(most_free, RESOURCES)), self._changes):
                    self._wake(found)
                else:
                    del self.unsearched[user]

    def _best_of(self, line: Queue[QueueClass]) -> tuple[QueueKey, QueueClass]:
        """Ranks one user's few classes, once for all the instances that an array starts at once."""
        user, basis = next(iter(line.awake)).user, (line, line.edits, self._now())
        if user not in self._best or self._best[user][0] != basis:
            heads = ((key, each) for each in line.awake if (key := line.head_of(each)))
            self._best[user] = basis, min(heads, key=lambda head: self.rank(*head))
        return self._best[user][1]

    def _file(self, queue_class: QueueClass) -> None:
        amounts, user = dict(queue_class.request.shape.amounts), queue_class.user
        asked = [amounts.get(name, 0) for name in RESOURCES]
        if risen := self._backlogs[user].file(queue_class, self.head_of(queue_class), asked):
            self._wake(risen)

    def _wake(self, queue_class: QueueClass) -> None:
        if queue_class in self.asleep:
            self._forget_sleep(queue_class)
            self._awake[queue_class.user] = self._lines[queue_class.user]
            self._lines[queue_class.user].wake_one(queue_class)

    def _forget_sleep(self, queue_class: QueueClass) -> None:
        if (wait := self.asleep.pop(queue_class, None)) and wait.reason == Reason.QUOTA:
            del self._over_quota[queue_class.user][queue_class]
