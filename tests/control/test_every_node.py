import pytest
from msgspec.structs import replace

from muster.control.jobs import commands
from muster.control.nodes import maintenance
from muster.control.users import limits, quotas
from muster.documents.convert import BadValue
from muster.errors import Refused
from muster.model.records import Quota
from tests.support.world import ME, World


@pytest.fixture
def world():
    world = World()
    for name in "abc":
        world.add_node(name, labels={"zone": "y" if name == "c" else "x"})
    return world


def export(world, **keys):
    return world.run("exporter", kind="service", every_node=True, **keys)


def nodes_of(world):
    return "".join(sorted(one.node for one in world.attempts("exporter") if not one.stop_reason))


def versions(world):
    return {one.node: one.version for one in world.attempts("exporter") if not one.stop_reason}


def carry_on(world, broken=""):
    """Passes every check and ends all that was told to stop, until nothing more happens."""
    for _ in range(20):
        for attempt in world.attempts("exporter"):
            node = world.nodes[attempt.node]
            if node.link and attempt.id in node.alive():
                stopping = node.keepers[attempt.id].stopping
                is_over = stopping or attempt.node in broken
                world.end(attempt, 1) if is_over else world.make_healthy(attempt)
        world.let_pass(1)


def tally(world):
    job = world.job("exporter")
    return job.healthy, job.count, job.ready


def test_it_follows_nodes_as_they_join_change_and_go(world):
    export(world, placement={"nodes": "zone=x"})
    carry_on(world)
    first = world.attempts("exporter")[1]
    assert (nodes_of(world), tally(world)) == ("ab", (2, 2, True))
    world.add_node("d", labels={"zone": "x"})
    world.add_node("e", labels={"zone": "x"}, taints=["team"])
    assert (nodes_of(world), tally(world)) == ("abd", (2, 3, False))
    for name, zone in (("a", "y"), ("c", "x")):
        world.nodes[name].base = replace(world.nodes[name].base, labels={"zone": zone})
        world.nodes[name].restart_agent()
    world.reconnect("a", "c")
    carry_on(world)
    assert (nodes_of(world), tally(world)) == ("bcd", (3, 3, True))
    world.maintain(maintenance.forget, "d", force=True)
    world.add_node("f", labels={"zone": "x"})
    carry_on(world)
    assert (nodes_of(world), world.record("exporter").count) == ("bcf", 4)
    assert first in world.attempts("exporter")
    assert export(world, placement={"nodes": "zone=x"}).action == "unchanged"


@pytest.mark.parametrize("ports", [["http"], {"http": 9100}])
def test_an_update_takes_one_node_at_a_time(world, ports):
    export(world, ports=ports)
    carry_on(world)
    export(world, ports=ports, env={"A": "2"})
    assert len(world.endpoints("exporter")) >= 2
    assert sum(one.version == 2 or bool(one.stop_reason) for one in world.attempts("exporter")) == 1
    carry_on(world)
    assert [(one.node, one.version) for one in world.attempts("exporter")] == [
        ("a", 2),
        ("b", 2),
        ("c", 2),
    ]
    assert tally(world) == (3, 3, True)


def test_a_silent_or_cordoned_node_holds_up_no_update(world):
    export(world)
    carry_on(world)
    world.maintain(maintenance.cordon, "a", "")
    world.silence("b")
    assert (nodes_of(world), tally(world)) == ("ac", (2, 2, True))
    export(world, env={"A": "2"})
    carry_on(world)
    assert (versions(world), tally(world)) == ({"a": 1, "c": 2}, (2, 2, True))
    world.reconnect("b")
    world.maintain(maintenance.uncordon, "a")
    carry_on(world)
    assert [one.version for one in world.attempts("exporter")] == [2, 2, 2]


def test_a_node_with_no_room_for_the_new_version_keeps_the_old_and_stalls_no_other(world):
    export(world)
    carry_on(world)
    world.run("big", resources={"cpu": 3.9}, placement={"nodes": "node=a"})
    export(world, resources={"cpu": 0.2})
    carry_on(world)
    assert (versions(world), tally(world)) == ({"a": 1, "b": 2, "c": 2}, (3, 3, False))
    assert "version 2 is pending: a: needs 0.2 cpu" in world.job("exporter").message
    world.end(*world.attempts("big"))
    carry_on(world)
    assert (versions(world), tally(world)) == (dict.fromkeys("abc", 2), (3, 3, True))


@pytest.mark.parametrize(("broken_later", "version"), [("c", 2), ("ac", 1)])
def test_only_new_crashes_count_against_an_update(world, broken_later, version):
    export(world)
    carry_on(world, broken="c")
    export(world, env={"A": "2"})
    carry_on(world, broken_later)
    assert (world.job("exporter").version, versions(world)["b"]) == (version, version)


def test_it_says_when_no_node_suits_it(world):
    assert "no node can ever run" in export(world, placement={"nodes": "zone=z"}).warning
    assert world.job("exporter").message == "its `placement` allows no node that takes new work"


@pytest.mark.parametrize("within_s", [None, 0])
def test_a_drain_stops_it_last_and_then_finishes(world, within_s):
    export(world)
    carry_on(world)
    world.run("train", placement={"nodes": "node=a"})
    world.maintain(maintenance.drain, "a", "", within_s)
    carry_on(world)
    assert nodes_of(world) == "abc"
    world.end(*world.attempts("train"))
    carry_on(world)
    assert (nodes_of(world), tally(world)) == ("bc", (2, 2, True))
    assert world.ended("exporter")[0].result.reason == "drained"
    assert len(world.events("drain_finished")) == 1


def test_a_full_node_keeps_no_other_waiting_and_says_what_it_lacks(world):
    world.run("big", resources={"cpu": 4}, placement={"nodes": "node=a"})
    (plan,) = world.apply({"name": "exporter", "kind": "service", "every_node": True}, dry_run=True)
    assert (plan.landing.nodes, plan.landing.waiting) == ({"b": 1, "c": 1}, 1)
    export(world)
    assert (nodes_of(world), world.instance("exporter").reason) == ("bc", "no_room")
    assert world.instance("exporter").message == plan.landing.message
    assert plan.landing.message.startswith("a: needs 0.1 cpu")
    for _ in range(3):  # The last of these backs off, and no node changes when that is over.
        world.end(world.attempts("exporter")[0], 1)
        world.let_pass(5)
        assert nodes_of(world) == "bc"
    world.end(*world.attempts("big"))
    assert nodes_of(world) == "abc"


def test_it_waits_its_turn_and_keeps_to_its_quota(world):
    world.request("quota", lambda cluster: quotas.put(cluster, "me", Quota({"cpu": 2000})))
    export(world, resources={"cpu": 1})
    assert (nodes_of(world), world.job("exporter").reason) == ("ab", "quota")


def test_it_can_be_restarted_stopped_and_run_again_but_not_scaled(world):
    export(world)
    with pytest.raises(Refused, match="runs on every node"):
        world.ask(commands.scale, "exporter", 5)
    world.ask(commands.restart, "exporter", ME)
    carry_on(world)
    assert [one.version for one in world.attempts("exporter")] == [2, 2, 2]
    world.ask(commands.stop, "exporter")
    carry_on(world)
    assert world.job("exporter").state == "stopped"
    world.ask(commands.rerun, "exporter", ME)
    world.settle()
    assert (nodes_of(world), export(world).action) == ("abc", "unchanged")


@pytest.mark.parametrize(
    "keys", [{"count": 1}, {"exclusive": True}, {"placement": {"apart_from": "self"}}]
)
def test_keys_that_contradict_it_are_refused(world, keys):
    with pytest.raises(BadValue, match="every_node"):
        export(world, **keys)


def test_a_user_can_have_only_so_many(world):
    jobs = [{"name": f"e{n}", "kind": "service", "every_node": True} for n in range(99)]
    world.apply(*jobs[: limits.MOST_ON_EVERY_NODE])
    world.apply(jobs[0] | {"priority": 1})
    with pytest.raises(Refused, match="at most 10"):
        world.apply(jobs[-1])
