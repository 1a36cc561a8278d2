"""`muster.Client`, and the metrics."""

import pickle
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import muster
from tests.support.cluster import eventually, until_file

SMALL = {"resources": {"cpu": 0.01}}


@pytest.fixture
def client(cluster, monkeypatch):
    monkeypatch.setenv("MUSTER_HOME", str(cluster.home))
    monkeypatch.delenv("MUSTER_ADDRESS", raising=False)
    monkeypatch.delenv("MUSTER_TOKEN", raising=False)
    monkeypatch.chdir(cluster.work)
    return muster.Client()


def test_the_public_names_are_these():
    assert all(getattr(muster, name) for name in muster.__all__)
    methods = [name for name in vars(muster.Client) if not name.startswith("_")]
    assert methods == [
        *("submit", "job", "show", "jobs", "instances", "wait", "wait_any", "logs"),
        *("scale", "update", "stop", "why"),
    ]


def test_a_task_is_submitted_streamed_and_waited_for(client, cluster):
    job = client.submit(
        {"command": f"echo $N; {until_file('go')}; exit 3", "env": {"N": 1.5}} | SMALL
    )
    output = client.logs(job, follow=True)
    assert (next(output).data, job.name[:5]) == (b"1.5\n", "echo-")
    with pytest.raises(muster.TimedOut, match="still running"):
        client.wait(job.name, timeout=0.01)
    (cluster.work / "go").touch()
    assert (list(output), client.wait(job).exit_code) == ([], 3)
    assert client.why(job)[0].node == client.instances(job)[0].node is not None


def test_a_service_is_scaled_and_stopped(client):
    job = {"name": "web", "kind": "service", "command": [Path("/bin/sleep"), 600]}
    assert client.wait(client.submit(job | SMALL)).healthy == 1
    assert client.wait(client.scale("web", 2)).healthy == 2
    assert client.stop("web").state == "stopped"


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda client: client.submit({"command": "x", "cpus": 1}), muster.BadInput),
        (lambda client: client.submit({"command": object()}), muster.BadInput),
        (
            lambda client: client.submit({"command": "x", "workdir": "/no"}, upload=True),
            muster.BadInput,
        ),
        (
            lambda client: client.submit({"command": "x", "resources": {"gpu": 64}}, must_fit=True),
            muster.Refused,
        ),
        (lambda client: client.wait("a/b?c"), muster.NotFound),
        (lambda client: muster.Client("nonsense").job("x"), muster.BadInput),
    ],
)
def test_every_failure_is_of_one_family_and_can_cross_processes(client, call, kind):
    with pytest.raises(kind) as caught:
        call(client)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (isinstance(copy, kind), isinstance(copy, muster.MusterError)) == (True, True)
    assert (copy.reason, str(copy)) == (caught.value.reason, caught.value.message)


def test_metrics_count_what_happened_and_name_no_job_or_node(fresh):
    def scrape():
        text = fresh.api("GET", "/metrics")[1].decode()
        assert "zebra" not in text
        samples = (one for family in text_string_to_metric_families(text) for one in family.samples)
        return {" ".join([one.name, *one.labels.values()]): one.value for one in samples}

    fresh.start_server("--unreachable-after", "5s")
    fresh.start_agent("zebra", "--cpu", "1")
    fresh.detach("zebra", "sleep 600", "--cpu", "0.5", "--count", "5")
    fresh.when("zebra", "running", 2)
    eventually(lambda: scrape()["muster_memory_bytes used"])
    expected = {
        "muster_queue_jobs": 1,
        "muster_queue_instances": 3,
        "muster_placements_total": 2,
        "muster_queue_wait_seconds_count": 2,
        "muster_cpu_threads granted": 1,
        "muster_nodes ready": 1,
        "muster_operations_pending": 0,
    }
    seen = scrape()
    assert {name: seen[name] for name in expected} == expected
    assert (
        min(
            seen[f"muster_{name}"]
            for name in (
                "commit_seconds_sum",
                "placement_seconds_sum",
                "generation",
                "shape_cache_hits_total",
            )
        )
        > 0
    )
    fresh.muster("forget", "--force", "zebra")
    assert scrape()["muster_repairs_total node_forgotten pruned"] == 2
