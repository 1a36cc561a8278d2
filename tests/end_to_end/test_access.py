"""Tokens, roles, TLS and joining, on loopback."""

import asyncio
import os
import pty
import re
import ssl
from contextlib import closing
from http.client import HTTPSConnection

import aiohttp
import pytest
from msgspec import msgpack

from muster.agent.state import AgentState
from muster.model.node import Enforcement, Offer
from muster.model.wire import protocol
from muster.server.main import ROUTES
from muster.server.net import certificates
from tests.support.cluster import Cluster, eventually, is_alive

READERS, USERS, ADMINS = {"viewer", "user", "admin"}, {"user", "admin"}, {"admin"}
PUBLIC = {"GET /v1/health": 200, "GET /": 200, "GET /ui/x": 404, "GET /ui/x/x": 404}
WHO_MAY = {
    **{route: {"none", "wrong", "node", "agent", *READERS} for route in PUBLIC},
    "POST /v1/sessions": set(),  # Only a ticket will do,
    "DELETE /v1/sessions": set(),  # and only a session.
    "GET /v1/agent/control": {"node", "agent", "admin"},
    "GET /v1/agent/logs": {"agent"},
    "GET /v1/agent/uploads/x": {"agent"},
    "GET /v1/agent/secrets/x": {"agent"},
    **dict.fromkeys(
        [
            *("GET /v1/jobs", "GET /v1/jobs/x", "GET /v1/jobs/x/wait", "GET /v1/jobs/x/why"),
            *("GET /v1/jobs/x/endpoints", "GET /v1/instances", "GET /v1/attempts"),
            *("GET /v1/nodes", "GET /v1/nodes/x", "GET /v1/nodes/x/history"),
            *("GET /v1/events", "GET /v1/whoami", "GET /v1/quotas", "GET /v1/usage"),
            *("GET /v1/overview", "GET /v1/queue", "GET /v1/nodes/x/topology", "GET /metrics"),
            *("POST /v1/tickets", "GET /v1/jobs/x/details", "GET /v1/waiting"),
            *("GET /v1/volumes", "GET /v1/operations", "GET /v1/operations/x"),
            *("GET /v1/dashboard/jobs", "GET /v1/dashboard/jobs/x", "GET /v1/dashboard/insight"),
            *("GET /v1/dashboard/jobs/x/indexes", "GET /v1/dashboard/nodes/x"),
            *("GET /v1/summaries", "GET /v1/discovery/prometheus", "GET /v1/discovery/traefik"),
        ],
        READERS,
    ),
    **dict.fromkeys(
        [
            *("POST /v1/jobs", "POST /v1/apply", "GET /v1/jobs/x/logs", "DELETE /v1/jobs/x"),
            *("POST /v1/jobs/x/scale", "POST /v1/jobs/x/stop", "POST /v1/jobs/x/rerun"),
            *("POST /v1/jobs/x/update", "POST /v1/jobs/x/hold", "GET /v1/jobs/x/stream"),
            *("POST /v1/jobs/x/requeue", "POST /v1/jobs/x/restart", "POST /v1/jobs/x/trigger"),
            *("GET /v1/secrets", "PUT /v1/secrets/x", "DELETE /v1/secrets/x"),
            *("POST /v1/volumes", "POST /v1/volumes/x/grow", "DELETE /v1/volumes/x"),
            *("POST /v1/jobs/x/release", "PUT /v1/uploads/x", "PUT /v1/uploads/x/x"),
        ],
        USERS,
    ),
    **dict.fromkeys(
        [
            *("POST /v1/nodes/x/cordon", "POST /v1/nodes/x/uncordon", "POST /v1/nodes/x/drain"),
            *("DELETE /v1/nodes/x", "POST /v1/roll-call"),
            *("POST /v1/nodes/x/reserve", "POST /v1/nodes/x/unreserve", "POST /v1/operations"),
            *("DELETE /v1/operations/x", "GET /v1/backup"),
            *("PUT /v1/quotas/x", "DELETE /v1/quotas/x"),
            *("GET /v1/tokens", "POST /v1/tokens", "DELETE /v1/tokens/x"),
        ],
        ADMINS,
    ),
}


@pytest.fixture
def other():
    """Another home, as on another machine."""
    with closing(Cluster()) as other:
        yield other


def test_every_route_is_tried_with_no_token_and_with_each_role(cluster):
    tokens = {role: cluster.token(role) for role in ("node", "viewer", "user", "admin")}
    (directory,) = (cluster.home / "agents").iterdir()
    tokens |= {"none": "", "wrong": tokens["admin"][:-1], "agent": AgentState(directory).credential}
    admitted = {}
    for route in ROUTES:
        path = re.sub(r"{\w+}", "x", route.path)
        statuses = {who: cluster.api(route.method, path, token=t)[0] for who, t in tokens.items()}
        admitted[f"{route.method} {path}"] = {w for w, s in statuses.items() if s not in (401, 403)}
        assert statuses["none"] == statuses["wrong"] == PUBLIC.get(f"{route.method} {path}", 401)
    assert admitted == WHO_MAY


def test_every_route_that_changes_a_job_refuses_another_user(cluster):
    ann, bob = (cluster.token("user", "--user", name) for name in ("ann", "bob"))
    cluster.muster("run", "-d", "--name", "x", "--cpu", "9999", "true", env={"MUSTER_TOKEN": ann})
    routes = [one for one in ROUTES if one.method != "GET" and "{job}" in one.path]
    assert routes
    for route in routes:
        body = {"scale": {"count": 1}, "update": {"priority": 1}}.get(route.path.split("/")[-1])
        status, answer = cluster.api(route.method, route.path.format(job="x"), body, token=bob)
        assert (status, "belongs to ann" in answer["message"]) == (403, True), route.path
    cluster.muster("delete", "x")


def test_a_user_can_change_and_read_only_their_own_jobs(cluster):
    ann, bob = ({"MUSTER_TOKEN": cluster.token("user", "--user", name)} for name in ("ann", "bob"))
    job = b"{name: hers, kind: service, command: exec sleep 600, env: {SECRET: x}}"
    cluster.muster("apply", "-", stdin=job, env=ann)
    for words in ("stop hers", "logs hers", "delete hers", "scale hers 0", "stop --user ann"):
        refused = cluster.muster(*words.split(), env=bob, status=1)
        assert ("hers belongs to ann" in refused.stderr, refused.stdout) == (True, "")
    assert "role admin" in cluster.muster("cordon", "any", env=ann, status=1).stderr
    cluster.muster("stop", "hers", env=ann)
    plan = cluster.muster("apply", "-", "--dry-run", stdin=job.replace(b"SECRET", b"A"), env=bob)
    assert "SECRET" not in plan.stdout


@pytest.mark.parametrize(("first", "second"), [("ann", "bob"), ("bob", "ann")])
def test_deleting_a_name_that_two_users_have_had_takes_only_the_callers(cluster, first, second):
    tokens = {who: {"MUSTER_TOKEN": cluster.token("user", "--user", who)} for who in ("ann", "bob")}

    def submit(name, *owners):
        for owner in owners:
            cluster.muster("run", "-d", "--name", name, "--cpu", "9999", "true", env=tokens[owner])
            cluster.muster("stop", name, env=tokens[owner])

    def owners(name):
        return [job["owner"] for job in cluster.json("jobs", "--all") if job["name"] == name]

    submit("train", "bob", "ann", "bob")
    submit("other", second)
    refused = cluster.muster("delete", "train", "other", env=tokens[first], status=1)
    assert f"other belongs to {second}" in refused.stderr
    assert len(owners("train")) == 3
    assert cluster.muster("delete", "train", env=tokens[first]).stdout == "train deleted\n"
    assert set(owners("train")) == {second}
    refused = cluster.muster("delete", "train", env=tokens[first], status=1)
    assert f"train belongs to {second}" in refused.stderr
    if second == "bob":  # The name still leads to his latest.
        cluster.muster("logs", "train", env=tokens[second])
    cluster.muster("delete", "train", env=tokens[second])
    assert owners("train") == []
    submit("other", first)
    cluster.muster("delete", "other")  # An admin's takes everyone's.
    assert owners("other") == []


def test_a_token_expires_or_is_revoked_and_is_nowhere_in_the_home(cluster):
    brief, named = (
        cluster.token("viewer", "--expires", "1ms"),
        cluster.token("admin", "--name", "ci"),
    )
    eventually(lambda: cluster.api("GET", "/v1/jobs", token=brief)[0] == 401)
    cluster.muster("run", "-d", "--name", "watched", "--token", named, "sleep", "600")
    follower = cluster.start("logs", "-f", "watched", "--token", named)
    cluster.when("watched", "running")
    assert [one["role"] for one in cluster.json("token", "list") if one["name"] == "ci"] == [
        "admin"
    ]
    cluster.muster("token", "revoke", "ci")
    assert (follower.wait(), b"does not accept this token" in follower.stderr.read()) == (1, True)
    cluster.muster("stop", "watched")
    assert "restart the server" in cluster.muster("token", "revoke", "local", status=1).stderr
    everything = b"".join(p.read_bytes() for p in cluster.home.rglob("*") if p.is_file())
    assert not any(token.split("_")[1].encode() in everything for token in (brief, named))


def test_login_sets_up_a_remote_client(cluster, other):
    address, token = cluster.address, cluster.token("admin")
    assert "no token" in other.muster("jobs", "--address", address, status=1).stderr
    assert "one whole token" in other.muster("login", address, stdin=b"oops", status=1).stderr
    joins = cluster.token("node")
    assert "muster agent" in other.muster("login", address, "--token", joins, status=1).stderr
    assert (
        "with the role admin"
        in other.muster(
            "login", address, stdin=f"{token[:40]}\r\n{token[40:]}\r\n".encode("utf-8-sig")
        ).stderr
    )
    assert other.muster("run", "echo", "far").stdout == "far\n"
    assert [(p.name, p.stat().st_mode & 0o077) for p in other.home.iterdir()] == [("login", 0)]
    other.muster("logout")
    assert "muster login" in other.muster("jobs", status=1).stderr


def test_a_token_is_not_sent_to_the_server_of_another_cluster(cluster, fresh, other):
    fresh.start_server()
    there = {"MUSTER_ADDRESS": fresh.address, "MUSTER_TOKEN": cluster.token("admin")}
    for command in ("jobs", "agent"):
        assert "the token was not sent" in other.muster(command, env=there, status=1).stderr


def test_a_node_needs_its_token_once_and_forgetting_it_is_final(fresh, other):
    fresh.start_server()
    token, home = fresh.token("node"), {"MUSTER_HOME": str(other.home)}
    join = ["--join", f"127.0.0.1:1,{fresh.address}"]
    viewer = ["--token", fresh.token("viewer")]
    assert "cannot join a node" in other.muster("agent", *join, *viewer, status=1).stderr
    agent = fresh.start_agent("far", *join, "--token", token, env=home)
    namesake = fresh.muster("agent", "--name", "far", status=1)
    assert "another agent is running as the node far" in namesake.stderr
    fresh.detach("long", "echo hello; exec sleep 600")
    pid = fresh.when("long", "running")[0]["pid"]

    fresh.muster("token", "revoke", token)
    assert "does not accept" in other.muster("agent", *join, "--token", token, status=1).stderr
    agent.kill()
    eventually(lambda: not fresh.json("nodes")[0]["connected"])
    agent = fresh.start_agent("far", env=home)
    eventually(lambda: fresh.muster("logs", "long").stdout == "hello\n")

    assert "muster drain far" in fresh.muster("forget", "far", status=1).stderr
    fresh.muster("forget", "far", "--force")
    assert (agent.wait(), is_alive(pid), fresh.json("nodes")) == (1, False, [])
    fresh.muster("wait", "long", status=125)
    again = other.muster("agent", "--name", "far", *join, "--token", fresh.token("node"), status=1)
    assert "was forgotten" in again.stderr


def test_a_server_on_a_terminal_shows_a_line_that_joins(fresh, other):
    ours, theirs = pty.openpty()
    fresh.start("server", stderr=theirs)
    with open(ours, "rb", buffering=0) as terminal:
        line = next(line for line in terminal if b"muster agent --join" in line)
        other.start(*line.decode().split()[1:])
        eventually(lambda: fresh.json("nodes"))
    os.close(theirs)


def test_an_operator_s_certificate_is_served_and_tokens_still_work(fresh, other):
    theirs = certificates.make(["localhost"], "", "")
    for name in ("certificate", "key", "authority"):
        (fresh.work / name).write_text(theirs[name])
    wrong = fresh.muster("server", "--tls-cert", "authority", "--tls-key", "key", status=2)
    assert "not a certificate and its key" in wrong.stderr
    fresh.start_server("--tls-cert", "certificate", "--tls-key", "key")
    context = ssl.create_default_context(cadata=theirs["authority"])
    with closing(
        HTTPSConnection("localhost", fresh.address.split(":")[1], context=context)
    ) as https:
        https.request("GET", "/v1/health")
        assert https.getresponse().status == 200
    other.muster("jobs", "--address", fresh.address, "--token", fresh.token("viewer"))


def test_the_authority_in_the_home_satisfies_the_strictest_client(cluster):
    context = ssl.create_default_context(cafile=cluster.home / "server" / "ca.pem")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    with closing(HTTPSConnection(cluster.address, context=context)) as https:
        https.request("GET", "/v1/health")
        assert https.getresponse().status == 200


def converse(cluster, *frames, version=protocol.VERSION):
    """What the server says until it hangs up."""
    headers = {"Authorization": f"Bearer {cluster.token('node')}"}
    headers[protocol.VERSION_HEADER] = str(version)

    async def talk():
        url = f"http://{cluster.address}{protocol.CONTROL_PATH}"
        async with aiohttp.ClientSession(headers=headers) as session, session.ws_connect(url) as ws:
            try:
                for frame in frames:
                    await (ws.send_str if isinstance(frame, str) else ws.send_bytes)(frame)
            except ConnectionError:
                return []
            said = [frame async for frame in ws if frame.type is aiohttp.WSMsgType.BINARY]
            return [protocol.decode_from_server(frame.data) for frame in said]

    return asyncio.run(talk())


def test_an_agent_of_another_protocol_version_is_told_so(cluster):
    (rejection,) = converse(cluster, b"anything", version=protocol.VERSION + 1)
    assert rejection.reason == "wrong_protocol"


def test_a_newer_agent_that_the_server_cannot_read_is_told_what_it_could_not(cluster):
    offer = Offer({"cpu": 0, "memory": 0}, {}, Enforcement("v3", False, False))
    hello = protocol.Hello("newer", "newer" * 20, "0" * 16, None, offer, 0)
    (rejection,) = converse(cluster, protocol.encode(hello))
    assert rejection.reason == "wrong_protocol"
    assert all(words in rejection.message for words in ("v3", "upgrade the server first"))


def reporting(seen):
    return msgpack.encode({"t": "Report", "revision": 1, "changes": {"a" * 16: seen}})


BAD_MESSAGES = {
    "rubbish": b"\xc1 rubbish",
    "text": "hello",
    "oversized": bytes(protocol.MAX_AGENT_MESSAGE_BYTES + 1),
    "nested": b"\x82\xa1t\xa6Report\xa1x" + b"\x91" * 100_000,
    "no-time": reporting({"started_at": float("nan")}),
    "not-final": reporting({"result": {"state": "running"}}),
}


@pytest.mark.parametrize("kind", BAD_MESSAGES)
def test_a_bad_message_costs_its_sender_the_connection_and_nobody_else_anything(cluster, kind):
    before = cluster.json("nodes")
    offer = Offer({"cpu": 0, "memory": 0}, {}, Enforcement("none", False, False))
    hello = protocol.Hello(kind, kind * 20, "0" * 16, None, offer, 0)
    converse(cluster, protocol.encode(hello), BAD_MESSAGES[kind])
    cluster.muster("forget", kind)
    assert cluster.json("nodes") == before  # A lost connection would have moved the generation.
    assert (cluster.home / "server.log").read_text().count("malformed message") >= 1
