"""Differences between the record and a real node, with every setting at its default."""

import re
import shutil
import sqlite3
from contextlib import closing

import psutil

from tests.support.cluster import eventually, is_alive, until_file


def test_an_agent_that_is_away_for_45_s_loses_no_exit_code_and_reruns_no_task(fresh):
    fresh.detach("task", f"echo $$ >> ran; {until_file('go')}; exit $MUSTER_INDEX", "--count", "3")
    fresh.lines_of("ran", 3)
    fresh.kill("agent")
    (fresh.work / "go").touch()
    eventually(lambda: fresh.instances("task")[0]["state"] == "unreachable")

    def silent_s():
        return int(re.search("[0-9]+", fresh.api("GET", "/v1/nodes")[1]["items"][0]["message"])[0])

    eventually(lambda: silent_s() >= 45)
    fresh.muster("up")
    fresh.muster("wait", "task", status=1)
    assert [one["exit_code"] for one in fresh.instances("task")] == [0, 1, 2]
    assert len(fresh.lines_of("ran")) == 3


def test_a_record_with_nothing_behind_it_is_pruned(fresh):
    fresh.detach("task", "exec sleep 600")
    fresh.apply({"name": "web", "kind": "service", "command": "exec sleep 600"})
    processes = [psutil.Process(fresh.when(job, "running")[0]["pid"]) for job in ("task", "web")]
    fresh.kill("agent")
    for process in processes:
        process.kill()
    eventually(lambda: not any(is_alive(process.pid) for process in processes))
    with closing(sqlite3.connect(*fresh.home.glob("agents/*/state.db"))) as db, db:
        db.execute("DELETE FROM records WHERE tbl = 'accepted'")
    shutil.rmtree(*fresh.home.glob("agents/*/keepers"))
    follower = fresh.start("events", "-f", "-n", "1", "-o", "json")
    assert b"node_joined" in follower.stdout.readline()
    fresh.muster("up")
    fresh.muster("wait", "task", status=125)
    fresh.muster("wait", "web")
    assert b'"kind":"pruned"' in follower.stdout.readline()
    assert [(e["kind"], e["cause"]) for e in fresh.json("events", "--job", "web")] == [
        ("pruned", "vanished")
    ]
    assert [(roll["answered"], roll["attempts"]) for roll in fresh.json("roll-call")] == [(True, 1)]


def test_work_that_a_store_from_before_does_not_know_is_an_orphan(fresh):
    fresh.muster("up")
    fresh.muster("down")
    shutil.copytree(fresh.home / "server", fresh.work / "copy")
    fresh.detach("later", "exec sleep 600", "--cpu", "0.5")
    pid = fresh.when("later", "running")[0]["pid"]
    fresh.kill("server")
    shutil.rmtree(fresh.home / "server")
    shutil.copytree(fresh.work / "copy", fresh.home / "server")
    fresh.muster("up")
    (orphan,) = eventually(lambda: fresh.json("ps"))
    (node,) = fresh.json("nodes")
    assert (orphan["job"], orphan["pid"], orphan["reason"]) == ("later", pid, "orphan")
    assert (node["orphans"], node["total"]["cpu"] - node["free"]["cpu"]) == (1, 0.5)
    assert (fresh.json("roll-call", node["name"])[0]["orphans"], is_alive(pid)) == (1, True)
    fresh.muster("roll-call", "--stop-orphans")
    eventually(lambda: not fresh.json("ps"))
    assert not is_alive(pid)
