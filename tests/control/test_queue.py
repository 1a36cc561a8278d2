"""Whose turn it is: fair share, quotas, reservations and preemption."""

import pytest

from muster.control.jobs import commands
from muster.control.users import quotas
from muster.control.users.access import Caller
from muster.control.views import why
from muster.errors import Forbidden
from muster.model.records import Quota
from tests.support.world import ME, World

ANN, BOB = Caller("ann"), Caller("bob")


def cpu(amount, **more):
    return {"resources": {"cpu": amount, **more}}


def states(world, *names):
    return [world.job(name).state for name in names]


def turn(world, name):
    return why.why(world.cluster, ME, world.record(name), 0, []).queue


def stopping(world):
    attempts = [a for node in world.cluster.nodes.values() for a in node.attempts.values()]
    return [attempt for attempt in attempts if attempt.stop_reason]


def names_of(world, attempts):
    return sorted(world.cluster.jobs[attempt.job_id].record.name for attempt in attempts)


def set_quota(world, user, priority=None, **limits):
    quotas.put(world.cluster, user, Quota(limits, priority))
    world.settle()


def test_a_second_users_first_job_takes_the_next_free_slot(world):
    world.run("flood", by=ANN, count=100_000)
    world.run("older", by=ANN)
    world.run("first", by=BOB)
    assert [turn(world, name).position for name in ("first", "older")] == [1, 3]
    world.end(world.attempts("flood")[0])
    assert states(world, "first", "older") == ["running", "pending"]


def test_priority_comes_before_share_and_shares_even_out(world):
    world.run("filler", **cpu(4))
    world.run("hers", by=ANN, count=9)
    world.run("his", by=BOB, count=9)
    world.run("urgent", priority=1, **cpu(2))
    world.end(world.attempts("filler")[0])
    assert [len(world.attempts(name)) for name in ("urgent", "hers", "his")] == [1, 1, 1]


def test_the_share_is_of_the_dominant_resource():
    world = World()
    world.add_node(cpu=9, memory_gib=18)
    world.run("filler", **cpu(9))
    world.run("hers", by=ANN, count=9, **cpu(1, memory="4Gi"))
    world.run("his", by=BOB, count=9, **cpu(3, memory="1Gi"))
    world.end(world.attempts("filler")[0])
    assert [len(world.attempts(name)) for name in ("hers", "his")] == [3, 2]


def test_recent_use_counts_outlasts_a_restart_and_decays(world):
    world.run("long", by=ANN, **cpu(4))
    world.advance(86_400)
    world.end(world.attempts("long")[0])
    world.restart_server()
    world.reconnect()
    assert quotas.view(world.cluster, "ann").share == pytest.approx(0.25)
    world.apply({"name": "hers"} | cpu(4), by=ANN)
    world.ask(commands.stop, "hers")
    world.settle()
    world.end(*world.attempts("hers"))
    world.run("filler", **cpu(4))
    world.run("again", by=ANN, **cpu(4))
    world.run("his", by=BOB, **cpu(4))
    world.end(world.attempts("filler")[0])
    assert states(world, "again", "his") == ["pending", "running"]
    world.advance(86_400)
    assert quotas.view(world.cluster, "ann").share == pytest.approx(0.125)


def test_a_quota_holds_one_user_back_and_says_so(world):
    set_quota(world, "ann", cpu=2000)
    world.run("hers", by=ANN, count=3)
    world.run("his", by=BOB)
    assert (len(world.attempts("hers")), world.job("his").state) == (2, "running")
    waiting = world.instance("hers", 2)
    assert (waiting.reason, "quota of 2" in waiting.message) == ("quota", True)
    world.end(world.attempts("hers")[0])
    assert len(world.attempts("hers")) == 2
    assert "the quota of ann is 2" in world.run("big", by=ANN, **cpu(3)).warning


def test_everyones_quota_gives_way_to_ones_own_and_bounds_priority(world):
    set_quota(world, "*", priority=0, cpu=1000)
    world.run("hers", by=ANN, count=2)
    with pytest.raises(Forbidden, match="at most 0"):
        world.apply({"name": "fine"}, {"name": "pushy", "priority": 1}, by=ANN)
    assert "fine" not in world.cluster.jobs.names.bearers
    set_quota(world, "ann", cpu=2000)
    assert len(world.attempts("hers")) == 2


def test_a_service_at_its_quota_can_be_updated_but_not_grow(world):
    set_quota(world, "ann", cpu=1000)
    for size, expected in ((1, 1), (2, 1), (0.5, 2)):
        world.run("web", by=ANN, kind="service", **cpu(size))
        assert [one.stop_reason for one in world.attempts("web")] == [None] * expected
        world.make_healthy(world.attempts("web")[0])


def test_a_large_job_is_not_passed_for_ever(world):
    world.run("small", count=4)
    world.run("large", **cpu(4))
    world.run("stream", count=1000)
    for attempt in world.attempts("small")[:3]:
        world.end(attempt)
    assert (world.job("stream").reason, turn(world, "large").reserved_nodes) == ("reserved", ["a"])
    assert "reserved for large" in world.job("stream").message
    assert turn(world, "large").expected_start is None
    world.end(*world.attempts("small"))
    assert states(world, "large", "stream") == ["running", "pending"]


def test_reserved_room_is_lent_to_what_ends_in_time(world):
    world.run("running", time="1h", grace="0s", **cpu(2))
    world.run("large", **cpu(4))
    assert turn(world, "large").expected_start.timestamp() == world.time + 3600
    world.run("too-long", time="1h")
    world.run("short", time="50m")
    assert states(world, "too-long", "short") == ["pending", "running"]
    world.ask(commands.stop, "large")
    world.settle()
    assert world.job("too-long").state == "running"


def test_work_that_does_not_compete_keeps_flowing():
    world = World()
    world.add_node(cpu=16, gpus=2)
    world.run("holder", **cpu(1, gpu=1))
    world.run("both", **cpu(8, gpu=2))
    world.run("one", **cpu(1, gpu=1))
    world.run("plain", count=100)
    assert (world.job("one").reason, len(world.attempts("plain"))) == ("reserved", 7)
    world.end(world.attempts("plain")[0])
    world.end(*world.attempts("holder"))
    assert (world.job("both").state, world.attempts("plain")[-1].index) == ("running", 7)


def test_no_room_is_kept_where_a_service_would_never_leave(world):
    world.run("web", kind="service", **cpu(1))
    world.run("large", **cpu(4))
    world.run("small")
    assert states(world, "large", "small") == ["pending", "running"]


def test_preemption_takes_the_fewest_and_holds_their_room(world):
    world.add_node("b")
    world.run("crumbs", count=4, preemptible=True, placement={"nodes": "node=a"})
    world.run("slice", preemptible=True, placement={"nodes": "node=b"})
    world.run("loaf", preemptible=True, placement={"nodes": "node=b"}, **cpu(3))
    world.run("other", count=9)
    world.run("urgent", priority=1, **cpu(2))
    world.let_pass(6)
    assert names_of(world, stopping(world)) == ["loaf"]
    world.end(*stopping(world))
    assert states(world, "urgent", "loaf") == ["running", "pending"]
    assert world.ended("loaf")[0].result.message.startswith("preempted by urgent")
    world.end(*world.attempts("urgent"))
    assert (world.job("loaf").state, world.record("loaf").failed) == ("running", 0)


@pytest.mark.parametrize(
    "other", [{"priority": 1, "preemptible": True}, {}, {"kind": "service"}], ids=str
)
def test_nothing_is_preempted_unless_the_job_then_fits(world, other):
    world.run("willing", preemptible=True, **cpu(2))
    world.run("other", **cpu(2), **other)
    world.run("urgent", priority=1, **cpu(3))
    world.let_pass(60)
    assert stopping(world) == []


def test_a_gang_is_planned_over_idle_and_evictable_nodes_together(world):
    for name in "bc":
        world.add_node(name)
    world.run("low", count=2, preemptible=True, grace="5m", **cpu(4))
    world.run("gang", gang=True, count=2, priority=1, **cpu(4))
    world.run("sneak", time="1s")
    (victim,) = stopping(world)
    assert world.job("sneak").reason == "reserved"
    world.restart_server()
    world.reconnect()
    world.let_pass(6)
    assert (len(stopping(world)), world.attempts("sneak")) == (1, [])
    world.end(victim)
    assert len(world.attempts("gang")) == 2


def test_an_array_makes_room_for_several_at_once_within_its_quota(world):
    set_quota(world, "ann", cpu=3000)
    world.run("low", count=4, preemptible=True)
    world.run("urgent", by=ANN, count=9, priority=1)
    for victim in (victims := stopping(world)):
        world.end(victim)
    world.let_pass(6)
    assert (len(victims), len(world.attempts("urgent")), stopping(world)) == (3, 3, [])


def test_jobs_that_are_alike_wait_as_one_class_and_start_in_order(world):
    world.apply(*({"name": f"j{n}"} for n in range(50)))
    world.settle()
    assert len(world.cluster.queue.asleep) == 1
    world.end(world.attempts("j0")[0])
    assert (states(world, "j4", "j5"), turn(world, "j7").position) == (["running", "pending"], 3)


def test_jobs_that_are_alike_do_not_wait_out_each_others_victims(world):
    world.run("low", count=4, preemptible=True, grace="5m")
    for number in range(3):
        world.run(f"urgent-{number}", priority=1)
        assert len(stopping(world)) == number + 1
    for victim in stopping(world):
        world.end(victim)
    assert states(world, "urgent-0", "urgent-1", "urgent-2") == ["running"] * 3


@pytest.mark.parametrize("restarts", [False, True])
def test_a_rule_that_names_a_waiting_job_tells_it_from_its_like(world, restarts):
    world.run("filler", **cpu(4))
    world.run("noise")
    world.run("quiet")
    world.run("loner", priority=1, placement={"apart_from": "noise"})
    if restarts:
        world.restart_server()
        world.reconnect()
    world.end(world.attempts("filler")[0])
    assert states(world, "loner", "noise", "quiet") == ["running", "pending", "running"]
    world.end(world.attempts("loner")[0])
    assert states(world, "noise") == ["running"]


def test_a_reservation_is_brought_forward_when_work_ends_early(world):
    world.run("long", time="2h", **cpu(3))
    world.run("large", **cpu(4))
    world.run("short", time="20s", grace="0s")
    world.end(*world.attempts("long"))
    world.run("late", time="1h")
    assert turn(world, "large").expected_start.timestamp() == world.time + 20
    assert world.job("late").reason == "reserved"


def test_a_preempted_service_does_not_take_its_room_back(world):
    world.run("web", kind="service", count=2, preemptible=True, **cpu(2))
    world.run("urgent", priority=1, **cpu(4))
    for victim in stopping(world):
        world.end(victim)
    assert world.job("urgent").state == "running"


def test_later_work_does_not_keep_refilling_a_quota(world):
    world.add_node("b")
    set_quota(world, "ann", cpu=4000)
    world.run("first", by=ANN, count=4)
    world.run("large", by=ANN, **cpu(4))
    world.run("stream", by=ANN, count=100)
    world.end(world.attempts("first")[0])
    assert world.job("stream").message == "the quota of ann is kept for large"
    world.ask(commands.stop, "large")
    world.settle()
    assert len(world.attempts("stream")) == 1


def test_nobody_is_stopped_for_what_a_quota_bars_or_other_stops_make_room_for(world):
    world.add_node("b")
    set_quota(world, "ann", cpu=4000)
    world.run("low", count=2, preemptible=True, **cpu(4))
    for name, size in (("x", 4), ("y", 3)):
        world.run(name, by=ANN, priority=1, **cpu(size))
    world.let_pass(6)
    world.end(*stopping(world))
    world.ask(commands.stop, "y")
    world.ask(commands.stop, "x")
    world.run("z", priority=1, **cpu(4))
    world.let_pass(6)
    assert names_of(world, stopping(world)) == ["x"]


def test_many_hopeless_classes_do_not_hide_one_that_can_preempt(world):
    world.run("plain", kind="service", **cpu(1))
    world.run("low", preemptible=True, **cpu(3))
    world.apply(
        *({"name": f"j{n}", "time": f"{n + 1}h", "priority": 1} | cpu(4) for n in range(40))
    )
    world.run("urgent", priority=1, **cpu(3))
    world.let_pass(60)
    assert names_of(world, stopping(world)) == ["low"]


def test_a_restart_keeps_the_use_of_a_job_that_still_runs(world):
    world.run("long", by=ANN, **cpu(4))
    world.let_pass(63)
    world.advance(86_400 - 63)
    world.restart_server()
    assert quotas.view(world.cluster, "ann").share == pytest.approx(0.75)
