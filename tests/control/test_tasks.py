import pytest

from muster.control.jobs import commands
from muster.control.jobs.attempts import KEPT_ATTEMPTS
from muster.errors import NotFound, Refused
from muster.model.records import Table
from tests.support.world import ME


def test_an_array_runs_as_room_appears_and_all_of_it_runs(world):
    world.run("sweep", count=6)
    assert [attempt.index for attempt in world.attempts("sweep")] == [0, 1, 2, 3]
    codes = {3: 30, 1: 10, 5: 50}
    while attempts := world.attempts("sweep"):
        world.end(attempts[-1], codes.get(attempts[-1].index, 0))
    job = world.job("sweep")
    assert (job.state, job.succeeded, job.failed, job.exit_code) == ("failed", 3, 3, 10)
    assert not world.cluster.jobs


def test_parallel_bounds_an_array(world):
    world.run("sweep", count=5, parallel=2)
    assert len(world.attempts("sweep")) == 2
    assert world.instance("sweep", 4).reason == "parallel_limit"
    world.end(world.attempts("sweep")[0])
    assert [attempt.index for attempt in world.attempts("sweep")] == [1, 2]


def test_a_million_instances_are_one_record_until_they_start(world):
    world.run("huge", count=1_000_000)
    assert (
        len(world.store.tables[Table.ATTEMPTS])
        == len(world.cluster.jobs.find("huge").instances)
        == 4
    )
    assert world.job("huge").pending == 999_996


def test_a_task_runs_at_most_once_without_retries(world):
    world.run("once")
    world.end(world.attempts("once")[0], 1)
    world.let_pass(100)
    assert list(world.starts.values()) == [1]


def test_retries_are_spent_and_then_the_last_code_stands(world):
    world.run("flaky", retries=2)
    for code in (1, 2, 3):
        world.let_pass(2)
        world.end(world.attempts("flaky")[0], code)
    assert [attempt.number for attempt in world.ended("flaky")] == [1, 2, 3]
    assert world.job("flaky").exit_code == 3


def test_only_the_latest_attempts_of_an_instance_are_kept(world):
    world.run("flaky", retries=KEPT_ATTEMPTS + 4)
    while world.cluster.jobs:
        world.end(world.attempts("flaky")[0], 1)
        world.let_pass(60)
    assert [attempt.number for attempt in world.ended("flaky")] == list(range(6, KEPT_ATTEMPTS + 6))


def test_higher_priority_goes_first_and_then_age(world):
    world.run("blocker", resources={"cpu": 4})
    for name, priority in (("old", 0), ("young", 0), ("urgent", 5)):
        world.run(name, resources={"cpu": 3 if name == "young" else 4}, priority=priority)
    order = []
    while attempts := list(world.cluster.nodes["a"].attempts.values()):
        order.append(world.cluster.jobs[attempts[0].job_id].record.name)
        world.end(attempts[0])
    assert order == ["blocker", "urgent", "old", "young"]


def test_work_that_never_fits_blocks_nothing_and_starts_when_a_node_joins(world):
    assert "no node can ever run big" in world.run("big", resources={"cpu": 8}).warning
    world.run("small")
    assert (world.job("big").reason, world.job("small").state) == ("never_fits", "running")
    world.add_node("large", cpu=8)
    assert world.attempts("big")[0].node == "large"


def test_only_proof_of_exit_frees_room(world):
    world.run("first", resources={"cpu": 4})
    world.run("second")
    world.ask(commands.stop, "first")
    world.let_pass(60)
    assert (world.instance("first").state, world.job("second").reason) == ("stopping", "no_room")
    world.end(world.attempts("first")[0])
    assert (world.job("first").exit_code, world.job("second").state) == (125, "running")


def test_a_task_that_ends_by_itself_as_it_is_stopped_keeps_its_result(world):
    world.run("close")
    world.nodes["a"].end(world.attempts("close")[0].id)
    world.ask(commands.stop, "close")
    world.settle()
    assert world.job("close").state == "succeeded"


def test_apply_again_leaves_a_finished_task_alone_unless_it_changed(world):
    first = world.run("report")
    world.end(world.attempts("report")[0])
    assert (world.run("report").action, world.record("report").id) == ("unchanged", first.id)
    assert world.run("report", env={"A": "1"}).action == "created"
    assert world.record("report").id != first.id


def test_apply_is_all_or_none(world):
    world.run("busy")
    with pytest.raises(Refused, match="Nothing was applied"):
        world.apply({"name": "new"}, {"name": "busy", "count": 2})
    assert list(world.cluster.jobs.names.bearers) == ["busy"]


def test_rerun_makes_a_new_job_of_a_finished_one_only(world):
    first = world.run("again")
    with pytest.raises(Refused, match="has not finished"):
        world.ask(commands.rerun, "again", ME)
    world.end(world.attempts("again")[0])
    assert world.ask(commands.rerun, "again", ME).record.id > first.id


@pytest.mark.parametrize("finished", [True, False])
def test_delete_leaves_no_record(world, finished):
    world.run("gone")
    (attempt,) = world.attempts("gone")
    if finished:
        world.end(attempt)
    world.ask(commands.delete, "gone")
    world.settle()
    if not finished:
        world.end(attempt)
    assert {table for table, rows in world.store.tables.items() if rows} == {
        *("tokens", "events"),
        "meta",
        "nodes",
        "history",
        "terms",
        "usage",
    }
    with pytest.raises(NotFound):
        world.ask(commands.stop, "gone")


def test_a_dry_run_says_where_work_would_land_and_changes_nothing(world):
    world.add_node("b", cpu=2)
    before = world.cluster.engine.table.generation, repr(world.store.tables)
    first, second = world.apply({"name": "x", "count": 5}, {"name": "y", "count": 3}, dry_run=True)
    assert (first.landing.nodes, first.landing.waiting) == ({"a": 3, "b": 2}, 0)
    assert (second.landing.nodes, second.landing.waiting) == ({"a": 1}, 2)
    assert (world.cluster.engine.table.generation, repr(world.store.tables)) == before
