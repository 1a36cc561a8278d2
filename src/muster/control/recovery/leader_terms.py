"""Detects a store that was rolled back, as by restoring a backup or promoting a stale replica.

Each start of a server is a *term*, with a leader number above all before it. The *serial* counts
commits that changed work, and the store keeps the last serial of each term. A node remembers the
latest leader and serial that it was told: its *mark*. If leader 7 ended at serial 40 and a node's
mark is (7, 45), five commits were lost. A leader that the store never had is proof too.
"""

from muster.control.state.cluster import Cluster
from muster.model.records import Table
from muster.model.wire import protocol

_HIGHEST_BELIEVED = 2**48  # Leaves room above it, whatever a node says.


def next_leader(highest_known: int, now: float) -> int:
    """Numbers a new leader by the time, so that it is also above any that the store has lost."""
    return max(int(now * 1000), highest_known + 1)


def has_lost(cluster: Cluster, mark: protocol.Mark) -> bool:
    """Whether a node's mark proves a rollback. One older than every kept term proves nothing."""
    leader, term_ends = cluster.recovery.leader, cluster.recovery.term_ends
    if mark.leader == leader or mark.leader < next(iter(term_ends), leader):
        return False
    return mark.serial > term_ends.get(mark.leader, -1)


def reject_later_mark(cluster: Cluster, mark: protocol.Mark) -> protocol.Rejection:
    """Rejects a node that has followed a later leader, and numbers our next term above that one."""
    if mark.leader < _HIGHEST_BELIEVED:
        cluster.batch.changes.put(Table.META, "highest_leader_heard_of", mark.leader)
    return protocol.Rejection(
        protocol.OLD_LEADER,
        "this node has seen a newer leader than this server. If that one is gone for good, "
        "restart this server.",
    )
