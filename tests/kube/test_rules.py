"""The rules that the recorded verdicts cover thinly or not at all."""

import pytest

from tests.support.kube import PREFERRED, REQUIRED, node, pod, spread, term, thing
from tests.support.simulating import simulate

WEB = {"app": "web"}
TAINTED = {"taints": [{"key": "t", "effect": "NoSchedule"}]}


@pytest.fixture
def feasible(tmp_path):
    return lambda *objects: simulate(tmp_path, objects, feasible=True).placements[0].feasible


@pytest.fixture
def chosen(tmp_path):
    return lambda *objects: simulate(tmp_path, objects).nodes


def test_too_few_domains_count_as_an_empty_one(feasible):
    cluster = [node("a"), node("b"), pod("x", WEB, nodeName="a"), pod("y", WEB, nodeName="b")]
    for domains, nodes in ((2, ["a", "b"]), (3, [])):
        probe = pod("p", WEB, topologySpreadConstraints=[spread("host", minDomains=domains)])
        assert feasible(*cluster, probe) == nodes


@pytest.mark.parametrize(
    ("other", "policies", "nodes"),
    [
        (node("b", spec=TAINTED, disk="ssd"), {}, []),
        (node("b", spec=TAINTED, disk="ssd"), {"nodeTaintsPolicy": "Honor"}, ["a"]),
        (node("b"), {}, ["a"]),
        (node("b"), {"nodeAffinityPolicy": "Ignore"}, []),
    ],
)
def test_the_spread_policies_say_which_nodes_count(feasible, other, policies, nodes):
    constraints = [spread("host", **policies)]
    probe = pod("p", WEB, nodeSelector={"disk": "ssd"}, topologySpreadConstraints=constraints)
    assert feasible(node("a", disk="ssd"), other, pod("x", WEB, nodeName="a"), probe) == nodes


def test_a_node_without_one_constraint_s_key_is_left_out_of_the_others_counts(feasible):
    probe = pod("p", WEB, topologySpreadConstraints=[spread("host"), spread("zone")])
    assert feasible(node("a", zone="1"), node("b"), pod("x", WEB, nodeName="a"), probe) == ["a"]


def test_a_terminating_pod_holds_its_room_and_repels_but_is_not_counted_in_a_spread(feasible):
    cluster = [node("a"), node("b"), pod("x", WEB, {"deletionTimestamp": "now"}, nodeName="a")]
    apart = {"podAntiAffinity": {REQUIRED: [term("host", app="web")]}}
    assert (
        feasible(*cluster, pod("p", cpu=4)) == feasible(*cluster, pod("p", affinity=apart)) == ["b"]
    )
    assert feasible(*cluster, pod("p", WEB, topologySpreadConstraints=[spread("host")])) == [
        "a",
        "b",
    ]


def test_pod_level_resources_replace_the_containers_sum(feasible):
    cluster = [node("small", 2), node("large", 4)]
    assert feasible(*cluster, pod("p", resources={"requests": {"cpu": 3}})) == ["large"]
    assert feasible(*cluster, pod("p", resources={"limits": {"cpu": 3}})) == ["large", "small"]
    bare = pod("p", containers=[{"name": "c"}], resources={"limits": {"cpu": 3}})
    assert feasible(*cluster, bare) == ["large"]


def test_a_pod_that_is_shrinking_still_holds_its_old_size(feasible):
    status = {"containerStatuses": [{"name": "c", "resources": {"requests": {"cpu": 4}}}]}
    assert feasible(node("a"), node("b"), pod("x", status=status, nodeName="a"), pod("p")) == ["b"]


def test_a_namespace_selector_of_only_not_in_does_not_match_every_namespace(feasible):
    not_red = {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["red"]}]}
    apart = {
        "podAntiAffinity": {REQUIRED: [term("host", app="web") | {"namespaceSelector": not_red}]}
    }
    cluster = [node("a"), node("b"), thing("Namespace", "red", {"team": "red"})]
    load = [pod("x", WEB, {"namespace": "red"}, nodeName="a"), pod("y", WEB, nodeName="b")]
    assert feasible(*cluster, *load, pod("p", affinity=apart)) == ["a"]


def test_a_volume_s_zone_label_holds_a_pod_to_that_zone(feasible):
    zone = "topology.kubernetes.io/zone"
    cluster = [node("a", **{zone: "1"}), node("b", **{zone: "2"}), node("unzoned")]
    cluster += [thing("PersistentVolume", "v", {zone: "2__3"})]
    cluster += [thing("PersistentVolumeClaim", "data", spec={"volumeName": "v"})]
    probe = pod("p", volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}])
    assert feasible(*cluster, probe) == ["b", "unzoned"]


def test_preferred_forms_rank_nodes_and_refuse_none(chosen):
    ssd = {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}
    affinity = {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": ssd}]}}
    pods = [pod(f"p{n}", affinity=affinity) for n in range(3)]
    assert chosen(node("a", 64), node("b", 2, disk="ssd"), *pods) == ["b", "b", "a"]

    shy = {"taints": [{"key": "t", "effect": "PreferNoSchedule"}]}
    assert chosen(node("a", 64, shy), node("b", 1), pod("p"), pod("q")) == ["b", "a"]

    even = [
        pod(f"p{n}", WEB, topologySpreadConstraints=[spread("host", "ScheduleAnyway")])
        for n in range(4)
    ]
    assert chosen(node("a", 64), node("b", 1), *even) == ["a", "b", "a", "a"]


@pytest.mark.parametrize(("kind", "where"), [("podAffinity", "b"), ("podAntiAffinity", "c")])
def test_a_preference_about_other_pods_works_in_both_directions(chosen, kind, where):
    sizes = (4, 64) if kind == "podAffinity" else (64, 4)
    cluster = [node("b", sizes[0]), node("c", sizes[1])]
    preferred = {kind: {PREFERRED: [{"weight": 1, "podAffinityTerm": term("host", app="web")}]}}
    assert chosen(*cluster, pod("x", WEB, nodeName="b"), pod("p", affinity=preferred)) == [where]
    assert chosen(*cluster, pod("x", affinity=preferred, nodeName="b"), pod("p", WEB)) == [where]
