import pytest

from muster.control.jobs import commands
from muster.control.jobs.attempts import back_off_s
from muster.control.jobs.kinds.service import STABLE_S
from muster.control.users.access import Caller
from muster.errors import Refused


def serve(world, **keys):
    applied = world.run("web", kind="service", **keys)
    return applied.action


def healthy_service(world, **keys):
    serve(world, **keys)
    world.make_healthy(*world.attempts("web"))


def test_a_first_crash_restarts_at_once_and_the_next_backs_off(world):
    serve(world)
    world.end(world.attempts("web")[0], 1)
    world.end(world.attempts("web")[0], 7)
    waiting = world.instance("web")
    assert (waiting.state, waiting.reason, waiting.exit_code) == ("pending", "back_off", 7)
    assert 0.5 <= waiting.restart_at.timestamp() - world.cluster.now <= 1
    world.let_pass(1)
    assert world.instance("web").attempt_number == 3


def test_back_off_doubles_up_to_a_minute_with_jitter():
    assert [back_off_s(n, 0) for n in (1, 2, 3, 4, 8, 10**6)] == [0, 1, 2, 4, 60, 60]
    assert back_off_s(4, 1) == 2


def test_a_long_run_forgives_earlier_crashes(world):
    serve(world)
    world.end(world.attempts("web")[0], 1)
    world.let_pass(STABLE_S)
    world.end(world.attempts("web")[0], 1)
    assert world.instance("web").state == "running"


def test_back_off_survives_a_restart_of_the_server(world):
    serve(world)
    for _ in range(2):
        world.end(world.attempts("web")[0], 1)
    world.restart_server()
    world.nodes["a"].connect()
    world.settle()
    assert world.instance("web").reason == "back_off"
    world.let_pass(1)
    assert world.instance("web").state == "running"


def test_scaling_down_stops_the_highest_and_an_index_is_never_up_twice(world):
    healthy_service(world, count=3)
    world.ask(commands.scale, "web", 1)
    world.ask(commands.scale, "web", 2)
    world.settle()
    assert [one.stop_reason for one in world.attempts("web")] == [None, *["scaled_down"] * 2]
    world.end(world.attempts("web")[1])
    assert [(one.index, one.number) for one in world.attempts("web")] == [(0, 1), (1, 2), (2, 1)]


def test_a_task_cannot_be_scaled(world):
    world.run("task")
    with pytest.raises(Refused, match="only a service"):
        world.ask(commands.scale, "task", 2)


def test_a_change_of_count_alone_restarts_nothing(world):
    healthy_service(world, count=2)
    assert serve(world, count=3) == "scaled"
    assert [(one.number, one.stop_reason) for one in world.attempts("web")] == [(1, None)] * 3


def test_an_update_replaces_one_at_a_time_and_never_has_fewer_healthy(world):
    healthy_service(world, count=3)
    assert serve(world, count=3, env={"V": "2"}) == "updated"
    for index in range(3):
        assert not world.job("web").ready
        old, new = (one for one in world.attempts("web") if one.index == index)
        assert (len(world.attempts("web")), old.stop_reason) == (4, None)
        world.make_healthy(new)
        assert (old.stop_reason, world.job("web").healthy) == ("replaced", 3)
        world.end(old)
    assert world.job("web").ready
    assert {one.version for one in world.attempts("web")} == {2}


def test_with_no_room_to_spare_an_update_stops_the_old_instance_first(world):
    healthy_service(world, count=2, resources={"cpu": 2})
    serve(world, count=2, resources={"cpu": 2}, env={"V": "2"})
    assert [one.stop_reason for one in world.attempts("web")] == ["replaced", None]
    world.end(world.attempts("web")[0])
    assert [one.version for one in world.attempts("web")] == [2, 1]


def test_an_update_that_can_never_fit_stops_nothing(world):
    healthy_service(world, count=2)
    serve(world, count=2, resources={"cpu": 64})
    assert (world.job("web").healthy, world.job("web").reason) == (2, "never_fits")


def test_a_bad_version_goes_no_further_and_going_back_restarts_nothing(world):
    healthy_service(world, count=3)
    good = [one.id for one in world.attempts("web")]
    serve(world, count=3, command="false", update={"rollback": False})
    for _ in range(2):
        world.end(world.attempts("web")[1], 1)
    assert "version 2 is pending: exited with code 1" in world.instance("web").message
    assert (world.job("web").reason, len(world.events("update_failed"))) == ("update_failed", 1)
    serve(world, count=3)
    assert [one.id for one in world.attempts("web")] == good
    assert world.job("web").ready


def test_an_instance_that_crashes_before_its_turn_keeps_its_version(world):
    healthy_service(world, count=3)
    serve(world, count=3, command="false")
    world.end(world.attempts("web")[-1], 1)
    assert (world.attempts("web")[-1].index, world.attempts("web")[-1].version) == (2, 1)


def test_applying_a_stopped_service_starts_it(world):
    serve(world)
    world.ask(commands.stop, "web")
    world.settle()
    with pytest.raises(Refused, match="still stopping"):
        serve(world)
    world.end(world.attempts("web")[0])
    assert (serve(world), world.job("web").state) == ("started", "running")


def test_two_updates_that_count_on_the_same_room_both_finish(world):
    def both(cpu):
        world.apply(*({"name": n, "kind": "service", "resources": {"cpu": cpu}} for n in "pq"))
        world.settle()

    both(1)
    world.make_healthy(*world.attempts("p"), *world.attempts("q"))
    both(2)
    world.make_healthy(world.attempts("p")[1])
    world.end(world.attempts("p")[0])
    world.end(world.attempts("q")[0])
    world.make_healthy(*world.attempts("q"))
    assert [one.version for name in "pq" for one in world.attempts(name)] == [2, 2]
    assert world.job("q").ready


def test_a_service_that_cannot_find_its_command_takes_a_new_path(world):
    serve(world)
    mended = Caller("me", "/venv/bin")
    assert world.apply({"name": "web", "kind": "service"}, by=mended)[0].action == "unchanged"
    world.end(world.attempts("web")[0], 127)
    assert world.apply({"name": "web", "kind": "service"}, by=mended)[0].action == "updated"
    world.settle()
    world.end(world.attempts("web")[0])
    assert world.nodes["a"].accepted[world.attempts("web")[0].id].env["PATH"] == "/venv/bin"


@pytest.mark.parametrize("is_stopped", [True, False])
def test_a_service_stays_its_owners_when_an_admin_applies_it(world, is_stopped):
    world.run("web", by=Caller("ann"), kind="service")
    if is_stopped:
        world.ask(commands.stop, "web")
        world.settle()
        world.end(*world.attempts("web"))
    applied = world.run("web", by=Caller("root", admin=True), kind="service", env={"NEW": "1"})
    assert ("belongs to ann" in str(applied.warning)) == is_stopped
    assert world.job("web").owner == "ann"
    if not is_stopped:
        world.end(world.attempts("web")[0])
    assert [order.user for order in world.nodes["a"].orders.values()] == ["ann", "ann"]
