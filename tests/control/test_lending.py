"""Reservations for users, and CPU that is lent to revocable work."""

from types import SimpleNamespace

import pytest

from muster.agent.hardware.idle_cpu import IdleCpu
from muster.agent.providers.machine import HostProvider
from muster.control.resources import plans
from muster.control.users.access import Caller
from muster.control.views import why
from muster.control.views.nodes import node_view
from muster.errors import Refused
from muster.model.hardware import Gpu, Hardware
from muster.model.wire.providers import State
from tests.support.fake_provider import Pipe, Scripted

ANN, BOB = Caller("ann"), Caller("bob")


@pytest.fixture
def node(world, tmp_path):
    """With the real host provider, which keeps reservations."""
    node, machine = world.nodes["a"], SimpleNamespace(topology=Hardware(), is_this_machine=False)
    node.pipes = [Pipe(lambda: HostProvider(str(tmp_path), machine, 4000, 2**33))]
    node.restart_agent()
    world.reconnect()
    return node


def submit(world, name, by, **resources):
    world.apply({"name": name, "resources": resources}, by=by)
    world.settle()
    return world.job(name).state


def reserve(world, user="ann", **amounts):
    return world.operate(plans.reserve, "a", user, amounts)


def view(world):
    return node_view(world.cluster, world.cluster.nodes["a"])


def test_a_reservation_holds_from_the_moment_it_is_asked_for_until_it_is_ended(world, node):
    node.disconnect()
    reserve(world, cpu=3000)
    assert view(world).free["cpu"] == 1
    world.restart_server()
    node.restart_agent()
    world.reconnect()
    assert submit(world, "big", BOB, cpu=2) == "pending"
    assert world.job("big").message == "1 node with free cpu that is reserved for another user"
    assert why.why(world.cluster, BOB, world.record("big"), 0, []).queue.expected_start is None
    assert [submit(world, "hers", ANN, cpu=3), submit(world, "small", BOB, cpu=1)] == [
        "running"
    ] * 2
    world.end(world.attempts("hers")[0])
    assert world.job("big").state == "pending"
    with pytest.raises(Refused, match="only 1 cpu that is not reserved"):
        reserve(world, "bob", cpu=2000)
    reserve(world)
    world.settle()
    assert (world.job("big").state, view(world).reserved) == ("running", {})


def test_a_reservation_on_a_busy_node_gets_the_room_as_it_comes_free(world, node):
    assert [submit(world, f"his-{n}", BOB, cpu=4) for n in range(2)] == ["running", "pending"]
    submit(world, "hers", ANN, cpu=2)
    reserve(world, cpu=2000)
    world.settle()
    world.end(world.attempts("his-0")[0])
    assert [world.job(name).state for name in ("his-1", "hers")] == ["pending", "running"]


def test_others_fractions_do_not_break_into_a_reserved_card(world, node):
    cards = Hardware(gpus=(Gpu(0, "x", ""), Gpu(1, "y", "")))
    node.provide(lambda: Scripted("gpus", State(hardware=cards)), built_in=True)
    world.settle()
    reserve(world, gpu=1000)
    for name, fraction in (("p", 0.6), ("r", 0.4), ("q", 0.6)):
        submit(world, name, BOB, gpu=fraction, cpu=0.1)
    assert [world.job(name).state for name in "pqr"] == ["running", "pending", "running"]
    assert submit(world, "hers", ANN, gpu=1) == "running"


def test_only_revocable_work_uses_idle_cpu_and_its_eviction_spends_no_retry(world, node):
    world.run("owner", resources={"cpu": 4})
    world.run("ordinary")
    world.run("spare", revocable=True, count=3)
    node.ledger.set_idle({world.attempts("owner")[0].id: 2500})
    node.work()
    world.settle()
    assert (len(world.attempts("spare")), world.job("ordinary").state) == (2, "pending")
    assert (view(world).revocable, view(world).total["cpu"], view(world).free["cpu"]) == (
        {"cpu": 2.5},
        4,
        0,
    )

    node.ledger.set_idle({world.attempts("owner")[0].id: 1000})
    node.work()
    (victim,) = [one for one in world.attempts("spare") if node.keepers[one.id].stopping]
    world.end(victim, 0)
    assert (world.job("spare").failed, world.job("spare").pending) == (0, 2)
    assert [event.cause for event in world.events("stopping")] == ["evicted"]


def test_revocable_work_gives_unreserved_cpu_back_too(world, node):
    world.run("spare", revocable=True, resources={"cpu": 3})
    world.run("owner", resources={"cpu": 2})
    assert (world.job("owner").state, world.instance("spare").state) == ("running", "stopping")
    world.end(world.attempts("spare")[0])
    world.end(world.attempts("owner")[0])
    world.end(world.attempts("spare")[0])
    assert (world.job("spare").state, len(world.ended("spare"))) == ("succeeded", 2)


def test_the_estimate_rises_slowly_and_falls_at_once():
    estimator, used_s, estimates = IdleCpu(), 0, []
    for second, rate in enumerate([0] * 6 + [1.5] + [0] * 5):
        used_s += rate
        estimates.append(estimator.estimate(second, {"job": (2000, used_s)}))
    assert estimates == [None] * 5 + [{"job": milli} for milli in [1800, *[300] * 5, 1800]]
