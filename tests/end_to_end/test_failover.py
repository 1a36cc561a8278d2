"""Several servers on one PostgreSQL."""

import signal
from http.client import HTTPConnection

import pytest

from muster.model.api.access import TOKENS
from tests.support.cluster import eventually, is_alive, until_file
from tests.support.failover import FAULTS, Pair
from tests.support.postgres import PASSWORD


@pytest.fixture
def pair(postgres):
    with Pair(postgres) as pair:
        yield pair


def test_no_acknowledged_job_is_lost_and_none_runs_twice(pair):
    _, acknowledged = pair.weather(FAULTS * 2)
    assert acknowledged >= 30
    assert not any(PASSWORD in (one.work / "server.log").read_text() for one in pair.servers)


def test_a_standby_sends_clients_and_agents_on_and_has_its_own_token(pair):
    leader = pair.leader
    standby = pair.other(leader)
    connection = HTTPConnection(standby.address)
    connection.request("GET", "/v1/jobs?all")
    response = connection.getresponse()
    assert response.status == 307
    assert response.headers["Location"] == f"http://{leader.address}/v1/jobs?all"
    connection.close()
    standby.start("agent", "--name", "beside", "--log-file", standby.work / "agent.log")
    eventually(lambda: len(standby.json("nodes")) == 2)
    assert standby.muster("run", "--nodes", "node=beside", "--", "echo", "hi").stdout == "hi\n"
    assert (leader.home / "token").read_text() != (standby.home / "token").read_text()
    del pair.node.env["MUSTER_ADDRESS"]
    pair.node.muster("login", f"{leader.address}, {standby.address}")
    del pair.node.env["MUSTER_TOKEN"]
    pair.processes[leader].kill()
    assert len(pair.node.json("jobs")) == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_an_attached_run_and_an_exclusive_service_ride_through(pair, number):
    node = pair.node
    node.apply({"name": "solo", "kind": "service", "exclusive": True, "command": "sleep 600"})
    node.muster("wait", "solo")
    (before,) = node.json("ps", "solo")
    run = node.start("run", "--", "sh", "-c", f"echo one; {until_file('go')}; echo two; exit 7")
    assert run.stdout.readline() == b"one\n"
    leader = pair.leader
    pair.processes[leader].send_signal(number)
    (node.work / "go").touch()
    assert (run.communicate(timeout=60)[0], run.returncode) == (b"two\n", 7)
    pair.processes[leader].send_signal(signal.SIGCONT)
    eventually(lambda: pair.role_of(leader) != "leader")
    assert node.json("ps", "solo") == [before]


def test_a_request_that_is_repeated_after_a_failover_takes_effect_once(pair):
    def ask(server, path, body):
        return server.api("POST", path, body, pair.token, {"Idempotency-Key": path})

    first, job = pair.leader, {"job": {"name": "once", "command": "true"}}
    answer = ask(first, "/v1/jobs", job)
    made = ask(first, "/v1/tokens", {"role": "viewer"})[1]
    pair.node.muster("wait", "once")
    pair.processes[first].kill()
    second = pair.leader
    assert (ask(second, "/v1/jobs", job), len(pair.jobs())) == (answer, 1)
    assert ask(second, "/v1/jobs", job | {"must_fit": True})[1]["reason"] == "key_in_use"
    assert f"revoke {made['id']}" in ask(second, "/v1/tokens", {"role": "viewer"})[1]["message"]
    assert [token.role for token in pair.client.call(TOKENS)].count("viewer") == 1


@pytest.mark.parametrize("how", ["stopped", "frozen"])
def test_without_the_database_work_goes_on_and_writes_fail_clearly(pair, postgres, how):
    node = pair.node
    node.detach("long", "sleep 600")
    pid = eventually(lambda: node.json("ps", "long")[0]["pid"])
    postgres.stop() if how == "stopped" else postgres.signal(signal.SIGSTOP)
    try:
        eventually(lambda: {pair.role_of(one) for one in pair.servers} == {"standby"})
        said = node.muster("run", "-d", "--name", "refused", "--", "true", status=1).stderr
        eventually(lambda: pair.servers[0].api("GET", "/v1/health")[0] == 503)
    finally:
        postgres.start() if how == "stopped" else postgres.signal(signal.SIGCONT)
    assert "PostgreSQL" in said
    assert "Work goes on" in said
    eventually(pair.is_whole)
    assert is_alive(pid)
    assert [(one["job"], one["pid"]) for one in node.json("ps")] == [("long", pid)]


def test_a_revoked_token_of_a_standby_stays_revoked_when_it_leads(pair):
    leader = pair.leader
    standby = pair.other(leader)
    secret = (standby.home / "token").read_text().strip()
    pair.node.muster("token", "revoke", secret)
    pair.processes[leader].kill()
    eventually(lambda: standby.api("GET", "/v1/jobs")[0] == 200)
    assert standby.api("GET", "/v1/jobs", token=secret)[0] == 401
