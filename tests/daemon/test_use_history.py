"""The history behind the dashboard's plots keeps its size, and its means."""

import pytest

from muster.control.views import use
from muster.model.wire.attempts import Sample
from muster.server.use_history import DAY_S, MOST_JOBS, UseHistory
from tests.support.world import World


def test_a_long_job_keeps_its_whole_life_in_few_points_and_the_cluster_a_day():
    history = UseHistory()
    for now in range(0, 3 * DAY_S, 20):
        history.add(now, {("ann", "job"): (now // 20 % 2 * 4, 4, 0, 0, 0, 0, 0)})
    of_job, of_day = history.jobs["job"].points(), history.day.points()
    assert (60 <= len(of_job) <= 120, of_job[0][0], 200 <= len(of_day) <= 400) == (True, 0, True)
    assert of_day[0][0] == pytest.approx(2 * DAY_S, abs=1000)
    assert of_job[50][1:3] == pytest.approx([2, 4], abs=0.1)


def test_ended_jobs_make_way_for_running_ones():
    history = UseHistory()
    history.add(0, {("ann", "ended"): (1,) * 7})
    history.add(5, {("bob", str(n)): (1,) * 7 for n in range(MOST_JOBS + 5)})
    assert (len(history.jobs), "ended" in history.jobs) == (MOST_JOBS, False)
    assert history.users == {"bob": [5, *[MOST_JOBS + 5] * 7]}


def test_cpu_is_the_rate_between_samples_and_falls_to_nothing_when_they_cease():
    world = World()
    node = world.add_node()
    world.run("busy", resources={"cpu": 4})
    (attempt,) = world.attempts("busy")

    def cpu_after(seconds, cpu_ms=None):
        if cpu_ms:
            node.ledger.note_samples({attempt.id: Sample(cpu_ms, 1, 1)})
        world.let_pass(seconds)
        return next(use.on_node(world.cluster, world.cluster.nodes["a"]))[1][0]

    assert [cpu_after(3, 3000), cpu_after(3, 12_000), cpu_after(30)] == [1, 3, 0]
