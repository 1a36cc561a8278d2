import pytest

from muster.control.jobs import commands
from muster.control.nodes import maintenance
from muster.control.recovery import rollback_holds
from muster.errors import Refused
from muster.model.wire import protocol
from tests.support.world import ME


def release(world, name, force=False):
    world.ask(rollback_holds.release, name, ME, force)
    world.settle()


def test_a_backup_that_misses_nothing_needs_no_operator(world):
    world.add_node("b")
    world.run("array", count=3, parallel=1)
    world.let_pass(protocol.HEARTBEAT_S)
    world.put_back(world.back_up())
    world.reconnect("a")
    world.end(world.attempts("array")[0])
    assert (world.job("array").reason, world.attempts("array")) == ("held", [])
    assert "b has not yet reported" in world.job("array").message
    world.restart_server()
    world.reconnect()
    assert [attempt.index for attempt in world.attempts("array")] == [1]
    assert (len(world.events("record_current")), world.events("record_rolled_back")) == (1, [])


def test_a_running_instance_says_that_its_job_is_held(world):
    world.add_node("b")
    world.run("train", retries=1)
    world.let_pass(protocol.HEARTBEAT_S)
    world.put_back(world.back_up())
    world.reconnect(world.attempts("train")[0].node)
    shown = world.instance("train")
    assert (world.job("train").reason, shown.state) == ("held", "running")
    assert "its job is held" in shown.message
    world.reconnect()
    assert world.instance("train").message == ""


def test_a_hold_outlasts_restarts_spares_new_jobs_and_ends_on_the_operators_word(world):
    world.run("array", count=3, parallel=1)
    backup = world.back_up()
    world.end(world.attempts("array")[0])
    world.put_back(backup)
    world.reconnect()
    world.run("new")
    world.restart_server()
    world.reconnect()
    assert (world.instance("array", 1).reason, world.job("new").state) == ("held", "running")
    with pytest.raises(Refused, match="has 1 orphan running"):
        release(world, "array")
    (orphan,) = world.cluster.nodes["a"].orphans
    world.nodes["a"].end(orphan)
    world.settle()
    release(world, "array")
    assert [attempt.index for attempt in world.attempts("array")] == [1]
    with pytest.raises(Refused, match="not held"):
        release(world, "array")


def test_an_order_that_was_on_its_way_at_the_backup_is_not_given_again(world):
    world.apply({"name": "job"})
    backup = world.back_up()
    world.settle()
    world.end(world.attempts("job")[0])
    world.nodes["a"].restart_agent()
    world.put_back(backup)
    world.reconnect()
    assert (world.job("job").reason, sum(world.starts.values())) == ("vanished", 1)


def test_a_late_node_does_not_hold_again_what_was_released(world):
    world.add_node("b")
    world.run("big", resources={"cpu": 100})
    backup = world.back_up()
    world.restart_server()
    world.reconnect()
    world.put_back(backup)
    world.reconnect("a")
    release(world, "big", force=True)
    world.reconnect("b")
    assert (world.job("big").reason, len(world.events("record_rolled_back"))) == ("never_fits", 1)


def test_a_service_that_must_be_alone_is_held_and_another_is_replaced(world):
    world.run("solo", kind="service", exclusive=True)
    world.run("web", kind="service")
    backup = world.back_up()
    for name in ("solo", "web"):
        world.end(world.attempts(name)[0], 1)
    world.put_back(backup)
    world.reconnect()
    assert (world.attempts("solo"), len(world.attempts("web"))) == ([], 1)
    world.ask(commands.stop, "solo")
    assert world.job("solo").state == "stopped"


def test_the_deadline_of_an_old_drain_stops_nothing(world):
    world.run("job")
    world.maintain(maintenance.drain, "a", "", 60)
    backup = world.back_up()
    world.maintain(maintenance.uncordon, "a")
    world.run("later")
    world.let_pass(120)
    world.put_back(backup)
    world.reconnect()
    world.let_pass(10)
    assert (len(world.nodes["a"].alive()), world.nodes["a"].stop_causes) == (2, {})


def test_forgetting_an_awaited_node_leaves_the_word_to_the_operator(world):
    world.run("array", count=2, parallel=1)
    world.put_back(world.back_up())
    world.maintain(maintenance.forget, "a")
    world.add_node("b")
    assert "may have run" in world.job("array").message


def test_an_exclusive_service_does_not_start_beside_an_orphan_of_its_name(world):
    backup = world.back_up()
    world.run("solo", kind="service", exclusive=True)
    world.put_back(backup)
    world.apply({"name": "solo", "kind": "service", "exclusive": True})
    world.reconnect()
    world.let_pass(60)
    (orphan,) = world.nodes["a"].alive()
    assert world.job("solo").reason == "orphan"
    world.nodes["a"].end(orphan)
    world.settle()
    assert world.job("solo").state == "running"


def test_a_store_that_went_back_unannounced_waits_for_the_node_that_knows(world):
    world.add_node("b")
    world.run("filler", count=2, resources={"cpu": 4})
    world.run("queued")
    world.maintain(maintenance.drain, "a", "", 1)
    backup = world.back_up()
    world.end(world.attempts("filler")[1])
    world.end(world.attempts("queued")[0])
    world.put_back(backup, by_command=False)
    world.advance(2)
    world.add_node("c")
    world.reconnect("a")
    world.reconnect("b")
    world.let_pass(10)
    assert (set(world.starts.values()), world.nodes["a"].stop_causes) == ({1}, {})
    assert world.job("queued").reason == "held"


def test_a_release_waits_for_every_node_and_a_new_job_survives_a_lost_welcome(world):
    world.add_node("b")
    world.run("array", count=2, parallel=1, placement={"nodes": "node=b"})
    backup = world.back_up()
    world.run("later")
    world.let_pass(protocol.HEARTBEAT_S)
    world.put_back(backup)
    world.nodes["a"].connect()
    world.nodes["a"].deliver_up()
    world.apply({"name": "new"})
    world.reconnect("a")
    assert world.job("new").state == "running"
    with pytest.raises(Refused, match="b has not yet reported"):
        release(world, "array")


def test_room_that_was_claimed_for_a_successor_is_kept_through_a_restore(world):
    world.run("web", kind="service", resources={"cpu": 3})
    world.make_healthy(*world.attempts("web"))
    world.run("web", kind="service", resources={"cpu": 4})
    world.put_back(world.back_up())
    world.reconnect()
    world.run("newcomer")
    world.end(*world.attempts("web"))
    world.let_pass(10)
    assert [world.job(name).state for name in ("web", "newcomer")] == ["running", "pending"]


def test_a_slow_server_waits_for_a_connected_node_to_describe_its_orphans(world):
    backup = world.back_up()
    world.run("solo", kind="service", exclusive=True)
    world.put_back(backup)
    world.apply({"name": "solo", "kind": "service", "exclusive": True})
    world.nodes["a"].connect()
    world.nodes["a"].deliver_up()
    world.step()
    world.advance(4)
    world.settle()
    assert (len(world.nodes["a"].alive()), world.job("solo").reason) == (1, "orphan")


def test_a_job_s_id_is_not_given_again_even_if_the_clock_is_behind(world):
    world.run("first")
    world.crash_server(clock_step_s=-3600)
    backup, lost = world.back_up(), world.run("lost").id
    world.put_back(backup)
    assert world.run("new").id != lost
