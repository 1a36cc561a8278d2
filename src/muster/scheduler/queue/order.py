"""The order of waiting work: by priority, and then by its owner's share, less a credit for waiting.

The credit grows with the wait as a part of the job's own time limit, so short jobs earn it first.
Only a user who has had no more than an equal part of the cluster earns any. That is why cutting
work into short jobs wins no more of it. A job that has waited very long is *overdue*, and goes
ahead of the rest by its age. The constants were chosen on the first half of the KTH-SP2 log.
"""

from typing import NamedTuple

from muster.scheduler.queue.queue import QueueKey
from muster.scheduler.queue.shares import Share

MOST_CREDIT = 0.7  # A job has half of it once it has waited as long as its limit.
OVERDUE_S = 30 * 3600.0  # Also what a longer limit, or none, counts as.
_OLDEST_S = 48 * 3600.0
_NEWCOMER, _OVERDUE = -3.0, -1.0
_MOST_RECENT = 0.5
_SLACK = 0.25
_NEAR_S = 3600.0


class Rank(NamedTuple):
    """The lowest goes first."""

    precedence: int
    standing: float
    queue_key: QueueKey


def standing(share: Share, waiting_users: int, waited_s: float, longest_s: float) -> float:
    """Orders work of equal priority. Those who have never run anything come before all others."""
    if share.held * waiting_users >= 1 or share.recent > _MOST_RECENT:
        return share.mean
    base = share.mean or _NEWCOMER
    if waited_s >= OVERDUE_S:
        # Age counts only so far, and then shares break the tie. Otherwise they would count for
        # nothing on a cluster that is always behind.
        return _OVERDUE - min(waited_s / _OLDEST_S, 1) + min(base, base * 1e-9)
    if waited_s <= 0 or share.recent * waiting_users > share.recent_of_all:
        return base
    return base - MOST_CREDIT * waited_s / (waited_s + min(longest_s, OVERDUE_S))


def slack_s(waited_s: float, longest_s: float, starts_in_s: float) -> float:
    """How far past a reserved start other work may run on the reserved nodes.

    Most jobs end well before their limits. So when the start is far off, nodes that are lent a
    little past it are seldom late, and would otherwise stand idle for hours.
    """
    is_patient = waited_s < min(2 * longest_s, OVERDUE_S) and longest_s < float("inf")
    return _SLACK * longest_s if is_patient and starts_in_s >= _NEAR_S else 0.0
