from random import Random

import pytest

from muster.kube import objects
from muster.kube.core import explaining, intake
from muster.kube.core.actions import Announce, Tell
from muster.kube.core.binding import bind_failed, eviction_failed
from tests.support.kube_objects import container, topology, with_gpus
from tests.support.kube_world import KubeWorld, read


@pytest.fixture
def world():
    world = KubeWorld()
    world.node("a", 4)
    return world


def test_preemption_takes_the_fewest_and_lowest_and_only_if_that_helps(world):
    for name, cpu, priority in (("low", 1, 1), ("lower", 2, 0), ("equal", 1, 5)):
        world.pod(name, cpu, priority=priority, nodeName="a")
    world.pod("too-big", 4, priority=5)
    world.pod("polite", 2, priority=9, preemptionPolicy="Never")
    world.settle()
    assert world.evicted() == []
    world.pod("urgent", 2, priority=5)
    world.let_pass(120)
    assert world.evicted() == ["lower"]


def test_a_pod_of_higher_priority_takes_a_nominee_s_place_with_no_new_victim(world):
    world.pod("victim", 4, nodeName="a")
    for name, priority in (("first", 1), ("second", 2)):
        world.pod(name, 4, priority=priority)
        world.settle()
    world.delete("victim")
    assert (world.settle(), world.evicted()) == ({"second": "a"}, ["victim"])
    world.let_pass(10)
    assert [action.nominated for action in world.of_kind(Tell) if action.pod.name == "first"][
        -1
    ] == ""


def test_preemption_lifts_an_anti_affinity(world):
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "x"}}}
    world.pod("other", 1, nodeName="a")
    world.pod("shunned", 1, nodeName="a", labels={"app": "x"})
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    world.pod("urgent", 1, priority=1, affinity=apart)
    world.settle()
    assert world.evicted() == ["shunned"]


def test_cards_that_appear_after_their_pods_are_counted_as_held(world):
    world.pod("early", nodeName="a", containers=with_gpus(2))
    world.node("a", 4, **{"nvidia.com/gpu": "3"})
    for name in "pq":
        world.pod(name, containers=with_gpus(1))
    assert list(world.settle()) == ["p"]


def test_a_pod_that_waits_for_an_hour_in_a_busy_cluster_floods_nothing(world):
    world.pod("big", 4)
    world.pod("small", 1, nodeName="a")
    for number in range(720):
        world.delete("small")
        world.pod("small", 1 + number % 3, nodeName="a")
        world.let_pass(5)
    assert (len(world.of_kind(Announce)), len(world.of_kind(Tell)) <= 120) == (6, True)


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"workloadRef": {"name": "gang"}}, "spec.workloadRef"),
        ({"affinity": {"rackAffinity": {}}}, "spec.affinity.rackAffinity"),
        ({"tolerations": [{"key": "k", "effect": "Someday"}]}, "a form of spec.tolerations"),
        ({"volumes": [{"name": "v", "iscsi": {}}]}, "volumes.iscsi"),
    ],
)
def test_what_is_not_understood_is_named_and_never_passed_over(world, spec, named):
    world.pod("bound", 3, nodeName="a", **spec)
    world.pod("waits", 1, **spec)
    world.pod("harmless", 2, someNewField=True)
    assert world.settle() == {}
    assert (named in world.message("waits"), "too little cpu" in world.message("harmless")) == (
        True,
        True,
    )


@pytest.mark.parametrize("seed", range(30))
def test_in_any_order_of_events_no_node_is_over_committed_and_no_pod_forgotten(seed):
    rng, world, binding = Random(seed), KubeWorld(), {}
    for _ in range(250):
        name, node, roll = f"p{rng.randrange(14)}", rng.choice("abc"), rng.random()
        if roll < 0.1:
            world.node(node, 4, **{"nvidia.com/gpu": "2"})
        elif roll < 0.13:
            intake.take_node(world.view, node, None)
        elif roll < 0.45:
            binding.pop(name, None)
            asks = rng.choice([[container(rng.randint(1, 3))], with_gpus(rng.randint(1, 2))])
            world.pod(name, containers=asks, priority=rng.randrange(3))
        elif roll < 0.55 and name in world.pods:
            binding.pop(name, None)
            world.delete(name)
        elif roll < 0.8 and binding:
            name, node = binding.popitem()
            if rng.random() < 0.8:
                world.change(name, spec={"nodeName": node})
            else:
                bind_failed(world.view, world.view.pods[f"default/{name}"], "no")
        elif roll < 0.85 and name in world.pods and "nodeName" in world.pods[name]["spec"]:
            world.change(name, status={"phase": "Succeeded"})
        elif roll < 0.88 and (going := [pod for pod in world.view.pods.values() if pod.evicted]):
            eviction_failed(world.view, going[0])
        world.view.now += rng.choice([0, 0, 1, 6])
        binding |= world.settle(confirm=False)
        for each in world.view.nodes.values():
            live = [dict(pod.request.shape.amounts) for pod in each.pods if pod.phase == "Pending"]
            assert sum(held.get("cpu", 0) for held in live) <= 4000
            assert sum(held.get("gpu", 0) for held in live) <= 2000
        if name in world.pods:
            explaining.why(world.view, name)
    world.node("spare", 100, **{"nvidia.com/gpu": "64"})
    for name, node in binding.items():
        world.change(name, spec={"nodeName": node})
    world.let_pass(40)
    assert not world.view.waiting


def test_a_preemptor_waits_for_cards_while_its_victim_terminates(world):
    world.node("a", 4, **{"nvidia.com/gpu": "2"})
    world.pod("victim", nodeName="a", containers=with_gpus(2))
    world.pod("urgent", priority=1, containers=with_gpus(2))
    world.settle()
    world.change("victim", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})
    assert world.let_pass(20) == {}
    world.delete("victim")
    assert world.settle() == {"urgent": "a"}


def test_a_node_that_others_have_over_committed_stays_full(world):
    world.node("a", 4, **{"nvidia.com/gpu": "4"})
    for number in range(2):
        world.pod(f"cards-{number}", nodeName="a", containers=with_gpus(4))
    for number in range(4):
        world.pod(f"absurd-{number}", "8E", nodeName="a")
    world.delete("cards-0")
    world.pod("wants-cards", containers=with_gpus(2))
    world.pod("wants-cpu", 1)
    assert world.settle() == {}


def test_a_nominee_moves_on_from_a_node_that_has_closed(world):
    world.node("b", 4)
    for name, node, priority in (("stuck", "a", 0), ("next", "b", 1)):
        world.pod(name, 4, nodeName=node, priority=priority)
    world.pod("urgent", 4, priority=9)
    world.settle()
    world.node("a", 1)
    world.let_pass(10)
    assert world.evicted() == ["next", "stuck"]


def test_a_zone_that_has_memory_available_but_none_allocatable_takes_pinned_pods(world):
    report = topology("a", [2, 2], size=2)
    memory = {"name": "memory", "capacity": "32Gi", "allocatable": "0", "available": "30Gi"}
    for zone in report["zones"]:
        zone["resources"].append(memory)
    intake.take_topology(world.view, "a", read(report, objects.Topology)[0])
    world.pod("pinned", 2, pinned=True)
    assert world.settle() == {"pinned": "a"}


def test_a_pod_that_is_shrunk_as_a_whole_holds_its_old_size_until_the_kubelet_agrees(world):
    def cpus(count):
        return {"requests": {"cpu": count}}

    world.pod("shrinking", 1, nodeName="a", resources=cpus(1))
    world.change("shrinking", status={"resources": cpus(3), "allocatedResources": {"cpu": 3}})
    world.pod("next", 2)
    assert world.settle() == {}
    world.change("shrinking", status={"resources": cpus(1), "allocatedResources": {"cpu": 1}})
    assert world.settle() == {"next": "a"}


@pytest.mark.parametrize(
    "resource", ["amd.com/gpu", "nvidia.com/mig-1g.10gb", "nvidia.com/gpu.shared", "google.com/tpu"]
)
def test_every_accelerator_is_packed(resource):
    world = KubeWorld()
    for name in "abcd":
        world.node(name, 64, **{resource: "8"})
    world.pod("early", nodeName="c", containers=with_gpus(1, resource))
    for number in range(4):
        world.pod(f"small-{number}", containers=with_gpus(1, resource))
    assert set(world.settle().values()) == {"c"}


def test_replicas_stay_spread_when_a_cloud_gives_each_a_network_interface():
    world, resource = KubeWorld(), "vpc.amazonaws.com/pod-eni"
    for name in "ab":
        world.node(name, **{resource: "9"})
    for name in "pq":
        asks = {"requests": {"cpu": 1}, "limits": {resource: 1}}
        world.pod(name, containers=[{"name": "main", "resources": asks}])
    assert set(world.settle().values()) == {"a", "b"}


@pytest.mark.parametrize("slices", [32, 33, 1000, 10**6])
def test_a_node_of_time_sliced_cards_takes_exactly_as_many_as_it_has(world, slices):
    world.node("a", 4, **{"nvidia.com/gpu": "8"})
    world.pod("early", nodeName="a", containers=with_gpus(8))
    world.node("a", 4, **{"nvidia.com/gpu": str(slices)})
    for name, count in (("most", slices - 9), ("one", 1), ("too-many", 1)):
        world.pod(name, containers=with_gpus(count))
    world.pod("plain")
    assert sorted(world.settle()) == ["most", "one", "plain"]
    assert world.view.engine.table.cards.shape[1] <= 32
    world.delete("most")
    world.node("a", 4, **{"nvidia.com/gpu": "10"})
    world.pod("yet-more", containers=with_gpus(1))
    assert list(world.settle()) == ["too-many"]
