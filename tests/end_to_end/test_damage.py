"""Files are damaged or removed under running work, and the record stays true."""

import os
import shutil

import pytest

from tests.support import needs
from tests.support.cluster import eventually, is_alive, until_file


@pytest.fixture
def node(fresh):
    fresh.server, fresh.agent = fresh.start_server(), fresh.start_agent()
    fresh.state = fresh.home / "agents" / "node"
    return fresh


def zero_the_end(path, size):
    with open(path, "r+b") as file:
        file.seek(-size, os.SEEK_END)
        file.write(bytes(size))


def run_long(cluster, name, *flags):
    script = f"echo >> {name}.runs; {until_file(f'{name}.go')}; echo late"
    cluster.detach(name, script, *flags)
    return cluster.when(name, "running")[0]


def restart_agent(cluster):
    cluster.start_agent()
    cluster.muster("roll-call")


def test_work_that_the_agent_s_store_has_lost_is_found_by_its_keeper(node):
    before = run_long(node, "long", "--retries", "1")
    node.kill("agent")
    zero_the_end(node.state / "state.db-wal", 4096)
    restart_agent(node)
    assert "found work that was not stored" in (node.work / "agent-node.log").read_text()
    assert node.instances("long") == [before]
    node.muster("stop", "long")
    assert (is_alive(before["pid"]), node.lines_of("long.runs")) == (False, [""])


@pytest.mark.parametrize("removed", [["keepers"], ["keepers", "attempts"]], ids="+".join)
def test_work_that_has_only_its_cgroup_left_is_not_missed(node, removed):
    needs.root("make cgroups")
    before = run_long(node, "long")
    node.kill("agent")
    zero_the_end(node.state / "state.db-wal", 4096)
    for name in removed:
        shutil.rmtree(node.state / name)
    restart_agent(node)
    (after,) = node.when("long", "lost" if "attempts" in removed else "running")
    assert is_alive(before["pid"]) == (after["state"] == "running")
    node.muster("stop", "long")
    assert not is_alive(before["pid"])


@pytest.mark.parametrize("agent_restarts", [False, True])
def test_removing_the_logs_costs_only_the_logs(node, agent_restarts):
    stopped, _ = run_long(node, "stopped"), run_long(node, "finishing")
    for directory in (node.state / "attempts").iterdir():
        shutil.rmtree(directory)
    if agent_restarts:
        node.kill("agent")
        restart_agent(node)
    node.muster("stop", "stopped")
    assert (node.instances("stopped")[0]["state"], is_alive(stopped["pid"])) == ("stopped", False)
    (node.work / "finishing.go").touch()
    node.muster("wait", "finishing")
    assert node.muster("logs", "finishing").stdout == "late\n"
    eventually(lambda: not list((node.state / "keepers").iterdir()))


def test_a_job_whose_keeper_s_files_are_all_gone_can_still_be_stopped(node):
    before = run_long(node, "long")
    for name in ("attempts", "keepers"):
        shutil.rmtree(node.state / name)
    node.muster("stop", "long")
    assert (node.instances("long")[0]["state"], is_alive(before["pid"])) == ("lost", False)


def test_a_server_s_store_that_has_lost_its_last_commits_is_found_out(node):
    node.muster("cordon", "node")
    node.detach("stopped", "echo >> ran")
    node.kill("agent")
    node.muster("uncordon", "node")
    log = node.home / "server" / "store.db-wal"
    before = log.stat().st_size
    node.muster("stop", "stopped")
    node.detach("gone", "true")
    node.kill("server")
    with open(log, "r+b") as file:
        file.seek(before)
        file.write(bytes(8192))
    node.start_server()
    assert [(job["name"], job["reason"]) for job in node.json("jobs")] == [("stopped", "held")]
    restart_agent(node)
    (event,) = [one for one in node.json("events") if one["kind"] == "record_rolled_back"]
    assert "the store has lost its last" in event["message"]
    assert "rolled back" in (node.work / "server.log").read_text()
    assert not (node.work / "ran").exists()

    node.kill("server")
    node.start_server()
    assert [one["kind"] for one in node.json("events")].count("record_rolled_back") == 1


def test_after_the_host_is_renamed_the_agent_is_the_same_node_with_the_same_work(fresh):
    needs.root("give an agent another host name")
    fresh.start_server()

    def start_agent_on(host):
        rename = [needs.program("unshare"), "--uts", "sh", "-c", f'hostname {host}; exec "$@"', "-"]
        plain, fresh.command = fresh.command, rename + fresh.command
        agent = fresh.start("agent", "--log-file", fresh.work / "agent.log")
        fresh.command = plain
        return agent

    start_agent_on("before")
    first = run_long(fresh, "long")
    assert "already running" in start_agent_on("after").communicate()[1].decode()
    for host in ("after", "later-still"):
        fresh.kill("agent")
        eventually(lambda: not fresh.json("nodes")[0]["connected"])
        start_agent_on(host)
        eventually(lambda: fresh.json("nodes")[0]["connected"])
        assert [node["name"] for node in fresh.json("nodes")] == ["before"]
        assert fresh.instances("long")[0]["pid"] == first["pid"]
    (fresh.work / "long.go").touch()
    fresh.muster("wait", "long")


def test_a_damaged_count_of_commits_proves_nothing(fresh):
    fresh.muster("run", "true")
    fresh.kill("server")
    (fresh.home / "server" / "store.db.commits").write_bytes(b"\xff" * 12)
    fresh.muster("run", "true")
    assert "record_rolled_back" not in fresh.muster("events").stdout
