"""Work outlives the daemons."""

import contextlib
import itertools
import os
import signal
import sqlite3
import subprocess
import threading
from http.client import HTTPException

import psutil
import pytest

from tests.support.cluster import eventually, is_alive, until_file


@pytest.mark.parametrize("victims", [["agent"], ["server"], ["agent", "server"]], ids="+".join)
def test_kill_9_loses_nothing_and_runs_nothing_twice(anyones_cluster, victims):
    cluster, tag = anyones_cluster, "-".join(victims)
    cluster.apply({"name": tag, "kind": "service", "command": "exec sleep 600", "count": 2})
    cluster.muster("wait", tag)
    service = cluster.instances(tag)
    script = f"echo $$ >> runs-{tag}; echo before; {until_file(f'go-{tag}')}; seq 50000; exit 7"
    run = cluster.start("run", "--name", "task", "--cpu", "0.1", "--", "sh", "-c", script)
    assert os.read(run.stdout.fileno(), 7) == b"before\n"

    cluster.kill(*victims)
    (cluster.work / f"go-{tag}").touch()
    (pid,) = map(int, cluster.lines_of(f"runs-{tag}"))
    eventually(lambda: not is_alive(pid))
    cluster.muster("up")

    numbers = "".join(f"{n + 1}\n" for n in range(50_000))
    assert (run.stdout.read().decode(), run.wait()) == (numbers, 7)
    assert cluster.muster("logs", "task").stdout == "before\n" + numbers
    assert len(cluster.lines_of(f"runs-{tag}")) == 1
    assert cluster.instances(tag) == service
    cluster.muster("stop", tag)
    assert not any(is_alive(one["pid"]) for one in service)


def test_a_time_limit_holds_while_the_agent_is_dead(fresh):
    fresh.detach("limited", "echo $$ > pid; exec sleep 600", "--time", "2s")
    (pid,) = map(int, fresh.lines_of("pid"))
    fresh.kill("agent", "server")
    eventually(lambda: not is_alive(pid))
    fresh.muster("up")
    fresh.muster("wait", "limited", status=124)


def test_kills_in_a_burst_lose_no_acknowledged_job_and_repeat_none(fresh):
    fresh.muster("up")
    acknowledged, enough = [], threading.Event()

    def submit():
        for number in itertools.takewhile(lambda _: not enough.wait(0.01), itertools.count()):
            job = {"name": f"j{number}", "command": f"echo {number} >> {fresh.work}/ran"}
            with contextlib.suppress(OSError, HTTPException):
                if (
                    fresh.api("POST", "/v1/jobs", {"job": job | {"resources": {"cpu": 0.1}}})[0]
                    == 201
                ):
                    acknowledged.append(number)

    submitter = threading.Thread(target=submit)
    submitter.start()
    try:
        for victims in (["server"], ["agent"], ["agent", "server"], ["agent"], ["server"]):
            goal = len(acknowledged) + 25
            eventually(lambda goal=goal: len(acknowledged) >= goal)
            fresh.kill(*victims)
            fresh.muster("up")
    finally:
        enough.set()
        submitter.join()
    eventually(lambda: not fresh.json("ps"))
    assert {job["state"] for job in fresh.json("jobs")} == {"succeeded"}
    ran = list(map(int, fresh.lines_of("ran")))
    assert len(ran) == len(set(ran))
    assert set(acknowledged) <= set(ran)


def test_after_a_reboot_a_task_is_lost_and_no_stranger_is_signalled(fresh):
    fresh.detach("task", "exec sleep 600")
    process = psutil.Process(fresh.when("task", "running")[0]["pid"])
    keeper = process.parent()
    fresh.kill("agent")
    keeper.kill()
    process.kill()
    (state,) = fresh.home.glob("agents/*/state.db")
    with contextlib.closing(sqlite3.connect(state)) as db, db:
        db.execute(
            "UPDATE records "
            "SET body = CAST(json_set(CAST(body AS TEXT), '$.boot_id', 'another') AS BLOB) "
            "WHERE tbl = 'accepted'"
        )
    with subprocess.Popen(["sleep", "600"]) as stranger:
        (status,) = fresh.home.glob("agents/*/attempts/*/*/status")
        status.write_text(status.read_text().replace(f"pid {process.pid}", f"pid {stranger.pid}"))
        fresh.muster("up")
        fresh.muster("wait", "task", status=125)
        assert stranger.poll() is None
        stranger.kill()
    assert fresh.instances("task")[0]["reason"] == "node_rebooted"


def test_sigterm_to_an_agent_leaves_its_work_to_the_next(fresh):
    fresh.start_server()
    agent = fresh.start_agent()
    fresh.detach("long", f"{until_file('go')}; exit 5")
    fresh.when("long", "running")
    agent.send_signal(signal.SIGTERM)
    assert agent.communicate() == (b"", b"")  # No keeper holds its output open.
    assert agent.returncode == 0
    fresh.start_agent()
    (fresh.work / "go").touch()
    fresh.muster("wait", "long", status=5)
