import json

import pytest
import yaml

from muster.errors import BadInput
from tests.support.kube import node, owned_by, pod, pod_spec, thing, workload
from tests.support.simulating import simulate

VERSIONS = {
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "RayCluster": "ray.io/v1",
    "RayJob": "ray.io/v1",
    "RayService": "ray.io/v1",
    "Job": "batch.volcano.sh/v1alpha1",
}


def custom(kind, metadata=None, status=None, **spec):
    made = thing(kind, "x", metadata=metadata, spec=spec, status=status or {})
    return made | {"apiVersion": VERSIONS.get(kind, "kubeflow.org/v1")}


def pods(cpu=1, **keys):
    return {"template": {"spec": pod_spec(cpu)}} | keys


def job(name, parallelism=1, cpu=1, **keys):
    return {"name": name, "template": {"spec": pods(cpu, parallelism=parallelism)}} | keys


def leaders(metadata=None, replicas=1, **group):
    group = {"workerTemplate": {"spec": pod_spec()}} | group
    return custom("LeaderWorkerSet", metadata, replicas=replicas, leaderWorkerTemplate=group)


def ray(**group):
    return {"headGroupSpec": pods(), "workerGroupSpecs": [pods(groupName="g", **group)]}


@pytest.mark.parametrize("write", [json.dumps, yaml.dump])
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            custom("JobSet", replicatedJobs=[job("a"), job("b", 2, replicas=2)]),
            "x-a-0:0 x-b-0:0 x-b-0:1 x-b-1:0 x-b-1:1",
        ),
        (leaders(), "x:0"),
        (leaders(replicas=2, size=3), "x:0 x-0:1 x-0:2 x:1 x-1:1 x-1:2"),
        (custom("RayCluster", **ray()), "x-head:0"),
        (custom("RayCluster", **ray(minReplicas=1)), "x-head:0 x-g-worker:0"),
        (custom("RayCluster", **ray(replicas=3, suspend=True)), "x-head:0"),
        (
            custom("RayCluster", **ray(replicas=5, maxReplicas=1, numOfHosts=2)),
            "x-head:0 x-g-worker:0 x-g-worker:1",
        ),
        (custom("RayJob", rayClusterSpec=ray(replicas=1)), "x-head:0 x-g-worker:0 x:0"),
        (custom("RayJob", rayClusterSpec=ray(), submissionMode="HTTPMode"), "x-head:0"),
        (custom("RayService", rayClusterConfig=ray(replicas=1)), "x-head:0 x-g-worker:0"),
        (
            custom("PyTorchJob", pytorchReplicaSpecs={"Master": pods(), "Worker": pods()}),
            "x-master:0 x-worker:0",
        ),
        (custom("MPIJob", mpiReplicaSpecs={"Launcher": pods(), "Worker": pods()}), "x-launcher:0"),
        (custom("TFJob", tfReplicaSpecs={"ps": pods(replicas=2)}), "x-ps:0 x-ps:1"),
        (custom("Job", tasks=[pods(replicas=1), pods(name="w", replicas=1)]), "x-default0:0 x-w:0"),
        (
            custom(
                "JAXJob",
                status={"conditions": [{"type": "Succeeded", "status": "True"}]},
                jaxReplicaSpecs={"Worker": pods()},
            ),
            "",
        ),
    ],
)
def test_each_kind_gives_the_pods_that_its_operator_would(tmp_path, write, source, expected):
    result = simulate(tmp_path, write([node("a", 64), source]))
    assert [f"{each.name}:{each.index}" for each in result.placements] == expected.split()
    assert (None in result.nodes, result.warnings) == (False, [])


def test_a_leader_can_differ_from_its_workers(tmp_path):
    source = leaders(size=2, leaderTemplate={"spec": pod_spec(64)})
    assert simulate(tmp_path, [node("a"), source]).nodes == [None, "a"]


@pytest.mark.parametrize(
    "source",
    [
        custom("RayCluster", **ray(), enableInTreeAutoscaling=True),
        custom("RayJob", rayClusterSpec=ray(), submissionMode="SidecarMode"),
    ],
)
def test_a_container_that_kuberay_adds_to_the_head_counts(tmp_path, source):
    assert simulate(tmp_path, [node("a", "1499m"), source]).nodes == [None]
    assert simulate(tmp_path, [node("a", "1500m"), source]).nodes == ["a"]


@pytest.mark.parametrize(
    "source",
    [
        custom(
            "JobSet",
            {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}},
            replicatedJobs=[job("a", 2, replicas=3)],
        ),
        leaders(
            {"annotations": {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}}, 3, size=2
        ),
    ],
)
def test_an_exclusive_topology_gives_each_group_a_domain_to_itself(tmp_path, source):
    nodes = [node(name, 8, rack=name[0]) for name in ("a1", "a2", "b1", "b2")]
    racks = [name and name[0] for name in simulate(tmp_path, [*nodes, source]).nodes]
    assert racks == ["a", "a", "b", "b", None, None]


def test_a_job_that_waits_for_another_to_end_takes_no_room(tmp_path):
    jobs = [
        job("fetch"),
        job("train", dependsOn=[{"name": "fetch", "status": "Complete"}]),
        job("watch", dependsOn=[{"name": "train", "status": "Ready"}]),
        job("serve", dependsOn=[{"name": "fetch", "status": "Ready"}]),
    ]
    result = simulate(tmp_path, [node("a"), custom("JobSet", replicatedJobs=jobs)])
    assert [each.reason for each in result.placements] == [None, "dependency", "dependency", None]


@pytest.mark.parametrize(
    ("source", "placed"),
    [
        (custom("Job", tasks=[pods(replicas=5)]), 0),
        (custom("Job", tasks=[pods(replicas=5)], minAvailable=3), 4),
        (custom("Job", tasks=[pods(replicas=5, minAvailable=3)]), 4),
        (custom("PyTorchJob", pytorchReplicaSpecs={"Worker": pods(replicas=5)}), 4),
        (
            custom(
                "PyTorchJob",
                pytorchReplicaSpecs={"Worker": pods(replicas=5)},
                runPolicy={"schedulingPolicy": {"minAvailable": 5}},
            ),
            0,
        ),
    ],
)
def test_a_job_with_a_minimum_is_a_gang(tmp_path, source, placed):
    assert simulate(tmp_path, [node("a", 4), source]).nodes.count("a") == placed


@pytest.mark.parametrize(
    ("source", "child"),
    [
        (
            custom("JobSet", replicatedJobs=[job("a")]),
            workload("Job", "child", metadata=owned_by("JobSet", "x")),
        ),
        (leaders(), pod("child", {"leaderworkerset.sigs.k8s.io/name": "x"})),
        (custom("RayCluster", **ray()), pod("child", metadata=owned_by("RayCluster", "x"))),
        (
            custom("RayJob", status={"rayClusterName": "x-q7"}, rayClusterSpec=ray()),
            pod("child", metadata=owned_by("RayCluster", "x-q7")),
        ),
        (custom("Job", tasks=[pods(replicas=1)]), pod("child", {"volcano.sh/job-name": "x"})),
    ],
)
def test_children_in_the_input_stand_for_their_parent(tmp_path, source, child):
    result = simulate(tmp_path, [node("a"), source, child])
    assert [each.name for each in result.placements] == ["child"]
    assert "a manifest is left out" in result.warnings[0]
    dumped = source | {"metadata": source["metadata"] | {"uid": "1"}}
    assert simulate(tmp_path, [node("a"), dumped, child]).warnings == []


def test_a_suspended_object_says_why_it_has_no_pods(tmp_path):
    result = simulate(tmp_path, [custom("JobSet", replicatedJobs=[job("a")], suspend=True)])
    assert (result.placements, "suspended" in result.warnings[0]) == ([], True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            custom("JobSet", replicatedJobs=[job("a"), job("b", cpu="lots")]),
            "JobSet x: spec.replicatedJobs[1].template.spec.template.spec.containers[0]",
        ),
        (
            custom("MPIJob", mpiReplicaSpecs={"Worker": pods(replicas=-1)}),
            "MPIJob x: spec.mpiReplicaSpecs.Worker.replicas: expected",
        ),
        (custom("PyTorchJob", replicaSpecs={}), "PyTorchJob x: spec: expected replica specs"),
        (
            custom("RayCluster", **ray(replicas=2**30, numOfHosts=2**30)),
            "RayCluster x: over 2,000,000 instances",
        ),
    ],
)
def test_a_malformed_one_is_refused_with_the_place(tmp_path, source, message):
    with pytest.raises(BadInput) as error:
        simulate(tmp_path, [source])
    assert message in error.value.message
