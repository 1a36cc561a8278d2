"""A gang of 352 nodes through a year of real faults, against a scheduler that restarts at once.

.venv/bin/python -m benchmarks.faults [--days N]

The real control core runs on a simulated clock, with its default settings. The faults are those of
`../shared/data/traces/fault_trace.json`. Its GPU faults arrive as a card's problem, and the others
as silence, after which the node comes back empty. Whatever is told to stop takes its whole grace.
"""

import argparse
import heapq
import json
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import count
from random import Random
from statistics import median
from typing import NamedTuple

from muster.control.jobs import commands
from muster.control.load import load
from muster.control.nodes import joining, liveness, roll_call
from muster.control.state.cluster import Settings
from muster.control.step import after_commit, finish_step
from muster.control.users.access import Caller
from muster.documents.job import read_job
from muster.model.hardware import Gpu, Hardware
from muster.model.node import Enforcement, Offer
from muster.model.records import Changes, Role, Table, Token
from muster.model.states import Reason, State
from muster.model.wire import protocol
from muster.model.wire.attempts import Observation, Result
from muster.model.wire.supply import Supply
from tests.support.needs import REPOSITORY
from tests.support.world import MemoryStore

NODES, GANG, CARDS = 400, 352, 8
DAY, CHECKPOINT_S, RESTART_S, GRACE_S = 86_400, 1800, 300, 30
WHOLE_NODE = {"command": "train", "resources": {"gpu": CARDS, "cpu": 96}, "requeue": True}


class Change(NamedTuple):
    at: float
    node: int
    kind: str  # "card" or "silence".
    step: int  # 1 as a fault begins, and -1 as it ends.


def read_trace(days: float) -> list[Change]:
    events = json.loads((REPOSITORY.parent / "shared/data/traces/fault_trace.json").read_text())
    ids = sorted({event["node_id"] for event in events})
    numbers = dict(zip(ids, Random(0).sample(range(NODES), len(ids)), strict=True))
    return [
        Change(
            event["event_time"] * DAY,
            numbers[event["node_id"]],
            "card" if event["fault_type"]["Class"] == "GPU" else "silence",
            1 if event["event_type"] == "fault_start" else -1,
        )
        for event in events
        if event["event_time"] < days
    ]


def useful_share(runs: list[tuple[float, float]], until: float) -> float:
    """Work counts once it is in a checkpoint."""
    return (
        sum(max(end - start - RESTART_S, 0) // CHECKPOINT_S * CHECKPOINT_S for start, end in runs)
        / until
    )


def by_ideal(trace: list[Change], until: float) -> list[tuple[float, float]]:
    """Each run's start and end. It keeps the survivors, and takes the first healthy spares."""
    faults, members, began, runs = Counter[int](), set(range(GANG)), 0.0, []
    for change in trace:
        faults[change.node] += change.step
        if change.step > 0 and change.node in members:
            runs += [(began, change.at)] * (len(members) == GANG)
            members.remove(change.node)
        if len(members) < GANG:
            spares = [node for node in range(NODES) if not faults[node] and node not in members]
            members.update(spares[: GANG - len(members)])
            began = change.at
    return [*runs, *[(began, until)] * (len(members) == GANG)]


class Simulation:
    def __init__(self) -> None:
        store, changes = MemoryStore(), Changes()
        changes.put(Table.META, "cluster_id", "faults")
        store.commit(changes)
        self.cluster = load(store, Settings(), 0.0, Random(0), 0)
        self.faults = Counter[tuple[int, str]]()
        self.connections, self.numbers = (
            dict[int, int](),
            dict[int, int](),
        )  # Of each node, and back.
        self.events: list[tuple[float, int, Callable[[], None]]] = []
        self.order = count()
        self.members: set[int] = set()  # Of the gang, while all of it trains.
        self.starting: set[int] = set()
        self.began = self.stopped_at = self.last_fault_at = 0.0
        self.has_had_room = True
        self.runs: list[tuple[float, float]] = []
        self.delays: list[tuple[float, float]] = []  # From the fault that stopped it, and the last.
        for node in range(NODES):
            self.connect(node)
        gang = {"name": "gang", "gang": True, "count": GANG, "priority": 1}
        self.gang = commands.submit(self.cluster, read_job(gang | WHOLE_NODE), Caller("ann"))
        spare = {"name": "spare", "count": NODES, "preemptible": True}
        commands.submit(self.cluster, read_job(spare | WHOLE_NODE), Caller("bob"))

    def run(self, trace: list[Change], until: float) -> None:
        for change in trace:
            self.later(change.at, partial(self.befall, change))
        self.later(until, lambda: None)
        cluster, timers_until = self.cluster, 0.0
        self.settle()
        while self.events:
            # Long after the last event, timers only find that every node has been heard.
            is_timer = cluster.timers[0].at < min(self.events[0][0], timers_until)
            cluster.now = cluster.stepped_at = (
                cluster.timers[0].at if is_timer else self.events[0][0]
            )
            for node in range(NODES):
                if not self.faults[node, "silence"]:
                    liveness.hear(cluster, cluster.nodes[f"n{node}"])
            while self.events and self.events[0][0] <= cluster.now:
                heapq.heappop(self.events)[2]()
                timers_until = cluster.now + 300
            self.settle()
        self.runs += [(self.began, until)] * bool(self.members)

    def later(self, at: float, action: Callable[[], None]) -> None:
        heapq.heappush(self.events, (at, next(self.order), action))

    def befall(self, change: Change) -> None:
        node, now = change.node, self.cluster.now
        self.faults[node, change.kind] += change.step
        if change.step > 0:
            self.last_fault_at = now
            if node in self.members:
                self.runs.append((self.began, now))
                self.members, self.stopped_at, self.has_had_room = set(), now, True
        self.has_had_room &= NODES - len({node for node, _ in +self.faults}) >= GANG
        if change.kind == "silence" and not self.faults[node, "silence"]:
            self.connect(node)
        else:
            self.tell(node, protocol.Report(0, supply=Supply(self.offer_of(node), ())))

    def offer_of(self, node: int) -> Offer:
        problem = "it has failed" if self.faults[node, "card"] else ""
        cards = [
            Gpu(n, f"GPU-{node}-{n}", "A100", problem=problem * (n == 0)) for n in range(CARDS)
        ]
        total = {"cpu": 96_000, "memory": 2**40, "gpu": (CARDS - bool(problem)) * 1000}
        return Offer(total, {}, Enforcement("v2", True, True), (), Hardware(gpus=tuple(cards)))

    def connect(self, node: int) -> None:
        connection = self.connections[node] = len(self.numbers) + 1
        self.numbers[connection] = node
        hello = protocol.Hello(f"n{node}", f"{node:040}", "0" * 16, None, self.offer_of(node), 0)
        joining.hello(self.cluster, connection, hello, Token("", "", Role.NODE), "localhost")
        self.tell(node, protocol.Report(2**40, held=[]))

    def tell(self, node: int, report: protocol.Report) -> None:
        if not self.faults[node, "silence"]:
            roll_call.report(self.cluster, self.connections[node], report)

    def see(self, node: int, attempt_id: str, seen: Observation) -> None:
        if attempt_id in self.cluster.nodes[f"n{node}"].attempts:
            self.tell(node, protocol.Report(0, {attempt_id: seen}))

    def settle(self) -> None:
        is_busy = True
        while is_busy or self.cluster.queue.first():
            messages = finish_step(self.cluster).messages
            after_commit(self.cluster)
            orders = [pair for pair in messages if isinstance(pair[1], protocol.Assign)]
            is_busy = any(message.run or message.go or message.stop for _, message in orders)
            for connection, message in orders:
                self.obey(self.numbers[connection], message)

    def obey(self, node: int, message: protocol.Assign) -> None:
        now, attempts = self.cluster.now, self.cluster.nodes[f"n{node}"].attempts
        for order in message.run:
            self.see(
                node,
                order.attempt_id,
                Observation(ready=True) if order.hosts else Observation(1, now),
            )
        for attempt_id in message.go:
            self.see(node, attempt_id, Observation(1, now))
            self.starting.add(node)
        if len(self.starting) == GANG:
            self.members, self.starting, self.began = self.starting, set(), now
            if self.stopped_at and self.has_had_room:
                self.delays.append((now - self.stopped_at, now - self.last_fault_at))
        for attempt in filter(None, map(attempts.get, message.stop)):
            has_begun = bool(attempt.seen and attempt.seen.pid)
            ending = Observation(
                1 if has_begun else None,
                result=Result(State.STOPPED, Reason.STOPPED),
                refused=not has_begun,
            )
            self.later(now + GRACE_S * has_begun, partial(self.see, node, attempt.id, ending))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--days", type=float, default=349)
    days = parser.parse_args().days
    trace, until = read_trace(days), days * DAY
    simulation, ideal = Simulation(), by_ideal(trace, until)
    simulation.run(trace, until)
    print(f"{sum(change.step > 0 for change in trace)} faults in {days:g} days")
    for name, runs in (("Ideal", ideal), ("Muster", simulation.runs)):
        print(f"{name}: {useful_share(runs, until):.2%} useful, in {len(runs)} runs")
    since_stop, since_last = zip(*simulation.delays, strict=True)
    failures, late = simulation.gang.record.round.failures, sum(s > 120 for s in since_stop)
    print(f"{len(since_stop)} restarts with room, {late} of them over 120 s; {failures} retries")
    for since, delays in (("that stopped it", since_stop), ("just before it", since_last)):
        print(f"From the fault {since}: median {median(delays):.0f} s, at most {max(delays):.0f} s")


if __name__ == "__main__":
    main()
