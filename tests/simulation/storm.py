"""Drives the real cores through a storm of faults from a seed, and then a calm.

What is checked is the truth: the make-believe processes, and what the store says after each commit.
"""

import contextlib
from collections import Counter

from muster.control.jobs import commands
from muster.control.nodes import maintenance, roll_call
from muster.control.views import jobs as job_views
from muster.control.views.endpoints import endpoints_of
from muster.errors import MusterError
from muster.ledger.ledger import refusal
from muster.model.records import Attempt, Job, Table
from muster.model.states import Reason, State
from muster.model.wire import protocol
from muster.model.wire.attempts import Grant, Observation, Order
from tests.support.fake_node import FakeNode
from tests.support.world import ME, World

MOVES = 250
# After healing: a silent clone's hold on a name, one heartbeat, and one for the list.
TRUE_WITHIN_S = 21
QUIET_WITHIN_S = 400
RETRIES = {"once": 0, "retried": 2}
NAMES = ["web", "api", "solo", *RETRIES]


class Storm(World):
    names = NAMES

    def __init__(self, seed):
        super().__init__(seed, brake=seed % 4 > 0)
        self.history, self.counts = [], Counter()
        self.acknowledged = {}  # Job ids, with their names.
        self.stop_acknowledged = set()
        self.finals = {}
        self.stops_seen, self.served = set(), set()
        self.cut_off = set()
        self.forgotten, self.drained = set(), set()
        self.planted = set()  # Orphans.
        self.doubted = set()  # Attempts of which the store may have lost some changes.
        for name in "abcd"[: self.rng.randint(1, 4)]:
            self.add_node(name, cpu=self.rng.choice([3, 6, 12, 24]), memory_gib=32)
            self.nodes[name].clock_rate = self.rng.uniform(0.9, 1.1)

    def say(self, what, *details):
        self.counts[what] += 1
        self.history.append(f"{self.time - 1_000_000:8.1f} {what} {' '.join(map(str, details))}")

    # What must hold throughout.

    def note_start(self, node, order):
        super().note_start(node, order)
        name, key = order.env["MUSTER_JOB"], (order.job_id, int(order.env["MUSTER_INDEX"]))
        self.say("start", name, key[1], order.attempt_id, "on", node.name)
        if name in RETRIES:
            assert self.starts[key] <= 1 + RETRIES[name], "a task ran more often than it may"
        running = [(n, n.orders[one]) for n in self.nodes.values() for one in n.alive()]
        twins = [
            other
            for where, other in running
            if other.env["MUSTER_INDEX"] == order.env["MUSTER_INDEX"]
            and (other.job_id == order.job_id or (other.lease and other.env["MUSTER_JOB"] == name))
            # A task on a forgotten node is lost by the operator's word. A lease holds even then.
            and (other.lease or where.name not in self.forgotten)
            and node.name not in self.forgotten
            and (other.lease or order.lease or not order.service)
            and not self._may_have_a_twin(where, other, order)
        ]
        assert not twins, "an exclusive instance or a task is up twice"
        grants = [order.grant, *(other.grant for where, other in running if where is node)]
        ports = [port for grant in grants for port in grant.ports.values()]
        assert len(ports) == len(set(ports)), "a port has two holders"
        assert sum(g.cpu_milli for g in grants) <= node.offer.total["cpu"], "CPU has two holders"

    def _may_have_a_twin(self, node, order, twin):
        """The manual's limit: an orphan keeps back only an exclusive service, once it is heard."""
        live = self.cluster.nodes.get(node.name)
        keeps_back = twin.lease and live and order.attempt_id in live.orphans
        return order.service and self.may_be_orphan(order.attempt_id) and not keeps_back

    def commit(self):
        batch = super().commit()
        self.just_ended = batch.ended
        for (table, key), record in batch.changes.records.items():
            if table == Table.JOBS and record:
                assert self.finals.get(key) in (None, record.final_state), "a final state changed"
                self.finals[key] = record.final_state
            if table == Table.ATTEMPTS and record and record.stop_reason:
                self._check_stop(record)
            elif table == Table.ATTEMPTS and record:
                (self.served.add if record.healthy else self.served.discard)(record.id)
        for attempt in batch.ended:
            self._check_ending(attempt)
        assert len(self.cluster.timers) < 500, "timers multiply"
        self._check_endpoints()
        for node in self.nodes.values():
            live = self.cluster.nodes.get(node.name)
            for attempt_id in node.alive() if live else ():
                known = attempt_id in live.attempts or self.may_be_orphan(attempt_id)
                assert known, "the record let go of something that still runs"
        return batch

    def may_be_orphan(self, attempt_id):
        return attempt_id in self.planted

    def _check_stop(self, attempt):
        if attempt.id in self.stops_seen:
            return
        self.stops_seen.add(attempt.id)
        job, node = self.cluster.jobs.get(attempt.job_id), self.cluster.nodes.get(attempt.node)
        is_for_another = attempt.stop_reason in (Reason.REPLACED, Reason.DRAINED, Reason.SURPLUS)
        if (
            job
            and node
            and is_for_another
            and attempt.id in self.served
            and attempt.healthy
            and not node.record.drain_deadline
        ):
            others = [one for one in job.attempts.get(attempt.index, ()) if one is not attempt]
            # It may have served, and ended or been scaled away, within this one step.
            relieved = any(one.healthy_after_s is not None for one in [*others, *self.just_ended])
            assert relieved or job.instances[attempt.index].claim, (
                "it was stopped with no successor"
            )

    def _check_endpoints(self):
        for job in self.cluster.jobs.values():
            listed = endpoints_of(self.cluster, job.record).items if job.record.proven else ()
            for one in [one for one in listed if one.attempt_id not in self.doubted]:
                signalled = self.nodes[one.node].stop_causes.get(one.attempt_id) is Reason.STOPPED
                is_silent = self.cluster.nodes[one.node].unreachable
                assert (signalled, is_silent) == (False, False), "an endpoint cannot serve"

    def _check_ending(self, attempt):
        result, true = attempt.result, self.results.get(attempt.id)
        assert self.finals.setdefault(attempt.id, result.state) == result.state, "an end changed"
        is_excused = attempt.id in self.doubted and result.state is State.LOST
        if result.reason is not Reason.NODE_FORGOTTEN and not is_excused:
            assert true, "an attempt that has not ended was pruned"
            assert (result.state, result.exit_code) == (true.state, true.exit_code), (
                "a wrong result"
            )

    # The storm.

    def moves(self):
        return {
            self.user_acts: 8,
            self.operator_acts: 2,
            self.process_acts: 22,
            self.message_moves: 24,
            self.server_steps: 8,
            self.all_goes_well: 16,
            self.time_passes: 10,
            self.fault_strikes: self.rng.choice([3, 8, 16]),
        }

    def rage(self):
        moves = self.moves()
        for move in self.rng.choices(list(moves), list(moves.values()), k=MOVES):
            move(self.rng, self.rng.choice(list(self.nodes.values())))

    def user_acts(self, rng, _):
        name = rng.choice(self.names)
        with contextlib.suppress(MusterError):
            match rng.randrange(14):
                case 0:
                    self.stop(name)
                case 1:
                    self.say("scale", name, count := rng.randint(0, 3))
                    self.ask(commands.scale, name, count)
                case 2:
                    self.say("rerun", name)
                    self.acknowledged[self.ask(commands.rerun, name, ME).record.id] = name
                case 3:
                    self.say("dry run", name)
                    self.apply(self.random_job(rng, name), dry_run=True)
                case _:
                    self.say("apply", job := self.random_job(rng, name))
                    self.acknowledged[self.apply(job)[0].id] = name

    def random_job(self, rng, name):
        return random_job(rng, name)

    def stop(self, name):
        self.say("stop", name)
        self.stop_acknowledged.add(self.ask(commands.stop, name).record.id)

    def operator_acts(self, rng, node):
        deed = rng.choice(["drain", "drain", "uncordon", "uncordon", "cordon", "call", "forget"])
        within_s = rng.choice([None, 0, 10])

        def act(cluster):
            if deed == "drain":
                maintenance.drain(cluster, node.name, "me", "", within_s)
            elif deed == "uncordon":
                maintenance.uncordon(cluster, node.name, "me")
            elif deed == "cordon":
                maintenance.cordon(cluster, node.name, "me", "")
            elif deed == "call" and (session := cluster.nodes.find(node.name).session):
                roll_call.call(cluster, session)
            elif deed == "forget":
                maintenance.forget(cluster, node.name, "me", force=True)

        if node.name in self.cluster.nodes:
            self.say(deed, node.name)
            if deed == "drain":
                self.drained.add(node.name)
            with contextlib.suppress(MusterError):
                self.request(deed, act)
            if node.name not in self.cluster.nodes:
                self.forgotten.add(node.name)

    def process_acts(self, rng, node):
        for attempt_id in rng.sample(node.alive(), min(len(node.alive()), 2)):
            order, seen = node.orders[attempt_id], node.keepers[attempt_id]
            if attempt_id in self.planted and not seen.stopping:
                continue
            if (
                order.service
                and not seen.stopping
                and "BAD" not in order.env
                and rng.random() < 0.9
            ):
                node.pass_check(attempt_id)
            else:
                self.say("exit", attempt_id, code := rng.choice([0, 0, 1]))
                node.end(attempt_id, code)

    def message_moves(self, rng, node):
        if node.name in self.cut_off:
            return
        link = rng.choice([node.link, node.link, rng.choice([None, *self.links.values()])])
        if link and link.up and rng.random() < 0.5:
            if not isinstance(link.up[0], protocol.Hello) and rng.random() < 0.1:
                self.say("repeat up", link.number)
                link.up.appendleft(link.up[0])
            self.deliver_up(link)
        elif node.down:
            if rng.random() < 0.1:
                self.say("repeat down", node.name)
                node.down.appendleft(node.down[0])
            node.deliver_down(then_work=rng.random() < 0.7)
        elif link and not any(link is other.link for other in self.nodes.values()):
            self.close_link(link)

    def server_steps(self, rng, _):
        self.step()

    def all_goes_well(self, rng, _):
        """One round of messages for every node that can reach the server."""
        for node in self.nodes.values():
            if node.name not in self.cut_off:
                while node.down:
                    node.deliver_down()
                node.work()
                if not node.link or node.link.closed_by_server:
                    node.connect()
                while node.up:
                    node.deliver_up()
        self.step()

    def time_passes(self, rng, node):
        self.say("wait", beats := rng.choice([0, 1, 1, 2, 6]))
        self.advance(rng.random())
        delayed = rng.random() < 0.3
        for _ in range(beats):
            self.advance(protocol.HEARTBEAT_S)
            for each in self.nodes.values():
                each.ledger.heartbeat()
            (self.server_steps if delayed else self.all_goes_well)(rng, node)

    def fault_strikes(self, rng, node):
        alive = [one for one in node.alive() if one not in self.planted]
        fault = rng.choice(FAULTS)
        self.say(fault, node.name)
        match fault:
            case "connection closes":
                node.disconnect()
            case "connection half closes":
                node.abandon_link()
            case "partition begins or ends":
                self.cut_off ^= {node.name}
            case "server is cut off or back":
                self.cut_off = set() if self.cut_off else set(self.nodes)
            case "agent crashes":
                if node.down and node.name not in self.cut_off:
                    node.deliver_down(then_work=False)
                node.work(crash_after=rng.randrange(4))
            case "node reboots":
                node.reboot()
            case "server crashes before its commit":
                self.crash_server()
            case "server crashes after its commit":
                self.commit()
                self.crash_server()
            case "server restarts with another clock":
                self.crash_server(rng.choice([-3600, -20, 20, 3600]))
            case "server stands still":
                self.advance(rng.choice([5, 20, 100]))
            case "process vanishes" if alive:
                node.vanish(rng.choice(alive))
            case "agent loses track" if alive:
                # Before that, an order that is sent again would rightly count as new.
                stored = [one for one in alive if self._is_stored_as_seen(one)]
                for attempt_id in stored[:1]:
                    node.lose_track(attempt_id)
            case "orphan appears":
                self._plant_orphan(node)
            case "node refuses, or stops refusing":
                broken = refusal(Reason.NODE_ERROR, "disk full") if rng.random() < 0.5 else None
                node.refuse = lambda order: broken

    def _is_stored_as_seen(self, attempt_id):
        stored = self.store.scan(Table.ATTEMPTS, Attempt)
        return any(attempt.id == attempt_id and attempt.seen for _, attempt in stored)

    def _plant_orphan(self, node):
        attempt_id = f"{self.rng.getrandbits(64):016x}"
        env = {"MUSTER_JOB": "stray", "MUSTER_INDEX": "0"}
        order = Order(attempt_id, attempt_id, ("true",), env, Grant(1000), 1)
        used = sum(grant.cpu_milli for grant in node.ledger.grants())
        if used + 1000 <= node.offer.total["cpu"]:
            self.planted.add(attempt_id)
            node.accepted[attempt_id] = node.orders[attempt_id] = order
            node.keepers[attempt_id] = Observation(99, self.time)
            node.restart_agent()

    # The calm.

    def heal(self):
        self.say("heal")
        self.cut_off.clear()
        self.nodes["spare"] = FakeNode(self, "spare", cpu=64, memory_gib=64)
        self.nodes["spare-too"] = FakeNode(self, "spare-too", cpu=64, memory_gib=64)
        for node in self.nodes.values():
            node.refuse = lambda order: None
        for _ in range(round(TRUE_WITHIN_S / protocol.HEARTBEAT_S)):
            self.calm_beat()
        self._check_record_is_true()
        self.give_up_on_what_cannot_run()
        for name in self.cluster.nodes:
            maintenance.uncordon(self.cluster, name, "me")
        for _ in range(round(QUIET_WITHIN_S / protocol.HEARTBEAT_S)):
            self._let_processes_get_on()
            self.calm_beat()
            if self._is_quiet():
                break
        else:
            raise AssertionError(
                f"not quiet: {[self.job(name) for name in self.cluster.jobs.names.bearers]}"
            )
        self._check_record_is_true()
        self._check_nothing_is_lost()

    def give_up_on_what_cannot_run(self):
        """The spare nodes have room for everything here."""

    def calm_beat(self):
        for node in self.nodes.values():
            lacks_link = not node.link or node.link.closed_by_server
            if lacks_link and node.rejection != protocol.FORGOTTEN:
                node.connect()
        self.settle()
        self.let_pass(protocol.HEARTBEAT_S)

    def _let_processes_get_on(self):
        for node in self.nodes.values():
            for attempt_id in node.alive():
                order, seen = node.orders[attempt_id], node.keepers[attempt_id]
                if seen.stopping or not (order.service or attempt_id in self.planted):
                    node.end(attempt_id)
                elif order.service:
                    node.pass_check(attempt_id)

    def _is_quiet(self):
        return all(
            job_views.is_ready(self.cluster, job)
            and sum(map(len, job.attempts.values())) == job.wanted_count
            for job in self.cluster.jobs.values()
        ) and not any(
            node.keepers[one].stopping for node in self.nodes.values() for one in node.alive()
        )

    def _check_record_is_true(self):
        for node in self.nodes.values():
            if node.name in self.forgotten:
                assert node.name not in self.cluster.nodes, "a forgotten node came back"
                assert all(node.keepers[one].stopping for one in node.alive()), "it was not fenced"
                continue
            live = self.cluster.nodes[node.name]
            recorded = {key: one.seen for key, one in (live.attempts | live.orphans).items()}
            really = {key: node.keepers[key] for key in node.alive()}
            assert (recorded, live.unreachable) == (really, False), "the record is not true"
            assert node.accepted.keys() == really.keys(), "a result is kept for ever"
            used = sum(node.orders[key].grant.cpu_milli for key in really)
            claims = [
                claim
                for claim, _ in self.cluster.scheduling.claims.values()
                if claim.node == node.name
            ]
            used += sum(claim.grant.cpu_milli for claim in claims)
            table = self.cluster.engine.table
            free = table.free["cpu"][table.rows[node.name]]
            assert free == node.offer.total["cpu"] - used, "what is free is not true"
            killed = self.planted & node.stop_causes.keys()
            assert not killed or node.name in self.drained, "an orphan was killed"

    def _check_nothing_is_lost(self):
        for job_id, name in self.acknowledged.items():
            record = self.store.get(Table.JOBS, job_id, Job)
            assert record, "an acknowledged job was lost"
            assert record.final_state or job_id not in self.stop_acknowledged, "a stop was lost"
            if name in RETRIES and job_id not in self.stop_acknowledged:
                assert record.succeeded + record.failed + record.stopped == record.count, (
                    "an instance was lost"
                )
            if not record.final_state:
                listed = [one.index for one in endpoints_of(self.cluster, record).items]
                assert listed == list(range(record.count)), "not exactly one of each instance"


FAULTS = [
    *("connection closes", "connection half closes", "server is cut off or back"),
    *("partition begins or ends", "partition begins or ends", "partition begins or ends"),
    *("agent crashes", "agent crashes", "node reboots", "server stands still"),
    *("server crashes before its commit", "server crashes after its commit"),
    *("server restarts with another clock", "process vanishes", "agent loses track"),
    *("orphan appears", "node refuses, or stops refusing"),
]


def random_job(rng, name):
    job = {
        "name": name,
        "count": rng.randint(1, 3),
        "resources": {"cpu": rng.choice([0.5, 1, 2])},
        "placement": rng.choice([{}, {}, {"spread": "node within 2"}, {"prefer": {"near": "web"}}]),
        "ports": rng.choice([[], ["http"]]),
    }
    if name in RETRIES:
        return job | {"parallel": rng.randint(1, 3), "retries": RETRIES[name]}
    return job | {
        "kind": "service",
        "exclusive": name == "solo" or (name == "api" and rng.random() < 0.2),
        "env": {"BAD": "1"} if rng.random() < 0.2 else {},
        "update": {"parallel": rng.randint(1, 2)},
        "after": "retried" if name == "api" and rng.random() < 0.5 else [],
    }
