"""`muster kube` against a real API server, under the shipped role."""

import json
import re
import signal
import threading
from collections import Counter
from contextlib import closing

import pytest
from aiohttp import web

from tests.support import needs
from tests.support.cluster import Cluster, eventually
from tests.support.control_plane import (
    AT_ONCE,
    CRD,
    NODES,
    PODS,
)
from tests.support.kube_live import (
    BUDGETS,
    CLAIMS,
    bound,
    create,
    get,
    log_of,
    notes,
    start,
    waits,
    where,
)
from tests.support.kube_objects import node, pod
from tests.support.kubelets import Kubelets
from tests.support.meddling import meddling

TOPOLOGY_DEFINITION = "noderesourcetopologies.topology.node.k8s.io"


def test_pods_are_bound_by_priority_and_those_that_wait_are_told_why(plane, home):
    create(plane, NODES, node("a", cpu=4))
    gates = [{"name": "example.com/quota"}]
    create(
        plane,
        PODS,
        pod("foreign", 1, schedulerName="default-scheduler", nodeName="a"),
        pod("not-ours", 1, schedulerName="default-scheduler"),
        pod("low", 2),
        pod("high", 2, priorityClassName="p10"),
        pod("gated", 1, schedulingGates=gates),
        pod("claiming", 0.1, resourceClaims=[{"name": "gpu", "resourceClaimName": "x"}]),
    )
    start(home, plane)
    waits(
        plane,
        "low",
        "0/1 nodes are available: 1 node with too little cpu free (needs 2, the best has 1)",
    )
    waits(plane, "claiming", "its ResourceClaim x does not exist", "SchedulerError")
    assert {name for name, at in where(plane).items() if at} == {"foreign", "high"}
    assert "held by high (default, 1 instance, 2 cpu)" in home.muster("why", "default/low").stdout
    assert home.json("why", "high")[0]["decision"]["candidates"][0]["node"] == "a"
    assert [one["cause"] for one in home.json("history", "a")] == ["joined", "bound", "placed"]
    assert "use kubectl" in home.muster("ps", status=1).stderr
    assert [get(home, path)[0] for path in ("/healthz", "/readyz", "/v1/jobs/low/why")] == [
        200,
        200,
        401,
    ]
    assert 'muster_kube_waiting_pods{state="held"} 2.0' in get(home, "/metrics")[1]

    plane.call("PATCH", f"{PODS}/gated", {"spec": {"schedulingGates": []}})
    bound(plane, "gated")
    for number in range(20):
        plane.call("PATCH", f"{NODES}/a", {"metadata": {"labels": {"churn": str(number)}}})
    plane.call("PATCH", f"{PODS}/high/status", {"status": {"phase": "Succeeded"}})
    bound(plane, "low")
    eventually(lambda: len(notes(plane, "low")) > 1)
    assert sorted(reason for reason, _ in notes(plane, "low")) == ["FailedScheduling", "Scheduled"]


def test_preemption_nominates_a_node_spares_a_budget_and_holds_the_room(plane, home):
    create(plane, NODES, node("a"), node("b"))
    create(plane, PODS, pod("guarded", 4, nodeName="a", labels={"app": "db"}))
    create(plane, PODS, pod("victim", 3, nodeName="b", priorityClassName="p10"))
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    create(plane, BUDGETS, {"metadata": {"name": "db"}, "spec": budget})
    start(home, plane)
    create(plane, PODS, pod("urgent", 4, priorityClassName="p100"))
    eventually(lambda: plane.items(PODS)["urgent"]["status"].get("nominatedNodeName") == "b")
    eventually(lambda: plane.items(PODS)["victim"]["metadata"].get("deletionTimestamp"))
    create(plane, PODS, pod("thief", 1))
    waits(plane, "thief", "too little cpu")
    assert "DisruptionTarget" in str(plane.items(PODS)["victim"]["status"])
    plane.call("DELETE", f"{PODS}/victim", AT_ONCE)
    assert bound(plane, "urgent") == "b"
    assert "deletionTimestamp" not in plane.items(PODS)["guarded"]["metadata"]
    assert eventually(lambda: notes(plane, "victim")) == [
        ("Preempted", "Preempted by default/urgent on b")
    ]


def test_volumes_bind_a_pod_to_nodes_that_can_reach_and_attach_them(plane, home):
    create(plane, NODES, node("a", labels={"zone": "x"}), node("b", labels={"zone": "y"}))
    limit = {"name": "disk.example.com", "nodeID": "b", "allocatable": {"count": 1}}
    create(
        plane,
        "/apis/storage.k8s.io/v1/csinodes",
        {"metadata": {"name": "b"}, "spec": {"drivers": [limit]}},
    )
    in_y = {
        "nodeSelectorTerms": [
            {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["y"]}]}
        ]
    }
    modes, size = {"accessModes": ["ReadWriteOnce"]}, {"storage": "1Gi"}
    for name in ("one", "two"):
        source = {
            "csi": {"driver": limit["name"], "volumeHandle": name},
            "nodeAffinity": {"required": in_y},
        }
        volume = {"metadata": {"name": name}, "spec": modes | source | {"capacity": size}}
        claim = {"metadata": {"name": name}, "spec": modes | {"resources": {"requests": size}}}
        create(plane, "/api/v1/persistentvolumes", volume)
        create(plane, CLAIMS, claim)

    def using(name, claim):
        return pod(name, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": claim}}])

    start(home, plane)
    create(plane, PODS, using("first", "one"))
    waits(plane, "first", "one is not bound to a volume", "SchedulerError")
    done = {"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}}
    for name in ("one", "two"):
        plane.call("PATCH", f"{CLAIMS}/{name}", done | {"spec": {"volumeName": name}})
    assert bound(plane, "first") == "b"
    create(plane, PODS, using("second", "two"), using("sharing", "one"))
    waits(plane, "second", "no room to attach more volumes of disk.example.com")
    assert bound(plane, "sharing") == "b"
    for name in ("first", "sharing"):
        plane.call("DELETE", f"{PODS}/{name}", AT_ONCE)
    assert bound(plane, "second") == "b"


@pytest.mark.parametrize("cache", ["over-reserve", "passthrough"])
def test_a_burst_onto_two_zone_nodes(plane, home, cache):
    """Each zone of 8 holds two pods of 3, though each node has room for five."""
    start(home, plane, "--topology-cache", cache)
    eventually(lambda: "scheduling" in log_of(home))
    # The first time, it comes after the scheduler has started.
    if TOPOLOGY_DEFINITION not in plane.items(CRD):
        plane.apply(needs.shared("data/nrt/crd.yaml"))
    eventually(lambda: "Established" in str(plane.items(CRD)[TOPOLOGY_DEFINITION]))
    with Kubelets(plane, "abcd", zone_cpus=8) as kubelets:
        eventually(
            lambda: all("topology generation" in home.muster("history", n).stdout for n in "abcd")
        )
        create(plane, PODS, *(pod(f"p{number}", 3, pinned=True) for number in range(24)))
        if cache == "passthrough":
            eventually(lambda: kubelets.refused)
            eventually(
                lambda: any(r == "AdmissionRefused" for n in "abcd" for r, _ in notes(plane, n))
            )
            return
        eventually(lambda: kubelets.used_cpus == 4 * 2 * 3)
        eventually(lambda: kubelets.report() or kubelets.used_cpus == 4 * 4 * 3)
        kubelets.report()
        left = sorted(name for name, at in where(plane).items() if not at)
        waits(plane, left[0], "enough in total, but not within one NUMA node")
        assert (len(left), kubelets.refused) == (8, [])

    answers = [home.json("why", name)[0] for name in kubelets.seen]
    last = max(answers, key=lambda answer: answer["topology"]["generation"])
    generation, report = last["topology"]["generation"], last["topology"]["report"]
    assert generation > 4
    name = last["job"].removeprefix("default/")
    eventually(
        lambda: any(
            f"topology generation {generation}," in n
            for r, n in notes(plane, name)
            if r == "Scheduled"
        )
    )
    resyncs = [
        one["message"] for one in home.json("history", last["node"]) if one["cause"] == "resync"
    ]
    assert any(f"report {report}:" in message for message in resyncs)
    for line in ("filter", "score", "resync"):
        assert re.search(
            f'"topology {line}" generation={generation} view_generation=[0-9]', log_of(home)
        )


@pytest.mark.parametrize("victim", ["muster", "kube-apiserver"])
def test_a_kill_in_a_burst_over_commits_no_node_and_forgets_no_pod(plane, home, victim):
    create(plane, NODES, *(node(f"n{number}", cpu=10) for number in range(55)))
    create(plane, PODS, *(pod(f"p{number}", 1) for number in range(560)))  # More than one page.
    scheduler = start(home, plane)
    eventually(lambda: plane.items(f"{PODS}?fieldSelector=spec.nodeName!%3D&limit=1"))
    if victim == "muster":
        scheduler.kill()
        scheduler.wait()
        start(home, plane)
    else:
        plane.kill(victim)
        plane.start_api_server()
    eventually(lambda: Counter(where(plane).values())[None] <= 10)
    for name in [name for name, at in where(plane).items() if not at]:
        waits(plane, name, "0/55 nodes are available")
    assert set(Counter(where(plane).values()).values()) == {10}


def test_one_of_two_leads_and_a_frozen_leader_binds_nothing_when_it_wakes(plane, home):
    create(plane, NODES, node("a"))
    first = start(home, plane)
    eventually(lambda: "scheduling" in log_of(home))
    with closing(Cluster()) as other:
        second = start(other, plane)
        eventually(lambda: "standing by" in log_of(other))
        assert "does not lead" in other.muster("why", "p", status=1).stderr
        first.send_signal(signal.SIGSTOP)
        create(plane, PODS, pod("p"))
        bound(plane, "p")
        first.send_signal(signal.SIGCONT)
        eventually(lambda: "standing by" in log_of(home))
        assert len(eventually(lambda: notes(plane, "p"))) == 1
        second.terminate()
        assert (second.wait(), "bind failed" in log_of(home)) == (0, False)
    create(plane, PODS, pod("q"))
    bound(plane, "q")


def test_it_rides_through_bookmarks_410_429_and_a_refused_bind(plane, home):
    create(plane, NODES, node("a", cpu=2))
    create(plane, PODS, pod("old", 1, nodeName="a"), pod("refused", 1))
    once, versions, blind = set(), [], threading.Event()

    async def meddle(request, send):
        if request.path not in once:
            once.add(request.path)
            return web.Response(status=429, headers={"Retry-After": "0"})
        if request.path.endswith("refused/binding"):
            return web.json_response({"message": "a webhook says no"}, status=400)
        if request.path == "/api/v1/pods" and "watch" in request.query:
            versions.append(request.query["resourceVersion"])
            if versions[-1] == "999999999":
                return web.Response(text='{"type": "ERROR", "object": {"code": 410}}\n')
            if blind.is_set():
                blind.clear()
                plane.call("DELETE", f"{PODS}/old", AT_ONCE)  # Only a list will show this.
                bookmark = {
                    "type": "BOOKMARK",
                    "object": {"metadata": {"resourceVersion": "999999999"}},
                }
                return web.Response(text=json.dumps(bookmark) + "\n")

    with meddling(plane, meddle, watch_s=1) as kubeconfig:
        scheduler = start(home, plane, kubeconfig=kubeconfig)
        waits(plane, "refused", "binding it to a failed: a webhook says no", "SchedulerError")
        create(plane, PODS, pod("whole", 2))
        waits(plane, "whole", "too little cpu")
        blind.set()
        assert bound(plane, "whole") == "a"  # So the refused one's room was given back too.
        assert "999999999" in versions
        scheduler.kill()
