"""Today's agent starts in a release's directory, as after an upgrade during a power cut."""

import pytest

from tests.compatibility.recording.scenario import start_alpha
from tests.support.cluster import eventually


@pytest.fixture(scope="module")
def cluster(release):
    with release.opened("sqlite", release.answers["sqlite"]["time"]) as cluster:
        release.unpack("agent.tar.gz", cluster)
        cluster.before = cluster.json("ps", "--node", "alpha")
        cluster.node_before = node_of(cluster)
        start_alpha(cluster)
        try:
            yield cluster
        finally:
            for job in cluster.json("jobs"):
                cluster.api("POST", f"/v1/jobs/{job['id']}/stop")
            eventually(lambda: not node_of(cluster)["attempts"])


def node_of(cluster):
    return cluster.api("GET", "/v1/nodes/alpha")[1]


def test_it_is_the_same_node_with_the_same_providers_and_reservations(cluster):
    def kept(node):
        providers = {one["name"]: (one["total"], one["problem"]) for one in node["providers"]}
        return providers, node["total"], node["reserved"]

    assert cluster.json("roll-call", "alpha")[0]["orphans"] == 0
    assert cluster.node_before["reserved"]
    eventually(lambda: kept(node_of(cluster)) == kept(cluster.node_before))
    kinds = [event["kind"] for event in cluster.json("events", "--node", "alpha")]
    assert kinds.count("node_joined") == 1


@pytest.mark.parametrize(("name", "code"), [("unreported", 0), ("unseen", 7)])
def test_a_result_that_the_server_never_heard_counts(cluster, name, code):
    cluster.muster("wait", name, status=code)
    assert [one["exit_code"] for one in cluster.json("ps", "--all", name)] == [code]
    assert cluster.muster("logs", name).stdout == "before\nafter\n"


def test_what_was_running_is_known_to_be_lost(cluster):
    """An order that the agent could not read would be `vanished`, or else be run again."""
    ran = {one["attempt_id"] for one in cluster.before if one["job"] in ("everything", "web")}

    def reasons():
        attempts = cluster.api("GET", "/v1/attempts")[1]["items"]
        ended = [
            one["reason"] for one in attempts if one["attempt_id"] in ran and one["finished_at"]
        ]
        return len(ended) == len(ran) and ended

    assert eventually(reasons) == ["node_rebooted"] * 2
    cluster.muster("wait", "web")


def test_logs_are_the_same(cluster, release):
    for job, (out, err) in release.answers["logs"].items():
        printed = cluster.muster("logs", "--attempt", "1", job)
        assert (printed.stdout, printed.stderr) == (out, err)


def test_a_volume_has_its_size_owner_and_files(cluster):
    def volumes():
        found = {one["name"]: one for one in cluster.json("volumes")}
        return found["data"]["path"].startswith(str(cluster.work)) and found

    found = eventually(volumes)
    assert {
        name: (one["state"], one["size_bytes"], one["owner"]) for name, one in found.items()
    } == {
        "data": ("ready", 2 * 2**30, "ann"),
        "shard-0": ("ready", 2**30, "ann"),
    }
    read = ["--cpu", "0.1", "--volume", "data", "--", "sh", "-c", "cat $VOLUME_DATA/file"]
    assert cluster.muster("run", *read).stdout == "kept\n"


@pytest.mark.parametrize(
    ("name", "output"),
    [("after-unreported", "at last\n"), ("upload-waits", "from the second upload\n")],
)
def test_queued_work_runs(cluster, name, output):
    cluster.muster("wait", name)
    assert cluster.muster("logs", name).stdout == output
