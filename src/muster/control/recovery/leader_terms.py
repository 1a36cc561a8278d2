"""The record's line of leaders, against which a node's mark shows whether it has lost changes."""

from muster.control.state.cluster import Cluster
from muster.model.records import Table
from muster.model.wire import protocol

_HIGHEST_BELIEVED = 2**48  # Leaves room above it, whatever a node says.


def next_leader(highest_known: int, now: float) -> int:
    """The time in milliseconds, so that it is also above those that a restored record has lost."""
    return max(int(now * 1000), highest_known + 1)


def has_lost(cluster: Cluster, mark: protocol.Mark) -> bool:
    if mark.leader == cluster.recovery.leader or mark.leader < next(
        iter(cluster.recovery.term_ends), cluster.recovery.leader
    ):
        return False
    return mark.serial > cluster.recovery.term_ends.get(mark.leader, -1)


def make_room_above(cluster: Cluster, mark: protocol.Mark) -> protocol.Rejection:
    """For a node that has followed a later leader. Our next start will come after that one."""
    if mark.leader < _HIGHEST_BELIEVED:
        cluster.batch.changes.put(Table.META, "highest_leader_heard_of", mark.leader)
    return protocol.Rejection(
        protocol.OLD_LEADER,
        "this node has followed a later leader than this server. If that one is gone for good, "
        "restart this server.",
    )
