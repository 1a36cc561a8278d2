"""A simulated week on 100 nodes of 8 GPUs, with more work arriving than they can do.

.venv/bin/python -m benchmarks.week [--seed N] [--load X]

Muster's real control core is driven with no network and a simulated clock. Strict first-come order
and plain first fit are written here, and count only GPUs, which are all that is ever short.
"""

import argparse
import heapq
import math
from collections.abc import Iterator
from random import Random
from statistics import mean
from typing import NamedTuple

from muster.control.jobs import commands
from muster.control.load import load
from muster.control.nodes import joining, roll_call
from muster.control.state.cluster import Settings
from muster.control.step import after_commit, finish_step
from muster.control.users.access import Caller
from muster.documents.job import read_job
from muster.model.hardware import Gpu, Hardware
from muster.model.node import Enforcement, Offer
from muster.model.records import Changes, Role, Table, Token
from muster.model.states import State
from muster.model.wire import protocol
from muster.model.wire.attempts import Observation, Result
from tests.support.world import MemoryStore

NODES, CARDS, USERS = 100, 8, 10
HOUR = 3600.0
WEEK = 168 * HOUR
# Cards for each instance and instances, with their share of the jobs.
MIX = {(1, 1): 55, (2, 1): 15, (4, 1): 15, (8, 1): 10, (8, 2): 3, (8, 4): 2}
SHORTEST, LONGEST = HOUR / 6, 12 * HOUR
LIMITS_H = (1, 2, 4, 8, 12, 24, 48)
WITH_LIMIT = 0.8
STARVED_H = 72  # Twice the longest wait in first-come order, in which nothing is passed.


class Work(NamedTuple):
    number: int
    arrival: float
    user: int
    cards: int
    instances: int
    length: float
    limit_h: int | None


Starts = dict[int, float]


def arrivals(rng: Random, overload: float) -> Iterator[Work]:
    mean_cards = sum(cards * n * share for (cards, n), share in MIX.items()) / sum(MIX.values())
    mean_length = (LONGEST - SHORTEST) / math.log(LONGEST / SHORTEST)
    rate, at, number = overload * NODES * CARDS / (mean_cards * mean_length), 0.0, 0
    while (at := at + rng.expovariate(rate)) < WEEK:
        (size,) = rng.choices(list(MIX), list(MIX.values()))
        length = SHORTEST * (LONGEST / SHORTEST) ** rng.random()
        guess = length * rng.uniform(1, 3)
        limit_h = (
            next(h for h in LIMITS_H if h * HOUR >= guess) if rng.random() < WITH_LIMIT else None
        )
        yield Work(number := number + 1, at, rng.randrange(USERS), *size, length, limit_h)


def by_rule(works: list[Work], *, may_pass: bool) -> Starts:
    free, waiting, starts = [CARDS] * NODES, [], {}
    events = [(work.arrival, work.number, ()) for work in works]
    while events and events[0][0] < WEEK:
        now, number, held = heapq.heappop(events)
        for node in held:
            free[node] += works[number - 1].cards
        waiting += [] if held else [works[number - 1]]
        refused = set()
        for work in waiting:
            if (size := (work.cards, work.instances)) in refused:
                continue
            places = [node for node in range(NODES) if free[node] >= work.cards][: work.instances]
            if len(places) == work.instances:
                for node in places:
                    free[node] -= work.cards
                starts[work.number] = now
                heapq.heappush(events, (now + work.length, work.number, tuple(places)))
            elif may_pass:
                refused.add(size)
            else:
                break
        waiting = [work for work in waiting if work.number not in starts]
    return starts


def by_muster(works: list[Work]) -> Starts:
    store, changes = MemoryStore(), Changes()
    changes.put(Table.META, "cluster_id", "week")
    store.commit(changes)
    cluster = load(store, Settings(unreachable_after_s=10 * WEEK), 0.0, Random(0), 0)
    for node in range(NODES):
        cards = Hardware(gpus=tuple(Gpu(n, f"GPU-{node}-{n}", "A100") for n in range(CARDS)))
        total = {"cpu": 96_000, "memory": 2**40, "gpu": CARDS * 1000}
        offer = Offer(total, {}, Enforcement("v2", True, True), (), cards)
        hello = protocol.Hello(f"node-{node}", f"{node:040}", "0" * 16, None, offer, 0)
        joining.hello(cluster, node, hello, Token("", "", Role.NODE), "localhost")
    starts: Starts = {}
    events: list[tuple[float, int, int, str]] = [(w.arrival, w.number, -1, "") for w in works]

    def tell(node: int, attempt_id: str, seen: Observation) -> None:
        roll_call.report(cluster, node, protocol.Report(0, {attempt_id: seen}))

    def start(node: int, attempt_id: str) -> None:
        attempt = cluster.nodes.connections[node].attempts[attempt_id]
        work = works[int(cluster.jobs[attempt.job_id].record.name) - 1]
        starts[work.number] = cluster.now
        heapq.heappush(events, (cluster.now + work.length, work.number, node, attempt_id))
        tell(node, attempt_id, Observation(1, cluster.now))

    while events and events[0][0] < WEEK:
        cluster.now = cluster.stepped_at = events[0][0]
        while events and events[0][0] == cluster.now:
            _, number, node, attempt_id = heapq.heappop(events)
            if attempt_id:
                tell(node, attempt_id, Observation(result=Result(State.SUCCEEDED, exit_code=0)))
            else:
                work = works[number - 1]
                commands.submit(cluster, read_job(job_of(work)), Caller(f"user-{work.user}"))
        is_busy = True
        while is_busy or cluster.queue.first():
            is_busy = False
            batch = finish_step(cluster)
            after_commit(cluster)
            for node, message in batch.messages:
                for order in getattr(message, "run", ()):
                    is_busy |= bool(order.hosts)
                    if order.hosts:
                        tell(node, order.attempt_id, Observation(ready=True))
                    else:
                        start(node, order.attempt_id)
                for attempt_id in getattr(message, "go", ()):
                    start(node, attempt_id)
    return starts


def job_of(work: Work) -> dict[str, object]:
    return {
        "name": str(work.number),
        "command": "train",
        "count": work.instances,
        "gang": work.instances > 1,
        "time": work.limit_h and f"{work.limit_h}h",
        "resources": {"gpu": work.cards, "cpu": 8 * work.cards},
    }


def report(name: str, works: list[Work], starts: Starts) -> None:
    """What still waits at the end counts with its wait so far."""
    busy = sum(
        w.cards * w.instances * min(w.length, WEEK - starts[w.number])
        for w in works
        if w.number in starts
    )
    waits = {w: (starts.get(w.number, WEEK) - w.arrival) / HOUR for w in works}
    small = [wait for work, wait in waits.items() if work.cards < CARDS]
    whole = [wait for work, wait in waits.items() if work.cards == CARDS]
    starved = sum(wait > STARVED_H for wait in whole)
    print(
        f"{name:<12} use {busy / (NODES * CARDS * WEEK):.1%}; mean wait {mean(small):.1f} h, "
        f"and for whole nodes {mean(whole):.1f} h, at most {max(whole):.1f} h; "
        f"{starved} of {len(whole):,} starved",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--load", type=float, default=1.2)
    options = parser.parse_args()
    works = list(arrivals(Random(options.seed), options.load))
    print(f"{len(works):,} jobs")
    report("First come", works, by_rule(works, may_pass=False))
    report("First fit", works, by_rule(works, may_pass=True))
    report("Muster", works, by_muster(works))


if __name__ == "__main__":
    main()
