import base64
import contextlib
import hashlib
import json
import os
import shutil
import socket
from http.client import HTTPConnection

import pytest

from tests.support.cluster import eventually, until_file

CAP = 2**20


@pytest.fixture
def capped(fresh):
    fresh.start_server()
    fresh.start_agent("node", "--job-log-cap", "1M")
    return fresh


def log_bytes(cluster):
    return sum(file.stat().st_size for file in cluster.home.glob("agents/*/attempts/*/*/log.*"))


def test_an_attached_run_gets_everything_and_the_node_keeps_the_end(capped):
    data = os.urandom(20 * CAP)
    (capped.work / "data").write_bytes(data)
    run = capped.start("run", "--name", "chatty", "sh", "-c", f"echo; {until_file('go')}; cat data")
    assert run.stdout.readline() == b"\n"
    (capped.work / "go").touch()
    assert hashlib.file_digest(run.stdout, "sha256").digest() == hashlib.sha256(data).digest()
    assert run.wait() == 0
    assert log_bytes(capped) < 1.2 * CAP
    kept = capped.muster("logs", "chatty", text=False)
    assert len(kept.stdout) > CAP / 3
    assert data.endswith(kept.stdout)
    assert b"of output was not kept" in kept.stderr


def test_the_cap_holds_while_the_agent_is_dead(capped):
    capped.detach("chatty", f"{until_file('go')}; head -c 20M /dev/zero; echo > wrote")
    capped.when("chatty", "running")
    capped.kill("agent")
    (capped.work / "go").touch()
    capped.lines_of("wrote")
    eventually(lambda: "ended_at" in next(capped.home.glob("agents/**/status")).read_text())
    assert log_bytes(capped) < 1.2 * CAP
    capped.start_agent()


def test_a_failure_s_last_words_outlive_its_node_and_its_log(capped):
    capped.muster("run", "--name", "failed", "sh", "-c", "echo last words; exit 1", status=1)
    capped.kill("agent")
    away = capped.muster("logs", "failed", status=1).stderr
    assert "node, which is not connected" in away
    assert "last words" in away
    shutil.rmtree(capped.home / "agents" / "node" / "attempts")
    capped.start_agent()
    assert "no longer on node" in capped.muster("logs", "failed", status=1).stderr


def test_index_and_tail_choose_what_is_shown(cluster):
    cluster.muster("run", "--name", "some", "--count", "3", "sh", "-c", "seq $MUSTER_INDEX 4")
    assert cluster.muster("logs", "some", "--index", "2").stdout == "2\n3\n4\n"
    assert cluster.muster("logs", "some", "--tail", "1").stdout == "[0] 4\n[1] 4\n[2] 4\n"
    assert "no index 3" in cluster.muster("logs", "some", "--index", "3", status=1).stderr


def test_a_tail_has_no_more_lines_than_asked_though_the_job_writes_on(cluster):
    cluster.apply({"name": "chatty", "command": "while :; do echo again; done"})
    eventually(lambda: cluster.muster("logs", "chatty", "--tail", "3").stdout.count("\n") >= 3)
    tails = {cluster.muster("logs", "chatty", "--tail", "3").stdout for _ in range(5)}
    cluster.muster("stop", "chatty")
    for tail in tails:  # Its last line may be only partly there.
        assert (len(tail.splitlines()), ("again\n" * 3).startswith(tail)) == (3, True)


def test_following_goes_on_through_a_restart_and_ends_with_the_job(cluster):
    script = f"echo attempt $MUSTER_ATTEMPT; {until_file('crash')}; rm crash"
    cluster.apply({"name": "web", "kind": "service", "command": script})
    logs = cluster.start("logs", "-f", "web")
    assert logs.stdout.readline() == b"attempt 1\n"
    (cluster.work / "crash").touch()
    assert logs.stdout.readline() == b"attempt 2\n"
    cluster.muster("stop", "web")
    assert (logs.stdout.read(), logs.wait()) == (b"", 0)


def test_no_line_of_a_quick_array_is_lost_or_repeated(cluster):
    done = cluster.muster(
        "run", "--count", "300", "--cpu", "0.05", "sh", "-c", "echo $MUSTER_INDEX"
    )
    assert sorted(done.stdout.splitlines()) == sorted(f"[{n}] {n}" for n in range(300))


def test_delete_removes_the_logs(cluster):
    cluster.muster("run", "--name", "secret", "echo", "words")
    (directory,) = cluster.home.glob(
        f"agents/*/attempts/{cluster.instances('secret')[0]['job_id']}"
    )
    cluster.muster("delete", "secret")
    eventually(lambda: not directory.exists())
    cluster.muster("logs", "secret", status=1)


def test_following_a_tail_misses_nothing_across_a_restart_of_the_server(fresh):
    fresh.detach("job", f"seq 5; {until_file('go')}; seq 6 100; echo > late")
    eventually(lambda: fresh.muster("logs", "job").stdout.endswith("5\n"))
    logs = fresh.start("logs", "-f", "-n", "1", "job")
    assert logs.stdout.readline() == b"5\n"
    fresh.kill("server")
    (fresh.work / "go").touch()
    fresh.lines_of("late")
    fresh.muster("up")
    assert list(map(int, logs.stdout)) == list(range(6, 101))


def test_after_an_update_is_undone_logs_shows_the_attempt_that_runs(cluster):
    def version(word, check):
        command, health = f"echo {word}; exec sleep 600", {"command": check}
        cluster.apply({"name": "undone", "kind": "service", "command": command, "health": health})

    version("good", "true")
    cluster.muster("wait", "undone")
    version("bad", "false")
    eventually(lambda: "bad" in cluster.muster("logs", "undone", "--all").stdout)
    version("good", "true")
    cluster.muster("wait", "undone")
    assert cluster.muster("logs", "undone").stdout == "good\n"
    assert "no attempt 7" in cluster.muster("logs", "undone", "--attempt", "7", status=1).stderr


def test_a_follower_gets_every_line_of_more_instances_than_it_has_readers_for(fresh):
    fresh.muster("up")
    os.mkfifo(fresh.work / "gate")
    script = "exec 3< gate; echo first; cat <&3; echo last"
    with open(fresh.work / "gate", "r+b", buffering=0):
        run = fresh.start("run", "--count", "300", "--cpu", "0.001", "sh", "-c", script)
        lines = {run.stdout.readline() for _ in range(300)}
        assert lines == {f"[{index}] first\n".encode() for index in range(300)}
    assert sorted(run.stdout) == sorted(f"[{index}] last\n".encode() for index in range(300))
    assert run.wait() == 0


def test_a_stream_asks_a_node_for_no_more_than_its_budget_at_a_time(cluster):
    cluster.detach(
        "chatty", "head -c 1M /dev/zero; echo >> printed; exec sleep 600", "--count", "20"
    )
    cluster.lines_of("printed", 20)
    token, sizes = (cluster.home / "token").read_text().strip(), []
    with contextlib.closing(HTTPConnection(cluster.address)) as connection:
        headers = {"Authorization": f"Bearer {token}"}
        connection.request("GET", "/v1/jobs/chatty/logs?follow", headers=headers)
        for line in connection.getresponse():
            sizes.append(len(base64.b64decode(json.loads(line.strip() or "{}").get("data", ""))))
            if sum(sizes) == 20 * 2**20:
                break
    assert max(sizes) <= 2**20 // 20
    cluster.muster("delete", "chatty")


def test_a_reader_that_leaves_before_the_answer_is_no_fault_of_the_server(fresh):
    fresh.start_server()
    fresh.detach("waits", "true")
    token, (host, port) = (fresh.home / "token").read_text().strip(), fresh.address.split(":")
    asked = f"GET /v1/jobs/waits/logs HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {token}\r\n\r\n"
    for _ in range(100):
        with socket.create_connection((host, int(port))) as connection:
            connection.sendall(asked.encode())
    eventually(lambda: fresh.api("GET", "/v1/jobs/waits/logs")[0] == 200)
    assert "a request failed" not in (fresh.work / "server.log").read_text()
