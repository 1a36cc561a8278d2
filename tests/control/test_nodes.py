import copy

import pytest

from muster.control.jobs.attempts import AVOID_S
from muster.control.nodes import joining, maintenance, orphans
from muster.control.views.nodes import orphan_views
from muster.ledger.ledger import refusal
from muster.model.states import Reason, State
from muster.model.tokens import hash_of
from muster.model.wire import protocol
from muster.model.wire.attempts import Observation, Result


def test_an_order_lost_with_its_connection_is_sent_again(world):
    world.apply({"name": "job"})
    world.nodes["a"].connect()
    world.settle()
    assert list(world.starts.values()) == [1]


def test_a_node_in_step_sends_no_list_after_a_server_restart(world):
    node = world.nodes["a"]
    world.run("job", count=3)
    world.restart_server()
    node.connect()
    node.deliver_up()
    world.step()
    while node.down:
        node.deliver_down()
    report, beat = node.up
    assert (report.changes, report.held, type(beat)) == ({}, None, protocol.Beat)
    node.deliver_up()
    node.deliver_up()
    world.step()
    assert [type(message) for message in node.down] == [protocol.Echo]


def test_the_roll_call_finds_a_record_with_nothing_behind_it(world):
    node = world.nodes["a"]
    world.run("task")
    world.run("web", kind="service")
    for attempt_id in node.alive():
        node.lose_track(attempt_id)
    world.let_pass(protocol.HEARTBEAT_S)
    assert (world.ended("task")[0].result.state, world.job("task").exit_code) == ("lost", 125)
    assert world.instance("web").attempt_number == 2
    assert [(event.job, event.cause) for event in world.events("pruned")] == [
        ("task", "vanished"),
        ("web", "vanished"),
    ]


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


def test_orders_too_large_for_one_message_go_in_several(world):
    world.run("wide", count=300, resources={"cpu": 0.01}, env={"LARGE": "x" * 120_000})
    assert len(world.starts) == 300


def test_an_orphan_is_shown_and_charged_and_ends_only_on_request(world):
    node = world.nodes["a"]
    earlier = copy.deepcopy(world.store.tables)
    world.run("job", resources={"cpu": 3}, ports={"http": 8080})
    world.store.tables = earlier
    world.restart_server()
    world.reconnect()
    live = world.cluster.nodes["a"]
    (shown,) = orphan_views(live)
    assert (shown.job, shown.reason, shown.ports) == ("job", "orphan", {"http": 8080})
    world.run("big", resources={"cpu": 2})
    world.run("same-port", ports={"http": 8080})
    world.let_pass(600)
    assert [world.job(name).reason for name in ("big", "same-port")] == ["no_room"] * 2
    assert not node.keepers[shown.attempt_id].stopping

    orphans.stop_all(world.cluster, live)
    world.settle()
    node.end(shown.attempt_id)
    world.settle()
    assert [world.job(name).state for name in ("big", "same-port")] == ["running"] * 2
    assert [event.kind for event in world.events()][2:] == ["orphan_found", "orphan_ended"]


def test_a_difference_is_found_on_a_node_that_is_never_without_orders_in_flight(world):
    node = world.nodes["a"]
    world.run("job")
    node.lose_track(node.alive()[0])
    node.ledger.heartbeat()
    node.work()
    world.apply({"name": "next"})
    world.settle()
    assert (world.job("job").reason, world.job("next").state) == ("vanished", "running")


@pytest.mark.parametrize("count", [1, 1000])
def test_an_idle_node_exchanges_the_same_few_bytes_however_much_it_runs(world, count):
    node = world.nodes["a"]
    world.run("job", count=count, resources={"cpu": 0.001})
    world.let_pass(protocol.HEARTBEAT_S)
    node.ledger.heartbeat()
    node.work()
    (beat,) = node.up
    node.deliver_up()
    batch = world.step()
    assert not batch.changes
    assert len(protocol.encode(beat)) + len(protocol.encode(*node.down)) == 38


def test_a_node_that_lost_its_state_needs_forgetting_only_if_it_held_work(world):
    world.add_node("b", cpu=1)
    world.run("job", resources={"cpu": 2})
    world.silence("a", "b")
    assert (world.add_node("a").rejection, world.add_node("b").rejection) == ("name_taken", None)
    world.maintain(maintenance.forget, "a")
    assert (world.add_node("a").rejection, world.job("job").reason) == (None, "node_forgotten")
    assert list(world.starts.values()) == [1]


def test_a_node_s_credential_speaks_for_no_other_node(world):
    thief, victim = world.add_node("b"), world.nodes["a"]
    world.run("job", placement={"nodes": "node=a"})
    (attempt,) = world.attempts("job")
    thief.up.append(protocol.Report(1, {attempt.id: Observation(result=Result(State.FAILED))}))
    world.settle()
    assert world.job("job").state == "running"

    world.silence("a")
    token = world.cluster.users.tokens[hash_of(thief.credential)]
    for name, credential in [("a", thief.credential), ("a", "f" * 40), ("new", "f" * 40)]:
        hello = protocol.Hello(name, credential, victim.run_id, None, victim.offer, 0)
        joining.hello(world.cluster, 99, hello, token, "peer")
        assert [message.reason for _, message in world.step().messages] == ["wrong_node"]
