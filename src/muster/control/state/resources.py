"""Volumes and operations. Each is also listed on its node, and these methods keep the two alike."""

from muster.control.state.batch import Batch
from muster.control.state.jobs import Jobs
from muster.control.state.live_node import LiveNode
from muster.control.state.nodes import Nodes
from muster.control.state.stored import Records, StoredTable
from muster.errors import NotFound
from muster.model.records import Operation, Table, Volume

KEPT_OPERATIONS = 10_000  # That have ended. A request is recognised as a repeat for as long.


class Resources:
    def __init__(self, records: Records, batch: Batch, nodes: Nodes, jobs: Jobs) -> None:
        self._batch, self._nodes, self._jobs = batch, nodes, jobs
        self.volumes = StoredTable(Table.VOLUMES, Volume, records, batch)
        self.operations: dict[str, Operation] = {}  # Those that are pending.
        self.ended_operations: dict[str, Operation] = {}  # The latest, in order.
        self.hiding_volumes: dict[str, LiveNode] = {}  # Nodes that have `hidden_volumes`.
        for name, volume in self.volumes.items():
            if node := nodes.get(volume.node):
                node.volumes[name] = volume
        stored = [operation for _, operation in records.scan(Table.OPERATIONS, Operation)]
        for operation in sorted(stored, key=lambda one: one.finished_at or one.created_at):
            if operation.state == "pending":
                self.operations[operation.id] = operation
                nodes[operation.node].operations[operation.id] = operation
            else:
                self.ended_operations[operation.id] = operation
        # Users who have or have had a reservation.
        self.reservers = {user for node in nodes.values() for user in node.reservations()}

    def find_volume(self, name: str) -> Volume:
        if volume := self.volumes.get(name):
            return volume
        raise NotFound(f"there is no volume {name[:80]!r}; `muster volumes` lists them")

    def save_volume(self, volume: Volume) -> None:
        self.drop_volume(volume)  # It may have moved to another node.
        self.volumes.put(volume.name, volume)
        if node := self._nodes.get(volume.node):
            node.volumes[volume.name] = volume

    def drop_volume(self, volume: Volume) -> None:
        if (before := self.volumes.drop(volume.name)) and (node := self._nodes.get(before.node)):
            node.volumes.pop(volume.name, None)
        for job in self._jobs.volume_users.values():
            self._jobs.mark(job)

    def save_operation(self, operation: Operation) -> None:
        """Call it after any change to an operation. One that has ended is filed, for a while."""
        node, key = self._nodes.get(operation.node), operation.id
        self._batch.changes.put(Table.OPERATIONS, key, operation)
        for pending in (self.operations, node.operations if node else {}):
            if operation.state == "pending":
                pending[key] = operation
            else:
                pending.pop(key, None)
        if operation.state != "pending":
            ended = self.ended_operations
            ended[key] = operation
            if len(ended) > KEPT_OPERATIONS:
                self._batch.changes.delete(Table.OPERATIONS, ended.pop(next(iter(ended))).id)

    def note_reserver(self, user: str) -> None:
        """From now on the shapes of this user's jobs include their name."""
        if user not in self.reservers:
            self.reservers.add(user)
            for job in [job for job in self._jobs.values() if job.record.owner == user]:
                self._jobs.mark(job)

    def as_stored(self) -> object:
        return dict(self.volumes), self.operations, self.ended_operations

    def check(self) -> None:
        nodes = self._nodes
        assert self.operations == {k: op for n in nodes.values() for k, op in n.operations.items()}
        for name, node in nodes.items():
            assert node.volumes == {k: one for k, one in self.volumes.items() if one.node == name}
