"""From a pod's placement to its bind, when it has volumes or devices to be given."""

import pytest

from muster.kube.core import explaining, intake
from muster.kube.core.binding import write_failed
from tests.support.kube_objects import (
    card_claim,
    card_class,
    cards,
    claiming,
    local_volume,
    member_of,
    mounting,
    storage_class,
    volume_claim,
)
from tests.support.kube_world import KubeWorld

SELECTED = "volume.kubernetes.io/selected-node"


@pytest.fixture
def world():
    world = KubeWorld()
    world.store("deviceclasses", card_class())
    world.store("storageclasses", storage_class("local"))
    world.store("storageclasses", storage_class("cloud", "disks.example.com"))
    for name in "ab":
        world.node(name, 4)
        world.store("resourceslices", cards(name, 2))
    return world


def with_cards(world, name, count=1, *arguments, **more):
    world.store("resourceclaims", card_claim(name, count))
    world.pod(name, *arguments, resourceClaims=claiming(name), **more)


def with_volume(world, name, of_class, *arguments, **more):
    world.store("persistentvolumeclaims", volume_claim(name, of_class))
    world.pod(name, *arguments, volumes=mounting(name), **more)


def complete(world, claim, volume):
    done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    world.patch("persistentvolumeclaims", claim, {"metadata": done, "spec": {"volumeName": volume}})


def selected(world, claim):
    return world.stored["persistentvolumeclaims", claim]["metadata"]["annotations"][SELECTED]


def devices(world, claim):
    allocation = world.stored["resourceclaims", claim].get("status", {}).get("allocation")
    return (
        [(r["pool"], r["device"]) for r in allocation["devices"]["results"]] if allocation else []
    )


def test_a_claim_that_only_names_its_volume_is_not_bound(world):
    world.store("persistentvolumes", local_volume("v", "local", "b"))
    with_volume(world, "p", "local")
    world.patch("persistentvolumeclaims", "p", {"spec": {"volumeName": "v"}})
    assert world.land_all() == {}
    assert world.told("p")[0] == "SchedulerError"
    complete(world, "p", "v")
    assert world.settle() == {"p": "b"}


def test_a_free_volume_is_promised_once_and_the_bind_waits_for_its_claim(world):
    world.store("persistentvolumes", local_volume("v", "local", "b"))
    for name in "pq":
        with_volume(world, name, "local")
    assert world.land_all() == {}
    assert world.stored["persistentvolumes", "v"]["spec"]["claimRef"]["name"] == "p"
    assert explaining.why(world.view, "p").message.endswith("p to be bound to v")
    assert world.told("q")[0] == "Unschedulable"
    complete(world, "p", "v")
    assert world.land_all() == {"p": "b"}


def test_when_a_provisioner_gives_up_another_node_is_tried(world):
    with_volume(world, "p", "cloud")
    world.land_all()
    first = selected(world, "p")
    world.patch("persistentvolumeclaims", "p", {"metadata": {"annotations": {SELECTED: None}}})
    world.let_pass(1)
    world.let_pass(1)
    world.land_all()
    assert {first, selected(world, "p")} == {"a", "b"}


def test_room_is_kept_while_a_volume_is_made_but_not_for_ever(world):
    intake.take_node(world.view, "b", None)
    with_volume(world, "p", "cloud", 4)
    world.land_all()
    world.pod("q", 4)
    assert world.let_pass(590) == {}
    assert world.let_pass(20) == {"q": "a"}


def test_a_pod_that_only_waits_for_its_volume_gives_way_without_being_evicted(world):
    intake.take_node(world.view, "b", None)
    with_volume(world, "p", "cloud", 4)
    world.land_all()
    world.pod("urgent", 4, priority=1)
    assert (world.settle(), world.evicted()) == ({"urgent": "a"}, [])


def test_no_device_is_given_twice_and_the_bind_waits_for_the_allocation(world):
    for name in "pqrst":
        with_cards(world, name)
    assert world.settle() == {}
    binds = world.land_all()
    given = [device for name in binds for device in devices(world, name)]
    assert (len(set(given)), [pool for pool, _ in given]) == (4, list(binds.values()))
    claim = world.stored["resourceclaims", "p"]
    assert claim["metadata"]["finalizers"] == ["resource.kubernetes.io/delete-protection"]
    assert [each["name"] for each in claim["status"]["reservedFor"]] == ["p"]


def test_pods_that_share_a_claim_go_where_its_devices_are(world):
    with_cards(world, "p")
    world.pod("q", resourceClaims=claiming("p"))
    binds = world.land_all()
    assert (sorted(binds), len(set(binds.values())), len(devices(world, "p"))) == (["p", "q"], 1, 1)


def test_a_device_stays_taken_while_a_write_for_a_deleted_pod_may_yet_land(world):
    intake.take_node(world.view, "b", None)
    with_cards(world, "p", 2)
    world.settle()
    world.land(world.writes.pop())
    world.settle()
    late = world.writes.pop()
    world.delete("p")
    with_cards(world, "q", 2)
    assert world.land_all() == {}
    write_failed(world.view, late, "no")
    assert world.land_all() == {"q": "a"}


def test_a_refused_write_is_tried_again_after_a_pause(world):
    with_cards(world, "p")
    world.settle()
    write_failed(world.view, world.writes.pop(), "a webhook says no")
    assert (world.land_all(), world.told("p")[1][-17:]) == ({}, "a webhook says no")
    world.let_pass(1)
    assert list(world.land_all()) == ["p"]


def test_no_member_is_bound_until_the_claims_of_all_are_ready(world):
    world.store("persistentvolumes", local_volume("v", "local", "b"))
    world.group("g", 2)
    with_cards(world, "p", **member_of("g"))
    with_volume(world, "q", "local", **member_of("g"))
    assert world.land_all() == {}
    complete(world, "q", "v")
    assert sorted(world.land_all()) == ["p", "q"]


def test_a_gang_that_cannot_start_after_all_gives_its_devices_back(world):
    world.group("g", 2)
    with_cards(world, "p", 2, **member_of("g"))
    with_volume(world, "q", "cloud", **member_of("g"))
    world.land_all()
    assert len(devices(world, "p")) == 2
    world.delete("q")
    world.let_pass(10)
    assert (world.land_all(), devices(world, "p")) == ({}, [])


def test_a_gang_s_members_are_given_different_devices_or_none(world):
    world.group("g", 3)
    for name in "pqr":
        with_cards(world, name, 2, **member_of("g"))
    assert (world.settle(), world.writes) == ({}, [])
    world.node("c", 4)
    world.store("resourceslices", cards("c", 2))
    world.let_pass(2)
    assert sorted(world.land_all().values()) == ["a", "b", "c"]


def test_a_node_that_comes_back_has_the_devices_of_now(world):
    with_cards(world, "p", 3)
    world.settle()
    intake.take_node(world.view, "a", None)
    world.store("resourceslices", cards("a", 3))
    world.node("a", 4)
    assert world.land_all() == {"p": "a"}


def test_a_gang_on_several_nodes_can_share_a_volume_that_has_yet_to_be_made(world):
    claim = volume_claim("shared", "cloud")
    claim["spec"]["accessModes"] = ["ReadWriteMany"]
    world.store("persistentvolumeclaims", claim)
    world.gang("g", 2, 4, volumes=mounting("shared"))
    assert (world.land_all(), selected(world, "shared")) == ({}, "a")
    made = local_volume("v", "cloud", "a")
    del made["spec"]["nodeAffinity"]
    world.store("persistentvolumes", made)
    complete(world, "shared", "v")
    assert world.land_all() == {"g-0": "a", "g-1": "b"}


def test_a_gang_that_shares_a_claim_goes_where_there_is_room_for_all(world):
    world.pod("resident", 2, nodeName="a")
    world.store("resourceclaims", card_claim("shared"))
    world.gang("g", 2, 2, restartPolicy="Never", resourceClaims=claiming("shared"))
    assert world.land_all() == {"g-0": "b", "g-1": "b"}


def test_a_nominee_s_devices_are_kept_while_its_victims_leave(world):
    intake.take_node(world.view, "b", None)
    world.pod("victim", 3, nodeName="a")
    with_cards(world, "urgent", 2, 2, priority=1)
    world.land_all()
    with_cards(world, "thief", 1, "0")
    assert (world.land_all(), world.let_pass(20), world.writes) == ({}, {}, [])
    world.delete("victim")
    assert world.land_all() == {"urgent": "a"}


def test_nothing_is_evicted_for_members_that_can_never_both_have_their_claim(world):
    claim = volume_claim("once", "cloud")
    claim["spec"]["accessModes"] = ["ReadWriteOncePod"]
    world.store("persistentvolumeclaims", claim)
    for name in "ab":
        world.pod(f"on-{name}", 4, nodeName=name)
    world.gang("g", 2, 2, priority=1, volumes=mounting("once"))
    world.let_pass(10)
    assert (world.evicted(), "ReadWriteOncePod claim once" in world.told("g-0")[1]) == ([], True)
