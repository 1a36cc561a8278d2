"""The storm, with real disk providers and a plug-in, any of which can die between any two steps."""

import contextlib
import os
import tempfile

from msgspec.structs import replace

from muster.agent.providers.disk import DiskProvider
from muster.control.resources import operations, plans
from muster.errors import MusterError
from muster.model.records import Table
from muster.model.wire import providers as says
from tests.simulation.storm import Storm, random_job
from tests.support.fake_provider import Crash, Scripted, counts

VOLUMES = "uvwxyz"
LICENCES = 4


class MortalDisk(DiskProvider):
    """It dies just before or just after one of its writes."""

    def _save(self):
        self._perhaps_die()
        super()._save()
        self._perhaps_die()

    def _carry_out(self, operation):
        super()._carry_out(operation)
        self._perhaps_die()

    def _keep_ballast(self):
        pass

    def _perhaps_die(self):
        if (
            self.storm.is_raging
            and self._identity
            and self.storm.rng.random() < self.storm.mortality
        ):
            self.storm.say("provider crashes in an operation", self.name)
            raise Crash


class ProviderStorm(Storm):
    def __init__(self, seed):
        self.is_raging = False
        self.asked = {}  # By id: how to ask again.
        self.outcomes = {}
        super().__init__(seed)
        self.mortality = self.rng.choice([0, 0.05, 0.15])
        # In memory where there is such a place, since each operation syncs several times.
        self.directory = tempfile.TemporaryDirectory(
            dir="/dev/shm" if os.path.isdir("/dev/shm") else None
        )
        self.disks, self.sizes, self.licences = {}, {}, {}
        for node in self.nodes.values():
            self._equip(node)
        self.settle()
        self.is_raging = True
        for node in self.nodes.values():
            node.pipes_flow = False

    def _equip(self, node):
        home = os.path.join(self.directory.name, node.name)
        os.mkdir(home)
        self.sizes[node.name] = 100

        def disk():
            made = MortalDisk(f"{home}/root", self.sizes[node.name], home, make_root=True)
            made.storm = self
            return made

        self.disks[node.name] = node.provide(disk, built_in=True)
        state = says.State(version="1", resources=counts(licence=LICENCES))
        plug_in = self.licences[node.name] = Scripted("licences", state, ("renew",))
        node.provide(lambda: plug_in)

    def moves(self):
        return super().moves() | {self.user_operates: 16, self.provider_moves: 30}

    def random_job(self, rng, name):
        job = random_job(rng, name)
        if name in ("once", "retried"):
            job["volumes"] = rng.choice([[], [], [rng.choice(VOLUMES)]])
            job["resources"] |= rng.choice([{}, {"custom": {"licence": 1}}])
        return job

    def user_operates(self, rng, node):
        name, size = rng.choice(VOLUMES), rng.randint(1, 40)
        request = rng.choice(
            [
                (plans.create_volume, name, size, rng.choice([None, node.name])),
                (plans.create_volume, name, size, None),
                (plans.grow_volume, name, size + 10),
                (plans.delete_volume, name, False),
                (plans.operate, node.name, "licences", "renew", {}, {"licence": 1}),
            ]
        )
        operation_id = f"op{len(self.history)}"
        if self.asked and rng.random() < 0.2:
            operation_id, request = rng.choice(list(self.asked.items()))
        self.say("operate", operation_id, request[0].__name__, *request[1:])
        with contextlib.suppress(MusterError):
            self.operate(*request, id=operation_id)
            self.asked[operation_id] = request

    def provider_moves(self, rng, node):
        pipe, roll = rng.choice(node.pipes[1:]), rng.random()
        plug_in = self.licences[node.name]
        if not pipe.is_up:
            pipe.start()
        elif roll < 0.04:
            self.say("provider crashes", node.name, pipe.provider.name)
            pipe.crash()
        elif roll < 0.07:
            self.say("disk is resized", node.name)
            self.sizes[node.name] = pipe.provider._size_bytes = rng.choice([60, 100, 140])
            self.disks[node.name].provider._size_bytes = self.sizes[node.name]
            plug_in.state = replace(plug_in.state, version=str(rng.random()))
        elif roll < 0.2 and (pending := _pending(plug_in)):
            plug_in.end(rng.choice(pending), rng.choice(["finished", "failed"]))
        elif roll < 0.5 and pipe.down:
            pipe.handle_one()
        elif roll < 0.7 and pipe.up:
            pipe.deliver_one()
        else:
            node.poll(pipe)
            pipe.flow()

    def all_goes_well(self, rng, node):
        for each in self.nodes.values():
            for pipe in each.pipes[1:] if rng.random() < 0.7 else ():
                pipe.flow() if pipe.is_up else pipe.start()
        super().all_goes_well(rng, node)

    def note_start(self, node, order):
        super().note_start(node, order)
        for variable in order.grant.volumes:
            assert os.path.isdir(order.env[variable]), "a job started without its volume"

    def commit(self):
        batch = super().commit()
        for (table, key), record in batch.changes.records.items():
            if table == Table.OPERATIONS:
                before = self.outcomes.get(key, "pending")
                assert before in ("pending", record.state), "an outcome changed"
                self.outcomes[key] = record.state
                self.counts[f"operation/{record.state}"] += 1
        for node in self.nodes.values():
            for order in (node.orders[one] for one in node.alive()):
                paths = [order.env[variable] for variable in order.grant.volumes]
                assert all(map(os.path.isdir, paths)), "a volume in use was deleted"
        return batch

    def heal(self):
        self.is_raging = False
        with self.directory:
            super().heal()
            self._check_operations()

    def calm_beat(self):
        for name, node in self.nodes.items():
            node.pipes_flow = True
            for pipe in node.pipes[1:]:
                if not pipe.is_up:
                    pipe.start()
                for operation_id in _pending(self.licences[name]):
                    self.licences[name].end(operation_id)
                node.poll(pipe)
        super().calm_beat()

    def give_up_on_what_cannot_run(self):
        for job in list(self.cluster.jobs.values()):
            if job.spec.volumes or job.spec.resources.custom:
                self.stop(job.record.name)

    def _check_operations(self):
        self.calm_beat()
        assert not self.cluster.resources.operations, "an operation never ended"
        for operation_id in self.asked:
            last = operations.find(self.cluster, operation_id)
            while last.planned_again_as:
                last = operations.find(self.cluster, last.planned_again_as)
        sizes = self._sizes_that_outcomes_imply()
        for name, pipe in self.disks.items():
            node, live = self.nodes[name], self.cluster.nodes.get(name)
            applied = self.licences[name].applied
            assert len(applied) == len(set(applied)), "an operation was applied twice"
            assert "dropped" not in map(self.outcomes.get, applied), "a dropped one was applied"
            if live is None:
                continue
            journal, shares = pipe.provider._journal, node.ledger.providers.supply().shares
            left = [
                journal.operations,
                self.licences[name].operations,
                *(s.operations for s in shares),
            ]
            assert not any(left), "something is left tracked"
            recorded = {key: one.size_bytes for key, one in live.volumes.items() if not one.problem}
            assert recorded == {key: one.size_bytes for key, one in journal.volumes.items()}, (
                "the volumes are not true"
            )
            assert recorded == sizes[name], "the outcomes are not what happened"
            assert set(os.listdir(pipe.provider._root)) == {".muster", *recorded}, (
                "the disk differs"
            )
            table, row = self.cluster.engine.table, self.cluster.engine.table.rows[name]
            found = [table.total["disk"][row], table.free["disk"][row], table.free["licence"][row]]
            size = self.sizes[name]
            assert found == [size, size - sum(recorded.values()), LICENCES], (
                "total or free is wrong"
            )

    def _sizes_that_outcomes_imply(self):
        sizes = {name: {} for name in self.disks}
        by_id = self.cluster.resources.ended_operations
        for one in (by_id[key] for key, state in self.outcomes.items() if state == "finished"):
            if one.kind == says.Kind.DELETE_VOLUME:
                sizes[one.node].pop(one.parameters["name"], None)
            elif one.kind in says.VOLUME_KINDS:
                sizes[one.node][one.parameters["name"]] = int(one.parameters["size_bytes"])
        return sizes


def _pending(plug_in):
    return [key for key, one in plug_in.operations.items() if one.state == "pending"]
