import threading

import pytest

from muster.kube.groups import PLUGINS, VOLCANO
from tests.support.cluster import eventually
from tests.support.control_plane import AT_ONCE, GROUPS, NODES, PODS
from tests.support.kube_live import bound, create, notes, start, waits, where
from tests.support.kube_objects import member_of, node, pod, pod_group, with_gpus
from tests.support.meddling import meddling, refused


def status_of(plane, api, name):
    return plane.items(GROUPS[api])[name].get("status", {})


def going(plane):
    return sorted(
        n for n, one in plane.items(PODS).items() if "deletionTimestamp" in one["metadata"]
    )


@pytest.mark.parametrize(("api", "phase"), [(PLUGINS, "Scheduling"), (VOLCANO, "Running")])
def test_three_pods_on_two_nodes_wait_together_and_start_with_a_third(plane, home, api, phase):
    create(plane, NODES, *(node(name, **{"nvidia.com/gpu": "8"}) for name in "ab"))
    create(plane, GROUPS[api], pod_group("train", 3, api))
    members = (pod(name, containers=with_gpus(8), **member_of("train", api)) for name in "pqr")
    create(plane, PODS, *members)
    start(home, plane)
    for name in "pqr":
        waits(plane, name, "its PodGroup train does not fit: 3 must start together")
    assert not any(where(plane).values())
    assert "3 must start together" in home.muster("why", "p").stdout
    if api == VOLCANO:
        eventually(lambda: "NotEnoughResources" in str(status_of(plane, api, "train")))
    create(plane, NODES, node("c", **{"nvidia.com/gpu": "8"}))
    assert sorted(bound(plane, name) for name in "pqr") == ["a", "b", "c"]
    eventually(lambda: status_of(plane, api, "train").get("phase") == phase)
    assert "NotEnoughResources" not in str(status_of(plane, api, "train"))


def test_behind_kueue_a_gang_starts_where_it_is_admitted(plane, home):
    """Kueue admits a pod with one write, which adds its flavour's labels and removes its gate."""
    create(plane, NODES, node("a", 8), node("b", labels={"flavour": "spot"}))
    create(plane, GROUPS[PLUGINS], pod_group("g", 2))
    gates = [{"name": "kueue.x-k8s.io/admission"}]
    create(plane, PODS, *(pod(name, schedulingGates=gates, **member_of("g")) for name in "pq"))
    start(home, plane)
    admitted = {"spec": {"schedulingGates": None, "nodeSelector": {"flavour": "spot"}}}
    plane.call("PATCH", f"{PODS}/p", admitted)
    waits(plane, "p", "waits for q: held by the scheduling gate kueue", "SchedulerError")
    plane.call("PATCH", f"{PODS}/q", admitted)
    assert [bound(plane, name) for name in "pq"] == ["b", "b"]


def test_a_gang_preempts_for_all_its_members_and_takes_a_victim_s_gang_whole(plane, home):
    create(plane, NODES, *map(node, "abc"))
    create(plane, GROUPS[PLUGINS], pod_group("low", 3), pod_group("high", 2))
    create(plane, PODS, *(pod(f"low-{n}", 4, nodeName=n, **member_of("low")) for n in "abc"))
    start(home, plane)
    create(plane, PODS, *(pod(n, 4, priorityClassName="p10", **member_of("high")) for n in "pq"))
    eventually(lambda: going(plane) == ["low-a", "low-b", "low-c"])
    for name in going(plane):
        assert "DisruptionTarget" in str(plane.items(PODS)[name]["status"])
        plane.call("DELETE", f"{PODS}/{name}", AT_ONCE)
    assert bound(plane, "p") != bound(plane, "q")


def test_a_gang_that_a_webhook_leaves_half_bound_is_completed_or_else_evicted(plane, home):
    create(plane, NODES, node("a", 8))
    create(
        plane,
        GROUPS[PLUGINS],
        pod_group("cured", 2),
        pod_group("stuck", 3, scheduleTimeoutSeconds=2),
    )
    create(plane, PODS, *(pod(name, **member_of("cured")) for name in ("early", "late")))
    create(plane, PODS, pod("owned", controller="Job", **member_of("stuck")))
    create(plane, PODS, *(pod(name, **member_of("stuck")) for name in ("bare", "never")))
    is_cured = threading.Event()

    async def meddle(request, send):
        if request.path.endswith(("never/binding", "late/binding")[: 2 - is_cured.is_set()]):
            return refused()

    with meddling(plane, meddle) as kubeconfig:
        start(home, plane, kubeconfig=kubeconfig)
        waits(plane, "late", "a webhook says no", "SchedulerError")
        is_cured.set()
        bound(plane, "late")
        eventually(lambda: "GangHalfBound" in dict(notes(plane, "bare")))
        eventually(lambda: "GangTimedOut" in dict(notes(plane, "owned")))
        assert going(plane) == ["owned"]


def test_an_eight_card_pod_is_not_passed_for_ever(plane, home):
    create(plane, NODES, node("a", **{"nvidia.com/gpu": "8"}))
    create(plane, PODS, *(pod(f"old-{n}", containers=with_gpus(1), nodeName="a") for n in range(8)))
    create(plane, PODS, pod("large", containers=with_gpus(8), priorityClassName="p10-never"))
    create(plane, PODS, *(pod(f"new-{n}", containers=with_gpus(1)) for n in range(16)))
    start(home, plane)
    for number in range(8):
        plane.call("DELETE", f"{PODS}/old-{number}", AT_ONCE)
        if number == 0:
            waits(plane, "new-0", "the room on a is reserved for default/large")
    bound(plane, "large")
    assert [name for name, at in where(plane).items() if at] == ["large"]
