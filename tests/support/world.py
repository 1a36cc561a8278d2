"""The real cores, joined by queues that a test controls, with only the processes faked."""

from collections import Counter, deque
from random import Random

from msgspec.structs import replace

from muster.control import apply, commands, invariants, nodes, views
from muster.control.restore import read_finished_job, restore
from muster.control.step import finish_step, next_step_at
from muster.documents.job import read_job
from muster.ledger.ledger import Ledger
from muster.model import protocol
from muster.model.attempts import Observation, Result
from muster.model.codec import encode
from muster.model.node import Enforcement, Offer
from muster.model.records import Attempt, Changes, Job, Table
from muster.model.selectors import parse_taint
from muster.model.states import Reason, State
from muster.store.base import Store

ME = commands.Submitter("me", "/bin")


def on_the_wire(message):
    data = protocol.encode(message)
    assert len(data) < protocol.MAX_MESSAGE_BYTES
    return data


class MemoryStore(Store):
    name = "memory"

    def __init__(self):
        self.tables = {}

    def commit(self, changes):
        for (table, key), record in changes.records.items():
            self.tables.setdefault(table, {}).pop(key, None)
            if record is not None:
                self.tables[table][key] = encode(record)
        for table, prefix in changes.purges:
            rows = self.tables.get(table, {}).items()
            self.tables[table] = {key: body for key, body in rows if not key.startswith(prefix)}

    def rows(self, table, start, end, limit):
        rows = self.tables.get(table, {}).items()
        return sorted(row for row in rows if start <= row[0] < end)[:limit]

    def close(self):
        pass


class FakeNode:
    def __init__(self, world, name, cpu, memory_gib, labels, taints=()):
        self.world, self.name = world, name
        self.id = f"{world.rng.getrandbits(64):016x}"
        total = {"cpu": round(cpu * 1000), "memory": memory_gib * 2**30}
        self.offer = Offer(
            total, labels, Enforcement("v2", True, True), tuple(map(parse_taint, taints))
        )
        self.accepted = {}  # The agent's disk.
        self.keepers = {}  # What each keeper would say, whatever becomes of the agent.
        self.connection = None
        self.up, self.down = deque(), deque()
        self.rejection = None
        self.refuse = lambda order: None
        self.restart_agent()

    def restart_agent(self):
        self.disconnect()
        self.run_id = f"{self.world.rng.getrandbits(64):016x}"
        self.ledger = Ledger(self.offer, self.accepted.values())
        for attempt_id, seen in self.keepers.items():
            self.ledger.observe(attempt_id, seen)

    def connect(self):
        self.disconnect()
        self.world.connections += 1
        self.connection = self.world.connections
        self.up.append(protocol.Hello(self.name, self.id, self.run_id, None, self.offer))

    def disconnect(self):
        if self.connection:
            nodes.disconnect(self.world.cluster, self.connection)
            self.ledger.disconnect()
        self.connection = None
        self.up.clear()
        self.down.clear()

    def deliver_up(self):
        message = protocol.decode_from_agent(on_the_wire(self.up.popleft()))
        handle = nodes.hello if isinstance(message, protocol.Hello) else nodes.report
        handle(self.world.cluster, self.connection, message)

    def deliver_down(self):
        message = protocol.decode_from_server(on_the_wire(self.down.popleft()))
        if isinstance(message, protocol.Assign):
            self.ledger.assign(message)
            self.work()

    def work(self):
        effects = self.ledger.take_effects()
        for order in effects.start:
            self.accepted[order.attempt_id] = order
            refusal = self.refuse(order)
            if not refusal:
                self.world.starts[order.job_id, int(order.env["MUSTER_INDEX"])] += 1
            self.see(order.attempt_id, refusal or Observation(1234, self.world.cluster.now))
        for attempt_id in effects.stop:
            if not self.keepers[attempt_id].result:
                self.see(attempt_id, replace(self.keepers[attempt_id], stopping=True))
        for attempt_id in effects.forget:
            self.accepted.pop(attempt_id, None)
            self.keepers.pop(attempt_id, None)
        self.up += effects.reports
        if effects.start or effects.stop:
            self.work()
        self.ledger.check()

    def see(self, attempt_id, seen):
        self.keepers[attempt_id] = seen
        self.ledger.observe(attempt_id, seen)

    def alive(self):
        return [attempt_id for attempt_id, seen in self.keepers.items() if not seen.result]

    def pass_check(self, attempt_id):
        self.see(attempt_id, replace(self.keepers[attempt_id], healthy=True))
        self.work()

    def end(self, attempt_id, code=0):
        seen, now = self.keepers[attempt_id], self.world.cluster.now
        if seen.stopping:
            result = Result(State.STOPPED, Reason.STOPPED, "", 143, now)
        elif code == 0 and not self.accepted[attempt_id].service:
            result = Result(State.SUCCEEDED, None, "", 0, now)
        else:
            result = Result(State.FAILED, Reason.EXITED, f"exited with code {code}", code, now)
        self.see(attempt_id, Observation(seen.pid, seen.started_at, result=result))
        self.work()


class World:
    def __init__(self, seed=0):
        self.rng = Random(seed)
        self.store = MemoryStore()
        changes = Changes()
        changes.put(Table.META, "cluster_id", "test")
        self.store.commit(changes)
        self.cluster = restore(self.store, 1_000_000.0, self.rng)
        self.nodes = {}
        self.connections = 0
        self.starts = Counter()  # Processes really started, by job id and index.
        self.notes = []

    def add_node(self, name="a", cpu=4, memory_gib=8, labels=None, taints=()):
        node = self.nodes[name] = FakeNode(self, name, cpu, memory_gib, labels or {}, taints)
        node.connect()
        self.settle()
        return node

    def step(self):
        batch = finish_step(self.cluster)
        self.store.commit(batch.changes)
        self.notes += batch.notes
        invariants.check(self.cluster)
        for node in self.nodes.values():
            for connection, message in batch.messages:
                if connection == node.connection:
                    node.down.append(message)
                    if isinstance(message, protocol.Rejection):
                        node.rejection = message.reason
            if node.connection in batch.hang_up:
                node.disconnect()

    def settle(self):
        """Delivers every message, and no time passes."""
        while True:
            self.step()
            busy = [node for node in self.nodes.values() if node.up or node.down]
            if not busy and (next_step_at(self.cluster) or 1e99) > self.cluster.now:
                return
            for node in busy:
                while node.down:
                    node.deliver_down()
                while node.up:
                    node.deliver_up()

    def let_pass(self, seconds):
        while seconds > 0:
            self.cluster.now += min(seconds, protocol.HEARTBEAT_S)
            seconds -= protocol.HEARTBEAT_S
            for node in self.nodes.values():
                node.ledger.heartbeat()
                node.work()
            self.settle()

    def restart_server(self):
        """Whatever was not stored is gone."""
        self.cluster = restore(self.store, self.cluster.now, self.rng)
        for node in self.nodes.values():
            node.disconnect()

    def recall(self, name):
        if not self.cluster.lookup(name) and (job := read_finished_job(self.store, name)):
            self.cluster.admit(job)

    def ask(self, command, name, *arguments):
        self.recall(name)
        try:
            return command(self.cluster, name, *arguments)
        finally:
            self.step()

    def apply(self, *documents, dry_run=False, by=ME):
        specs = [read_job({"command": "true"} | document) for document in documents]
        for spec in specs:
            self.recall(spec.name)
        try:
            if dry_run:
                return apply.dry_run(self.cluster, specs, by)
            return apply.apply(self.cluster, specs, by)
        finally:
            self.step()

    def run(self, name, **keys):
        (applied,) = self.apply({"name": name} | keys)
        self.settle()
        return applied

    def record(self, name):
        return self.store.require(Table.JOBS, self.store.require(Table.NAMES, name, str), Job)

    def job(self, name):
        return views.job_view(self.cluster, self.record(name))

    def instance(self, name, index=0):
        return views.live_instance_view(self.cluster, self.cluster.names[name], index)

    def attempts(self, name):
        job = self.cluster.names.get(name)
        return [one for _, each in sorted(job.attempts.items()) for one in each] if job else []

    def ended(self, name):
        job_id = self.record(name).id
        rows = self.store.scan(Table.ENDED_ATTEMPTS, Attempt, f"{job_id}/", f"{job_id}/~")
        return [attempt for _, attempt in rows]

    def end(self, attempt, code=0):
        self.nodes[attempt.node].end(attempt.id, code)
        self.settle()

    def make_healthy(self, *attempts):
        for attempt in attempts:
            self.nodes[attempt.node].pass_check(attempt.id)
        self.settle()
