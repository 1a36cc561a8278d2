"""Finding, reading and changing jobs: `show`, filters, `queue`, `update`, `hold` and `stop`."""

import sys

import pytest

import muster
from tests.support.cluster import eventually, until_file

SLEEP = "exec sleep 600"
MIB = 2**20


def as_user(cluster, user):
    return {"env": {"MUSTER_TOKEN": cluster.token("user", "--user", user)}}


def test_use_is_shown_while_it_runs_and_afterwards(anyones_cluster):
    cluster = anyones_cluster
    program = (
        "import os, time\nheld = bytearray(b'x') * 100 * 2**20\n"
        "while time.process_time() < 1: pass\nwhile not os.path.exists('enough'): time.sleep(0.1)"
    )
    cluster.muster("run", "-d", "--name", "busy", "--memory", "1G", sys.executable, "-c", program)
    eventually(lambda: (cluster.json("show", "busy")["used"]["cpu_seconds"] or 0) > 0.9)
    assert 100 * MIB < cluster.json("show", "busy")["used"]["memory_bytes"] < 150 * MIB
    (cluster.work / "enough").touch()
    cluster.muster("wait", "busy")
    cluster.kill("server")
    cluster.muster("up")
    shown = cluster.json("show", "busy")
    used, granted = shown["used"], shown["granted"]
    assert (1 <= used["cpu_seconds"] < 2, used["memory_bytes"]) == (True, None)
    assert (granted["cpu"], granted["memory_bytes"]) == (1, 1024 * MIB)
    assert 90 * MIB < used["peak_memory_bytes"] < 150 * MIB
    assert " of 1 CPU" in cluster.muster("show", "busy").stdout
    (row,) = [row for row in cluster.json("usage", "--by", "job") if row["job"] == "busy"]
    assert row["used_cpu_hours"] == pytest.approx(used["cpu_seconds"] / 3600, abs=1e-5)


def test_yaml_is_a_file_that_gives_the_same_job(cluster):
    (cluster.work / "job.sh").write_text("#!/bin/sh\n\techo 'a: b' é \n\n# end\n")
    (cluster.work / "items").write_text("no\n007\n~\nnull\n1e3\n \x1b[0m\n")
    flags = ("--script", "job.sh", "--each", "items", "--cpu", "0.05", "--time", "90m")
    cluster.muster("run", "--name", "odd", *flags, "-e", "A=", "-e", "B=true", "--", "", "1.50")
    spec, text = (
        cluster.json("show", "odd")["spec"],
        cluster.muster("show", "odd", "-o", "yaml").stdout,
    )
    assert cluster.json("apply", "-", stdin=text.encode(), cwd="/")[0]["action"] == "unchanged"
    cluster.muster("apply", "-", stdin=text.replace("name: odd", "name: twin").encode())
    assert cluster.json("show", "twin")["spec"] == spec | {"name": "twin"}
    assert "\x1b" not in cluster.muster("show", "odd").stdout


def test_what_a_job_runs_is_for_its_owner_and_admins(cluster):
    ann, bob = as_user(cluster, "ann"), as_user(cluster, "bob")
    job = b"{name: private, script: 'hush', each: [hush], command: [hush], env: {A: hush}}"
    cluster.muster("apply", "-", stdin=job.replace(b"'hush'", b'"hush\\n"'), **ann)
    cluster.muster("wait", "private", status=None, **ann)
    for output in ("table", "json", "yaml"):
        seen = [
            cluster.muster("show", "private", "-o", output, status=None, **who)
            for who in (ann, {}, bob)
        ]
        times = 4 if output == "yaml" else 5  # The attempt repeats its item.
        assert [(one.stdout + one.stderr).count("hush") for one in seen] == [times, times, 0]


def test_lists_are_filtered_and_the_table_says_what_it_left_out(fresh):
    fresh.muster("up")
    ann = as_user(fresh, "ann")
    fresh.apply(
        *({"name": f"old-{n}", "command": "true", "labels": {"odd": n % 2}} for n in range(12))
    )
    fresh.muster("wait", *(f"old-{n}" for n in range(12)))
    fresh.detach("train", SLEEP, "--label", "odd=1", "--time", "3h")
    fresh.muster("run", "-d", "--name", "train", "--cpu", "9999", "true", **ann)
    fresh.muster("run", "-d", "--name", "mail", "--after", "train:any", "true", **ann)
    fresh.when("13", "running")

    def numbers(*arguments, **who):
        return [job["number"] for job in fresh.json("jobs", *arguments, **who)]

    assert numbers() == list(range(1, 16))
    assert (numbers("--mine", **ann), numbers("--user", "ann", "--name", "t*")) == ([14, 15], [14])
    assert numbers("--label", "odd=1", "--state", "succeeded,running") == [2, 4, 6, 8, 10, 12, 13]
    assert "did you mean" in fresh.muster("jobs", "--state", "runing", status=2).stderr
    table = fresh.muster("jobs")
    assert (len(table.stdout.splitlines()), "2 older jobs left out" in table.stderr) == (14, True)
    assert [one["job"] for one in fresh.json("ps", "--user", "ann")] == ["train", "mail"]
    assert len(fresh.json("ps", "--all", "--label", "odd=0")) == 6
    (row,) = fresh.muster("ps", "--state", "running").stdout.splitlines()[1:]
    assert ("cpu=0.01" in row, row.split()[-1] == "3h") == (True, True)
    waiting = [(e["position"], e["job"], e["reason"]) for e in fresh.json("queue")]
    assert waiting == [(1, "train", "never_fits"), (None, "mail", "dependency")]
    assert "cpu=9999" in fresh.muster("queue").stdout
    assert [job["number"] for job in fresh.json("stop", "--mine", **ann)] == [15, 14]
    assert fresh.json("show", "13")["state"] == "running"


def test_a_new_time_limit_holds_with_both_daemons_dead(fresh):
    fresh.muster("up")
    fresh.detach("short", f"trap 'echo > ended; exit' TERM; {until_file('never')}", "--time", "1h")
    fresh.when("short", "running")
    assert "3h" in fresh.muster("update", "short", "--time", "+2h").stdout
    fresh.muster("update", "short", "--time", "6s")
    (status,) = fresh.home.glob("agents/*/keepers/*/status")
    eventually(lambda: "time_limit_s 6" in status.read_text())
    fresh.kill("server", "agent")
    fresh.lines_of("ended")
    fresh.muster("up")
    assert "time limit of 6s" in fresh.muster("wait", "short", status=124).stderr


def test_hold_release_and_stopping_some_indexes(cluster):
    cluster.detach("gate", until_file("gate"))
    cluster.detach(
        "sweep", until_file("swept"), "--count", "6", "--parallel", "2", "--after", "gate"
    )
    cluster.muster("hold", "sweep")
    (cluster.work / "gate").touch()
    cluster.muster("wait", "gate")
    cluster.muster("release", "--all")
    assert cluster.json("show", "sweep")["reason"] == "on_hold"
    cluster.muster("release", "sweep")
    cluster.when("sweep", "running", 2)
    cluster.muster("stop", "sweep", "--index", "1,3-4")
    assert cluster.json("ps", "sweep")[1]["state"] == "stopped"
    (cluster.work / "swept").touch()
    cluster.muster("wait", "sweep", status=None)
    states = [one["state"] == "succeeded" for one in cluster.json("ps", "sweep")]
    assert states == [True, False, True, False, False, True]


def test_a_job_says_which_defaults_it_got(fresh):
    fresh.muster("up")
    fresh.muster("quota", "set", "--everyone", "--default-memory", "200M", "--default-time", "1h")
    done = fresh.muster("run", "--name", "bare", "--cpu", "0.5", "true")
    assert ("memory 100M" in done.stderr, "time 1h" in done.stderr) == (True, True)
    assert fresh.json("show", "bare")["granted"]["memory_bytes"] == 100 * MIB


def test_the_python_client_shows_lists_updates_and_waits_for_the_first(cluster):
    client = muster.Client(cluster.address, (cluster.home / "token").read_text())
    keys = {"labels": {"by": "python"}, "resources": {"cpu": 0.01}, "workdir": cluster.work}
    slow, quick = (client.submit({"command": until_file(n)} | keys) for n in ("slow", "quick"))
    with pytest.raises(muster.TimedOut):
        client.wait_any([slow, quick], timeout=0)
    (cluster.work / "quick").touch()
    assert client.wait_any([slow.name, quick.number]).id == quick.id
    assert [job.id for job in client.jobs(label="by=python", state="running")] == [slow.id]
    client.update(slow, time="2h", priority=3)
    shown = client.show(slow)
    assert (shown.spec["time"], shown.spec["priority"], type(shown)) == ("2h", 3, muster.JobDetails)
    client.stop(slow)
