import pytest

from muster.control.jobs import commands
from muster.ledger.ledger import refusal
from muster.model.states import Reason
from tests.support.world import ME

GANG = {"name": "gang", "gang": True, "count": 2, "resources": {"cpu": 3}}


@pytest.fixture(autouse=True)
def second_node(world):
    world.add_node("b")


def end_stopping(world):
    for attempt in [one for one in world.attempts("gang") if one.stop_reason]:
        world.end(attempt)


def test_all_start_or_none_and_each_knows_the_others(world):
    world.run("holder", resources={"cpu": 2})
    world.run(**GANG)
    assert (world.attempts("gang"), world.job("gang").message[:24]) == (
        [],
        "there is room for 1 of t",
    )
    world.end(*world.attempts("holder"))
    first, second = (world.nodes[a.node].orders[a.id] for a in world.attempts("gang"))
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "PET_NODE_RANK", "PET_NNODES")
    assert [second.env[name] for name in names] == ["1", "2", "0", "host-a", "1", "2"]
    assert second.env["MASTER_PORT"] == second.env["PET_MASTER_PORT"] == first.env["PORT_MASTER"]
    assert second.hosts == ("host-a", "host-b")


def test_one_that_can_never_fit_says_so(world):
    assert "only 2 would fit even on empty nodes" in world.run(**GANG | {"count": 3}).warning
    assert world.job("gang").reason == "never_fits"


def test_a_refusal_starts_nothing_and_spends_no_retry(world):
    world.nodes["b"].refuse = lambda order: refusal(Reason.NODE_ERROR, "disk full")
    world.run(**GANG)
    world.let_pass(20)
    assert not world.starts
    world.nodes["b"].refuse = lambda order: None
    world.let_pass(6)
    assert list(world.starts.values()) == [1, 1]


def test_a_node_that_falls_silent_before_the_start_holds_nothing_up(world):
    world.add_node("c")
    world.apply(GANG)
    world.nodes["b"].deliver_down()
    world.silence("b")
    assert [attempt.node for attempt in world.attempts("gang")] == ["a", "c"]
    world.reconnect("b")
    assert (list(world.starts.values()), world.nodes["b"].accepted) == ([1, 1], {})


def test_they_fail_and_retry_together(world):
    world.run(**GANG, retries=1)
    world.end(world.attempts("gang")[0])
    assert world.job("gang").succeeded == 1
    world.end(*world.attempts("gang"), 3)
    assert [attempt.number for attempt in world.attempts("gang")] == [2, 2]
    world.end(world.attempts("gang")[1], 7)
    world.restart_server()
    world.reconnect()
    end_stopping(world)
    job = world.job("gang")
    assert (job.state, job.exit_code, job.message) == ("failed", 7, "index 1: exited with code 7")
    world.ask(commands.rerun, "gang", ME, [0, 1])
    world.settle()
    for attempt in world.attempts("gang"):
        world.end(attempt)
    assert world.job("gang").state == "succeeded"


def test_preempting_one_stops_all_and_spends_no_retry(world):
    world.run(**GANG, preemptible=True)
    world.run("urgent", priority=1, resources={"cpu": 4})
    assert [attempt.stop_reason for attempt in world.attempts("gang")] == ["preempted"] * 2
    end_stopping(world)
    world.end(*world.attempts("urgent"))
    assert [attempt.number for attempt in world.attempts("gang")] == [2, 2]


def test_two_gangs_that_each_need_everything_take_turns(world):
    world.run("holder", count=2, resources={"cpu": 4})
    world.apply(GANG, GANG | {"name": "other"})
    world.run("stream", count=100, resources={"cpu": 2})
    for name in ("holder", "gang", "other"):
        assert len(world.attempts(name)) == 2
        for attempt in world.attempts(name):
            world.end(attempt)


@pytest.mark.parametrize(("code", "state"), [(0, "succeeded"), (3, "failed")])
def test_with_head_only_the_others_idle_and_the_job_ends_as_its_head_does(world, code, state):
    world.run(**GANG, head_only=True, command=["train"])
    head, other = world.attempts("gang")
    orders = [world.nodes[one.node].orders[one.id] for one in (head, other)]
    assert ["train" in order.argv for order in orders] == [True, False]
    assert orders[1].env["MUSTER_NODES"] == f"{head.node},{other.node}"
    world.end(head, code)
    world.restart_server()
    world.reconnect()
    end_stopping(world)
    assert (world.job("gang").state, world.job("gang").exit_code) == (state, code)


def test_the_head_does_not_go_on_without_another_member(world):
    world.run(**GANG, head_only=True)
    world.end(world.attempts("gang")[1], 137)
    end_stopping(world)
    assert (world.job("gang").state, world.job("gang").exit_code) == ("failed", 137)
