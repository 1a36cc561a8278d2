"""Use over time, of each job and of the cluster, for the dashboard's plots.

It is kept in memory and has a fixed size, so it begins again with each leader.
"""

import asyncio
import time
from array import array
from collections.abc import Sequence
from operator import add

from aiohttp import web

from muster.control.state.cluster import Cluster
from muster.control.views import use
from muster.model.api.dashboard import Point
from muster.server.commit_loop import CommitLoop

MOST_JOBS = 2000
DAY_S = 86_400
_EVERY_S = 5.0
_SHARE_OF_TIME = 0.01  # A large cluster is sampled less often.
_ATTEMPTS_A_SLICE = 2000
_NOTHING = (0.0,) * 7
_WIDTH = 1 + len(_NOTHING)


class Series:
    """At most so many points, each the mean of some samples. When it is full, pairs are merged."""

    def __init__(self, most: int) -> None:
        self._most, self._step_s = most, 0.0
        self._numbers, self._in_last = array("d"), 0

    def add(self, at: float, values: Sequence[float]) -> None:
        numbers = self._numbers
        if numbers and at < numbers[-_WIDTH] + self._step_s:
            self._in_last += 1
            for place, value in enumerate(values, 1 - _WIDTH):
                numbers[place] += (value - numbers[place]) / self._in_last
            return
        if len(numbers) == self._most * _WIDTH:
            points = self.points()
            self._step_s = 2 * (at - points[0][0]) / self._most
            del numbers[:]
            for (since, *one), (_, *other) in zip(points[::2], points[1::2], strict=True):
                numbers.extend([since, *(total / 2 for total in map(add, one, other))])
        numbers.extend([at, *values])
        self._in_last = 1

    def drop_before(self, at: float) -> None:
        while self._numbers and self._numbers[0] < at:
            del self._numbers[:_WIDTH]

    def points(self) -> list[Point]:
        numbers = self._numbers.tolist()
        return [numbers[start : start + _WIDTH] for start in range(0, len(numbers), _WIDTH)]


class UseHistory:
    def __init__(self) -> None:
        self.day = Series(400)
        self.jobs: dict[str, Series] = {}  # By id. Those that were sampled longest ago come first.
        self.users: dict[str, Point] = {}  # At the last sample.

    async def run(self, loop: CommitLoop) -> None:
        while True:
            by_job: dict[tuple[str, str], Sequence[float]] = {}
            async with loop.committed() as cluster:
                left, busy_s = list(cluster.nodes), 0.0
            while left:
                async with loop.committed() as cluster:
                    began = time.monotonic()
                    _add_some_nodes(cluster, left, by_job)
                    busy_s += time.monotonic() - began
            began = time.monotonic()
            self.add(time.time(), by_job)
            await asyncio.sleep(max(_EVERY_S, (busy_s + time.monotonic() - began) / _SHARE_OF_TIME))

    def add(self, now: float, by_job: dict[tuple[str, str], Sequence[float]]) -> None:
        """`by_job` is by owner and id. While too many jobs run, later ones get no series."""
        by_user: dict[str, Sequence[float]] = {}
        running = {job_id: self.jobs.pop(job_id) for _, job_id in by_job if job_id in self.jobs}
        for (owner, job_id), values in by_job.items():
            by_user[owner] = _sum(by_user.get(owner, _NOTHING), values)
            if job_id not in running and len(running) < MOST_JOBS:
                running[job_id] = Series(120)
            if job_id in running:
                running[job_id].add(now, values)
        self.jobs = dict([*self.jobs.items(), *running.items()][-MOST_JOBS:])
        self.users = {user: [now, *values] for user, values in by_user.items()}
        self.day.drop_before(now - DAY_S)
        self.day.add(now, list(map(sum, zip(_NOTHING, *by_user.values(), strict=True))))


USE_HISTORY = web.AppKey("use_history", UseHistory)


def _add_some_nodes(
    cluster: Cluster, left: list[str], by_job: dict[tuple[str, str], Sequence[float]]
) -> None:
    room = _ATTEMPTS_A_SLICE
    while left and room > 0:
        if node := cluster.nodes.get(left.pop()):
            room -= len(node.attempts) + 1
            for attempt, values in use.on_node(cluster, node):
                key = (cluster.jobs.of(attempt).record.owner, attempt.job_id)
                by_job[key] = _sum(by_job.get(key, _NOTHING), values)


def _sum(one: Sequence[float], other: Sequence[float]) -> list[float]:
    return list(map(add, one, other))
