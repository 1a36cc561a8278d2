"""The native listing that the query commands read."""

import json
from contextlib import closing

import pytest

from tests.support.cluster import Cluster, until_file


@pytest.fixture(scope="module")
def cluster():
    with closing(Cluster()) as cluster:
        cluster.start_server()
        cluster.start_agent("n1", "--cpu", "4", "--label", "rack=a")
        yield cluster


def submit(cluster, name, *, token=None, on_hold=False, **keys):
    job = {"name": name, "command": "true", "workdir": str(cluster.work)} | keys
    status, answer = cluster.api("POST", "/v1/jobs", {"job": job, "on_hold": on_hold}, token)
    assert status == 201, answer
    return answer["number"]


def page(cluster, query, token=None):
    status, answer = cluster.api("GET", f"/v1/summaries?{query}", token=token)
    assert status == 200, answer
    return answer


def listed(cluster, query, token=None, after=""):
    items = []
    while after is not None:
        answer = page(cluster, f"{query}&after={after}", token)
        items, after = items + answer["items"], answer["next"]
    return items


def test_a_summary_has_what_runs_and_spans_of_what_waits(cluster):
    keys = {"count": 1_000_000, "parallel": 1, "time": "5m", "annotations": {"a": "b"}}
    number = submit(cluster, "wide", command=until_file("never"), **keys)
    cluster.muster("stop", "wide", "--index", "5-9")
    assert cluster.when("wide", "running")
    (job,) = listed(cluster, f"numbers={number}&ended&node_label=rack")
    cluster.muster("stop", "wide")

    assert (job["time_seconds"], job["annotations"]) == (300, {"a": "b"})
    assert [(a["position"], a["node"], a["node_label"]) for a in job["attempts"]] == [
        (0, "n1", "a")
    ]
    assert (job["waiting"], job["reason"]) == ([[1, 5], [10, 1_000_000]], "parallel_limit")
    assert job["never_ran"] == [[5, 10]]


def test_nothing_private_is_listed(cluster):
    number = submit(cluster, "private", command="echo $WORD secret; false", env={"WORD": "secret"})
    cluster.muster("wait", "private", status=1)
    (job,) = listed(cluster, f"numbers={number}&ended", cluster.token("viewer"))
    assert job["attempts"][0]["exit_code"] == 1
    assert "secret" not in json.dumps(job)


def test_a_later_number_means_one_instance_of_a_numbered_job(cluster):
    number = submit(cluster, "numbered", on_hold=True, count=3, numbered=True)
    gone = submit(cluster, "gone", on_hold=True)
    cluster.muster("delete", "gone")
    jobs = listed(cluster, f"numbers={number},{number + 2},{gone},{gone + 100}&limit=1")
    assert [(job["name"], job["waiting"]) for job in jobs] == [
        ("numbered", [[0, 3]]),
        ("numbered", [[2, 3]]),
    ]


def test_a_job_that_finishes_between_pages_is_not_missed(cluster):
    ann = cluster.token("user", "--user", "ann")
    for name in "abc":
        submit(cluster, name, token=ann, on_hold=True)
    first = page(cluster, "mine&finished_since=0&limit=1", ann)
    cluster.muster("stop", "ann/b")
    rest = listed(cluster, "mine&finished_since=0&limit=1", ann, first["next"])

    assert [job["name"] for job in first["items"] + rest] == ["a", "c", "b"]
    assert [job["name"] for job in listed(cluster, "user=ann")] == ["a", "c"]
    assert [job["name"] for job in listed(cluster, "user=ann&finished_since=99999999999")] == [
        "a",
        "c",
    ]


def test_a_large_job_comes_in_parts_that_cover_it_once(cluster):
    number = submit(cluster, "large", on_hold=True, count=450)
    cluster.muster("stop", "large", "--index", "1-198,202-448")
    cluster.muster("release", "large")
    cluster.muster("wait", "large", status=None)
    parts = listed(cluster, f"numbers={number}&ended&limit=1")

    assert [part["positions"] for part in parts] == [[0, 200], [200, 400], [400, 450]]
    ran = [attempt["position"] for part in parts for attempt in part["attempts"]]
    assert ran == [0, 199, 200, 201, 449]
    never = [span for part in parts for span in part["never_ran"]]
    assert never == [[1, 199], [202, 400], [400, 449]]


@pytest.mark.parametrize("query", ["after=nonsense", "numbers=1,x", "finished_since=-1"])
def test_a_bad_query_is_refused(cluster, query):
    status, answer = cluster.api("GET", f"/v1/summaries?{query}")
    assert status == 400
    assert query.partition("=")[0] in answer["message"]
