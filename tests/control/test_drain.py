import pytest

from muster.control.jobs import commands
from muster.control.nodes import maintenance


@pytest.fixture
def serving(world):
    """Starts a healthy service on `a`, and then adds the node `b`."""

    def serve(**keys):
        world.run("web", kind="service", **keys)
        world.make_healthy(*world.attempts("web"))
        world.add_node("b")
        return world.attempts("web")

    return serve


def drain(world, within_s=None):
    world.maintain(maintenance.drain, "a", "", within_s)


def test_the_replacement_serves_and_the_old_one_leaves_the_endpoints_before_its_signal(
    world, serving
):
    (old,) = serving(ports=["http"])
    drain(world)
    new = world.attempts("web")[1]
    assert world.endpoints("web") == [old.id]
    assert world.instance("web").message == "its replacement is running on b"
    world.make_healthy(new)
    world.let_pass(1.9)
    assert (world.endpoints("web"), world.nodes["a"].keepers[old.id].stopping) == ([new.id], False)
    world.restart_server()
    world.reconnect()
    world.let_pass(0.2)
    assert world.nodes["a"].keepers[old.id].stopping
    world.end(old)
    assert world.ended("web")[0].result.reason == "drained"
    assert world.cluster.nodes["a"].record.scheduling == "cordoned"


def test_a_stop_of_the_whole_service_does_not_linger(world, serving):
    _, leaving = serving(ports=["http"], count=2, update={"linger": "1h"})
    world.ask(commands.scale, "web", 1)
    world.settle()
    assert not world.nodes["a"].keepers[leaving.id].stopping
    world.ask(commands.stop, "web")
    world.settle()
    assert [seen.stopping for seen in world.nodes["a"].keepers.values()] == [True, True]


@pytest.mark.parametrize("exclusive", [False, True])
def test_with_no_room_elsewhere_a_service_stays_until_the_deadline(world, serving, exclusive):
    (old,) = serving(placement={"nodes": "node=a", "tolerate": "*"}, exclusive=exclusive)
    drain(world, 60)
    world.let_pass(57)
    assert (world.attempts("web"), old.stop_reason) == ([old], None)
    assert "its replacement is pending: " in world.instance("web").message
    world.let_pass(3)
    assert old.stop_reason == "drained"


def test_an_exclusive_instance_is_stopped_first_and_only_while_there_is_room(world):
    world.run("web", kind="service", count=2, exclusive=True, resources={"cpu": 2})
    world.add_node("b", cpu=2)
    first, second = world.attempts("web")
    drain(world)
    assert [one.stop_reason for one in world.attempts("web")] == ["drained", None]
    world.end(first)
    assert ([one.node for one in world.attempts("web")], second.stop_reason) == (["b", "a"], None)
    world.add_node("c")
    world.let_pass(60)
    assert second.stop_reason is None  # Until the first serves again.
    world.make_healthy(world.attempts("web")[0])
    assert second.stop_reason == "drained"


def test_the_room_that_an_exclusive_instance_moves_to_is_kept_for_it(world, serving):
    (old,) = serving(exclusive=True, resources={"cpu": 4})
    drain(world)
    world.run("task", priority=9)
    world.restart_server()
    world.reconnect()
    world.end(old)
    assert (world.instance("web").node, world.job("task").reason) == ("b", "no_room")


def test_a_task_may_finish_and_one_that_is_interrupted_is_no_success(world):
    for name, retries in (("quick", 0), ("once", 0), ("retried", 1)):
        world.run(name, retries=retries)
    world.add_node("b")
    drain(world, 30)
    world.end(world.attempts("quick")[0], 0)
    world.let_pass(30)
    for name in ("once", "retried"):
        world.end(world.attempts(name)[0], 0)
    assert [world.job(name).exit_code for name in ("quick", "once")] == [0, 125]
    assert world.instance("retried").node == "b"


def test_calling_off_a_drain_keeps_the_original(world, serving):
    (old,) = serving()
    drain(world, 30)
    world.maintain(maintenance.uncordon, "a")
    world.let_pass(60)
    assert [(one.node, one.stop_reason) for one in world.attempts("web")] == [
        ("a", None),
        ("b", "surplus"),
    ]
    assert world.endpoints("web") == [old.id]


def test_a_cordon_keeps_what_runs_and_admits_nothing(world):
    world.run("before")
    world.maintain(maintenance.cordon, "a", "")
    world.run("after")
    assert (world.job("before").state, world.job("after").message) == (
        "running",
        "1 node with a cordon, which keeps new work off",
    )
    world.maintain(maintenance.uncordon, "a")
    assert world.job("after").state == "running"
