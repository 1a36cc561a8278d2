"""A node where work fails is found, costs jobs nothing, and is closed on enough evidence."""

import pytest

from muster.control.jobs import bad_nodes
from muster.control.nodes import closures, maintenance
from muster.control.users.access import Caller
from muster.control.views.nodes import node_view
from muster.model.states import Reason
from tests.support.world import World

ANN, BOB = Caller("ann"), Caller("bob")


def world_with(names="abc", *, broken=""):
    world = World()
    for name in names:
        node = world.add_node(name)
        if name in broken:
            node.cannot_start = lambda order: Reason.BAD_WORKDIR
    return world


def finish(world, name, code_on=lambda node: 0):
    while not world.job(name).finished_at:
        for attempt in world.attempts(name):
            world.end(attempt, code_on(attempt.node))
        world.let_pass(1)
    return world.job(name)


def closed_by(world):
    return {
        name: node.record.closed_by
        for name, node in world.cluster.nodes.items()
        if node.record.closed_by
    }


def test_an_array_loses_nothing_to_a_node_where_it_cannot_start():
    world = world_with(broken="a")
    world.run("sweep", count=40)
    assert "since it failed on a: bad_workdir" in world.job("sweep").message
    assert (finish(world, "sweep").succeeded, set(world.starts.values())) == (40, {1})
    assert sum(one.node == "a" for one in world.ended("sweep")) == 4
    assert ([event.node for event in world.events("kept_away")], closed_by(world)) == (["a"], {})


def test_it_waits_for_the_good_node_however_long_that_is_busy():
    world = world_with("ab", broken="a")
    world.run("filler", resources={"cpu": 4}, placement={"nodes": "node=b"})
    world.run("train")
    world.let_pass(3.5 * bad_nodes.KEPT_AWAY_S)
    world.restart_server()
    world.reconnect()
    world.end(*world.attempts("filler"))
    assert finish(world, "train").state == "succeeded"


@pytest.mark.parametrize(("names", "tries"), [("a", 1), ("ab", 2), ("abcdef", 3)])
def test_a_job_that_starts_nowhere_fails_at_once_with_its_own_reason(names, tries):
    world = world_with(names, broken=names)
    for number in range(5):
        world.run(f"typo-{number}", by=[ANN, BOB][number % 2])
        job = world.job(f"typo-{number}")
        assert (job.state, job.reason, len(world.ended(job.id))) == ("failed", "bad_workdir", tries)
    world.run("sweep", count=300)
    assert (world.job("sweep").failed, len(world.ended("sweep")) < 400) == (300, True)
    assert (closed_by(world), world.events("kept_away")) == ({}, [])


def test_an_exit_code_never_proves_that_nothing_ran():
    world = world_with()
    world.run("once")
    world.end(*world.attempts("once"), 127, Reason.COMMAND_NOT_FOUND)
    assert (world.job("once").state, len(world.ended("once"))) == ("failed", 1)


def test_a_retry_prefers_another_node_and_takes_the_same_if_there_is_no_other():
    world = world_with("ab")
    world.run("flaky", retries=2)
    finish(world, "flaky", lambda node: 1)
    assert [one.node for one in world.ended("flaky")] == ["a", "b", "a"]


def test_a_node_where_commands_fail_fast_does_not_swallow_an_array():
    world = world_with()
    world.run("sweep", count=100, retries=1)
    while on_a := [one for one in world.attempts("sweep") if one.node == "a"]:
        world.end(on_a[0], 1)
    job = finish(world, "sweep", lambda node: int(node == "a"))
    assert job.failed <= 2


def test_a_service_and_a_gang_move_too():
    world = world_with(broken="a")
    world.run("web", kind="service")
    world.run("pair", gang=True, count=2, resources={"cpu": 3})
    assert [one.node for one in world.attempts("web") + world.attempts("pair")] in (
        list("bbc"),
        list("bcb"),
    )
    assert (world.record("pair").round.failures, set(world.starts.values())) == (0, {1})


def accuse(world, owners, nodes="abc"):
    for number, owner in enumerate(owners):
        name = f"job-{len(world.events())}-{number}"
        world.run(name, by=owner, placement={"nodes": f"node in ({','.join(nodes)})"})
        finish(world, name)


def test_several_users_jobs_close_a_node_for_a_while():
    world = world_with(broken="a")
    accuse(world, [ANN] * 5)
    assert closed_by(world) == {}
    accuse(world, [BOB])
    view = node_view(world.cluster, world.cluster.nodes["a"])
    assert (view.scheduling, view.closed_by, "bob/job" in view.message) == (
        "cordoned",
        "failures",
        True,
    )
    world.restart_server()
    world.reconnect()
    world.let_pass(closures.CLOSED_S - 60)
    assert closed_by(world) == {"a": "failures"}
    world.let_pass(60)
    assert (closed_by(world), len(world.events("node_reopened"))) == ({}, 1)


def test_only_a_share_of_the_nodes_is_closed_and_an_admin_can_open_one():
    world = world_with("abcd", broken="ab")
    accuse(world, [ANN, BOB] * 3, "abcd")
    (closed,) = closed_by(world)
    world.maintain(maintenance.uncordon, closed)
    assert closed_by(world) == {}


def test_the_check_and_the_admin_each_lift_only_their_own_closure(world):
    node = world.nodes["a"]
    node.set_check("no /data")
    world.settle()
    world.run("waits")
    world.maintain(maintenance.cordon, "a", "new disk")
    world.maintain(maintenance.uncordon, "a")
    assert (closed_by(world), world.job("waits").state) == ({"a": "check"}, "pending")
    world.maintain(maintenance.cordon, "a", "new disk")
    node.set_check("")
    world.settle()
    assert closed_by(world) == {"a": "admin"}
    assert [
        event.cause for event in world.events("node_closed") + world.events("node_reopened")
    ] == ["check"] * 2


def test_a_bad_update_goes_back_though_the_only_other_node_is_full():
    world = world_with("ab")
    keys = {"kind": "service", "exclusive": True, "resources": {"cpu": 4}}
    for name in ("web", "other"):
        world.run(name, **keys)
        world.make_healthy(*world.attempts(name))
    world.nodes["a"].cannot_start = lambda order: "nope" in order.argv and Reason.COMMAND_NOT_FOUND
    world.run("web", command=["nope"], **keys)
    world.end(*world.attempts("web"))
    world.let_pass(10)
    assert (world.job("web").reason, world.job("web").running) == ("rolled_back", 1)


@pytest.mark.parametrize("reason", [Reason.BAD_WORKDIR, Reason.TIME_LIMIT])
def test_it_does_not_wait_for_room_that_a_service_holds(reason):
    world = world_with("ab")
    world.run("web", kind="service", resources={"cpu": 4}, placement={"nodes": "node=b"})
    world.nodes["a"].cannot_start = lambda order: reason
    world.run("typo")
    assert world.job("typo").reason == reason


def test_an_outage_that_fails_several_jobs_at_once_closes_nothing():
    world = world_with("ab")
    for names, closed in (("xyz", {}), ("w", {"a": "failures"})):
        for name, owner in zip(names, [ANN, BOB, ANN], strict=False):
            world.run(name, by=owner, retries=1)
        for name in names:
            world.end(*world.attempts(name), 1)
        world.let_pass(3)
        for name in names:
            finish(world, name)
        assert closed_by(world) == closed


def test_a_large_gang_gets_past_many_bad_nodes():
    world = world_with("abcdefghijkl", broken="abgh")
    world.run("train", gang=True, count=6, resources={"cpu": 4})
    assert "".join(one.node for one in world.attempts("train")) == "cdefij"
