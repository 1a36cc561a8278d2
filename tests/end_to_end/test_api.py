import gzip

import pytest

from tests.support.cluster import eventually, until_file


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("POST", "/v1/jobs", b"{", 400, "not valid JSON"),
        ("POST", "/v1/jobs", b"[" * 100_000, 400, "not valid JSON"),
        ("POST", "/v1/jobs", b'{"job": {"name": "a", "name": "b"}}', 400, "duplicate key 'name'"),
        ("POST", "/v1/jobs", b'{"job": {"\\ud800": 1}}', 400, "unknown key"),
        ("POST", "/v1/jobs", {"job": {"name": "a", "comand": "x"}}, 400, "did you mean 'command'"),
        (
            "POST",
            "/v1/jobs",
            {"job": {"name": "a", "command": "x", "workdir": "b"}},
            400,
            "absolute",
        ),
        ("POST", "/v1/jobs", b" " * 9 * 2**20, 413, "at most 8 MiB"),
        ("POST", "/v1/apply", {"jobs": [{"name": "a", "command": "x"}] * 2}, 400, "two jobs"),
        (
            "POST",
            "/v1/apply",
            {"jobs": [{"name": "a", "command": "x"}, 5]},
            400,
            "jobs[1]: expected",
        ),
        ("POST", "/v1/apply?dry_run", {"jobs": [{"name": "a", "command": "x"}]}, 400, "no query"),
        ("POST", "/v1/jobs/absent/stop", None, 404, "no job 'absent'"),
        ("GET", "/v1/jobs/%ff%00..%2F", None, 404, "no job"),
        ("GET", "/v1/jobs?limit=0", None, 400, "limit: expected a whole number from 1"),
        ("GET", "/v1/instances?after=x", None, 400, "after: expected"),
        ("GET", "/v2/jobs", None, 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_is_told_why_and_changes_nothing(cluster, method, path, body, status, words):
    answered, error = cluster.api(method, path, body)
    assert (answered, words in error["message"]) == (status, True), error
    assert cluster.api("GET", "/v1/jobs/a")[0] == 404


def listed(cluster, path, limit):
    items, after = [], ""
    while after is not None:
        status, page = cluster.api("GET", f"{path}&limit={limit}&after={after}")
        assert status == 200
        items, after = items + page["items"], page["next"]
    return [
        (one.get("job_id") or one.get("id"), one.get("index"), one.get("attempt_id"))
        for one in items
    ]


def test_every_page_size_gives_the_same_list(cluster):
    cluster.muster("run", "--count", "3", "--retries", "1", "false", status=1)
    cluster.detach("never", "true", "--cpu", "9999", "--count", "4")
    script = f"[ $MUSTER_INDEX = 1 ] || {until_file('never')}"
    cluster.detach("half", script, "--count", "7", "--parallel", "3")
    cluster.when("half", "running", 3)
    eventually(lambda: cluster.instances("half")[3]["state"] == "running")
    lengths = {
        "jobs?all": 3,
        "instances?": 10,
        "instances?job=half": 7,
        "attempts?": 10,
        "attempts?job=half": 4,
    }
    for path, length in lengths.items():
        whole = listed(cluster, f"/v1/{path}", 1000)
        assert len(set(whole)) == len(whole) == length, path
        assert [listed(cluster, f"/v1/{path}", limit) for limit in (1, 2, 3)] == [whole] * 3, path


def test_a_million_instances_can_be_submitted_listed_and_stopped(fresh):
    fresh.detach("million", "exec sleep 600", "--count", "1000000", "--parallel", "2")
    fresh.when("million", "running", 2)
    for arguments in (["ps"], ["ps", "million"]):
        assert fresh.muster(*arguments).stdout.splitlines()[-1].split()[1:3] == [
            "2-999999",
            "pending",
        ]
    fresh.muster("stop", "million")
    assert fresh.muster("ps", "million").stdout.splitlines()[-1].split()[1:3] == [
        "2-999999",
        "stopped",
    ]


def test_a_delete_that_is_repeated_leaves_a_later_job_of_that_name_whole(fresh):
    fresh.muster("up")

    def run_and_count():
        fresh.muster("run", "--name", "x", "--count", "1003", "--cpu", "0.05", "true")
        return sum(one["exit_code"] == 0 for one in fresh.json("ps", "x"))

    def delete(key):
        assert fresh.api("DELETE", "/v1/jobs/x", headers={"Idempotency-Key": key})[0] == 200

    run_and_count()
    delete("first")
    assert run_and_count() == 1003
    delete("first")
    assert sum(one["exit_code"] == 0 for one in fresh.json("ps", "x")) == 1003
    delete("second")
    rows = gzip.decompress(fresh.muster("backup", "-", text=False).stdout)
    assert (b"ended_attempts" in rows, b"purging" in rows) == (False, False)
