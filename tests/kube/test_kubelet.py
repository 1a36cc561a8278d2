"""What is predicted of the kubelet's topology manager."""

import json
from contextlib import closing

import pytest

from muster.kube import numa, objects
from muster.kube.core.fingerprint import fingerprint, hash_of
from muster.scheduler.hardware import kubelet
from tests.support import needs
from tests.support.cluster import Cluster
from tests.support.kube_objects import container, node, pod, topology
from tests.support.kube_world import read


def zones(free, *, gpus=(), **more):
    document = topology("n", free, **more)
    for zone, (has, available) in zip(document["zones"], gpus, strict=False):
        sizes = {"capacity": has, "allocatable": has, "available": available}
        zone["resources"].append({"name": "example.com/gpu"} | sizes)
    return numa.report_of(read(document, objects.Topology)[0]).zones


def pinned(cpu, gpu=0, **more):
    made = container(cpu, pinned=True, **more)
    made["resources"]["limits"] |= {"example.com/gpu": gpu} if gpu else {}
    return made


def asks(*containers, init=(), **spec):
    document = pod("p", containers=containers, initContainers=init, **spec)
    return numa.aligned_of(read(document, objects.Pod)[0].spec)


def outcome(where, wanted):
    found = kubelet.admit(where, wanted)
    return found if isinstance(found, str) else [list(mask) for mask in found.masks]


def test_the_fingerprint_is_the_exporters():
    names = [("ns1", "n1"), ("ns1", "n2"), ("ns2", "n1"), ("ns3", "n1"), ("ns3", "n2")]
    many = json.loads(needs.shared("data/nrt/fingerprint-pods.json").read_text())
    sets = [[("namespace1", "pod1")], names, [(p["namespace"], p["name"]) for p in many], []]
    assert [fingerprint(hash_of(*name) for name in each)[8:] for each in sets] == [
        *("9e0420efb37746c6", "b92008c14168b3a6", "e477a4e3b2fc0ec6", "ef46db3751d8e999")
    ]


def test_only_a_guaranteed_pod_s_whole_cpus_are_aligned_and_anyone_s_devices():
    device = {"name": "x", "resources": {"limits": {"example.com/gpu": 1}}}
    assert asks(container(4)) is None
    assert asks(pinned(4), container(1)) is None
    assert asks(pinned(4), resources={"limits": {"cpu": 4}}) is None
    assert dict(asks(pinned("1500m"), pinned(2)).whole) == {"cpu": 2000, "memory": 2**31}
    assert dict(asks(pinned(4), device).whole) == {"example.com/gpu": 1}


@pytest.mark.parametrize(
    ("where", "wanted", "expected"),
    [
        (zones([3, 8]), asks(pinned(3)), [[0]]),
        (zones([3, 3]), asks(pinned(4)), "not within one NUMA node (needs 4 cpu)"),
        (zones([4, 4]), asks(pinned(3), pinned(3)), "not within one NUMA node"),
        (zones([4, 4], scope="container"), asks(pinned(3), pinned(3)), [[0], [1]]),
        (zones([4, 2], scope="container"), asks(pinned(2), pinned(4)), "not within one"),
        (zones([1, 8], scope="container"), asks(pinned(6), init=[pinned(1)]), "its init container"),
        (zones([1, 8]), asks(pinned(6), init=[pinned(1)]), [[1]]),
        (zones([6, 0], scope="container"), asks(pinned(6), init=[pinned(6)]), [[0], [0]]),
        (
            zones([6, 0]),
            asks(pinned(6), init=[pinned(1, restartPolicy="Always")]),
            "too little cpu",
        ),
        (zones([8, 2], gpus=[(1, 0), (1, 1)]), asks(pinned(4, 1)), "not within one NUMA node"),
        (zones([8, 8]), asks(pinned(4, 1)), [[0]]),
        (zones([8, 8], policy="restricted"), asks(pinned(12)), [[0, 1]]),
        (zones([3, 3], policy="restricted"), asks(pinned(4)), "split over more NUMA nodes"),
        (
            zones([8, 8], policy="restricted", gpus=[(1, 1)] * 2),
            asks(pinned(12, 1)),
            "different numbers",
        ),
        (zones([0, 8, 8, 8], policy="restricted"), asks(pinned(12)), [[1, 2]]),
    ],
)
def test_admission(where, wanted, expected):
    found = outcome(where, wanted)
    assert expected in found if isinstance(expected, str) else found == expected


@pytest.mark.parametrize("policy", ["none", "best-effort"])
def test_other_policies_refuse_nothing(policy):
    assert kubelet.refusal(zones([3, 3], policy=policy), asks(pinned(4))) == ""


def test_only_zones_that_hold_what_is_asked_for_are_searched_whatever_their_ids():
    document = topology("n", [0] * 32 + [8, 8], policy="restricted")
    for number, zone in enumerate(document["zones"]):
        zone["name"] = f"node-{number * 9}"
        zone["resources"] = zone["resources"] if number >= 32 else []
    sparse = numa.report_of(read(document, objects.Topology)[0]).zones
    assert [sparse.ids[zone] for zone in outcome(sparse, asks(pinned(12)))[0]] == [288, 297]


def test_attributes_override_the_older_list_and_a_bad_value_is_ignored():
    document = topology("n", [8], policy="nonsense", scope="container")
    document |= {"topologyPolicies": ["RestrictedPodLevel"]}
    document["metadata"]["annotations"] = {"topology.node.k8s.io/fingerprint": "pfp0v001x"}
    report = numa.report_of(read(document, objects.Topology)[0])
    assert (report.zones.policy, report.zones.pod_scope, report.fingerprint) == (
        "restricted",
        False,
        "pfp0v001x",
    )


def test_scores():
    four = asks(pinned(4, 1))
    tight, roomy = zones([4, 0], gpus=[(4, 4)]), zones([8, 0], gpus=[(2, 2)])
    assert [kubelet.score(view, four, "least-allocated") for view in (tight, roomy)] == [0.375, 0.5]
    assert [kubelet.score(view, four, "most-allocated") for view in (tight, roomy)] == [0.625, 0.5]
    assert [kubelet.score(view, four, "balanced") for view in (tight, roomy)] == [1 - 0.375**2, 1]
    widths = [zones(free, policy="none") for free in ([4, 0], [2, 2], [1, 1])]
    assert [kubelet.score(view, four, "fewest-nodes") for view in widths] == [0.9375, 0.8125, 0]


def test_simulate_reads_topologies_and_plays_the_kubelet():
    documents = [{"apiVersion": "v1", "kind": "Node"} | node("n", cpu=16), topology("n", [8, 8])]
    documents += [
        {"apiVersion": "v1", "kind": "Pod"} | pod(f"p{n}", 5, pinned=True) for n in range(3)
    ]
    with closing(Cluster()) as home:
        done = home.muster("simulate", "-", "-o", "json", stdin=json.dumps(documents).encode())
    placements = json.loads(done.stdout)["placements"]
    assert [placed["numa_nodes"] for placed in placements] == [[0], [1], []]
    assert "not within one NUMA node" in placements[2]["message"]
