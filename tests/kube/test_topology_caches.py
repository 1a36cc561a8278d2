from random import Random

import pytest

from muster.kube.core.actions import Announce, Evict
from tests.support.kube_objects import container
from tests.support.kube_world import KubeWorld


def one_node(free=(8, 8), **settings):
    world = KubeWorld(**settings)
    world.node("n", cpu=64)
    world.report("n", list(free), [])
    return world


def burst(world, *cpus, prefix="p", **options):
    for number, cpu in enumerate(cpus):
        world.pod(f"{prefix}{number}", cpu, pinned=True)
    return list(world.settle(**options))


def running(world, *names):
    for name in names:
        world.change(name, status={"phase": "Running"})


def test_each_cache_lets_through_its_own_share_of_a_burst():
    caches = ("passthrough", "over-reserve", "discard-reserved")
    assert [len(burst(one_node(topology_cache=c), *[4] * 6, confirm=False)) for c in caches] == [
        6,
        2,
        1,
    ]


def test_discard_reserved_is_fresh_again_once_the_pod_is_bound():
    world = one_node(topology_cache="discard-reserved")
    burst(world, 4, 4, confirm=False)
    assert not world.view.topology.view("n").fresh
    world.change("p0", spec={"nodeName": "n"})
    assert list(world.settle()) == ["p1"]


def test_a_pod_is_charged_only_to_zones_that_it_might_take():
    world = one_node((8, 4))
    # The kubelet might take the second first, and give it the only zone that suits the first.
    assert burst(world, 8, 4) == ["p0"]
    running(world, "p0")
    assert list(world.settle()) == ["p1"]


def test_a_charge_is_retired_only_by_a_report_that_covers_that_pod_and_waiters_wake_at_once():
    world = one_node()
    assert burst(world, *[4] * 4) == ["p0", "p1"]
    generation = world.view.topology.generation
    assert "a pod was refused" in world.view.topology.dirty["n"]
    world.report("n", [8, 8], [])  # Late. It would match upstream, where Pending pods do not count.
    assert (world.settle(), world.view.topology.generation) == ({}, generation)
    world.report("n", [4, 8], ["p0"])
    assert (list(world.settle()), world.view.topology.generation) == (["p2"], generation + 1)
    world.report("n", [0, 0], ["p0", "stranger"])
    assert (world.settle(), world.view.topology.generation) == ({}, generation + 1)
    world.report("n", [0, 4], ["p0", "p1", "p2"])
    assert list(world.settle()) == ["p3"]


def test_an_empty_node_resyncs():
    world = one_node()
    burst(world, 8)
    world.report("n", [0, 8], ["p0"])
    world.delete("p0")
    world.report("n", [8, 8], [])
    assert (world.view.topology.view("n").zones.stocks[0].available, world.view.topology.dirty) == (
        (8000, 8000),
        {},
    )


def test_a_pod_that_takes_the_name_of_another_is_not_covered_by_that_one_s_report():
    world = one_node()
    burst(world, 2)
    world.report("n", [6, 8], ["p0"])
    world.delete("p0")
    burst(world, 6)
    world.report("n", [6, 8], ["p0"])
    assert len(world.view.topology.view("n").zones.charges) == 1
    running(world, "p0")
    world.report("n", [2, 8], ["p0"])
    assert world.view.topology.view("n").zones.charges == ()


@pytest.mark.parametrize("still_listed", [["p0"], []])
def test_a_finished_pod_may_or_may_not_be_in_the_fingerprint(still_listed):
    world = one_node()
    burst(world, 4, 4)
    world.change("p0", status={"phase": "Succeeded"})
    world.report("n", [4, 8], [*still_listed, "p1"])
    assert world.view.topology.dirty == {}


def test_the_other_method_counts_only_pods_with_exclusive_resources():
    world = one_node()
    world.pod("shared", 1)
    burst(world, 4)
    world.report("n", [4, 8], ["p0"], method="with-exclusive-resources")
    assert world.view.topology.view("n").zones.charges == ()


def test_a_foreign_pod_blocks_a_node_only_if_it_may_hold_a_zone_and_only_until_it_is_reported():
    world = one_node()
    world.pod("daemon", 1, nodeName="n", schedulerName="other")
    assert world.view.topology.view("n").fresh
    world.pod("pinned", 2, pinned=True, nodeName="n", schedulerName="other")
    world.pod("unaligned", 1)
    assert burst(world, 1) == ["unaligned"]
    assert "another scheduler's pod" in world.message("p0")
    world.report("n", [6, 8], ["daemon", "pinned"])
    running(world, "pinned")
    assert list(world.settle()) == ["p0"]


def test_a_change_of_policy_needs_no_fingerprint():
    world = one_node((3, 3))
    assert burst(world, 4) == []
    world.report("n", [3, 3], ["stranger"], policy="none")
    assert list(world.settle()) == ["p0"]


def test_a_lasting_mismatch_is_reported_once_with_the_pods_that_were_counted():
    world = one_node()
    burst(world, 4, 4)
    world.report("n", [0, 8], ["p0", "p1", "a-static-pod"])
    world.let_pass(300)
    (alarm,) = [action for action in world.of_kind(Announce) if action.reason == "TopologyMismatch"]
    assert (alarm.about, alarm.note.endswith(": default/p0, default/p1")) == ("n", True)


def test_a_node_that_refused_a_pod_is_left_alone_for_longer_each_time():
    world = one_node(topology_cache="passthrough")
    burst(world, 1, prefix="0-")
    for number, pause_s in enumerate((10, 20)):
        world.change(f"{number}-0", status={"phase": "Failed", "reason": "SMTAlignmentError"})
        assert burst(world, 1, prefix=f"{number + 1}-") == []
        assert (world.let_pass(pause_s - 1), len(world.let_pass(1))) == ({}, 1)


def test_preemption_frees_a_zone_for_sure_and_waits_for_the_report_that_shows_it():
    world = one_node()
    for name, cpu in (("six", 6), ("five", 5), ("three", 3)):
        world.pod(name, cpu, pinned=True, nodeName="n", phase="Running")
    world.report("n", [2, 0], ["six", "five", "three"])
    world.pod("urgent", 8, pinned=True, priority=9)
    world.settle()
    victims = {pod.name for action in world.of_kind(Evict) for pod in action.pods}
    assert victims in ({"six"}, {"five", "three"})
    for name in victims:
        world.delete(name)
    assert (world.let_pass(10), len(world.of_kind(Evict))) == ({}, len(victims))
    world.report("n", [8, 0] if "six" in victims else [2, 8], {"six", "five", "three"} - victims)
    assert world.settle() == {"urgent": "n"}


def play(seed, cache):
    """Against a kubelet of its own, that admits in any order and reports late. Returns refusals."""
    rng, world = Random(seed), KubeWorld(topology_cache=cache)
    scope = rng.choice(["pod", "container"])
    world.node("n", cpu=200)
    held, arrived, reports, refusals = {}, [], [], 0

    def free():
        return [
            8 - sum(n for taken in held.values() for at, n in taken if at == zone)
            for zone in range(3)
        ]

    def admit(name):
        sizes = [
            int(c["resources"]["limits"]["cpu"]) for c in world.pods[name]["spec"]["containers"]
        ]
        held[name] = []
        for size in [sum(sizes)] if scope == "pod" else sizes:
            if (zone := next((z for z, n in enumerate(free()) if n >= size), None)) is None:
                del held[name]
                return False
            held[name].append((zone, size))
        return True

    world.report("n", free(), [], scope=scope)
    for number in range(150):
        roll = rng.random()
        if roll < 0.3:
            sizes = [rng.randint(1, 4) for _ in range(rng.choice([1, 1, 2]))]
            containers = [container(n, pinned=True) for n in sizes]
            world.pod(f"p{number}", containers=containers, controller="ReplicaSet")
        elif roll < 0.55 and arrived:
            name = arrived.pop(rng.randrange(len(arrived)))
            admitted = admit(name)
            refusals += not admitted
            world.change(name, status={"phase": "Running" if admitted else "Failed"})
        elif roll < 0.65 and held:
            del held[name := rng.choice(sorted(held))]
            world.delete(name)
        elif roll < 0.85:
            reports.append((free(), list(held)))
        elif reports:
            world.report("n", *reports.pop(0), scope=scope)
        arrived += world.settle()
    while True:
        refusals += sum(not admit(name) for name in arrived)
        world.report("n", free(), held, scope=scope)
        if not (arrived := list(world.settle())):
            break
    # It has filled the node: whatever still waits would be refused. No room is reserved, since
    # a ReplicaSet's pods are not expected to end.
    assert refusals or not any(admit(pod.name) for pod in world.view.waiting)
    return refusals


@pytest.mark.parametrize("seed", range(40))
def test_over_reserve_causes_no_refusal_and_still_fills_the_node(seed):
    assert play(seed, "over-reserve") == 0


def test_the_same_play_does_catch_passthrough():
    assert all(play(seed, "passthrough") for seed in range(3))


@pytest.fixture
def full():
    world = one_node()
    for name in "wxyz":
        world.pod(name, 4, pinned=True, nodeName="n", phase="Running")
    world.report("n", [0, 0], "wxyz")
    return world


def test_nothing_is_evicted_on_a_node_whose_reports_are_not_believed(full):
    full.report("n", [0, 0], ["stranger"])
    full.pod("urgent", 4, pinned=True, priority=9)
    full.let_pass(200)
    assert full.of_kind(Evict) == []


def test_nothing_is_evicted_for_room_that_has_only_to_be_reported(full):
    full.delete("w")
    full.pod("urgent", 4, pinned=True, priority=9)
    full.let_pass(200)
    full.report("n", [4, 0], "xyz")
    assert (full.settle(), full.of_kind(Evict)) == ({"urgent": "n"}, [])


def test_a_pod_that_changes_nothing_in_the_report_closes_the_node_only_for_a_while():
    world = one_node()
    foreign = {"pinned": True, "nodeName": "n", "schedulerName": "other", "phase": "Running"}
    world.pod("db-0", 2, **foreign)
    world.report("n", [6, 8], ["db-0"])
    world.pod("db-0", 2, **foreign)
    assert (burst(world, 1), world.let_pass(55), world.let_pass(10)) == ([], {}, {"p0": "n"})


@pytest.mark.parametrize("available", ["-1", "1e9999"])
def test_an_odd_report_is_never_taken_for_none(available):
    world = KubeWorld()
    world.node("n", cpu=64)
    world.report("n", [available, 2], [])
    assert burst(world, 6) == []
    world.report("n", [8, 2], [])
    assert list(world.settle()) == ["p0"]
