"""Races that other orchestrators have lost, each in a few moves."""

import pytest
from msgspec.structs import replace

from muster.control.jobs import commands
from muster.control.nodes import maintenance, roll_call
from muster.errors import NotFound
from muster.model.states import State
from muster.model.wire import protocol
from muster.model.wire.attempts import Observation, Result
from muster.model.wire.supply import Supply
from tests.support.fake_node import FakeNode
from tests.support.world import World


@pytest.fixture
def world():
    world = World()
    for name in "abc":
        world.add_node(name)
    return world


def serve(world, **keys):
    """A healthy service on `a`. Returns its attempt."""
    world.run("web", kind="service", **keys)
    world.make_healthy(*world.attempts("web"))
    return world.attempts("web")[0]


def staying(world):
    return [(one.node, one.number) for one in world.attempts("web") if not one.stop_reason]


def test_01_a_roll_call_that_overtakes_a_start_prunes_nothing(world):
    node = world.nodes["a"]
    stale = protocol.Report(world.cluster.nodes["a"].session.revision, held=[])
    world.apply({"name": "job"})
    world.receive(node.connection, stale)
    node.deliver_down()
    node.up.clear()  # Accepted, and the server has not heard so.
    node.restart_agent()
    world.reconnect("a")
    assert (world.instance("job").state, world.ended("job")) == ("running", [])


def test_02_a_deadline_that_was_set_before_the_node_spoke_does_nothing(world):
    original = serve(world)
    world.nodes["a"].abandon_link()
    world.let_pass(12)
    world.advance(3)
    world.nodes["a"].connect()
    world.nodes["a"].deliver_up()  # In the very step in which its silence runs out.
    world.settle()
    assert (world.attempts("web"), world.events("node_unreachable")) == ([original], [])


@pytest.mark.parametrize("first", "ab")
def test_03_a_node_that_returns_as_its_replacement_gets_healthy_leaves_exactly_one(world, first):
    serve(world)
    world.silence("a")
    original, replacement = world.nodes["a"], world.nodes["b"]
    original.connect()
    original.deliver_up()
    world.step()
    while original.down:
        original.deliver_down()
    replacement.pass_check(world.attempts("web")[1].id)
    for node in (original, replacement) if first == "a" else (replacement, original):
        while node.up:
            node.deliver_up()
        world.step()
    world.settle()
    assert staying(world) == [{"a": ("a", 1), "b": ("b", 2)}[first]]


def test_04_a_late_word_of_a_replaced_attempt_does_not_touch_its_successor(world):
    old = serve(world)
    world.end(old, 1)
    late = Observation(result=Result(State.FAILED, exit_code=9))
    world.receive(world.nodes["a"].connection, protocol.Report(1, {old.id: late}))
    world.settle()
    assert (staying(world), [one.result.exit_code for one in world.ended("web")]) == (
        [("a", 2)],
        [1],
    )


def test_05_a_server_counts_neither_its_restart_nor_its_pause_against_nodes():
    world = World(brake=False)
    for name in "ab":
        world.add_node(name)
    original = serve(world)
    world.advance(600)
    world.restart_server()
    world.let_pass(12)
    world.reconnect()
    world.advance(600)
    world.step()
    world.let_pass(30)
    assert ([one.id for one in world.attempts("web")], world.events("node_unreachable")) == (
        [original.id],
        [],
    )


def test_06_when_most_nodes_go_silent_together_nothing_is_replaced(world):
    serve(world, count=3)
    world.nodes["a"].abandon_link()
    world.let_pass(3)  # Their last heartbeats are never at one moment.
    world.nodes["b"].abandon_link()
    world.let_pass(600)
    assert (len(world.attempts("web")), len(world.events("brake_on"))) == (3, 1)
    assert "the brake holds" in world.instance("web").message

    world.reconnect("a")
    world.let_pass(12)
    assert len(world.attempts("web")) == 3  # The other may be a moment behind.
    world.let_pass(3)
    assert [event.node for event in world.events("replacing")] == ["b"]


@pytest.mark.parametrize("by_command", [True, False])
def test_07_a_record_from_the_past_kills_nothing_and_runs_no_task_twice(world, by_command):
    world.run("early", count=3, resources={"cpu": 4})
    world.run("queued", resources={"cpu": 4})
    backup = world.back_up()
    world.end(world.attempts("early")[0])
    world.end(world.attempts("queued")[0])
    world.run("late", resources={"cpu": 1})
    world.let_pass(protocol.HEARTBEAT_S)
    alive = {name: node.alive() for name, node in world.nodes.items()}
    world.put_back(backup, by_command=by_command)
    for name in "cba":
        world.reconnect(name)
    world.let_pass(600)
    assert (world.job("queued").reason, len(world.events("record_rolled_back"))) == ("held", 1)
    assert set(world.starts.values()) == {1}
    assert alive == {name: node.alive() for name, node in world.nodes.items()}
    assert not any(node.stop_causes.keys() & node.alive() for node in world.nodes.values())


def test_08_an_empty_or_foreign_server_kills_nothing(world):
    serve(world)
    node, other = world.nodes["a"], World()
    node.abandon_link()
    node.world, other.nodes["a"], other.cluster.id = other, node, "other"
    other.reconnect()
    assert (node.rejection, other.cluster.nodes) == ("other_cluster", {})
    other.cluster.id = "test"  # The same cluster, with its record wiped.
    other.reconnect()
    other.let_pass(60)
    assert [seen.stopping for seen in node.keepers.values()] == [False]
    assert list(other.cluster.nodes["a"].orphans) == node.alive()


# Race 9, a reused pid, needs real processes: end_to_end/test_survival.py.


def test_10_a_rebooted_node_starts_nothing_until_the_server_says(world):
    serve(world)
    world.silence("a")
    world.make_healthy(world.attempts("web")[1])
    world.nodes["a"].reboot()
    world.nodes["a"].work()
    world.reconnect("a")
    assert (world.nodes["a"].alive(), staying(world)) == ([], [("b", 2)])
    assert [event.cause for event in world.events("pruned")] == ["node_rebooted"]


def test_11_a_result_waits_on_the_node_for_as_long_as_the_server_is_away(world):
    node = world.nodes["a"]
    world.run("job")
    world.restart_server()
    node.end(node.alive()[0], 42)
    world.advance(7 * 86_400)
    node.restart_agent()
    world.restart_server()
    world.reconnect()
    assert (world.job("job").exit_code, node.accepted) == (42, {})


@pytest.mark.parametrize("crash_after", range(4))
def test_12_a_start_whose_answer_is_lost_goes_to_no_second_node(world, crash_after):
    node = world.nodes["a"]
    world.apply({"name": "job"})
    node.deliver_down(then_work=False)
    node.work(crash_after)
    node.disconnect()
    world.let_pass(600)
    assert (world.instance("job").state, world.instance("job").node) == ("unreachable", "a")
    world.reconnect("a")
    assert (list(world.starts.values()), world.instance("job").state) == ([1], "running")


def test_12_a_task_that_may_have_started_before_a_reboot_is_lost_and_not_rerun(world):
    node = world.nodes["a"]
    world.apply({"name": "job"})
    node.deliver_down()
    node.reboot()
    world.silence("a")
    world.reconnect("a")
    assert (list(world.starts.values()), world.job("job").reason) == ([1], "node_rebooted")


def test_13_a_partition_that_heals_first_keeps_the_original_and_its_late_result(world):
    serve(world)
    world.run("job", placement={"nodes": "node=a"})
    world.silence("a")
    assert (staying(world), world.instance("job").state) == ([("a", 1), ("b", 2)], "unreachable")
    world.end(world.attempts("job")[0])
    world.reconnect("a")
    assert (staying(world), world.job("job").state) == ([("a", 1)], "succeeded")
    assert [(event.node, event.cause) for event in world.events("stopping")] == [("b", "surplus")]


@pytest.mark.parametrize("order_arrived", [False, True])
def test_14_a_stop_wins_in_any_order_and_across_a_restart(world, order_arrived):
    node = world.nodes["a"]
    world.apply({"name": "job"})
    if order_arrived:
        node.deliver_down()
    node.disconnect()
    world.ask(commands.stop, "job")
    world.restart_server()
    world.reconnect()
    for attempt_id in node.alive():
        node.end(attempt_id)
    world.settle()
    assert (world.job("job").state, len(world.starts)) == ("stopped", order_arrived)


# Races 15, 16 and 20 need a disk: control/test_volumes.py.


def test_17_a_message_from_an_older_connection_is_ignored(world):
    node = world.nodes["a"]
    old = node.connection
    node.abandon_link()
    world.reconnect("a")
    shrunk = replace(node.offer, total={"cpu": 0, "memory": 0})
    roll_call.report(world.cluster, old, protocol.Report(1, supply=Supply(shrunk)))
    assert world.cluster.nodes["a"].record.offer == node.offer


def test_18_a_plan_made_before_the_node_shrank_is_placed_again_and_is_no_failure(world):
    node = world.nodes["a"]
    world.run("running", resources={"cpu": 2})
    world.apply({"name": "job", "resources": {"cpu": 2}})
    node.resize(cpu=1000)
    world.settle()
    assert (world.instance("job").node, world.instance("job").attempt_number) == ("b", 1)
    assert (world.cluster.engine.table.free["cpu"][0], len(node.alive())) == (-1000, 1)


def test_19_room_is_free_only_once_its_holder_has_gone(world):
    on_a = {"resources": {"cpu": 4}, "placement": {"nodes": "node=a"}}
    world.run("first", **on_a)
    world.run("second", **on_a)
    world.ask(commands.stop, "first")
    world.silence("a")
    world.reconnect("a")
    assert world.job("second").reason == "no_room"
    world.end(world.attempts("first")[0])
    assert world.job("second").state == "running"


def test_21_a_list_that_never_arrives_whole_prunes_nothing(world):
    node = world.nodes["a"]
    world.run("job", count=300, resources={"cpu": 0.01})
    world.receive(node.connection, protocol.Beat(1, 0, 0))
    world.step()
    while node.down:
        node.deliver_down()
    node.deliver_up()
    assert node.up
    node.disconnect()
    world.let_pass(60)
    assert (len(world.attempts("job")), world.events("pruned")) == (300, [])


def test_22_a_second_live_holder_of_an_identity_or_a_name_is_refused(world):
    original = serve(world)
    clone, namesake = FakeNode(world, "a"), FakeNode(world, "a")
    clone.credential = world.nodes["a"].credential
    world.nodes |= {"clone": clone, "namesake": namesake}
    world.reconnect("clone", "namesake")
    assert (clone.rejection, namesake.rejection) == ("name_busy", "name_taken")
    assert world.endpoints("web") == [original.id]


def test_23_a_drain_outlasts_an_absence_and_a_restart(world):
    world.run("job")
    world.maintain(maintenance.drain, "a", "new disk", 60)
    world.silence("a")
    world.restart_server()
    world.reconnect("b", "c")
    world.let_pass(60)
    world.reconnect("a")
    world.end(world.attempts("job")[0], 0)
    assert (world.job("job").state, world.job("job").reason) == ("failed", "drained")
    record = world.cluster.nodes["a"].record
    assert (record.scheduling, record.reason) == ("cordoned", "new disk")


def test_23_a_forgotten_node_is_fenced_for_good(world):
    node = world.nodes["a"]
    world.run("job")
    world.silence("a")
    world.maintain(maintenance.forget, "a")
    world.restart_server()
    world.reconnect()
    assert (node.rejection, world.job("job").reason) == ("forgotten", "node_forgotten")
    assert [seen.stopping for seen in node.keepers.values()] == [True]
    with pytest.raises(NotFound):
        world.cluster.nodes.find("a")


def test_24_deleting_a_service_with_a_suspect_instance_stops_every_copy(world):
    serve(world)
    world.silence("a")
    world.ask(commands.delete, "web")
    world.reconnect("a")
    for attempt in world.attempts("web"):
        assert world.nodes[attempt.node].keepers[attempt.id].stopping
        world.end(attempt)
    assert len(world.starts) == 1
    left = {table for table, rows in world.store.tables.items() if rows}
    assert left == {"meta", "tokens", "nodes", "history", "terms", "usage", "events"}


def test_25_a_node_takes_no_orders_from_a_leader_that_was_succeeded(world):
    old = world.cluster
    world.restart_server()
    world.reconnect()
    node = world.nodes["a"]
    welcome = protocol.Welcome(
        old.id, 1, 3.0, protocol.Mark(old.recovery.leader, old.recovery.serial.value)
    )
    node.restart_agent()
    assert not node.ledger.follow(welcome)
    world.cluster = old
    world.reconnect("a")
    assert (node.rejection, node.link) == (protocol.OLD_LEADER, None)
