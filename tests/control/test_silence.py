import pytest

from muster.control import inputs
from muster.control.jobs import commands
from muster.control.nodes import liveness, maintenance
from muster.errors import Refused
from muster.model.wire import protocol
from tests.support.world import World


def cluster_of(names="abc", **settings):
    world = World(**settings)
    for name in names:
        world.add_node(name, labels={"zone": name})
    return world


def serve(world, **keys):
    world.run("web", kind="service", **keys)
    world.make_healthy(*world.attempts("web"))
    return world.attempts("web")[0]


def test_a_silent_node_s_service_is_replaced_and_its_grant_stays_charged():
    world = cluster_of()
    old = serve(world, resources={"cpu": 3})
    world.nodes["a"].abandon_link()
    world.let_pass(12)
    assert world.endpoints("web") == [old.id]
    world.let_pass(3)
    new = world.attempts("web")[1]
    assert (world.endpoints("web"), world.instance("web").node) == ([], "b")
    world.make_healthy(new)
    assert (world.endpoints("web"), world.job("web").ready) == ([new.id], True)
    assert list(world.cluster.engine.table.free["cpu"][:2]) == [1000, 1000]
    world.reconnect("a")
    world.end(old)
    assert (world.attempts("web"), world.ended("web")[0].result.reason) == ([new], "surplus")


def test_a_restart_does_not_take_a_silent_node_s_record_for_true():
    world = cluster_of()
    serve(world)
    world.silence("a")
    world.restart_server()
    world.reconnect("b", "c")
    assert ([one.stop_reason for one in world.attempts("web")], world.endpoints("web")) == (
        [None, None],
        [],
    )


def test_the_limit_and_the_brake_can_be_set():
    world = cluster_of(unreachable_after_s=2, brake=False)
    serve(world, count=2)
    world.nodes["a"].abandon_link()
    world.nodes["b"].abandon_link()
    world.let_pass(2.5)
    assert [one.node for one in world.attempts("web")] == ["a", "c", "b", "c"]


def test_nodes_that_died_one_by_one_do_not_set_the_brake():
    world = cluster_of()
    serve(world)
    world.silence("a")
    world.silence("b")
    assert [one.node for one in world.attempts("web")] == ["a", "b", "c"]


def test_draining_a_silent_node_overrides_the_brake():
    world = cluster_of()
    serve(world, count=2)
    world.silence("a", "b")
    world.maintain(maintenance.drain, "a", "", None)
    assert [one.node for one in world.attempts("web")] == ["a", "c", "b"]


def test_a_dead_zone_does_not_block_a_required_spread():
    world = cluster_of("ab")
    serve(world, count=2, placement={"spread": "zone"})
    world.silence("a")
    world.ask(commands.scale, "web", 4)
    assert [one.node for one in world.attempts("web")].count("b") == 4


def test_an_exclusive_instance_is_replaced_only_after_its_node_has_killed_it():
    world = cluster_of()
    old = serve(world, exclusive=True)
    world.let_pass(60)
    world.silence("a")
    assert (world.attempts("web"), world.nodes["a"].keepers[old.id].stopping) == ([old], True)
    world.let_pass(9)
    assert (world.attempts("web"), world.nodes["a"].alive()) == ([old], [])
    world.let_pass(1)
    assert [one.node for one in world.attempts("web")] == ["a", "b"]


def test_forgetting_a_node_still_waits_out_a_lease_whatever_the_clock_does():
    world = cluster_of()
    serve(world, exclusive=True)
    with pytest.raises(Refused, match="muster drain a"):
        world.maintain(maintenance.forget, "a")
    world.nodes["a"].disconnect()
    world.maintain(maintenance.forget, "a")
    world.crash_server(clock_step_s=3600)
    world.reconnect("b", "c")
    world.let_pass(24)
    assert "waiting for the lease" in world.instance("web").message
    world.let_pass(1)
    assert world.instance("web").node == "b"


def test_an_exclusive_order_that_arrives_after_its_lease_starts_nothing():
    world = cluster_of()
    world.apply({"name": "web", "kind": "service", "exclusive": True})
    frozen = world.nodes.pop("a")
    world.let_pass(25)
    frozen.deliver_down()
    assert (frozen.alive(), len(world.nodes["b"].alive())) == ([], 1)


def test_a_stopped_exclusive_service_is_not_finished_until_its_lease_is():
    world = cluster_of()
    serve(world, exclusive=True)
    world.nodes["a"].disconnect()
    world.ask(commands.stop, "web")
    world.maintain(maintenance.forget, "a")
    with pytest.raises(Refused, match="still stopping"):
        serve(world, exclusive=True)
    world.let_pass(25)
    assert (world.job("web").state, world.nodes["a"].alive()) == ("stopped", [])


def test_drained_nodes_that_are_switched_off_do_not_hold_the_brake():
    world = cluster_of("abcde")
    serve(world)
    for name in "cde":
        world.maintain(maintenance.drain, name, "", None)
    world.silence(*"cde")
    world.silence("a")
    assert ([one.node for one in world.attempts("web")], world.events("brake_on")) == (
        ["a", "b"],
        [],
    )


def test_a_node_that_may_be_waiting_to_connect_is_not_silent(world):
    world.nodes["a"].disconnect()
    for _ in range(20):
        world.advance(3)
        liveness.note_backlog(world.cluster, [], is_crowded=True)
        world.step()
    world.let_pass(12)  # It may be trying a dead server's address.
    assert not world.cluster.nodes["a"].unreachable
    world.let_pass(6)
    assert world.cluster.nodes["a"].unreachable


def test_a_node_whose_messages_wait_for_a_step_is_not_silent_but_another_is(world):
    world.add_node("b").disconnect()
    for _ in range(20):
        world.advance(3)
        liveness.note_backlog(world.cluster, [world.nodes["a"].connection])
        world.step()
    assert [node.unreachable for node in world.cluster.nodes.values()] == [False, True]


def test_a_step_takes_a_share_of_each_user_s_requests_and_of_the_nodes_messages():
    agent = inputs.FromAgent("a", 1)
    beats = [agent.heartbeat(protocol.Beat(1, 0, clock_ms)) for clock_ms in range(5000)]
    flood = [inputs.request("many", "ann", print) for _ in range(1000)]
    waiting = [*beats, *flood, small := inputs.request("one", "bob", print)]
    taken = inputs.take_for_step(waiting)
    assert (small in taken, flood[0] in taken, beats[-1] in taken) == (True, True, False)
    while waiting:
        taken += inputs.take_for_step(waiting)
    assert [one for one in taken if one.connection] == beats
    assert [one for one in taken if one.user == "ann"] == flood
