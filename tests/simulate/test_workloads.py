import pytest

from tests.support.kube import node, owned_by, pod, pod_spec, spread, thing, workload
from tests.support.simulating import simulate

WEB = {"app": "web"}


@pytest.fixture
def made(tmp_path):
    def made(*objects):
        result = simulate(tmp_path, [node("a", 64), node("b", 64), *objects])
        return [(placement.name, placement.index) for placement in result.placements]

    return made


@pytest.mark.parametrize("with_replica_set", [True, False])
def test_a_deployment_s_existing_pods_are_counted_once(made, with_replica_set):
    objects = [
        workload("Deployment", "web", replicas=4),
        pod("bound", WEB, owned_by("ReplicaSet", "web-1"), nodeName="a"),
        pod("waiting", WEB, owned_by("ReplicaSet", "web-1")),
        pod("evicted", WEB, owned_by("ReplicaSet", "web-1"), {"phase": "Failed"}, nodeName="a"),
        pod("a-job-s", WEB, owned_by("Job", "other"), nodeName="a"),
        pod("elsewhere", WEB, {"namespace": "other"}, nodeName="a"),
    ]
    if with_replica_set:
        objects.append(
            workload("ReplicaSet", "web-1", metadata=owned_by("Deployment", "web"), replicas=4)
        )
    assert made(*objects) == [("web", 2), ("web", 3), ("waiting", 0)]


def test_a_replica_set_by_itself_is_expanded_and_adopts_a_bare_pod(made):
    assert made(workload("ReplicaSet", "web", replicas=2), pod("x", WEB, nodeName="a")) == [
        ("web", 1)
    ]


def test_a_stateful_set_fills_its_gaps(made):
    middle = pod("web-1", WEB, owned_by("StatefulSet", "web"), nodeName="a")
    assert made(workload("StatefulSet", "web", replicas=3), middle) == [("web", 0), ("web", 2)]


@pytest.mark.parametrize(
    ("spec", "status", "indexes"),
    [
        ({}, {}, [0]),
        ({"parallelism": 3, "completions": 10}, {}, [0, 1, 2]),
        ({"parallelism": 3, "completions": 10}, {"succeeded": 8}, [8, 9]),
        ({"suspend": True}, {}, []),
        ({"completions": 5}, {"conditions": [{"type": "Failed", "status": "True"}]}, []),
    ],
)
def test_a_job_has_as_many_pods_as_it_runs_at_once(made, spec, status, indexes):
    assert [index for _, index in made(workload("Job", "batch", status=status, **spec))] == indexes


def test_a_daemon_set_has_a_pod_for_each_node_that_suits_it_and_lacks_one(tmp_path):
    tainted = {"taints": [{"key": "t", "effect": "NoSchedule"}]}
    cluster = [
        node("served"),
        node("cordoned", spec={"unschedulable": True}),
        node("t", spec=tainted),
    ]
    existing = pod("x", {"app": "logs"}, owned_by("DaemonSet", "logs"), nodeName="served")
    result = simulate(
        tmp_path, [*cluster, node("tiny", "1m"), existing, workload("DaemonSet", "logs")]
    )
    assert [(placed.node, placed.reason) for placed in result.placements] == [
        ("cordoned", None),
        (None, "never_fits"),
    ]


def test_replicas_with_different_volumes_do_not_share_a_verdict(tmp_path):
    objects = [node("a"), node("b")]
    for index, host in enumerate("bab"):
        terms = [{"matchExpressions": [{"key": "host", "operator": "In", "values": [host]}]}]
        reach = {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
        objects.append(thing("PersistentVolume", f"v{index}", spec=reach))
        objects.append(
            thing("PersistentVolumeClaim", f"data-db-{index}", spec={"volumeName": f"v{index}"})
        )
    claims = [{"metadata": {"name": "data"}}]
    result = simulate(
        tmp_path, [*objects, workload("StatefulSet", "db", replicas=3, volumeClaimTemplates=claims)]
    )
    assert (result.nodes, result.engine.cache.counts.misses) == (["b", "a", "b"], 2)


def test_a_deployment_spreads_and_a_job_packs(tmp_path):
    batch = workload("Job", "batch", pod_spec(restartPolicy="Never"), parallelism=2)
    objects = [node("a", 64), node("b", 8), workload("Deployment", "web", replicas=4), batch]
    assert simulate(tmp_path, objects).nodes == ["a", "b", "a", "b", "b", "b"]


def test_new_replicas_spread_together_with_the_existing_ones_of_their_revision(tmp_path):
    template = pod_spec(
        topologySpreadConstraints=[spread("host", matchLabelKeys=["pod-template-hash"])]
    )
    existing = pod(
        "x", WEB | {"pod-template-hash": "abc"}, owned_by("ReplicaSet", "web-abc"), nodeName="a"
    )
    objects = [
        node("a", 64),
        node("b"),
        existing,
        workload("Deployment", "web", template, replicas=2),
    ]
    assert simulate(tmp_path, objects).nodes == ["b"]


def test_work_goes_by_priority_and_is_reported_in_input_order(tmp_path):
    classes = [
        thing("PriorityClass", "high", value=10),
        thing("PriorityClass", "usual", value=5, globalDefault=True),
    ]
    pods = [
        pod("low", priority=1),
        pod("default"),
        pod("high", priorityClassName="high"),
        pod("late"),
    ]
    result = simulate(tmp_path, [*pods, node("a", 2), *classes])
    assert result.nodes == [None, "a", "a", None]
    assert (
        result.placements[0].message == "1 node with too little cpu free (needs 1, the best has 0)"
    )


def test_a_gated_pod_is_not_placed(tmp_path):
    (gated,) = simulate(
        tmp_path, [node("a"), pod("p", schedulingGates=[{"name": "quota"}])]
    ).placements
    assert (gated.node, gated.reason) == (None, "gated")


def test_a_canary_does_not_adopt_another_deployment_s_pods(made):
    existing = pod("x", WEB, owned_by("ReplicaSet", "web-abc"), nodeName="a")
    assert made(existing, workload("Deployment", "web-canary")) == [("web-canary", 0)]


def test_a_changed_template_and_a_misindented_field_are_warned_of(tmp_path):
    changed = workload("Deployment", "web", pod_spec(cpu=64))
    changed["spec"]["template"]["nodeSelector"] = {"disk": "ssd"}
    result = simulate(tmp_path, [node("a"), pod("x", WEB, nodeName="a"), changed])
    misindented, rollout = result.notes.warnings()
    assert misindented.startswith("spec.template.nodeSelector is not a field")
    assert "rollouts are not simulated" in rollout


def test_pods_and_jobs_share_described_cards_and_numa_nodes(tmp_path):
    resources = {
        "cpu": 16,
        "memory": "64G",
        "gpu": 4,
        "gpu_model": "T4",
        "numa_nodes": 2,
        "threads_per_core": 2,
    }
    two_cards = [{"name": "c", "resources": {"limits": {"nvidia.com/gpu": 2}}}]
    job = {
        "name": "j",
        "command": "x",
        "count": 3,
        "resources": {"cores": 1, "gpu": 1, "gpu_model": "T4"},
    }
    objects = [
        {"kind": "node", "name": "a", "resources": resources},
        pod("x", containers=two_cards, nodeName="a"),
        job,
    ]
    first, second, third = simulate(tmp_path, objects).placements
    assert (first.gpus[0]["index"], first.cpu_ids, second.numa_nodes) == (2, (8, 9), (1,))
    assert third.message == "1 node with too little gpu free (needs 1, the best has 0)"


@pytest.mark.parametrize(
    ("count", "cpu", "reason", "message"),
    [
        (3, 2, None, ""),
        (4, 2, "no_room", "there is room for 3 of the 4 that must start together"),
        (5, 2, "never_fits", "5 must start together, but only 4 would fit even on empty nodes"),
        (2, 5, "never_fits", "2 nodes with too little cpu in total (needs 5, the best has 4)"),
    ],
)
def test_a_gang_is_placed_whole_or_holds_nothing(tmp_path, count, cpu, reason, message):
    def job(name, cpu, **keys):
        return {"name": name, "command": "x", "resources": {"cpu": cpu}, **keys}

    nodes = {"kind": "node", "name": "n", "count": 2, "resources": {"cpu": 4, "memory": "8G"}}
    work = [job("before", 2), job("gang", cpu, gang=True, count=count), job("after", 4)]
    _, *members, after = simulate(tmp_path, [nodes, *work]).placements
    assert {(m.node is None, m.reason, m.message) for m in members} == {
        (bool(reason), reason, message)
    }
    assert (after.node is not None) == bool(reason)


@pytest.mark.parametrize(
    ("first", "second", "problem"),
    [
        ({}, {"apart_from": "db"}, "an instance of job=db already there (see `apart_from`)"),
        (
            {},
            {"apart_from": "db by zone"},
            "an instance of job=db already in the same zone (see `apart_from`)",
        ),
        ({"apart_from": "web"}, {}, "the job db there, whose `apart_from` keeps it away"),
        ({}, {"near": "cache"}, "no instance of job=cache there (see `near`)"),
    ],
)
def test_a_refusal_says_whose_affinity_is_in_the_way(tmp_path, first, second, problem):
    resources = {"cpu": 4, "memory": "8G"}
    only = {"kind": "node", "name": "n", "labels": {"zone": "a"}, "resources": resources}
    db = {"name": "db", "command": "x", "placement": first}
    web = {"name": "web", "command": "x", "placement": second}
    assert simulate(tmp_path, [only, db, web]).placements[1].message == f"1 node with {problem}"
