"""Agents that are older or newer than their server."""

import pytest
from msgspec.structs import replace

from muster.control.views import why
from muster.model.states import Reason, State
from muster.model.wire.features import FEATURES
from tests.support.world import ME


def run_agent(world, name, features):
    node = world.nodes[name]
    node.base = replace(node.base, features=features)
    node.restart_agent()
    world.let_pass(world.settings.unreachable_after_s)
    world.reconnect(name)


WITHOUT_GANGS = tuple(key for key in FEATURES if key != "gang")


def test_an_older_agent_gets_ordinary_work_and_the_rest_waits_for_a_newer_one(world):
    run_agent(world, "a", WITHOUT_GANGS)
    world.run("plain")
    assert "`gang` needs a newer agent" in world.run("team", gang=True, count=2).warning
    assert [world.job(name).running for name in ("plain", "team")] == [1, 0]
    answer = why.why(world.cluster, ME, world.record("team"), 0, [])
    assert "needs a newer agent" in answer.message
    assert [rule.rule for rule in answer.refusal.rules] == ["old_agent"]
    run_agent(world, "a", FEATURES)
    assert world.job("team").running == 2


@pytest.mark.parametrize("features", [FEATURES, (*FEATURES, "from the future")])
def test_of_two_nodes_the_one_that_can_gets_it(world, features):
    world.add_node("b")
    run_agent(world, "a", WITHOUT_GANGS)
    run_agent(world, "b", features)
    world.run("team", gang=True, count=2)
    assert {attempt.node for attempt in world.attempts("team")} == {"b"}


def test_an_order_on_its_way_is_not_sent_again_to_an_agent_that_was_downgraded(world):
    world.apply({"name": "solo", "kind": "service", "exclusive": True})
    run_agent(world, "a", ())
    assert not world.starts
    assert world.instance("solo").state == State.PENDING


@pytest.mark.parametrize(
    ("is_first_release", "reason"), [(False, "card_fell_off"), (True, "exited")]
)
def test_a_newer_agents_reason_reaches_a_server_in_a_form_that_it_takes(
    world, is_first_release, reason
):
    node = world.nodes["a"]
    node.connect()
    node.deliver_up()
    world.step()
    node.down[0].takes_any_reason = not is_first_release
    world.run("job")
    world.end(*world.attempts("job"), 3, Reason("card_fell_off"))
    world.restart_server()
    assert (world.job("job").reason, world.job("job").exit_code) == (reason, 3)
