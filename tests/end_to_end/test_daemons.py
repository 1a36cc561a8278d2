import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.cluster import eventually, is_alive


def test_down_stops_the_work_and_keeps_the_history(fresh):
    assert "started a local cluster" in fresh.muster("run", "--name", "old", "echo", "kept").stderr
    fresh.detach("long", "exec sleep 600")
    pids = [fresh.when("long", "running")[0]["pid"], fresh.pid_of("server"), fresh.pid_of("agent")]
    fresh.muster("down")
    assert not any(map(is_alive, pids))
    assert "muster up" in fresh.muster("ps", status=1).stderr
    assert "no cluster is running" in fresh.muster("down").stderr
    fresh.muster("up")
    assert [job["state"] for job in fresh.json("jobs")] == ["succeeded", "stopped"]
    assert fresh.muster("logs", "old").stdout == "kept\n"


def test_down_stops_work_whose_daemons_were_killed(fresh):
    fresh.detach("long", "exec sleep 600")
    pid = fresh.when("long", "running")[0]["pid"]
    fresh.kill("agent", "server")
    fresh.muster("down")
    assert not is_alive(pid)


def test_commands_that_race_to_start_a_cluster_share_one(fresh):
    runs = [fresh.start("run", "--cpu", "0.1", "true") for _ in range(4)]
    assert [run.wait() for run in runs] == [0] * 4
    assert sum(b"started a local cluster" in run.stderr.read() for run in runs) == 1


def test_clusters_with_different_homes_do_not_touch_each_other(fresh, cluster):
    for each in (fresh, cluster):
        each.detach("same-name", "exec sleep 600")
    (theirs,) = cluster.when("same-name", "running")
    fresh.muster("down")
    assert is_alive(theirs["pid"])


def test_only_the_owner_can_read_anything_in_the_home(fresh):
    fresh.home.mkdir(0o755)
    fresh.muster("run", "--env", "SECRET=1", "echo", "private", umask=0)
    paths = [path for path in fresh.home.rglob("*") if not path.is_symlink()]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
    token = (fresh.home / "token").read_bytes().strip()
    files = [path for path in fresh.home.rglob("*") if path.is_file()]
    assert [path.name for path in files if token in path.read_bytes()] == ["token"]


def test_state_has_one_daemon(cluster):
    for role in ("server", "agent"):
        assert f"(pid {cluster.pid_of(role)})" in cluster.muster(role, status=1).stderr


def test_a_server_started_by_hand_is_found_and_gets_no_local_agent(fresh):
    fresh.start_server()
    assert "no node has joined" in fresh.muster("run", "true", status=1).stderr
    assert "not started by `muster up`" in fresh.muster("down", status=1).stderr
    fresh.start_agent("big", "--cpu", "64", "--memory", "1T", "--label", "zone=a")
    (node,) = fresh.json("nodes")
    assert (node["total"]["cpu"], node["total"]["memory"], node["labels"]) == (
        64,
        2**40,
        {"zone": "a"},
    )


def test_an_agent_will_not_take_its_state_to_another_cluster(fresh, cluster):
    fresh.muster("up")
    fresh.muster("down")
    flags = ["--join", cluster.address, "--token-file", cluster.home / "token"]
    assert "belongs to another cluster" in fresh.muster("agent", *flags, status=1).stderr


def test_up_moves_when_a_stranger_has_taken_its_port(fresh):
    fresh.muster("up")
    before = fresh.address
    fresh.kill("server")
    with socket.create_server(("127.0.0.1", int(before.split(":")[1]))):
        assert fresh.muster("run", "echo", "moved").stdout == "moved\n"
    assert fresh.address != before


def make_newer(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize("store", ["server/store.db", "agents/*/state.db"])
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (make_newer, "from a newer Muster"),
        (lambda path: path.write_bytes(b"junk" * 999), "is damaged"),
    ],
)
def test_a_store_that_cannot_be_used_is_refused_and_left_untouched(fresh, store, spoil, words):
    fresh.muster("up")
    fresh.muster("down")
    (path,) = fresh.home.glob(store)
    spoil(path)
    before = path.read_bytes()
    assert words in fresh.muster("up", status=1).stderr
    assert (path.read_bytes(), fresh.pid_of("server"), fresh.pid_of("agent")) == (
        before,
        None,
        None,
    )


def test_shell_completion_knows_commands_and_jobs(cluster):
    cluster.muster("run", "--name", "completable", "true")
    for words, expected in (("muster ru", "run"), ("muster logs compl", "completable")):
        asked = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        done = cluster.muster(env=asked | {"_MUSTER_COMPLETE": "bash_complete"})
        assert done.stdout == f"plain,{expected}\n"


def test_up_and_down_leave_alone_a_home_that_serves_other_machines(fresh):
    fresh.muster("up")
    fresh.muster("down")
    (fresh.home / "server" / "address").write_text("10.99.0.1:7420")
    for command in (["up"], ["run", "true"]):
        assert "Start it with `muster server`" in fresh.muster(*command, status=1).stderr
    assert fresh.pid_of("server") is None


def test_down_works_after_the_home_s_own_node_is_forgotten(fresh):
    fresh.detach("long", "exec sleep 600")
    (running,) = fresh.when("long", "running")
    cgroups = Path(f"/proc/{running['pid']}/cgroup").read_text().splitlines()
    fresh.muster("forget", running["node"], "--force")
    eventually(lambda: not fresh.pid_of("agent"))
    fresh.muster("down")
    own = [line.split(":") for line in cgroups if running["attempt_id"] in line]
    assert not any(Path(f"/sys/fs/cgroup/{kind}{path}").exists() for _, kind, path in own)
