"""Gangs, pipelines, preemption, quotas, uploads and usage, through the commands."""

import csv
import os
from contextlib import closing

import pytest

from tests.support.cluster import Cluster, eventually, until_file


@pytest.fixture(scope="module")
def pair():
    """Two nodes of one thread. They are not root, and so run any user's jobs."""
    with closing(Cluster(ordinary=True)) as cluster:
        cluster.start_server()
        for name in "ab":
            cluster.start_agent(name, "--cpu", "1", "--scratch", cluster.work)
        yield cluster


def test_a_gang_meets_and_fails_as_one(pair):
    script = (
        "echo $RANK/$WORLD_SIZE $MASTER_ADDR $(cat $MUSTER_HOSTFILE); echo $MASTER_PORT >> ports"
    )
    said = pair.muster("run", "--gang", "--count", "2", "--", "sh", "-c", script).stdout
    assert sorted(said.splitlines()) == [f"[{n}] {n}/2" + " 127.0.0.1" * 3 for n in (0, 1)]
    assert len(set(pair.lines_of("ports", 2))) == 1
    flags = ("--gang", "--count", "2", "--retries", "1", "--name", "doomed")
    script = "[ $RANK = 0 ] && exec sleep 600; exit 3"
    assert (
        "index 1: exited with code 3"
        in pair.muster("run", *flags, "--", "sh", "-c", script, status=3).stderr
    )
    assert [one["attempt_number"] for one in pair.json("ps", "doomed", "--all")][-2:] == [1, 2]
    assert not list(pair.work.glob("muster-*"))


def test_after_and_a_rerun_of_what_failed(pair):
    script = f"{until_file('open')}; echo $MUSTER_INDEX >> ran; [ $MUSTER_INDEX != 1 -o -e mended ]"
    pair.detach("array", script, "--count", "3")
    late = pair.start("run", "--after", "array", "--", "true")
    eventually(lambda: "dependency" in [job["reason"] for job in pair.json("jobs")])
    (pair.work / "open").touch()
    assert b"after array, which failed" in late.communicate()[1]
    assert late.returncode == 125
    (pair.work / "mended").touch()
    assert "for 1 of 3" in pair.muster("rerun", "--failed", "array").stdout
    assert pair.muster("run", "--after", "array", "--", "echo", "next").stdout == "next\n"
    assert sorted(pair.lines_of("ran")) == ["0", "1", "1", "2"]
    assert [one["state"] for one in pair.json("ps", "array")] == ["succeeded"] * 3
    assert "did not run again" in pair.muster("logs", "array", "--index", "0").stderr
    assert "all of array succeeded" in pair.muster("rerun", "--failed", "array", status=1).stderr
    cycle = b"name: a\ncommand: x\nafter: b\n---\nname: b\ncommand: x\nafter: a\n"
    assert "wait for each other" in pair.muster("apply", "-", stdin=cycle, status=2).stderr


def test_a_victim_gets_its_grace_and_runs_again(pair):
    script = f"trap 'echo saved >> log; exit' TERM; echo up >> log; {until_file('done')}"
    pair.detach("low", script, "--cpu", "1", "--count", "2", "--preemptible")
    pair.lines_of("log", 2)
    assert pair.muster("run", "--priority", "1", "--", "cat", "log").stdout == "up\nup\nsaved\n"
    pair.lines_of("log", 4)
    (pair.work / "done").touch()
    pair.muster("wait", "low")


def test_a_quota_is_set_shown_explained_and_removed_and_usage_is_counted(pair):
    ann = {"MUSTER_TOKEN": pair.token("user", "--user", "ann")}
    pair.muster(
        "quota", "set", "ann", "--cpu", "0.5", "--gpu", "0", "--disk", "1M", "--max-priority", "0"
    )
    big = pair.muster("volume", "create", "big", "--size", "2M", env=ann, status=1)
    assert "beyond their quota of 1Mi" in big.stderr
    assert "quota of ann" in pair.muster("run", "--", "true", env=ann, status=1).stderr
    flags = ("-d", "--name", "hers", "--cpu", "0.5", "--count", "2")
    assert (
        "at most 0"
        in pair.muster("run", *flags, "--priority", "1", "--", "x", env=ann, status=1).stderr
    )
    pair.muster("run", *flags, "--", "sh", "-c", until_file("free"), env=ann)
    pair.when("hers", "running")
    said = pair.muster("why", "hers", "-i", "1").stdout
    assert ("beyond their quota of 0.5" in said, "Number 1 in the queue" in said) == (True, True)
    assert "0.5/0.5" in pair.muster("quota", "list", env=ann).stdout
    pair.muster("quota", "remove", "ann", env=ann, status=1)
    pair.muster("quota", "remove", "ann")
    pair.when("hers", "running", 2)
    assert pair.json("usage", "--user", "ann")[0]["cpu_hours"] > 0
    (pair.work / "free").touch()
    pair.muster("wait", "hers")
    text = pair.muster("usage", "--by", "job", "--user", "ann", "--since", "1d", "-o", "csv").stdout
    (row,) = csv.DictReader(text.splitlines())
    assert (row["job"], float(row["cpu_hours"]) > 0, row["gpu_hours"]) == ("hers", True, "0.000000")
    assert pair.json("usage", "--until", "2001-01-01") == []


def test_an_upload_leaves_out_what_git_would_and_is_sent_once(pair):
    (code := pair.work / "code" / "sub").mkdir(parents=True)
    files = {
        ".gitignore": "*.log\r\n",
        "sub/.gitignore": "!keep.log\n",
        "sub/keep.log": "",
        "x.log": "",
    }
    for name, text in (files | {"run": "#!/bin/sh\nfind . -type f | sort\n"}).items():
        (code.parent / name).write_text(text)
    (code.parent / "run").chmod(0o755)
    (code / "large").write_bytes(os.urandom(3 * 2**20))
    first = pair.muster("run", "--upload", "--name", "up", "--", "./run", cwd=code.parent)
    expected = ["./.gitignore", "./run", "./sub/.gitignore", "./sub/keep.log", "./sub/large"]
    assert (first.stdout.split(), "uploaded 6 files, 3Mi" in first.stderr) == (expected, True)
    (code.parent / "run").touch()
    assert "already" in pair.muster("run", "--upload", "--", "true", cwd=code.parent).stderr
    os.truncate(code / "large", 2**31)
    assert (
        "Largest: sub (2Gi)"
        in pair.muster("run", "--upload", "--", "x", cwd=code.parent, status=2).stderr
    )
    pair.muster("rerun", "up")
    pair.muster("wait", "up")
    assert not list(pair.work.glob("muster-*"))
