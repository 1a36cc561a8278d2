"""The record's line of leaders, against which a node's mark shows whether it has lost changes."""

from itertools import pairwise

from muster.control.state.cluster import Cluster
from muster.model.records import Table, number_key
from muster.model.wire import protocol

KEPT_TERMS = 1000
_HIGHEST_BELIEVED = 2**48  # Leaves room above it, whatever a node says.


def next_leader(highest_known: int, now: float) -> int:
    """The time in milliseconds, so that it is also above those that a restored record has lost."""
    return max(int(now * 1000), highest_known + 1)


def begin(cluster: Cluster, leader: int, first_serials: dict[int, int]) -> None:
    cluster.leader = leader
    if leader not in first_serials:
        first_serials[leader] = cluster.serial
        cluster.batch.changes.put(Table.TERMS, number_key(leader), cluster.serial)
    numbers = sorted(number for number in first_serials if number <= leader)
    for number in numbers[:-KEPT_TERMS]:
        cluster.batch.changes.delete(Table.TERMS, number_key(number))
    cluster.term_ends = {one: first_serials[after] for one, after in pairwise(numbers)}


def has_lost(cluster: Cluster, mark: protocol.Mark) -> bool:
    if mark.leader == cluster.leader or mark.leader < next(iter(cluster.term_ends), cluster.leader):
        return False
    return mark.serial > cluster.term_ends.get(mark.leader, -1)


def make_room_above(cluster: Cluster, mark: protocol.Mark) -> protocol.Rejection:
    """For a node that has followed a later leader. Our next start will come after that one."""
    if mark.leader < _HIGHEST_BELIEVED:
        cluster.batch.changes.put(Table.META, "highest_leader_heard_of", mark.leader)
    return protocol.Rejection(
        protocol.OLD_LEADER,
        "this node has followed a later leader than this server. If that one is gone for good, "
        "restart this server.",
    )
