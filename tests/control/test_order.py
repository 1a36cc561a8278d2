"""The order of the queue over time: credit for waiting, slack, long lines and expected starts."""

from datetime import UTC, datetime

import pytest

from muster.control.jobs import changes
from muster.control.users.access import Caller
from muster.control.views import why
from muster.documents.node import read_node_description
from muster.replay.run import Replay
from muster.replay.trace import TraceJob
from muster.scheduler.queue.backlog import FRONT, Backlog
from muster.scheduler.queue.queue import QueueKey
from tests.control.test_queue import ANN, BOB, ME, cpu, set_quota, states, turn

HOUR = 3600


def starts_of(jobs, nodes):
    described = {"kind": "node", "name": "n", "count": nodes}
    machine = read_node_description(described | {"resources": {"cpu": 1, "memory": "1Gi"}})
    replay = Replay(jobs, [machine])
    replay.run()
    return {jobs[place].id: start for place, start in replay.starts.items()}


def job(name, user, at, hours, size=1, limit_h=None):
    return TraceJob(name, user, at * HOUR, hours * HOUR, round((limit_h or hours) * HOUR), size)


def starts_in_h(world, name):
    return (turn(world, name).expected_start.timestamp() - world.time) / HOUR


def test_a_newcomer_goes_before_a_flood_however_long_that_has_waited(world):
    world.run("earlier", by=ANN)
    world.run("filler", **cpu(3))
    world.run("flood", by=ANN, count=100_000, time="1m")
    world.let_pass(9)
    world.advance(40 * HOUR)
    world.run("first", by=BOB, time="100h")
    world.end(*world.attempts("earlier"))
    assert states(world, "first", "flood") == ["running", "pending"]


def test_of_equal_users_the_one_with_the_shorter_job_goes_first():
    jobs = [job("a0", "ann", 0, 0.1), job("b0", "bob", 0, 0.1), job("filler", "cy", 0.2, 1, 2)]
    jobs += [job("long", "ann", 0.3, 20, 2), job("short", "bob", 0.4, 0.1, 2)]
    starts = starts_of(jobs, 2)
    assert starts["short"] < starts["long"]


@pytest.mark.parametrize("piece_h", [0.1, 1])
def test_cutting_work_into_short_jobs_wins_no_more_of_the_cluster(piece_h):
    day = 24
    jobs = [job(f"w{n}", "whole", 0, 4) for n in range(day)]
    jobs += [job(f"c{n}", "cut", 0, piece_h) for n in range(round(4 * day / piece_h))]
    starts = starts_of(jobs, 4)
    used_h = sum(piece_h for name, at in starts.items() if name[0] == "c" and at < day * HOUR)
    assert used_h / (4 * day) == pytest.approx(0.5, abs=0.07)


def test_a_wide_job_is_not_starved_by_a_stream_of_other_users():
    jobs = [job(f"s{n}", f"user-{n % 7}", n * 0.2, 1) for n in range(400)]
    starts = starts_of([*jobs, job("own", "ann", 0, 5), job("wide", "ann", 1, 100, 4)], 4)
    assert starts["wide"] < 36 * HOUR


@pytest.mark.parametrize(("limit_h", "is_lent"), [(11, True), (13, False)])
def test_nodes_reserved_for_a_distant_start_are_lent_a_little_past_it(world, limit_h, is_lent):
    world.run("running", time="10h", grace="0s", **cpu(2))
    world.run("large", time="8h", grace="0s", **cpu(4))
    world.run("late", time=f"{limit_h}h", grace="0s")
    assert (world.job("late").state == "running") == is_lent


def test_each_of_the_first_hundred_has_an_expected_start(world):
    timed = {"time": "1h", "grace": "0s"} | cpu(2)
    world.apply(*({"name": f"j{n}"} | timed for n in range(103)))
    world.settle()
    assert [starts_in_h(world, f"j{n}") for n in range(2, 102)] == [n // 2 for n in range(2, 102)]
    assert turn(world, "j102").expected_start is None


def test_an_expected_start_allows_for_gangs_quotas_and_work_with_no_limit(world):
    world.add_node("b")
    set_quota(world, "ann", cpu=1000)
    world.run("hers", by=ANN, time="5h", grace="0s")
    world.run("held-back", by=ANN, time="1h")
    world.run("gang", gang=True, count=2, time="2h", grace="0s", **cpu(4))
    assert (starts_in_h(world, "gang"), starts_in_h(world, "held-back")) == (5, 7)
    world.run("endless", by=Caller("cy"), priority=1)
    assert turn(world, "gang").expected_start is None


def test_a_small_job_is_found_behind_a_long_line_of_large_ones(world):
    world.run("holder", **cpu(1, memory="6Gi"), kind="service")
    large = ({"name": f"j{n}"} | cpu(1, memory=f"{3000 + n}Mi") for n in range(5 * FRONT))
    world.run("blocker", **cpu(3))
    world.apply(*large, {"name": "small"} | cpu(1, memory="1Gi"))
    world.settle()
    world.end(*world.attempts("blocker"))
    assert states(world, "small", "j0") == ["running", "pending"]


def test_a_long_line_of_different_jobs_all_run_in_order(world):
    names = [f"j{n}" for n in range(3 * FRONT)]
    world.apply(*({"name": name} | cpu(4, memory=f"{100 + n}Mi") for n, name in enumerate(names)))
    world.settle()
    for name in names:
        world.end(*world.attempts(name))
    assert set(states(world, *names)) == {"succeeded"}


def test_a_long_line_is_searched_in_order_until_tries_run_short():
    backlog = Backlog()
    for number in range(FRONT + 2):
        backlog.file(number, QueueKey(0, f"{number:03}"), [1, 0, 0])
        backlog.note_sleep(number, 0)
    tried = []
    for change in range(1, 16):
        tried.append(backlog.search([1, 0, 0], change))
        backlog.note_sleep(tried[-1], change)
    assert tried[:10] == [FRONT] * 10
    assert FRONT + 1 in tried


def test_a_quota_is_kept_for_a_large_job_far_down_the_line(world):
    set_quota(world, "ann", cpu=2000)
    never = ({"name": f"huge{n}"} | cpu(0.1, memory=f"{100 + n}Gi") for n in range(FRONT))
    world.apply(*never, by=ANN)
    world.run("first", by=ANN)
    world.run("large", by=ANN, **cpu(2))
    world.run("small", by=ANN, count=10)
    assert states(world, "large", "small") == ["pending", "pending"]
    world.end(*world.attempts("first"))
    assert states(world, "large", "small") == ["running", "pending"]


def test_shares_decide_on_a_cluster_where_every_job_is_overdue():
    jobs = [job(f"a{n}", "early", 0, 4) for n in range(400)]
    jobs += [job(f"b{u}-{n}", f"late{u}", 1, 4) for n in range(160) for u in range(2)]
    owners = [name[0] for name, at in starts_of(jobs, 4).items() if 40 * HOUR < at < 200 * HOUR]
    assert owners.count("a") / len(owners) == pytest.approx(1 / 3, abs=0.03)


def test_short_jobs_win_no_more_than_an_equal_part_among_many_users():
    users, nodes, span_h = 6, 8, 28
    jobs = [job(f"w{u}-{n}", f"whole{u}", 0, 4) for n in range(30) for u in range(users - 1)]
    jobs += [job(f"c{n}", "cut", 0, 0.25) for n in range(800)]
    starts = starts_of(jobs, nodes)
    used_h = sum(0.25 for name, at in starts.items() if name[0] == "c" and at < span_h * HOUR)
    assert used_h / (nodes * span_h) < 1.1 / users


@pytest.mark.parametrize("kept_by", ["hold", "dependency", "not_before"])
def test_time_out_of_the_queue_earns_no_credit(world, kept_by):
    world.run("blocker", **cpu(4))
    later = datetime.fromtimestamp(world.time + 40 * HOUR, UTC).isoformat()
    keys = {"dependency": {"after": ["blocker"]}, "not_before": {"not_before": later}}
    world.run("kept", **keys.get(kept_by, {}), **cpu(4))
    if kept_by == "hold":
        world.ask(changes.hold, "kept", ME)
    world.advance(40 * HOUR)
    world.run("next", priority=1, **cpu(4))
    world.end(*world.attempts("blocker"))
    if kept_by == "hold":
        world.request("release", lambda c: changes.lift_hold(c, c.jobs.find("kept"), ME), "kept")
    (key,) = world.cluster.jobs.find("kept").queue_keys
    assert world.cluster.now - key.since < 60


def test_an_expected_start_allows_for_all_of_a_large_array(world):
    world.add_node("b", cpu=196)
    timed = {"time": "1h", "grace": "0s"}
    world.run("array", count=1200, **timed)
    world.run("last", **timed)
    assert starts_in_h(world, "last") == pytest.approx(6, abs=0.1)


def test_a_job_that_waits_for_its_quota_delays_no_other_users_expected_start(world):
    set_quota(world, "ann", cpu=1000)
    world.run("hers", by=ANN, time="50h", grace="0s")
    world.run("filler", time="1h", grace="0s", **cpu(3))
    world.run("held-back", by=ANN, time="1h", priority=1)
    world.run("his", by=BOB, time="1h", **cpu(3))
    assert starts_in_h(world, "his") == 1


def test_a_gang_that_must_spread_is_told_who_is_in_its_way_and_until_when(world):
    world.run("hog", time="3h", grace="0s", **cpu(4))
    world.add_node("b")
    world.run("gang", gang=True, count=2, time="1h", placement={"spread": "node"})
    (near,) = why.why(world.cluster, ME, world.record("gang"), 0, []).nearest
    assert (near.node, near.misses[0].holders[0].job) == ("a", "hog")
    assert starts_in_h(world, "gang") == 3
