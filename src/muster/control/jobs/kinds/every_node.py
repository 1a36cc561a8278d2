"""A service with one instance on each node that its placement allows.

A node gets an index when it first needs one, and keeps it until it is forgotten. So `record.count`
is how many indexes there are, and those whose nodes want no instance just now are *vacant*.

A closed node keeps the attempt that it has, and gets no other. A node that is given up for its
silence wants none, so it holds up neither an update nor `wait`.
"""

from msgspec.structs import replace

from muster.control.jobs.kinds.service import Service
from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode
from muster.model.records import Attempt, Instance, Job
from muster.model.request import Request
from muster.model.selectors import NODE_NAME, Requirement, matches
from muster.model.spec import JobSpec
from muster.scheduler.rules.node import untolerated


class EveryNode(Service):
    is_tied_to_nodes = True

    def __init__(self, record: Job) -> None:
        super().__init__(record)
        self._index_on: dict[str, int] = {}  # By node.
        self._wanted: set[int] = set()
        self._changed: set[str] = set()  # The nodes to look at again.
        self._forgotten: set[str] = set()  # Those whose indexes another node can have.
        self._looked_with = 0  # The version whose placement was last applied to every node.

    @classmethod
    def suits(cls, spec: JobSpec) -> bool:
        return spec.every_node

    @classmethod
    def nodes_for(cls, cluster: Cluster, request: Request) -> list[str]:
        each = cluster.nodes.items()
        return [name for name, node in each if _allows(request, node) and not node.record.closed_by]

    @property
    def given_count(self) -> int:
        return self.spec.count

    @property
    def wanted_count(self) -> int:
        return len(self._wanted)

    def wants(self, index: int) -> bool:
        return index in self._wanted and not self.record.stop_requested

    def is_vacant(self, index: int) -> bool:
        return not (self.finished or index in self._wanted or index in self.attempts)

    def set_up(self, cluster: Cluster) -> None:
        super().set_up(cluster)
        self.record.count = self.record.next_index
        self._index_on = {instance.node: index for index, instance in self.instances.items()}
        self._look_at_nodes(cluster)

    def on_node_changed(self, cluster: Cluster, name: str) -> None:
        self._changed.add(name)
        cluster.jobs.mark(self)

    def converge_instance(self, cluster: Cluster, instance: Instance) -> bool:
        self._look_at(cluster, instance.node)  # If it is closed, its attempt may have just ended.
        if is_due := super().converge_instance(cluster, instance):
            # The job may be asleep in the queue for want of room on other nodes.
            cluster.queue.discard(self.record.owner, self.queue_key(instance.version, -1))
        return is_due

    def converge(self, cluster: Cluster) -> None:
        super().converge(cluster)  # First, since it may begin an update.
        self._look_at_nodes(cluster)

    def request_at(self, index: int, request: Request) -> Request:
        only = (Requirement(NODE_NAME, "In", (self.instances[index].node,)),)
        return Request(replace(request.shape, nodes=(only,)), request.affinity)

    def queued_request(self, cluster: Cluster, request: Request) -> Request:
        """Without its node, so that all of its instances wait as one class."""
        nodes = self.requests[self.record.version].shape.nodes
        return Request(replace(request.shape, nodes=nodes), request.affinity)

    def is_outgoing(self, cluster: Cluster, attempt: Attempt) -> bool:
        """A drain does not move it."""
        return attempt.version != self.instances[attempt.index].version

    def is_failing_by_its_node(self, instance: Instance) -> bool:
        is_healthy = any(one.healthy for one in self.attempts.get(instance.index, ()))
        return instance.last_failure is not None and not is_healthy

    def has_leftovers(self, cluster: Cluster) -> bool:
        """An old version is one too, except on a closed node, where no successor can start."""
        nodes = (cluster.nodes[self.instances[index].node] for index in self.without_successor)
        is_behind = any(not node.record.closed_by for node in nodes)
        return is_behind or super().has_leftovers(cluster)

    def on_node_given_up(self, cluster: Cluster, attempt: Attempt) -> None:
        """It gets no replacement, so there is nothing to tell."""

    def check(self, cluster: Cluster) -> None:
        super().check(cluster)
        assert self._index_on == {one.node: index for index, one in self.instances.items()}
        assert all(one.node == self.instances[one.index].node for one in self.all_attempts())
        wanting = [name for name in cluster.nodes if self._is_wanted_on(cluster, name)]
        assert self.record.stop_requested or self._wanted == set(map(self._index_on.get, wanting))

    def _look_at_nodes(self, cluster: Cluster) -> None:
        if self._looked_with != self.record.version:
            self._looked_with = self.record.version
            self._changed.update(self._index_on, cluster.nodes)
        # Those that are gone come first, so that their indexes can be used again at once.
        for name in sorted(self._changed, key=lambda name: (name in cluster.nodes, name)):
            self._look_at(cluster, name)
        self._changed.clear()

    def _look_at(self, cluster: Cluster, name: str) -> None:
        if self.record.stop_requested:
            return
        index, is_wanted = self._index_on.get(name), self._is_wanted_on(cluster, name)
        is_gone = index is not None and name not in cluster.nodes
        (self._forgotten.add if is_gone else self._forgotten.discard)(name)
        if is_wanted != (index in self._wanted):
            index = self._new_index(cluster, name) if index is None else index
            (self._wanted.add if is_wanted else self._wanted.discard)(index)
            cluster.jobs.mark(self, index)

    def _is_wanted_on(self, cluster: Cluster, name: str) -> bool:
        node = cluster.nodes.get(name)
        if node is None or not _allows(self.requests[self.record.version], node):
            return False
        own = self.attempts.get(self._index_on.get(name, -1), ())
        return not node.record.closed_by or any(not one.stop_reason for one in own)

    def _new_index(self, cluster: Cluster, name: str) -> int:
        record = self.record
        if gone := next((old for old in sorted(self._forgotten) if old not in cluster.nodes), None):
            self._forgotten.remove(gone)
            instance = self.instances[self._index_on.pop(gone)]
            instance.version = record.version
            instance.forget_failures()
        else:
            instance = Instance(record.id, record.count, record.version)
            record.count = record.next_index = record.count + 1
        instance.node, self._index_on[name] = name, instance.index
        self.instances[instance.index] = instance
        return instance.index


def _allows(request: Request, node: LiveNode) -> bool:
    record, shape = node.record, request.shape
    labels = record.offer.labels | {NODE_NAME: record.name}
    return (
        not record.given_up
        and any(matches(selector, labels) for selector in shape.nodes)
        and not untolerated(record.offer.taints, shape.tolerations)
    )
