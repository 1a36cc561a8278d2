from datetime import datetime

import pytest

from muster.control.jobs import changes, commands
from muster.control.nodes import liveness
from muster.control.recovery import rollback_holds
from muster.control.users import limits, quotas
from muster.documents.convert import BadValue
from muster.documents.job import read_job
from muster.errors import Refused
from muster.model.records import Job, Quota, Table
from muster.model.timetable import Timetable
from tests.support.world import ME, World


def moment(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture
def world():
    world = World()
    world.add_node()
    away_until(world, "2030-06-01T02:00Z")
    return world


def away_until(world, text):
    world.advance(moment(text) - world.cluster.now)
    world.restart_server()
    world.reconnect()
    world.let_pass(6)


def run_until(world, text):
    """As if the server and the node had been in touch throughout."""
    world.advance(moment(text) - 3 - world.cluster.now)
    world.cluster.stepped_at = world.cluster.now
    liveness.hear(world.cluster, world.cluster.nodes["a"])
    world.let_pass(3)


def nightly(world, **keys):
    return world.run("nightly", **{"schedule": "0 3 * * *"} | keys)


def runs(world):
    """The day and time in each one's name."""
    jobs = (job for _, job in world.store.scan(Table.JOBS, Job))
    return [job.name[14:21] for job in jobs if job.submitted_by]


def end_runs(world, code=0):
    for attempt in list(world.cluster.nodes["a"].attempts.values()):
        world.end(attempt, code)


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        # 02:30 does not exist on the first of these days, and comes twice on the second.
        ("30 2 * * *", "2030-03-30T12:00Z", ["03-31 03:00 CEST", "04-01 02:30 CEST"]),
        ("30 2 * * *", "2030-10-26T12:00Z", ["10-27 02:30 CEST", "10-28 02:30 CET"]),
        ("30 2 * * *", "2030-10-27T01:10Z", ["10-28 02:30 CET"]),
        (
            "0 * * * *",
            "2030-10-26T23:30Z",
            ["10-27 02:00 CEST", "10-27 02:00 CET", "10-27 03:00 CET"],
        ),
        ("@weekly", "2030-06-01T00:00Z", ["06-02 00:00 CEST"]),
    ],
)
def test_times_when_the_clocks_change(expression, start, expected):
    timetable, at, found = Timetable(expression, "Europe/Berlin"), moment(start), []
    for _ in expected:
        at = timetable.first_after(at)
        found.append(timetable.in_words(at)[5:])
    assert found == expected


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"schedule": "0 3 * *"}, "minute, hour, day"),
        ({"schedule": "* * * * * *"}, "minute, hour, day"),
        ({"schedule": "0 25 * * *"}, "bad hour"),
        ({"schedule": "0 0 30 2 *"}, "bad day-of-month"),
        ({"schedule": "@daily", "timezone": "Berlin"}, "such as Europe/Berlin"),
        ({"schedule": "@daily", "timezone": "../../etc/passwd"}, "such as Europe/Berlin"),
        ({"schedule": "@daily", "timezone": "Europe"}, "such as Europe/Berlin"),
        ({"schedule": "@daily", "kind": "service"}, "only a task"),
        ({"schedule": "@daily", "after": "other"}, "cannot have this"),
        ({"timezone": "UTC"}, "goes with 'schedule'"),
    ],
)
def test_a_bad_schedule_is_refused(keys, words):
    with pytest.raises(BadValue, match=words):
        read_job({"name": "a", "command": "true"} | keys)


def test_each_time_submits_an_ordinary_task_and_the_result_is_shown(world):
    nightly(world, count=2, schedule="0 5 * * *", timezone="Europe/Berlin")
    assert world.job("nightly").message == "next at 2030-06-01 05:00 CEST"
    run_until(world, "2030-06-01T02:59:59Z")
    assert runs(world) == []
    run_until(world, "2030-06-01T03:00:03Z")
    run = world.job(world.job("nightly").schedule.last_run.name)
    assert (runs(world), run.running, run.schedule) == (["01-0500"], 2, None)
    end_runs(world, 3)
    job = world.job("nightly")
    assert job.message == f"next at 2030-06-02 05:00 CEST; {run.name} failed: exited with code 3"
    assert (job.state, job.reason, job.schedule.last_result.id) == ("pending", "scheduled", run.id)


@pytest.mark.parametrize(("overlap", "expected"), [(None, 1), ("allow", 2)])
def test_a_run_that_is_still_going(world, overlap, expected):
    nightly(world, overlap=overlap)
    for day in (1, 2):
        run_until(world, f"2030-06-0{day}T03:00:03Z")
    assert len(runs(world)) == expected
    assert [event.cause for event in world.events("run_skipped")] == ["overlap"] * (2 - expected)
    end_runs(world)
    assert len(runs(world)) == expected  # A skipped time is not made up for.


@pytest.mark.parametrize(
    ("catch_up", "back_at", "expected"),
    [
        (None, "06-01T03:50", ["01-0350"]),
        (None, "06-01T04:10", []),
        (None, "06-05T03:10", ["05-0310"]),
        ("7d", "06-05T12:00", ["05-1200"]),
        ("0s", "06-01T03:05", []),
    ],
)
def test_a_server_that_was_away_makes_one_late_run(world, catch_up, back_at, expected):
    nightly(world, catch_up=catch_up)
    away_until(world, f"2030-{back_at}Z")
    end_runs(world)
    away_until(world, f"2030-{back_at}:30Z")
    assert runs(world) == expected
    assert [event.cause for event in world.events("run_skipped")] == ["too_late"] * (not expected)


@pytest.mark.parametrize("by_command", [True, False])
def test_a_record_that_is_put_back_repeats_no_time_and_goes_on(world, by_command):
    nightly(world)
    backup = world.back_up()
    run_until(world, "2030-06-01T03:00:03Z")
    end_runs(world)
    world.put_back(backup, by_command=by_command)
    world.reconnect()
    world.let_pass(9)
    assert runs(world) == []
    run_until(world, "2030-06-02T03:00:03Z")
    assert (runs(world), world.starts.total()) == (["02-0300"], 2)


def test_a_late_run_is_held_if_a_node_that_was_away_knows_better(world):
    nightly(world)
    backup = world.back_up()
    run_until(world, "2030-06-01T03:00:03Z")
    end_runs(world)
    world.put_back(backup, by_command=False)
    world.let_pass(30)
    world.reconnect()
    run = world.job("nightly").schedule.last_run
    assert (world.job(run.name).reason, world.starts.total()) == ("held", 1)


def test_it_follows_the_wall_clock_forward_and_never_back(world):
    nightly(world)
    world.cluster.clock_set_by_s = 3600
    world.let_pass(60)
    end_runs(world)
    world.cluster.clock_set_by_s = 0
    run_until(world, "2030-06-01T03:00:03Z")
    assert len(runs(world)) == 1


def test_it_can_be_held_run_now_changed_stopped_and_started(world):
    nightly(world)
    world.ask(changes.hold, "nightly", ME)
    run_until(world, "2030-06-01T03:00:03Z")
    world.ask(rollback_holds.release, "nightly", ME, False)
    assert runs(world) == []
    world.ask(commands.trigger, "nightly")
    with pytest.raises(Refused, match="is still going"):
        world.ask(commands.trigger, "nightly")
    assert nightly(world).action == "unchanged"
    assert nightly(world, schedule="0 2,4 * * *", count=3).action == "updated"
    assert world.job("nightly").message.startswith("next at 2030-06-01 04:00 UTC; nightly-")
    world.ask(commands.stop, "nightly")
    world.settle()
    assert world.job("nightly").schedule.next_at is None
    assert len(world.cluster.nodes["a"].attempts) == 1  # Its run goes on.
    end_runs(world)
    world.ask(commands.rerun, "nightly", ME)
    assert nightly(world, schedule="0 2,4 * * *", count=3).action == "unchanged"
    run_until(world, "2030-06-01T04:00:03Z")
    assert (runs(world), world.starts.total()) == (["01-0300", "01-0400"], 4)


def test_a_change_just_after_a_restart_loses_no_run(world):
    nightly(world)
    world.advance(moment("2030-06-01T03:00:05Z") - world.cluster.now)
    world.restart_server()
    nightly(world, command="new")
    world.reconnect()
    world.let_pass(6)
    assert runs(world) == ["01-0300"]


def test_stopping_and_applying_forgets_neither_its_run_nor_its_time(world):
    nightly(world)
    run_until(world, "2030-06-01T03:00:03Z")
    world.cluster.clock_set_by_s = -600
    world.ask(commands.stop, "nightly")
    nightly(world)
    assert "the server's clock has been later" in world.job("nightly").message
    with pytest.raises(Refused, match="is still going"):
        world.ask(commands.trigger, "nightly")
    end_runs(world)
    run_until(world, "2030-06-01T03:10:03Z")
    assert runs(world) == ["01-0300"]
    assert world.job("nightly").schedule.last_result.state == "succeeded"


def test_runs_that_cannot_start_say_why_and_do_not_pile_up(world):
    nightly(world, overlap="allow", resources={"gpu": 9})
    for _ in range(100):
        world.ask(commands.trigger, "nightly")
    with pytest.raises(Refused, match="is still going"):
        world.ask(commands.trigger, "nightly")
    assert " waits: " in world.job("nightly").message
    assert "needs 9" in world.job("nightly").message


def test_a_run_that_is_refused_is_the_last_result(world):
    nightly(world, priority=5)
    world.request("quota", lambda cluster: quotas.put(cluster, "me", Quota(priority=1)))
    run_until(world, "2030-06-01T03:00:03Z")
    assert "its last run failed: it was refused" in world.job("nightly").message
    assert "at most 1" in world.events("run_skipped")[0].message


def test_what_makes_no_sense_for_a_schedule_is_refused(world):
    nightly(world)
    with pytest.raises(Refused, match="a schedule and so never succeeds"):
        world.run("next", after="nightly")
    with pytest.raises(Refused, match="is a live schedule"):
        world.run("nightly")
    with pytest.raises(Refused, match="at most 100"):
        world.apply(
            *({"name": f"s{n}", "schedule": "@daily"} for n in range(limits.MOST_SCHEDULES))
        )
