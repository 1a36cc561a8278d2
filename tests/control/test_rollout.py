import pytest

from muster.control.nodes import maintenance
from muster.model.states import Reason

WEB = {"kind": "service", "count": 3, "health": {"command": "true"}}


@pytest.fixture
def good(world):
    world.run("web", **WEB)
    world.make_healthy(*world.attempts("web"))
    return world.attempts("web")


def update(world, **keys):
    return world.run("web", **WEB | {"env": {"V": "2"}} | keys)


def newest(world):
    return next(one for one in world.attempts("web") if one.version == 2 and not one.healthy)


def replace_one(world):
    world.make_healthy(newest(world))
    world.end(next(one for one in world.attempts("web") if one.stop_reason))


def test_a_version_that_fails_its_check_goes_back_and_restarts_nothing(world, good):
    update(world)
    world.end(newest(world), 1, Reason.UNHEALTHY)
    job = world.job("web")
    assert (world.attempts("web"), job.version, job.ready) == (good, 1, True)
    assert (job.reason, world.events("rolled_back")[0].cause) == ("rolled_back", "unhealthy")
    assert (world.run("web", **WEB).action, world.job("web").reason) == ("unchanged", None)


def test_one_crash_is_forgiven_and_a_second_undoes_what_was_replaced(world, good):
    update(world)
    replace_one(world)
    world.end(newest(world), 1)
    assert world.job("web").version == 2
    world.restart_server()
    world.reconnect()
    world.end(newest(world), 1)
    assert [(one.index, one.version) for one in world.attempts("web")] == [
        *((0, 2), (0, 1), (1, 1), (2, 1))
    ]


@pytest.mark.parametrize(("later_s", "version"), [(0, 1), (60, 2)])
def test_a_crash_loop_soon_after_the_last_instance_still_goes_back(world, good, later_s, version):
    update(world)
    for _ in range(3):
        replace_one(world)
    world.let_pass(later_s)
    for _ in range(2):
        world.end(world.attempts("web")[0], 1)
    assert world.job("web").version == version


def test_being_killed_from_outside_is_not_held_against_a_version(world, good):
    update(world)
    for _ in range(2):
        world.end(newest(world), 137, Reason.SIGNALLED)
    assert world.job("web").version == 2


def test_a_version_that_never_served_is_not_gone_back_to(world):
    world.run("web", **WEB | {"count": 1})
    update(world, count=1)
    world.end(world.attempts("web")[0])
    world.end(newest(world), 1, Reason.UNHEALTHY)
    assert world.job("web").version == 2


def test_a_second_bad_version_goes_back_to_the_last_good_one(world, good):
    update(world)
    update(world, env={"V": "3"})
    world.end(newest(world))
    world.end(next(one for one in world.attempts("web") if one.version == 3), 1, Reason.UNHEALTHY)
    assert (world.job("web").version, world.attempts("web")) == (1, good)


@pytest.mark.parametrize(
    ("took_s", "keys", "within_s"),
    [
        (1, {}, 30),
        (90, {}, 270),
        (300, {}, 600),
        (1, {"health": {"command": "true", "start_within": "20m"}}, 1200),
        (1, {"health": {"command": "true", "start_within": "600s"}}, 30),
        (1, {"update": {"within": "5s"}}, 5),
        (1, {"update": {"rollback": False}}, 600),
    ],
)
def test_a_new_version_has_a_few_times_as_long_as_the_last_took(world, took_s, keys, within_s):
    world.run("web", **WEB)
    world.let_pass(took_s)
    world.make_healthy(*world.attempts("web"))
    update(world, **keys)
    assert world.nodes["a"].orders[newest(world).id].check.start_within_s == within_s


def test_parallel_says_how_many_are_replaced_at_once(world, good):
    update(world, update={"parallel": 2})
    assert [one.index for one in world.attempts("web") if one.version == 2] == [0, 1]


def test_an_exclusive_instance_is_stopped_before_its_new_version_starts(world, good):
    update(world, exclusive=True)
    assert [one.stop_reason for one in world.attempts("web")] == ["replaced", None, None]
    world.end(good[0])
    assert [one.version for one in world.attempts("web")] == [2, 1, 1]


def test_patience_and_the_way_back_outlast_the_last_good_attempt(world):
    solo = WEB | {"count": 1, "exclusive": True}
    world.run("web", **solo)
    world.let_pass(120)
    world.make_healthy(*world.attempts("web"))
    for number in "23":
        world.run("web", **solo, env={"V": number})
        world.end(*world.attempts("web"))
        (new,) = world.attempts("web")
        assert world.nodes["a"].orders[new.id].check.start_within_s == 360
        world.end(new, 1, Reason.UNHEALTHY)
        assert world.job("web").version == 1


def test_on_probation_only_the_version_s_own_crashes_count(world, good):
    update(world)
    for _ in range(3):
        replace_one(world)
    world.end(world.attempts("web")[0], 137, Reason.SIGNALLED)
    world.end(world.attempts("web")[0], 1)
    assert world.job("web").version == 2


def test_an_instance_with_no_place_does_not_hold_up_the_others(world):
    world.add_node("b")
    world.add_node("c")
    apart = {"placement": {"apart_from": "self"}}
    world.run("web", **WEB, **apart)
    world.make_healthy(*world.attempts("web"))
    world.silence("a")
    world.maintain(maintenance.forget, "a")
    update(world, **apart)
    for index in (1, 2):
        assert [one.index for one in world.attempts("web") if one.stop_reason] == [index]
        world.end(next(one for one in world.attempts("web") if one.stop_reason))
        world.make_healthy(newest(world))
    assert [(one.index, one.version) for one in world.attempts("web")] == [(1, 2), (2, 2)]


def test_two_updates_never_count_on_the_same_spare_room(world):
    for cpu in (1.5, 2.5):
        world.apply(*({"name": n, "kind": "service", "resources": {"cpu": cpu}} for n in "pq"))
        world.settle()
        if cpu == 1.5:
            world.make_healthy(*world.attempts("p"), *world.attempts("q"))
    assert [world.attempts(name)[0].stop_reason for name in "pq"] == ["replaced", None]


def test_just_after_a_restart_an_update_waits_for_the_node_that_has_room_for_both(world):
    world.run("web", kind="service", resources={"cpu": 4})
    world.make_healthy(*world.attempts("web"))
    world.add_node("b")
    world.restart_server()
    world.reconnect("a")
    world.run("web", kind="service", resources={"cpu": 3})
    world.reconnect("b")
    assert [(one.node, one.stop_reason) for one in world.attempts("web")] == [
        ("a", None),
        ("b", None),
    ]
