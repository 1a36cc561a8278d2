import pytest

from tests.support.kube import node, pod, pod_spec, thing, workload
from tests.support.simulating import simulate

MEMBER = {"scheduling.x-k8s.io/pod-group": "g"}
PLUGINS, VOLCANO = "scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"


def group(minimum, version=PLUGINS, metadata=None, **spec):
    made = thing("PodGroup", "g", metadata=metadata, spec={"minMember": minimum} | spec)
    return made | {"apiVersion": version}


def members(*cpus):
    return [pod(f"m{number}", MEMBER, cpu=cpu) for number, cpu in enumerate(cpus)]


def test_a_gang_that_does_not_fit_holds_nothing(tmp_path):
    objects = [node("a"), node("b"), group(3), *members(4, 4, 4), pod("after", cpu=4)]
    result = simulate(tmp_path, objects)
    assert result.nodes == [None, None, None, "a"]
    assert {each.message for each in result.placements[:3]} == {
        "3 must start together, but only 2 would fit even on empty nodes"
    }


def test_members_beyond_the_minimum_take_their_own_turn(tmp_path):
    first, second, third = members(1, 1, 1)
    result = simulate(tmp_path, [node("a", 3), group(2), first, pod("other"), third, second])
    assert result.nodes == ["a", "a", "a", None]


def test_the_largest_member_chooses_first(tmp_path):
    nodes = [node("a", 8), node("b", 2)]
    assert simulate(tmp_path, [*nodes, group(2), *members(1, 8)]).nodes == ["b", "a"]


def test_a_member_that_fits_nowhere_is_explained(tmp_path):
    first, _ = simulate(tmp_path, [node("a"), group(2), *members(1, 64)]).placements
    assert (first.node, "too little cpu in total (needs 64" in first.message) == (None, True)


def test_bound_members_count_and_gated_ones_do_not(tmp_path):
    objects = [node("a"), group(2), *members(1)]
    assert simulate(tmp_path, [*objects, pod("x", MEMBER, nodeName="a")]).nodes == ["a"]
    gated = pod("x", MEMBER, schedulingGates=[{"name": "quota"}])
    first, second = simulate(tmp_path, [*objects, gated]).placements
    assert (first.reason, second.reason) == ("gang_not_ready", "gated")
    assert first.message == "its PodGroup g needs 1 more pod that can be placed"


def test_a_topology_key_keeps_a_gang_in_a_domain_that_holds_it(tmp_path):
    nodes = [node("a1", 5, rack="a"), node("b1", 4, rack="b"), node("b2", 4, rack="b")]
    in_rack = group(2, metadata={"annotations": {"muster/topology-key": "rack"}})
    assert simulate(tmp_path, [*nodes, in_rack, *members(4, 4)]).nodes == ["b1", "b2"]


def test_volcano_s_group_has_minimums_for_tasks_and_is_joined_by_a_template(tmp_path):
    def task(name, count):
        made = workload("Job", name, pod_spec(restartPolicy="Never"), parallelism=count)
        annotations = {"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": name}
        made["spec"]["template"]["metadata"]["annotations"] = annotations
        return made

    groups = [group(2, VOLCANO, minTaskMember={"head": 1}), group(99)]
    result = simulate(tmp_path, [node("a", 2), *groups, task("worker", 3), task("head", 1)])
    assert (result.nodes, result.warnings) == (["a", None, None, "a"], [])


def test_the_api_s_own_list_says_whose_groups_it_holds(tmp_path):
    bare = {"metadata": {"name": "g"}, "spec": {"minMember": 2}}
    listed = {"apiVersion": PLUGINS, "kind": "PodGroupList", "items": [bare]}
    assert simulate(tmp_path, [node("a"), listed, *members(4, 4)]).nodes == [None, None]


def test_a_group_that_is_not_given_holds_only_a_dumped_pod(tmp_path):
    result = simulate(tmp_path, [node("a"), *members(1), pod("dumped", MEMBER, {"uid": "1"})])
    assert [each.reason for each in result.placements] == [None, "gang_not_ready"]
    assert "PodGroup is not given" in result.warnings[0]


@pytest.mark.parametrize(
    ("objects", "warning"),
    [
        ([pod("p", metadata={"annotations": {"pod-group-name": "g"}})], "KAI's gangs is not"),
        ([group(1, VOLCANO, networkTopology={}), pod("p")], "networkTopology is not honoured"),
    ],
)
def test_what_is_not_read_of_gangs_is_warned_of(tmp_path, objects, warning):
    result = simulate(tmp_path, [node("a"), *objects])
    assert (result.nodes, warning in result.warnings[0]) == (["a"], True)
