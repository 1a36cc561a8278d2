"""The real cores, joined by queues that a test controls, with only the processes faked."""

from collections import Counter
from functools import partial
from random import Random

from muster.control import bugs, inputs, invariants, step
from muster.control.jobs import apply
from muster.control.load import load, read_finished
from muster.control.resources import operations
from muster.control.state.cluster import Settings
from muster.control.state.quarantine import Bug
from muster.control.users.access import Caller
from muster.control.views import jobs as job_views
from muster.control.views.endpoints import endpoints_of
from muster.documents.job import read_job
from muster.model.codec import encode
from muster.model.records import Attempt, Changes, Event, Role, Table, Token
from muster.model.wire import protocol
from muster.store.base import Store
from tests.support.fake_node import FakeNode, Link, on_the_wire

RELOAD_EVERY = 3  # Commits. What was not saved stays unsaved, so checking each would add little.
ME = Caller("me", "/bin")
JOIN_TOKEN = Token("", "me", Role.NODE)


class MemoryStore(Store):
    name, version = "memory", 1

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

    def rows(self, table, start, end, limit, *, backwards=False):
        rows = self.tables.get(table, {}).items()
        return sorted((row for row in rows if start <= row[0] < end), reverse=backwards)[:limit]

    def snapshot(self):
        yield [(table, *row) for table, rows in self.tables.items() for row in rows.items()]

    def load(self, version, pages):
        self.tables = {}
        for page in pages:
            for table, key, body in page:
                self.tables.setdefault(table, {})[key] = body

    def close(self):
        pass


class World:
    def __init__(self, seed=0, **settings):
        self.rng = Random(seed)
        self.settings = Settings(**settings)
        self.time = 1_000_000.0  # The true one. The server's clock may be set otherwise.
        self.store = MemoryStore()
        changes = Changes()
        changes.put(Table.META, "cluster_id", "test")
        self.store.commit(changes)
        self.cluster = load(self.store, self.settings, self.time, self.rng, 1)
        self.leaders = 1
        self.nodes = {}
        self.links = {}  # Those that the server has open, by number.
        self.connections = self.commits = 0
        self.names_of = {}  # The node that each connection says it is.
        self.inputs = []  # Of the present step.
        self.starts = Counter()  # Processes really started, by job id and index.
        self.results = {}  # How each really ended, by attempt.
        self.notes = []

    def add_node(self, name="a", cpu=4, memory_gib=8, labels=None, taints=(), gpus=0):
        node = self.nodes[name] = FakeNode(self, name, cpu, memory_gib, labels, taints, gpus)
        node.connect()
        self.settle()
        return node

    def note_start(self, node, order):
        self.starts[order.job_id, int(order.env["MUSTER_INDEX"])] += 1

    def open_link(self):
        self.connections += 1
        link = self.links[self.connections] = Link(self.connections)
        return link

    def close_link(self, link):
        if self.links.pop(link.number, None):
            link.closed_by_server = True
            self.take(
                inputs.FromAgent(self.names_of.get(link.number, ""), link.number).disconnect()
            )

    def deliver_up(self, link):
        data = on_the_wire(link.up.popleft(), protocol.MAX_AGENT_MESSAGE_BYTES)
        if not link.closed_by_server:
            self.receive(link.number, protocol.decode_from_agent(data))

    def receive(self, connection, message):
        node = self.names_of.setdefault(connection, getattr(message, "name", ""))
        agent = inputs.FromAgent(node, connection)
        match message:
            case protocol.Hello():
                self.take(agent.hello(message, JOIN_TOKEN, f"host-{node}"))
            case protocol.Report():
                self.take(agent.report(message))
            case protocol.Beat():
                self.take(agent.heartbeat(message))

    def take(self, one):
        """Applies an input at once. The step goes on until the next `commit`."""
        self.inputs.append(one)
        read_finished(self.store, self.cluster, one.jobs, one.user)
        try:
            step.apply(self.cluster, one)
        except Bug as bug:
            self.meet(bug)

    def meet(self, bug):
        """A world with no planted bug must have none."""
        raise bug.__cause__

    def recover_from(self, error):
        """As the commit loop does."""
        failed, tried, self.inputs = self.cluster, self.inputs, []
        culprit = bugs.judge(failed, tried, error)
        self.cluster = load(
            self.store, self.settings, failed.now, self.rng, self.leaders, failed.quarantine
        )
        self.after_load()
        for one in bugs.carry_on(failed, self.cluster, tried, culprit):
            self.take(one)

    def after_load(self):
        pass

    def request(self, name, action, *jobs, user="me"):
        """Returns what `action` does, once that is stored."""
        self.take(one := inputs.request(name, user, action, jobs))
        self.step()
        if one.error:
            raise one.error
        return one.result

    def step(self):
        batch = self.commit()
        self.send(batch)
        return batch

    def commit(self):
        while True:
            try:
                batch = step.finish_step(self.cluster)
                break
            except Bug as bug:
                self.meet(bug)
        self.store.commit(batch.changes)
        step.after_commit(self.cluster)
        self.inputs = []
        self.notes += batch.log_lines
        invariants.check(self.cluster)
        self.commits += bool(batch.changes)
        if batch.changes and self.commits % RELOAD_EVERY == 0:
            invariants.check_reload(self.cluster, self.store)
        return batch

    def send(self, batch):
        for connection, message in batch.messages:
            if link := self.links.get(connection):
                link.down.append(message)
        for link in filter(None, map(self.links.get, batch.hang_up)):
            self.close_link(link)

    def settle(self):
        """Delivers every message, and no time passes."""
        while True:
            self.step()
            busy = [node for node in self.nodes.values() if node.up or node.down]
            for node in self.nodes.values():
                while node.down:
                    node.deliver_down()
                while node.up:
                    node.deliver_up()
                if node.link and node.link.closed_by_server:
                    node.abandon_link()
            if not busy and step.next_step_at(self.cluster) > self.cluster.now:
                return

    def advance(self, seconds):
        """Only clocks and keepers move."""
        self.time += seconds
        self.cluster.now += seconds
        for node in self.nodes.values():
            node.keep_leases()

    def let_pass(self, seconds):
        while seconds > 0:
            self.advance(min(seconds, self.settings.heartbeat_s))
            seconds -= self.settings.heartbeat_s
            for node in self.nodes.values():
                node.ledger.heartbeat()
                node.work()
            self.settle()

    def crash_server(self, clock_step_s=0):
        """Whatever was not stored is gone. What it had sent may still arrive."""
        now = self.cluster.now + clock_step_s
        self.leaders += 1
        self.cluster = load(self.store, self.settings, now, self.rng, self.leaders)
        self.inputs = []
        self.after_load()
        for link in self.links.values():
            link.closed_by_server = True
        self.links.clear()

    def restart_server(self):
        self.crash_server()
        for node in self.nodes.values():
            node.disconnect()

    def back_up(self):
        return list(self.store.snapshot())

    def put_back(self, backup, *, by_command=True):
        """As `muster restore` does, or as copying the file does."""
        self.store.load(1, [*backup, [(Table.META, "restored", b"true")] * by_command])
        self.restart_server()

    def reconnect(self, *names):
        for name in names or self.nodes:
            self.nodes[name].connect()
        self.settle()

    def silence(self, *names):
        """Until they are unreachable."""
        for name in names:
            self.nodes[name].abandon_link()
        self.let_pass(self.settings.unreachable_after_s)

    def maintain(self, command, node, *arguments, **options):
        command(self.cluster, node, "me", *arguments, **options)
        self.settle()

    def operate(self, plan, *arguments, by=ME, id=None):
        operation_id = id or f"{self.rng.getrandbits(64):016x}"
        planned = partial(plan, self.cluster, by, *arguments)
        try:
            return operations.once(self.cluster, operation_id, repr(arguments), planned)
        finally:
            self.step()

    def events(self, kind=None):
        found = [event for _, event in self.store.scan(Table.EVENTS, Event)]
        return [event for event in found if kind in (None, event.kind)]

    def endpoints(self, name):
        return [one.attempt_id for one in endpoints_of(self.cluster, self.record(name)).items]

    def ask(self, command, name, *arguments):
        return self.request(command.__name__, lambda c: command(c, name, *arguments), name)

    def apply(self, *documents, dry_run=False, by=ME):
        specs = [read_job({"command": "true"} | document) for document in documents]
        names = [name for spec in specs for name in (spec.name, *spec.dependencies)]
        wanted = list(map(apply.Wanted, specs))
        command = apply.dry_run if dry_run else apply.apply
        return self.request(
            "apply", lambda cluster: command(cluster, wanted, by), *names, user=by.user
        )

    def run(self, name, by=ME, **keys):
        (applied,) = self.apply({"name": name} | keys, by=by)
        self.settle()
        return applied

    def record(self, name):
        return self.cluster.jobs.names.read_one(self.store, name, "me")

    def job(self, name):
        return job_views.job_view(self.cluster, self.record(name), ME)

    def instance(self, name, index=0):
        return job_views.live_instance_view(self.cluster, self.cluster.jobs.find(name), index, ME)

    def attempts(self, name):
        job = self.cluster.jobs.lookup(name)
        return [one for _, each in sorted(job.attempts.items()) for one in each] if job else []

    def ended(self, name):
        job_id = self.record(name).id
        rows = self.store.scan(Table.ENDED_ATTEMPTS, Attempt, f"{job_id}/", f"{job_id}/~")
        return [attempt for _, attempt in rows]

    def end(self, attempt, *how):
        self.nodes[attempt.node].end(attempt.id, *how)
        self.settle()

    def make_healthy(self, *attempts):
        for attempt in attempts:
            self.nodes[attempt.node].pass_check(attempt.id)
        self.settle()
