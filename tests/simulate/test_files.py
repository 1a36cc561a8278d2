import json

import pytest
import yaml

from muster.errors import BadInput
from tests.support.kube import node, pod, pod_spec, thing
from tests.support.simulating import simulate

NODES = "{kind: node, name: n, count: 2, labels: {zone: a}, resources: {cpu: 4, memory: 8G}}\n---\n"
MANIFEST = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, creationTimestamp: null, annotations: {}}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web, version: 1.10}
    spec:
      hostNetwork: no
      nodeSelector:
      containers:
      - name: web
        image: nginx
        env: [{name: A, value: b}]
        resources:
          limits: {cpu: 2.5, memory: 1e9}
"""


@pytest.mark.parametrize(
    "text",
    [
        NODES + MANIFEST,
        "\ufeff" + (NODES + MANIFEST).replace("\n", "\r\n"),
        f"---\n# rendered to nothing\n---\n{MANIFEST}---\n{NODES}",
        NODES + "apiVersion: v1\nkind: List\nitems:\n- " + MANIFEST.replace("\n", "\n  "),
        NODES + "{name: web, kind: service, command: x, count: 3, resources: {cpu: 2.5}}",
    ],
)
def test_every_form_gives_the_same_placements(tmp_path, text):
    result = simulate(tmp_path, text)
    assert (result.nodes, result.notes.warnings()) == (["n-0", "n-1", None], [])


def test_the_api_s_own_lists_name_the_kind_once(tmp_path):
    bare = {key: value for key, value in node("a").items() if key not in ("kind", "apiVersion")}
    assert simulate(tmp_path, [{"kind": "NodeList", "items": [bare]}, pod("p")]).nodes == ["a"]


def test_nulls_and_numbers_in_json_are_read_as_in_yaml(tmp_path):
    probe = pod("p", nodeSelector={"rack": 7}, affinity=None, tolerations=None)
    assert simulate(tmp_path, [node("a"), node("b", rack="7"), probe]).nodes == ["b"]


def test_other_kinds_are_counted_even_under_a_name_that_we_know(tmp_path):
    namesake = thing("Job", "v") | {"apiVersion": "example.com/v1"}
    objects = [thing("Service", "a"), thing("Service", "b"), namesake]
    for content in (objects, "\n---\n".join(map(json.dumps, objects))):
        assert simulate(tmp_path, content).notes.passed_over == {
            "Service": 2,
            "Job of example.com/v1": 1,
        }


@pytest.mark.parametrize("write", [json.dumps, yaml.dump])
def test_a_kind_that_is_not_read_is_warned_of_if_it_makes_pods(tmp_path, write):
    deep = {"jobTemplate": {"spec": {"template": {"spec": pod_spec()}}}}
    objects = [
        thing("CronJob", "nightly", spec=deep),
        thing("TrainJob", "llm", spec={"runtimeRef": {"name": "torch"}}),
        thing("ControllerRevision", "old", data=deep),
        thing("ConfigMap", "text", data={"pod": json.dumps(pod_spec())}),
        thing("CustomResourceDefinition", "schema", spec={"containers": {"type": "array"}}),
    ]
    assert [said.partition(" (")[0] for said in simulate(tmp_path, write(objects)).warnings] == [
        "CronJob is not a kind that is read, so its pods are left out",
        "TrainJob is not a kind that is read, so its pods are left out",
    ]


@pytest.mark.parametrize("wrap", [str, lambda text: "items:\n- " + text.replace("\n", "\n  ")])
def test_of_a_manifest_s_duplicate_keys_the_last_wins(tmp_path, wrap):
    text = NODES + wrap(MANIFEST.replace("  replicas: 3", "  replicas: 3\n  replicas: 1"))
    result, line = simulate(tmp_path, text), text.partition("replicas: 1")[0].count("\n") + 1
    place = f"{tmp_path / 'input.yaml'}:{line}"
    assert result.nodes == ["n-0"]
    assert result.warnings == [
        f"the key 'replicas' is given twice, and the later one is used ({place})"
    ]


def test_two_manifests_run_together_are_told_apart_from_a_duplicate(tmp_path):
    assert "is a --- missing?" in simulate(tmp_path, MANIFEST + MANIFEST).warnings[0]


@pytest.mark.parametrize(
    "text",
    [
        "{kind: node, name: n, resources: {cpu: 1, cpu: 2}}",
        "- {name: j, command: x, resources: {cpu: 1, cpu: 2}}",
        '[{"name": "j", "command": "x", "resources": {"cpu": 1, "cpu": 2}}]',
    ],
)
def test_jobs_and_node_descriptions_refuse_a_duplicate_key(tmp_path, text):
    with pytest.raises(BadInput, match=r"input\.yaml:1: duplicate key 'cpu', first given on"):
        simulate(tmp_path, text)


@pytest.mark.parametrize(
    ("spec", "warning"),
    [
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims is not honoured"),
        ({"runtimeClassName": "kata"}, "runtimeClassName is not honoured"),
        (
            {"nodeSelecter": {"a": "b"}},
            "spec.nodeSelecter is not a field that is honoured; did you mean 'nodeSelector'?",
        ),
        (
            {"affinity": {"nodeAffinity": {"required": {}}}},
            "spec.affinity.nodeAffinity.required is not",
        ),
        ({"priorityClassName": "gold"}, "the PriorityClass gold is not given"),
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]}, "persistentVolumeClaim"),
        ({"volumes": [{"ephemeral": {}}]}, "volumes.ephemeral is not honoured"),
        ({"nodeName": "absent"}, "a pod on a node that is not given"),
    ],
)
def test_what_is_not_honoured_is_named_once(tmp_path, spec, warning):
    (said,) = simulate(tmp_path, [node("a"), pod("p", **spec), pod("q", **spec)]).notes.warnings()
    assert warning in said
    assert said.endswith(", and 1 more)")


def test_an_object_given_twice_counts_once(tmp_path):
    load = pod("x", cpu=3, nodeName="a")
    result = simulate(tmp_path, [node("a"), load, load, pod("p")])
    assert (result.nodes, len(result.notes.warnings())) == (["a"], 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "replicas: 3",
            "replicas: many",
            "7: Deployment web: spec.replicas: expected 'int', got 'str'",
        ),
        (
            "1e9",
            "1GB",
            "20: Deployment web: spec.template.spec.containers[0].resources.limits.memory: ",
        ),
        ("name: web, ", "", "5: metadata.name: this key is required"),
        ("kind: Deployment\n", "", "3: kind: this key is required"),
        (
            "nodeSelector:",
            "nodeSelector: [a]",
            "14: Deployment web: spec.template.spec.nodeSelector: expected",
        ),
        ("memory: 8G", "memroy: 8G", "1: resources.memroy: unknown key; did you mean 'memory'?"),
        ("count: 2", "count: 999999", "1: node n: over 200,000 nodes in all"),
    ],
)
def test_a_malformed_object_is_named_with_its_file_and_line(tmp_path, old, new, message):
    with pytest.raises(BadInput) as error:
        simulate(tmp_path, (NODES + MANIFEST).replace(old, new))
    assert f"input.yaml:{message}" in error.value.message


@pytest.mark.parametrize(("key", "value"), [("cpu", "lots"), ("priority", "lots")])
def test_so_is_one_in_a_json_dump(tmp_path, key, value):
    dump = {
        "kind": "List",
        "items": [node("a"), pod("fine"), pod("odd", nodeName="a", **{key: value})],
    }
    line = json.dumps(dump, indent=1).partition("lots")[0].count("\n") + 1
    with pytest.raises(BadInput, match=rf"input\.yaml:{line}: Pod odd: spec\.\S*{key}: expected"):
        simulate(tmp_path, dump)
