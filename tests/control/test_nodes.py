from muster.control import commands, nodes
from muster.control.attempts import AVOID_S
from muster.ledger.ledger import Ledger, refusal
from muster.model import protocol
from muster.model.states import Reason
from tests.support.world import FakeNode


def test_an_order_lost_with_its_connection_is_sent_again(world):
    world.apply({"name": "job"})
    world.nodes["a"].connect()
    world.settle()
    assert list(world.starts.values()) == [1]


def test_an_order_whose_report_was_lost_is_not_run_twice(world):
    node = world.nodes["a"]
    world.apply({"name": "job"})
    node.deliver_down()
    node.restart_agent()
    node.connect()
    world.settle()
    assert (list(world.starts.values()), world.instance("job").state) == ([1], "running")


def test_a_result_waits_on_the_node_for_a_server_that_is_away(world):
    node = world.nodes["a"]
    world.run("job")
    attempt_id = world.attempts("job")[0].id
    world.restart_server()
    node.end(attempt_id, 42)
    node.restart_agent()
    node.connect()
    world.settle()
    assert (world.job("job").exit_code, node.accepted) == (42, {})


def test_a_stop_that_overtakes_its_start_wins(world):
    world.apply({"name": "job"})
    world.nodes["a"].disconnect()
    world.ask(commands.stop, "job")
    world.nodes["a"].connect()
    world.settle()
    assert (world.job("job").state, world.starts) == ("stopped", {})


def test_a_node_in_step_sends_no_list_after_a_server_restart(world):
    node = world.nodes["a"]
    world.run("job", count=3)
    world.restart_server()
    node.connect()
    node.deliver_up()
    world.step()
    while node.down:
        node.deliver_down()
    assert [(report.changes, report.held) for report in node.up] == [({}, None)]
    node.deliver_up()
    world.step()
    assert not node.down


def test_the_roll_call_finds_a_record_with_nothing_behind_it(world):
    node = world.nodes["a"]
    world.run("task")
    world.run("web", kind="service")
    revision = world.cluster.nodes["a"].session.revision
    node.ledger = Ledger(node.offer)
    node.ledger.assign(protocol.Assign(revision))
    world.let_pass(protocol.HEARTBEAT_S)
    assert (world.ended("task")[0].result.state, world.job("task").exit_code) == ("lost", 125)
    assert world.instance("web").attempt_number == 2


def test_a_list_made_before_an_order_arrived_prunes_nothing(world):
    node = world.nodes["a"]
    stale = protocol.Report(world.cluster.nodes["a"].session.revision, held=[])
    world.apply({"name": "job"})
    nodes.report(world.cluster, node.connection, stale)
    world.settle()
    assert (world.instance("job").state, world.ended("job")) == ("running", [])


def test_a_silent_node_keeps_its_work_and_its_late_result_counts(world):
    node = world.nodes["a"]
    world.run("job")
    node.disconnect()
    world.let_pass(nodes.UNREACHABLE_AFTER_S)
    assert world.instance("job").state == "unreachable"
    node.end(world.attempts("job")[0].id)
    node.connect()
    world.settle()
    assert world.job("job").state == "succeeded"


def test_a_refusal_spends_no_retry_and_moves_the_instance(world):
    world.nodes["a"].refuse = lambda order: refusal(Reason.NODE_ERROR, "disk full")
    world.run("job")
    assert world.instance("job").message == "a refused it: disk full"
    world.add_node("b")
    assert (world.instance("job").node, world.instance("job").attempt_number) == ("b", 1)


def test_a_node_that_refused_is_tried_again_later(world):
    world.nodes["a"].refuse = lambda order: refusal(Reason.NODE_ERROR, "disk full")
    world.run("job")
    world.nodes["a"].refuse = lambda order: None
    world.let_pass(AVOID_S)
    assert world.instance("job").state == "running"


def test_a_port_that_a_stranger_holds_is_drawn_again_at_once(world):
    held = refusal(Reason.PORT_IN_USE, "held")
    world.nodes["a"].refuse = lambda order: held if order.grant.ports["http"] % 10 else None
    world.run("web", kind="service", count=5, ports=["http"])
    assert [(a.number, a.grant.ports["http"] % 10) for a in world.attempts("web")] == [(1, 0)] * 5


def test_a_second_agent_cannot_take_a_live_node_s_name(world):
    twin = world.nodes["twin"] = FakeNode(world, "a", 4, 8, {})
    twin.connect()
    world.settle()
    assert (twin.rejection, world.cluster.nodes["a"].record.id) == (
        "name_taken",
        world.nodes["a"].id,
    )


def test_an_agent_that_lost_its_state_is_never_given_its_old_orders(world):
    world.apply({"name": "job"})
    world.nodes["a"].deliver_down()
    world.nodes.pop("a").disconnect()
    world.let_pass(nodes.UNREACHABLE_AFTER_S)
    world.add_node("a")
    assert (list(world.starts.values()), world.ended("job")[0].result.state) == ([1], "lost")


def test_orders_too_large_for_one_message_go_in_several(world):
    world.run("wide", count=300, resources={"cpu": 0.01}, env={"LARGE": "x" * 120_000})
    assert len(world.starts) == 300
