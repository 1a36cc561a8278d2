import asyncio

import aiohttp
import pytest

from muster.model import protocol
from muster.server import agents, routes
from tests.support.cluster import eventually, until_file

ROUTES = [(r.method, r.path.format(job="x", node="x")) for r in [*routes.routes, *agents.routes]]


@pytest.mark.parametrize("token", ["", "muster_wrong"])
def test_every_route_but_health_needs_a_token(cluster, token):
    answers = {path: cluster.api(method, path, token=token)[0] for method, path in ROUTES}
    assert answers.pop("/v1/health") == 200
    assert set(answers.values()) == {401}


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


def converse(cluster, data, version=protocol.VERSION):
    async def talk():
        token = (cluster.home / "token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}", protocol.VERSION_HEADER: str(version)}
        url = f"http://{cluster.address}{protocol.CONTROL_PATH}"
        async with aiohttp.ClientSession(headers=headers) as session, session.ws_connect(url) as ws:
            await ws.send_bytes(data)
            return [protocol.decode_from_server(frame.data) async for frame in ws]

    return asyncio.run(talk())


def test_an_agent_of_another_protocol_version_is_told_so(cluster):
    (rejection,) = converse(cluster, b"anything", version=protocol.VERSION + 1)
    assert rejection.reason == "wrong_protocol"


def test_a_malformed_message_costs_only_its_sender(cluster):
    assert converse(cluster, b"\xc1 rubbish") == []
    assert cluster.api("GET", "/v1/nodes")[1]["items"][0]["connected"]
