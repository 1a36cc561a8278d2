"""Jobs that can resume outlive bad nodes and time limits, and gangs keep to one domain."""

import pytest

from muster.control.nodes import maintenance
from muster.model.states import Reason
from muster.model.wire.attempts import GpuUse, Sample
from tests.support.world import World

WHOLE = {"resources": {"cpu": 4, "gpu": 1}}
KINDS = pytest.mark.parametrize("keys", [{}, {"gang": True, "count": 2}], ids=["task", "gang"])


@pytest.fixture
def world():
    world = World()
    for name in "abc":
        world.add_node(name, gpus=1)
    return world


def let_the_stopped_end(world):
    for node in world.nodes.values():
        for key in node.alive() if node.link else ():
            if node.keepers[key].stopping:
                node.end(key, 143)
    world.settle()


def nodes_of(world, name):
    return "".join(sorted(one.node for one in world.attempts(name)))


FAULTS = {
    "reboot": lambda world: (
        world.nodes["a"].disconnect(),
        world.nodes["a"].reboot(),
        world.reconnect("a"),
    ),
    "silence": lambda world: (world.silence("a"), world.let_pass(45)),
    "card": lambda world: (world.nodes["a"].break_card(0), world.settle()),
    "drain": lambda world: world.maintain(maintenance.drain, "a", "", None),
    "forget": lambda world: world.maintain(maintenance.forget, "a", force=True),
}


@KINDS
@pytest.mark.parametrize("fault", FAULTS)
def test_it_runs_again_with_no_retry_and_ahead_of_later_work(world, fault, keys):
    world.run("train", requeue=True, **WHOLE, **keys)
    FAULTS[fault](world)
    world.run("later", count=9, **WHOLE) if keys else None
    let_the_stopped_end(world)
    assert [one.number for one in world.attempts("train")] == [2] * keys.get("count", 1)


@KINDS
@pytest.mark.parametrize("fault", ["silence", "card", "drain"])
def test_other_tasks_stay_where_they_are(world, fault, keys):
    world.run("train", **WHOLE, **keys)
    before = world.attempts("train")
    FAULTS[fault](world)
    world.let_pass(600)
    assert (world.attempts("train"), [one.stop_reason for one in before if one.stop_reason]) == (
        before,
        [],
    )


@KINDS
def test_a_drain_requeues_preemptible_work(world, keys):
    world.run("spare", preemptible=True, **WHOLE, **keys)
    FAULTS["drain"](world)
    let_the_stopped_end(world)
    assert nodes_of(world, "spare") == ("bc" if keys else "b")


def test_a_short_silence_changes_nothing_and_a_cut_off_copy_is_stopped_when_heard(world):
    world.run("train", requeue=True, **WHOLE)
    (first,) = world.attempts("train")
    world.silence("a")
    world.let_pass(40)
    world.reconnect("a")
    world.let_pass(120)
    assert world.attempts("train") == [first]
    FAULTS["silence"](world)
    world.restart_server()
    world.reconnect()
    assert (nodes_of(world, "train"), world.nodes["a"].keepers[first.id].stopping) == ("b", True)
    world.run("next", count=2, **WHOLE)
    assert nodes_of(world, "next") == "c"
    let_the_stopped_end(world)
    world.let_pass(6)
    assert (nodes_of(world, "next"), world.cluster.nodes["a"].record.written_off) == ("ac", [])


def test_the_brake_holds_it_back(world):
    world.run("train", requeue=True, **WHOLE)
    world.silence("a", "b")
    world.let_pass(600)
    assert nodes_of(world, "train") == "a"


@KINDS
def test_a_restore_holds_it(world, keys):
    world.run("train", requeue=True, **WHOLE, **keys)
    backup = world.back_up()
    for attempt in world.attempts("train"):
        world.end(attempt)
    world.put_back(backup)
    world.reconnect()
    assert (world.job("train").reason, set(world.starts.values())) == ("held", {1})


def test_a_survivor_that_crashes_before_the_silence_is_known_is_not_to_blame(world):
    world.run("train", requeue=True, gang=True, count=2, **WHOLE)
    world.nodes["a"].abandon_link()
    world.end(world.attempts("train")[1], 1)
    world.let_pass(63)
    assert (nodes_of(world, "train"), world.record("train").round.failures) == ("bc", 0)


@KINDS
def test_a_crash_on_a_healthy_node_is_the_jobs_own(world, keys):
    world.run("train", requeue=True, **WHOLE, **keys)
    world.end(world.attempts("train")[0], 1)
    let_the_stopped_end(world)
    assert world.job("train").state == "failed"


def test_room_is_made_for_a_gang_while_its_survivors_are_still_stopping(world):
    world.run("train", requeue=True, gang=True, count=2, priority=1, **WHOLE)
    world.run("spare", preemptible=True, count=9, **WHOLE)
    FAULTS["silence"](world)
    stopping = [a.stop_reason for a in world.attempts("train") + world.attempts("spare")]
    assert stopping == [Reason.GANG_ENDED, Reason.PREEMPTED]
    world.end(*world.attempts("spare"), 143)
    assert nodes_of(world, "spare") == ""
    let_the_stopped_end(world)
    assert nodes_of(world, "train") == "bc"


@KINDS
def test_continuations_follow_time_limits_and_no_crash(world, keys):
    for name in ("long", "crashes"):
        world.run(name, time="1h", continuations=2, **keys)
    world.end(world.attempts("crashes")[0], 1)
    let_the_stopped_end(world)
    for number in (1, 2, 3):
        first, *rest = world.attempts("long")
        assert first.number == number
        for peer in rest:  # It notices that the first has gone, and is reported sooner.
            world.nodes[peer.node].end(peer.id, 1)
        world.nodes[first.node].end(first.id, 143, Reason.TIME_LIMIT)
        world.settle()
    assert [world.job(name).state for name in ("long", "crashes")] == ["failed"] * 2
    assert len(world.ended("crashes")) == keys.get("count", 1)


def racks(**sizes):
    world = World()
    for rack, size in sizes.items():
        for number in range(size):
            world.add_node(f"{rack}{number}", labels={"rack": rack})
    return world


def run_gang(world, name, count, placement=None, **keys):
    placement = placement or {"near": "self by rack"}
    applied = world.run(
        name, gang=True, count=count, resources={"cpu": 4}, placement=placement, **keys
    )
    return applied.warning or "".join(sorted(one.node[0] for one in world.attempts(name)))


def test_a_gang_takes_the_tightest_domain_that_fits():
    world = racks(a=1, b=4, c=2)
    assert [run_gang(world, name, count) for name, count in (("two", 2), ("four", 4))] == [
        "cc",
        "bbbb",
    ]
    assert "only 4 would fit even on empty nodes" in run_gang(world, "five", 5)


@pytest.mark.parametrize(
    ("count", "where"), [(2, "cc"), (6, "bbbbcc"), (5, "abbbb"), (9, "bbbbccddd")]
)
def test_as_a_preference_it_takes_the_fewest_domains(count, where):
    world = racks(a=1, b=4, c=2, d=3)
    assert run_gang(world, "train", count, {"prefer": {"near": "self by rack"}}) == where


def fill(world, node, **keys):
    world.run(
        f"on-{node}", resources={"cpu": 4}, placement={"nodes": f"node={node}"}, grace="0s", **keys
    )


def test_room_is_reserved_in_the_domain_that_is_free_soonest():
    world = racks(a=2, b=2)
    for node, time in (("a1", "9h"), ("b0", "1h"), ("b1", "2h")):
        fill(world, node, time=time)
    run_gang(world, "train", 2)
    world.run("stream", count=99, resources={"cpu": 4})
    for node in ("b0", "b1"):
        world.end(*world.attempts(f"on-{node}"))
    assert (nodes_of(world, "train"), nodes_of(world, "stream")) == ("b0b1", "a0")


def test_preemption_makes_room_in_one_domain_with_the_fewest_victims():
    world = racks(a=2, b=3, c=3)
    for node in ("a1", "b0", "b1", "c2"):
        fill(world, node, preemptible=True)
    run_gang(world, "train", 3, priority=1)
    let_the_stopped_end(world)
    assert (nodes_of(world, "train"), len(world.events("stopping"))) == ("c0c1c2", 1)


def test_cards_that_stay_idle_are_flagged(world):
    world.run("train", **WHOLE)
    (attempt,) = world.attempts("train")
    for idle_s, reason in ((590, None), (1200, "gpu_idle")):
        world.nodes["a"].ledger.note_samples({attempt.id: Sample(1, 1, 1, GpuUse(idle_s=idle_s))})
        world.let_pass(3)
        assert (world.instance("train").reason, world.job("train").reason) == (reason, reason)


@KINDS
def test_a_job_that_keeps_breaking_its_node_fails_in_the_end(world, keys):
    world.run("poison", requeue=True, **keys)
    for _ in range(4):
        attempt = world.attempts("poison")[0]
        world.nodes[attempt.node].vanish(attempt.id)
        world.nodes[attempt.node].work()
        world.settle()
        let_the_stopped_end(world)
    assert (world.job("poison").state, world.job("poison").reason) == ("failed", "vanished")


@pytest.mark.parametrize("crashes_first", [True, False])
def test_a_gang_outlives_a_short_silence_that_made_a_peer_crash(world, crashes_first):
    world.run("train", requeue=True, gang=True, count=2, **WHOLE)
    moves = [lambda: world.end(world.attempts("train")[1], 1), lambda: world.let_pass(30)]
    world.nodes["a"].abandon_link()
    for move in moves if crashes_first else moves[::-1]:
        move()
    world.reconnect("a")
    let_the_stopped_end(world)
    assert [one.number for one in world.attempts("train")] == [2, 2]
    assert world.record("train").round.failed_on == {}


def test_preemption_finds_the_one_domain_of_many_that_has_victims():
    world = racks(**dict.fromkeys("abcdefghijklmnopqrst", 2))
    for node in world.nodes:
        fill(world, node, preemptible=node[0] == "t")
    run_gang(world, "train", 2, priority=1)
    let_the_stopped_end(world)
    assert nodes_of(world, "train") == "t0t1"
