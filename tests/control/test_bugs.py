"""What a bug in the server costs, by where it strikes. The simulator mixes these with faults."""

import pytest

from muster.control import bugs, inputs, step
from muster.control.jobs import commands
from muster.control.placement import placing
from muster.control.recovery import rollback_holds
from muster.control.state.quarantine import ASIDE_FOR_S, Source
from muster.control.views.nodes import node_view
from muster.errors import MusterError
from muster.model.wire import protocol
from tests.simulation.bug_storm import Garbled, Planted, plant_in_engine, stop_all_and_fail
from tests.support.world import World


class BuggyWorld(World):
    has_bugs, reloads = True, 0

    def after_load(self):
        plant_in_engine(self)

    def meet(self, bug):
        assert isinstance(bug.__cause__, Planted)
        self.reloads += 1
        self.recover_from(bug)


@pytest.fixture
def world():
    world = BuggyWorld()
    world.after_load()
    world.add_node("a")
    world.add_node("b")
    return world


def test_a_job_that_fails_twice_is_set_aside_and_the_rest_of_its_step_takes_effect(world):
    links = dict(world.links)
    world.apply({"name": "bad", "labels": {"fails": "charge"}}, {"name": "good"})
    world.let_pass(30)
    assert (world.reloads, world.links) == (2, links)
    assert (world.job("good").running, world.job("bad").reason) == (1, "set_aside")
    (event,) = world.events("set_aside")
    assert (event.job, event.job_id) == ("bad", world.record("bad").id)
    facts = {"what": "the job bad", "error": "Planted()"}
    assert ("error", "set aside", facts) in world.notes


def test_a_result_that_cannot_be_recorded_waits_on_its_node_for_a_release(world):
    world.run("bad", labels={"fails": "release"})
    world.end(*world.attempts("bad"), 3)
    world.let_pass(60)
    assert (world.reloads, world.job("bad").reason) == (2, "set_aside")
    world.has_bugs = False
    world.ask(rollback_holds.release, "bad", "me", False)
    world.let_pass(6)
    assert (world.job("bad").exit_code, sum(world.starts.values())) == (3, 1)


def test_preemption_passes_over_a_job_that_is_set_aside(world):
    world.run("bad", count=2, preemptible=True, labels={"fails": "release"}, resources={"cpu": 2})
    world.end(world.attempts("bad")[0])
    world.let_pass(30)
    world.run("willing", preemptible=True, priority=1, resources={"cpu": 4})
    world.run("urgent", priority=5, resources={"cpu": 2})
    assert [attempt.stop_reason for attempt in world.attempts("bad")] == [None, None]
    world.end(*world.attempts("willing"))
    assert world.job("urgent").state == "running"


def test_stop_is_a_way_out(world):
    world.run("bad", labels={"fails": "charge"})
    world.ask(commands.stop, "bad")
    assert world.job("bad").state == "stopped"
    world.run("bad")
    assert world.job("bad").running == 1


def test_a_node_whose_reports_fail_twice_is_kept_out_for_a_while(world):
    other = world.nodes["b"].link
    for _ in range(2):
        world.receive(world.nodes["a"].connection, protocol.Report(1, Garbled()))
        world.settle()
        world.reconnect("a")
    assert [event.node for event in world.events("set_aside")] == ["a"]
    view = node_view(world.cluster, world.cluster.nodes["a"])
    assert (view.connected, "set it aside" in view.message) == (False, True)
    world.let_pass(ASIDE_FOR_S["node"] + 3)
    world.reconnect("a")
    assert world.cluster.nodes["a"].session
    assert (world.reloads, world.nodes["b"].link) == (2, other)


def test_a_request_that_fails_changes_nothing_and_is_then_refused_untried(world):
    world.run("job")
    reasons = []
    for _ in range(3):
        with pytest.raises(MusterError) as caught:
            world.request("bad", stop_all_and_fail)
        reasons.append(caught.value.reason)
    assert reasons == ["internal_error", "internal_error", "set_aside"]
    assert (world.reloads, world.record("job").stop_requested) == (2, False)


def test_a_bug_that_strikes_every_job_pauses_the_activity_and_not_the_heartbeats(world):
    world.apply(*({"name": f"bad-{n}", "labels": {"fails": "charge"}} for n in range(100)))
    world.let_pass(30)
    assert world.reloads <= 2 * bugs.MOST_TRIES
    assert not any(node.unreachable for node in world.cluster.nodes.values())


def test_an_activity_that_fails_by_itself_is_tried_again_later(world, monkeypatch):
    def fail(cluster):
        raise Planted

    with monkeypatch.context() as patch:
        patch.setattr(placing, "_wake", fail)
        world.run("job")
        assert Source("activity", "placement") in world.cluster.quarantine
    world.let_pass(ASIDE_FOR_S["activity"] + 6)
    assert (world.reloads, world.job("job").running) == (2, 1)


def test_after_a_failure_with_no_source_each_input_has_a_step_to_itself(world):
    waiting = [inputs.request(name, "me", lambda cluster: None) for name in "ab"]
    assert bugs.judge(world.cluster, waiting, Planted()) is None
    waiting += [inputs.request(name, "me", lambda cluster: None) for name in "cd"]
    steps = [step.next_inputs(waiting) for _ in range(3)]
    assert [[one.name for one in each] for each in steps] == [["a"], ["b"], ["c", "d"]]
    assert bugs.judge(world.cluster, steps[1], Planted()) == steps[1][0].source
