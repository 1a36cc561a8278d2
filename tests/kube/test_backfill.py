"""Large pods and gangs do not starve, though they may not preempt."""

import pytest

from muster.kube.core import explaining
from tests.support.kube_objects import card_claim, card_class, cards, claiming, with_gpus
from tests.support.kube_world import KubeWorld

POLITE = {"priority": 5, "preemptionPolicy": "Never"}


def full(nodes, **spec):
    world = KubeWorld()
    for name in nodes:
        world.node(name, 64, **{"nvidia.com/gpu": "8"})
        for number in range(8):
            world.pod(f"old-{name}{number}", containers=with_gpus(1), nodeName=name, **spec)
    return world


def churn(world):
    """Ends each old pod, with a new one waiting for its card. Returns the binds."""
    binds = {}
    for name in [name for name in world.pods if name.startswith("old-")]:
        world.pod(f"new-{name}", containers=with_gpus(1))
        world.delete(name)
        binds |= world.let_pass(2)
    return binds


def test_a_large_pod_gets_one_node_while_small_ones_go_on_using_the_other():
    world = full("ab")
    world.pod("large", containers=with_gpus(8), **POLITE)
    binds = churn(world)
    assert (binds["large"], len(binds)) == ("a", 9)


def test_a_gang_gets_its_nodes():
    world = full("abc")
    world.gang("g", 2, containers=with_gpus(8), **POLITE)
    binds = churn(world)
    assert (sorted([binds["g-0"], binds["g-1"]]), len(binds)) == (["a", "b"], 10)


def test_a_gang_with_room_for_some_is_told_who_holds_the_rest():
    world = full("a")
    world.node("b", 64, **{"nvidia.com/gpu": "8"})
    world.gang("g", 2, containers=with_gpus(8), **POLITE)
    world.settle()
    (near,) = explaining.why(world.view, "g-0").nearest
    assert (near.node, near.misses[0].holders[0].job) == ("a", "old-a0")


def test_a_pod_behind_a_reservation_is_told_so_and_starts_when_that_has_gone():
    world = full("a")
    world.pod("large", containers=with_gpus(8), **POLITE)
    world.delete("old-a0")
    world.pod("small", containers=with_gpus(1))
    world.pod("no-card", 1)
    assert list(world.settle()) == ["no-card"]
    assert world.told("small") == ("Unschedulable", "the room on a is reserved for default/large")
    world.delete("large")
    assert world.settle() == {"small": "a"}


@pytest.mark.parametrize(
    ("spec", "starts"),
    [
        ({"activeDeadlineSeconds": 600}, True),
        ({"activeDeadlineSeconds": 7200}, False),
        ({"priority": 6}, True),
        ({"controller": "DaemonSet"}, True),
    ],
)
def test_who_may_use_reserved_room(spec, starts):
    world = full("a", activeDeadlineSeconds=3600)
    world.pod("large", containers=with_gpus(8), **POLITE)
    world.delete("old-a0")
    world.pod("barred", containers=with_gpus(1))
    world.settle()
    world.pod("small", containers=with_gpus(1), **spec)
    assert list(world.settle()) == ["small"] * starts


def test_no_room_is_kept_idle_behind_pods_that_never_end_or_for_one_that_never_fits():
    for spec, wanted in (({"controller": "ReplicaSet"}, 8), ({}, 9)):
        world = full("a", **spec)
        world.pod("large", containers=with_gpus(wanted), **POLITE)
        world.delete("old-a0")
        world.pod("small", containers=with_gpus(1))
        assert world.settle() == {"small": "a"}


def test_claimed_devices_are_reserved_too():
    world = KubeWorld()
    world.node("a", 64)
    world.store("deviceclasses", card_class())
    world.store("resourceslices", cards("a", 2))

    def add(name, count):
        world.store("resourceclaims", card_claim(name, count))
        world.pod(name, resourceClaims=claiming(name))
        return world.land_all()

    assert (add("first", 1), add("large", 2), add("small", 1)) == ({"first": "a"}, {}, {})
    world.delete("first")
    world.patch("resourceclaims", "first", {"status": None})
    assert world.land_all() == {"large": "a"}


def test_room_is_kept_for_only_a_while_behind_pods_that_end_only_if_deleted():
    world = full("a", controller="RayCluster")
    world.delete("old-a0")
    world.pod("large", containers=with_gpus(8), **POLITE)
    world.pod("small", containers=with_gpus(1))
    assert (world.let_pass(290), world.let_pass(320)) == ({}, {"small": "a"})


def test_a_pod_preempts_once_the_reservation_that_barred_it_has_gone():
    world = full("a")
    world.delete("old-a0")
    world.pod("large", containers=with_gpus(8), **POLITE)
    world.pod("small", containers=with_gpus(1))
    world.settle()
    world.delete("small")
    world.pod("middle", containers=with_gpus(2), priority=1)
    world.let_pass(20)
    assert world.evicted() == []
    world.delete("large")
    world.let_pass(20)
    assert len(world.evicted()) == 1
