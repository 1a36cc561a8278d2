"""Fair share, as dominant resource fairness over the mean of a user's present and recent use.

Recent use is an average with a half-life of one day. A user who holds 40% of the GPUs and 10% of
the CPU, and recently held 20% of each, has a share of max(30%, 15%) = 0.3.
"""

from operator import add, truediv
from typing import NamedTuple

from muster.model.node import CPU, GPU, MEMORY
from muster.model.records import RecentUse
from muster.model.wire.attempts import Grant
from muster.scheduler.table import NodeTable

RESOURCES = (CPU, MEMORY, GPU)
HALF_LIFE_S = 86_400.0
Use = tuple[int, int, int]  # Of those resources.
NOTHING: Use = (0, 0, 0)


class Share(NamedTuple):
    """Each is from 0 to 1, and of whichever resource makes it largest."""

    mean: float  # Of the other two. This is "the user's share".
    held: float
    recent: float
    recent_of_all: float  # All users' recent use together.


def use_of(grant: Grant) -> Use:
    gpu_milli = sum(share.milli for share in grant.gpus) if grant.gpus else 0
    return grant.cpu_milli, grant.memory_bytes, gpu_milli


class Shares:
    def __init__(self, table: NodeTable) -> None:
        self.held: dict[str, Use] = {}
        self.recent: dict[str, RecentUse] = {}
        self._table = table
        self._totals, self._totals_as_of = [1] * len(RESOURCES), -1
        self._shares: dict[str, tuple[float, Share]] = {}  # With the time that each is of.
        self._held_by_all = NOTHING
        self._recent_of_all: RecentUse | None = None  # Summed when it is first needed.

    def load(self, recent: dict[str, RecentUse]) -> None:
        self.recent, self._recent_of_all = recent, None

    def charge(self, user: str, use: Use, sign: int, now: float) -> None:
        self.recent_of(user, now)
        if self._recent_of_all:
            _bring_up_to(now, self._recent_of_all, self._held_by_all)
        self.held[user] = _plus(self.held.get(user, NOTHING), use, sign)
        self._held_by_all = _plus(self._held_by_all, use, sign)
        self._shares.pop(user, None)

    def recent_of(self, user: str, now: float) -> RecentUse:
        """Brings the user's recent use up to `now`, and returns it."""
        recent = self.recent.get(user) or self.recent.setdefault(user, RecentUse(now, [0, 0, 0]))
        _bring_up_to(now, recent, self.held.get(user, NOTHING))
        return recent

    def of(self, user: str, now: float) -> Share:
        table = self._table
        if self._totals_as_of != table.traits_generation:
            columns = [table.total.get(name, table.zeros) for name in RESOURCES]
            self._totals = [max(int(column.sum()), 1) for column in columns]
            self._totals_as_of, self._shares = table.traits_generation, {}
        if self._shares.get(user, (None,))[0] != now:
            held = list(map(truediv, self.held.get(user, NOTHING), self._totals))
            recent = list(map(truediv, self.recent_of(user, now).amounts, self._totals))
            of_all = max(map(truediv, self._all_recent(now).amounts, self._totals))
            share = Share(max(map(add, held, recent)) / 2, max(held), max(recent), of_all)
            self._shares[user] = (now, share)
        return self._shares[user][1]

    def _all_recent(self, now: float) -> RecentUse:
        if self._recent_of_all is None:
            each = [self.recent_of(user, now).amounts for user in self.recent]
            self._recent_of_all = RecentUse(now, list(map(sum, zip(NOTHING, *each, strict=True))))
        _bring_up_to(now, self._recent_of_all, self._held_by_all)
        return self._recent_of_all


def _plus(held: Use, use: Use, sign: int) -> Use:
    return held[0] + sign * use[0], held[1] + sign * use[1], held[2] + sign * use[2]


def _bring_up_to(now: float, recent: RecentUse, held: Use) -> None:
    if now != recent.as_of:
        kept = 0.5 ** (max(now - recent.as_of, 0) / HALF_LIFE_S)
        pairs = zip(recent.amounts, held, strict=True)
        recent.as_of = now
        recent.amounts = [then * kept + amount * (1 - kept) for then, amount in pairs]
