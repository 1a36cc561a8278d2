"""A `--scratch` that is missing or hung costs only the jobs that need it."""

import pytest

from tests.support import disks
from tests.support.cluster import eventually


@pytest.fixture
def node(fresh):
    (fresh.work / "scratch").mkdir()
    (fresh.work / "code").mkdir()
    (fresh.work / "code" / "hello").write_text("hello\n")
    fresh.start_server()
    fresh.start_agent("node", "--scratch", fresh.work / "scratch")
    return fresh


def upload(cluster, *flags):
    words = ("run", "-d", "--name", "up", "--upload", "--cpu", "0.01", *flags, "cat", "hello")
    cluster.muster(*words, cwd=cluster.work / "code")


def problems(cluster):
    return " ".join(cluster.api("GET", "/v1/nodes/node")[1]["problems"])


def test_an_agent_refuses_a_scratch_that_does_not_exist(fresh):
    refused = fresh.muster("agent", "--scratch", "nowhere", status=2)
    assert "--scratch: expected a directory that exists" in refused.stderr


def test_a_scratch_that_goes_missing_is_named_and_the_job_runs_when_it_is_back(node):
    (node.work / "scratch").rmdir()
    upload(node)
    eventually(lambda: "cannot be used: No such file" in problems(node))
    eventually(lambda: "No such file" in node.instances("up")[0]["message"])
    (node.work / "scratch").mkdir()
    node.muster("wait", "up")
    eventually(lambda: not problems(node))


def test_a_hung_scratch_ends_no_lease_and_holds_up_no_other_job(node):
    node.apply({"name": "solo", "kind": "service", "exclusive": True, "command": "exec sleep 600"})
    node.muster("wait", "solo")
    with disks.hung(node.work / "scratch"):
        upload(node, "--count", "40")
        node.when("up", "starting", 40)
        assert node.muster("run", "echo", "meanwhile").stdout == "meanwhile\n"
        eventually(lambda: "does not answer" in problems(node))
        eventually(lambda: "does not answer" in node.instances("up")[0]["message"])
    node.muster("wait", "up")
    assert [one["state"] for one in node.json("ps", "--all", "solo")] == ["running"]
    eventually(lambda: not (problems(node) or list((node.work / "scratch").iterdir())))
