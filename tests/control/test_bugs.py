"""What a bug in the server costs, by where it strikes. The simulator mixes these with faults."""

import pytest

from muster.control import bugs, inputs
from muster.control.jobs import commands
from muster.control.jobs.kinds.task import Task
from muster.control.placement import placing
from muster.control.recovery import rollback_holds
from muster.control.state.jobs import Jobs
from muster.control.state.quarantine import ASIDE_FOR_S, Source
from muster.control.views.nodes import node_view
from muster.errors import MusterError
from muster.model.wire import protocol
from tests.simulation.bug_storm import Garbled, Planted, plant_in_engine, stop_all_and_fail
from tests.support.world import ME, World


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
    facts = {"what": "the job me/bad", "error": "Planted()"}
    assert ("error", "set aside", facts) in world.notes


def test_a_result_that_cannot_be_recorded_waits_on_its_node_for_a_release(world):
    world.run("bad", labels={"fails": "release"})
    world.end(*world.attempts("bad"), 3)
    world.let_pass(60)
    assert (world.reloads, world.job("bad").reason) == (2, "set_aside")
    world.has_bugs = False
    world.ask(rollback_holds.release, "bad", ME, False)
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


def test_a_failure_with_no_source_is_pinned_on_an_input_only_after_a_good_step(world):
    def fail(tried):
        culprit = bugs.judge(world.cluster, tried, Planted())
        waiting[:0] = bugs.carry_on(world.cluster, world.cluster, tried, culprit)
        return culprit and culprit.name

    def names():
        return [one.name for one in waiting]

    waiting = [inputs.request(name, "me", lambda cluster: None) for name in "ab"]
    for _ in range(3):  # If even an empty step fails, nobody is blamed.
        assert (fail(inputs.take_for_step(waiting)), names()) == (None, ["probe", "a", "b"])
    inputs.take_for_step(waiting)
    world.step()
    assert (fail(inputs.take_for_step(waiting)), names()) == ("a by me", ["b"])


def test_many_bad_jobs_on_one_node_cost_no_node_its_connection(world):
    bad = {"labels": {"fails": "release"}, "resources": {"cpu": 0.1}}
    world.apply(*({"name": f"bad-{n}"} | bad for n in range(2 * bugs.MOST_TRIES)))
    world.settle()
    links, node = dict(world.links), world.nodes["a"]
    for attempt_id in node.alive():
        node.exit(attempt_id)
    world.let_pass(30)
    world.run("good")
    world.end(*world.attempts("good"))
    assert (world.job("good").state, world.links) == ("succeeded", links)


def test_a_job_that_cannot_be_converged_can_still_be_stopped(world, monkeypatch):
    def fail(job, cluster):
        raise Planted

    world.run("bad")
    monkeypatch.setattr(Task, "converge", fail)
    world.ask(commands.stop, "bad")
    world.settle()
    assert (world.job("bad").reason, len(world.nodes["a"].stop_causes)) == ("set_aside", 1)


def test_a_job_that_cannot_be_saved_is_blamed_alone(world, monkeypatch):
    def fail_for_bad(jobs, job):
        if job.record.name == "bad":
            raise Planted
        return save(jobs, job)

    world.run("bad")
    save = Jobs._save_job
    monkeypatch.setattr(Jobs, "_save_job", fail_for_bad)
    world.end(*world.attempts("bad"))
    world.let_pass(10)
    world.run("good")
    assert list(world.cluster.quarantine.aside_until) == [Source("job", "me/bad")]
    assert world.job("good").running == 1


def test_an_older_job_of_its_name_is_not_taken_for_the_one_that_is_set_aside(world):
    old = world.run("bad").id
    world.end(*world.attempts("bad"))
    world.run("bad", labels={"fails": "charge"})
    world.ask(commands.stop, old)
    world.has_bugs = False
    world.ask(rollback_holds.release, "bad", ME, False)
    assert world.job("bad").running == 1
