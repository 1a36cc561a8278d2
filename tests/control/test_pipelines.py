import pytest

from muster.control.jobs import commands
from muster.control.users import usage
from muster.control.users.access import Caller
from muster.errors import BadInput, Refused
from muster.model.records import DayOfUse, Table
from tests.support.world import ME

PIPELINE = [{"name": "c", "after": ["a", "b"]}, {"name": "b", "after": "a"}, {"name": "a"}]


def finish(world, name, code=0):
    world.settle()
    for attempt in world.attempts(name):
        world.end(attempt, code)


def test_each_waits_for_those_that_it_names(world):
    assert [one.name for one in world.apply(*PIPELINE)] == ["c", "b", "a"]
    assert (world.job("c").reason, world.job("c").message) == ("dependency", "it runs after a, b")
    finish(world, "a")
    world.restart_server()
    world.reconnect()
    assert [world.job(name).state for name in "bc"] == ["running", "pending"]
    finish(world, "b")
    assert world.job("c").state == "running"


def test_a_failure_goes_down_the_line_and_applying_a_cure_starts_it_again(world):
    world.apply(*PIPELINE)
    finish(world, "a", 1)
    job = world.job("b")
    assert (job.state, job.exit_code, job.reason) == ("failed", 125, "dependency_failed")
    assert {one.action for one in world.apply(*PIPELINE)} == {"unchanged"}
    cured = world.apply(*PIPELINE[:2], {"name": "a", "command": "better"})
    assert {one.action for one in cured} == {"created"}


def test_it_is_bound_to_a_submission_and_not_to_its_name(world):
    world.run("slow", resources={"cpu": 1})
    world.run("a")
    world.run("last", after=["a", "slow"])
    finish(world, "a")
    world.ask(commands.rerun, "a", ME)
    finish(world, "a", 1)
    finish(world, "slow")
    assert world.job("last").state == "running"
    assert (world.run("late", after="a"), world.job("late").state)[1] == "failed"


def test_a_long_chain_fails_without_recursion(world):
    world.apply({"name": "j0"}, *({"name": f"j{n + 1}", "after": f"j{n}"} for n in range(1500)))
    world.ask(commands.stop, "j1")
    assert list(world.cluster.jobs.names.bearers) == ["j0"]


@pytest.mark.parametrize(
    ("jobs", "error", "words"),
    [
        ([{"name": "a", "after": "a"}], BadInput, "a after a"),
        (
            [*PIPELINE[:2], {"name": "a", "after": "b"}],
            BadInput,
            "(a after b after a|b after a after b)",
        ),
        ([{"name": "a"}, {"name": "b", "after": "typo"}], Refused, "typo, and there is no such"),
        ([{"name": "a", "kind": "service"}, PIPELINE[1]], Refused, "never succeeds"),
    ],
)
def test_what_could_never_start_is_refused_whole(world, jobs, error, words):
    with pytest.raises(error, match=words):
        world.apply(*jobs)
    assert not world.cluster.jobs


def test_a_rerun_of_some_indexes_keeps_their_numbers_and_its_limit(world):
    world.run("array", count=5, parallel=2)
    while world.attempts("array"):
        finish(world, "array", 1)
    world.ask(commands.rerun, "array", ME, [1, 3, 4])
    world.restart_server()
    world.reconnect()
    assert [attempt.index for attempt in world.attempts("array")] == [1, 3]
    finish(world, "array")
    finish(world, "array")
    assert (world.job("array").state, world.job("array").succeeded) == ("succeeded", 5)


def test_usage_is_split_by_day_adds_up_across_restarts_and_outlasts_the_job(world):
    world.run("job", count=2, resources={"cpu": 2})
    for _ in range(2):
        world.advance(usage.DAY_S)
        world.end(world.attempts("job")[0])
        world.restart_server()
        world.reconnect()
    world.ask(commands.delete, "job")
    rows = list(world.store.scan(Table.USAGE, DayOfUse))
    assert len({key.partition("/")[0] for key, _ in rows}) == 3
    assert sum(use.cpu_s for _, use in rows) == pytest.approx(2 * 3 * usage.DAY_S)


def release(world, number, count=1, **keys):
    """Applies a migration, and a service that runs after it."""
    web = {"name": "web", "kind": "service", "after": "migrate", "count": count}
    env = {"env": {"V": str(number)}}
    return world.apply({"name": "migrate"} | env, web | env, **keys)


@pytest.fixture
def serving(world):
    release(world, 1)
    finish(world, "migrate")
    world.make_healthy(*world.attempts("web"))
    return world


def versions(world):
    world.settle()
    return [attempt.version for attempt in world.attempts("web")]


def test_an_update_waits_for_its_dependencies_while_the_old_version_serves(serving):
    assert release(serving, 2, dry_run=True)[1].landing.reason == "dependency"
    release(serving, 2)
    view = serving.job("web")
    assert (view.ready, view.healthy, view.message) == (False, 1, "version 2 runs after migrate")
    assert release(serving, 2)[1].action == "unchanged"
    serving.restart_server()
    serving.reconnect()
    serving.end(*serving.attempts("web"), 1)
    serving.make_healthy(*serving.attempts("web"))
    assert versions(serving) == [1]
    finish(serving, "migrate")
    assert versions(serving) == [1, 2]


def test_an_update_whose_dependency_fails_leaves_the_service_as_it_was(serving):
    release(serving, 2)
    finish(serving, "migrate", 1)
    for _ in range(2):  # The same files fail again at once.
        view = serving.job("web")
        assert (view.ready, view.reason, versions(serving)) == (True, "rolled_back", [1])
        assert "was to run after migrate, which failed" in view.message
        assert release(serving, 2)[1].action == "updated"
    release(serving, 3)
    finish(serving, "migrate")
    assert [order.env["V"] for order in serving.nodes["a"].orders.values() if order.service] == [
        "1",
        "3",
    ]


@pytest.mark.parametrize(("exit_code", "count"), [(0, 0), (1, 1)])
def test_the_count_of_an_update_waits_with_it(serving, exit_code, count):
    release(serving, 2, count=2)
    assert release(serving, 2, count=0)[1].action == "scaled"
    assert release(serving, 2, count=0)[1].action == "unchanged"
    serving.restart_server()
    serving.reconnect()
    assert (serving.job("web").count, serving.job("web").healthy) == (1, 1)
    finish(serving, "migrate", exit_code)
    assert serving.job("web").count == count


def test_scale_does_not_wait_for_an_update_and_outlasts_it(serving):
    release(serving, 2, count=3)
    serving.ask(commands.scale, "web", 2)
    assert versions(serving) == [1, 1]
    finish(serving, "migrate")
    assert serving.job("web").count == 2


def test_a_plan_warns_of_a_dependency_that_has_already_failed(serving):
    assert release(serving, 2)[1].warning is None
    finish(serving, "migrate", 1)
    assert "cannot be updated, since migrate did not succeed" in release(serving, 2)[1].warning
    assert release(serving, 3)[1].warning is None


def test_a_name_that_another_user_has_taken_holds_up_no_update(serving):
    serving.run("migrate", by=Caller("eve", "/bin"))
    serving.run("web", kind="service", after="migrate")
    assert versions(serving) == [1, 2]


def test_an_admin_is_told_of_taking_over_the_name_of_a_task(world):
    world.run("train", by=Caller("eve", "/bin"))
    finish(world, "train")
    (plan,) = world.apply({"name": "train", "retries": 1}, by=Caller("root", "/bin", admin=True))
    assert "was eve's. The new one is yours" in plan.warning


def test_an_update_that_waits_can_be_taken_back(serving):
    release(serving, 2)
    serving.run("web", kind="service", after="migrate", env={"V": "1"})
    finish(serving, "migrate")
    assert (serving.job("web").ready, versions(serving)) == (True, [1])


@pytest.mark.parametrize(
    ("after", "reason"), [("nonexistent", "no_such_dependency"), ("api", "bad_dependency")]
)
def test_an_update_is_refused_a_dependency_that_cannot_be_met(serving, after, reason):
    serving.run("api", kind="service")
    with pytest.raises(Refused) as caught:
        serving.run("web", kind="service", after=after)
    assert (caught.value.reason, versions(serving)) == (reason, [1])


def test_a_dependency_that_was_met_and_has_expired_holds_up_no_update(serving):
    serving.ask(commands.delete, "migrate")
    serving.run("web", kind="service", after="migrate")
    assert versions(serving) == [1, 2]


def test_a_service_that_has_never_started_waits_for_what_its_update_names(world):
    release(world, 1)
    world.run("other")
    world.run("web", kind="service", after="other")
    finish(world, "migrate", 1)
    assert (world.job("web").message, versions(world)) == ("it runs after other", [])
    finish(world, "other")
    assert versions(world) == [2]


def test_a_service_that_has_failed_cannot_be_scaled(world):
    release(world, 1)
    finish(world, "migrate", 1)
    with pytest.raises(Refused, match=r"web has failed.*muster rerun web"):
        world.ask(commands.scale, "web", 3)
    assert (world.job("web").state, world.job("web").count) == ("failed", 1)


@pytest.mark.parametrize("has_ended", [False, True])
@pytest.mark.parametrize(
    ("ending", "runs"),
    [
        ("succeeds", {"plain", "any"}),
        ("fails", {"any", "failed"}),
        ("is stopped", {"any", "failed"}),
    ],
)
def test_conditions(world, ending, runs, has_ended):
    def end():
        if ending == "is stopped":
            world.ask(commands.stop, "first")
            world.settle()
        world.end(*world.attempts("first"), int(ending == "fails"))

    world.run("first")
    if has_ended:
        end()
    suffixes = {"plain": "", "any": ":any", "failed": ":failed"}
    for name, suffix in suffixes.items():
        world.run(name, after=f"first{suffix}")
    if not has_ended:
        assert world.job("any").message == "it runs after first:any"
        world.restart_server()
        world.reconnect()
        end()
    reasons = {name: world.job(name).reason for name in suffixes}
    assert reasons == {name: None if name in runs else "dependency_failed" for name in suffixes}


def test_one_that_waits_for_a_start_follows_the_first_instance_or_fails_if_none_began(world):
    world.run("blocker", resources={"cpu": 4})
    world.apply(*({"name": name, "resources": {"cpu": 0.5}} for name in ("a", "never")))
    world.apply({"name": "b", "after": "a:started"}, {"name": "c", "after": "never:started"})
    world.ask(commands.stop, "never")
    world.restart_server()
    world.reconnect()
    assert (world.job("b").message, world.job("c").reason) == (
        "it runs after a:started",
        "dependency_failed",
    )
    finish(world, "blocker")
    world.run("late", after="a:started")
    assert [world.job(name).state for name in ("a", "b", "late")] == ["running"] * 3


def test_a_rerun_of_a_service_leaves_out_the_count_of_an_update_that_never_began(world):
    world.run("web", kind="service")
    world.run("migrate")
    world.run("web", kind="service", count=3, after="migrate")
    world.ask(commands.stop, "web")
    world.end(*world.attempts("web"))
    assert world.ask(commands.rerun, "web", ME).record.count == 1
