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

from muster.documents.node import read_node_description
from muster.replay.run import Replay
from muster.replay.trace import Size, TraceJob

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
    resources = {"cpu": 96, "memory": "1Ti", "gpu": CARDS}
    nodes = {"kind": "node", "name": "node", "count": NODES, "resources": resources}
    replay = Replay(list(map(job_of, works)), [read_node_description(nodes)])
    replay.run(until_s=WEEK)
    return {works[place].number: start for place, start in replay.starts.items()}


def job_of(work: Work) -> TraceJob:
    return TraceJob(
        str(work.number),
        f"user-{work.user}",
        work.arrival,
        work.length,
        work.limit_h and work.limit_h * 3600,
        work.instances,
        Size(cpus=8 * work.cards, gpus=work.cards),
    )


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
