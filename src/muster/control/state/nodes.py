"""Every node, by name, and the indexes over them."""

import math
from collections import Counter
from collections.abc import Iterable

from muster.control.state.batch import Batch
from muster.control.state.live_node import LiveNode, Session
from muster.control.state.stored import Records, Registry
from muster.errors import NotFound
from muster.model.records import Node, Table


class Nodes(Registry[LiveNode]):
    def __init__(self, records: Records, batch: Batch, now: float) -> None:
        """Every node counts as just heard from: the server's absence is not held against it."""
        self._items, self._batch = {}, batch
        self._orphans: Counter[str] = Counter()  # By their jobs' names.
        self.connections: dict[int, LiveNode] = {}
        self.draining: dict[str, LiveNode] = {}
        self.accused: dict[str, LiveNode] = {}  # Those with new evidence against them.
        # See `nodes.liveness` for these.
        self.silent: dict[str, LiveNode] = {}  # Unreachable, and not yet given up.
        self.braking = False
        self.patient_until = 0.0  # After the brake is off.
        self.last_return_at = 0.0  # Of a node that had not connected since we began.
        self.backlog_at = -math.inf  # When connections or agents' messages last had to wait for us.
        for name, record in records.scan(Table.NODES, Node):
            node = self.add(record, now)
            if last := records.last_key(Table.HISTORY, f"{name}/"):
                node.changes = int(last.rpartition("/")[2]) + 1

    def find(self, name: str) -> LiveNode:
        if node := self._items.get(name):
            return node
        raise NotFound(f"there is no node {name[:80]!r}; `muster nodes` lists them")

    def add(self, record: Node, now: float) -> LiveNode:
        node = self._items[record.name] = LiveNode(record, heard_at=now)
        self._index(node)
        return node

    def save(self, node: LiveNode) -> None:
        """Call it after a change to the node's record."""
        self._index(node)
        self._batch.changes.put(Table.NODES, node.record.name, node.record)
        self._batch.topics.add(node.topic)

    def remove(self, node: LiveNode) -> None:
        name = node.record.name
        for index in (self._items, self.draining, self.silent, self.accused):
            index.pop(name, None)
        self._batch.changes.delete(Table.NODES, name)
        self._batch.changes.purge(Table.HISTORY, f"{name}/")
        self._batch.topics.add(node.topic)

    def connect(self, node: LiveNode, session: Session) -> None:
        node.session, node.has_connected = session, True
        self.connections[session.connection] = node

    def disconnect(self, connection: int) -> LiveNode | None:
        """Hangs up, and returns the node that had this connection if one still did."""
        if node := self.connections.pop(connection, None):
            node.session, node.revocable_milli = None, 0
            self._batch.hang_up.append(connection)
            self._batch.topics.add(node.topic)
        return node

    @property
    def orphans_jobs(self) -> Iterable[str]:
        return self._orphans.keys()

    def orphans_named(self, job: str) -> int:
        return self._orphans[job]

    def count_orphan(self, job: str, sign: int) -> None:
        self._orphans[job] += sign
        if not self._orphans[job]:
            del self._orphans[job]

    def as_stored(self) -> object:
        return {name: (node.record, node.attempts) for name, node in self.items()}

    def check(self) -> None:
        nodes = self.values()
        assert self.connections == {n.session.connection: n for n in nodes if n.session}
        assert self.draining.keys() == {k for k in self if self[k].record.scheduling == "draining"}
        held = (orphan.holding for node in nodes for orphan in node.orphans.values())
        assert self._orphans == Counter(holding.job for holding in held if holding)
        for name, node in self.items():
            node.check()
            assert node.check_at or node.record.given_up or name in self.silent  # Never overlooked.

    def _index(self, node: LiveNode) -> None:
        if node.record.scheduling == "draining":
            self.draining[node.record.name] = node
        else:
            self.draining.pop(node.record.name, None)
