"""What happens to real processes, with cgroups and without."""

import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from tests.support import needs
from tests.support.cluster import Cluster, eventually, is_alive

# One stays in the group, one is orphaned, and one also leaves the session, sheds its environment
# and ignores SIGTERM.
ESCAPE = """
sleep 600 & echo $! >> {0}
(sleep 600 & echo $! >> {0})
(env -i setsid sh -c 'trap "" TERM; echo $$ >> {0}; exec sleep 600' &)
until [ $(wc -l < {0}) = 3 ]; do sleep 0.02; done
"""


def survivors(cluster, name):
    return [pid for pid in map(int, cluster.lines_of(name, 3)) if is_alive(pid)]


def test_stop_leaves_no_descendant(anyones_cluster):
    anyones_cluster.detach("escape", ESCAPE.format("stopped") + "sleep 600", "--grace", "200ms")
    assert len(survivors(anyones_cluster, "stopped")) == 3
    anyones_cluster.muster("stop", "escape")
    assert survivors(anyones_cluster, "stopped") == []


def test_a_task_that_ends_leaves_no_descendant_and_keeps_its_code(anyones_cluster):
    script = ESCAPE.format("ended") + "exit 9"
    anyones_cluster.muster("run", "--grace", "200ms", "--", "sh", "-c", script, status=9)
    assert survivors(anyones_cluster, "ended") == []


def test_a_child_gets_its_grace_though_its_shell_dies_at_once(anyones_cluster):
    child = "trap 'sleep 2.5; echo saved > saved; exit' TERM; echo > ready; sleep 600 & wait"
    anyones_cluster.detach("graceful", f'sh -c "{child}"; true')
    anyones_cluster.lines_of("ready")
    anyones_cluster.muster("stop", "graceful")
    assert (anyones_cluster.work / "saved").exists()


def test_a_job_that_was_paused_gets_its_grace(anyones_cluster):
    script = "trap 'echo > resumed; exit' TERM; kill -STOP $$; sleep 600"
    anyones_cluster.detach("paused", script)
    process = psutil.Process(anyones_cluster.when("paused", "running")[0]["pid"])
    eventually(lambda: process.status() == psutil.STATUS_STOPPED)
    anyones_cluster.muster("stop", "paused")
    assert (anyones_cluster.work / "resumed").exists()


def test_pid_is_the_user_s_process(anyones_cluster):
    anyones_cluster.detach("who", "echo $$ > who; exec sleep 600")
    assert [str(anyones_cluster.when("who", "running")[0]["pid"])] == anyones_cluster.lines_of(
        "who"
    )


def test_when_a_keeper_is_killed_its_work_is_ended_and_reported_lost(anyones_cluster):
    anyones_cluster.detach("unkept", "(setsid sleep 600 & echo $! > stray); exec sleep 600")
    (stray,) = map(int, anyones_cluster.lines_of("stray"))
    pid = anyones_cluster.when("unkept", "running")[0]["pid"]
    os.kill(psutil.Process(pid).ppid(), signal.SIGKILL)
    anyones_cluster.muster("wait", "unkept", status=125)
    assert anyones_cluster.instances("unkept")[0]["state"] == "lost"
    assert (is_alive(pid), is_alive(stray)) == (False, False)


def test_work_still_starts_after_the_forker_is_killed(cluster):
    (forker,) = psutil.Process(cluster.pid_of("agent")).children()
    forker.kill()
    assert cluster.muster("run", "echo", "fine").stdout == "fine\n"


def test_without_cgroup_rights_work_runs_and_nodes_says_what_is_not_enforced():
    with closing(Cluster(ordinary=True)) as cluster:
        cluster.muster("run", "--memory", "64M", "true")
        (node,) = cluster.json("nodes")
        if node["enforcement"]["memory"]:
            pytest.skip("needs a user to whom no cgroup is delegated")
        assert "memory limits are not enforced" in cluster.muster("nodes").stdout


@pytest.fixture
def enforcing(fresh):
    needs.root("make cgroups")
    fresh.muster("up")
    if not fresh.json("nodes")[0]["enforcement"]["memory"]:
        pytest.skip("needs a cgroup with the cpu and memory controllers to hand down")
    return fresh


def test_out_of_memory_is_reported_with_peak_and_limit(enforcing):
    hog = [sys.executable, "-c", "b'x' * 400_000_000"]
    done = enforcing.muster("run", "--name", "hog", "--memory", "64M", "--", *hog, status=137)
    (instance,) = enforcing.json("ps", "hog")
    assert instance["reason"] == "out_of_memory"
    assert 60 * 2**20 < instance["peak_memory_bytes"] <= 65 * 2**20
    assert "out of memory: peak 6" in done.stderr
    assert "limit 64Mi" in done.stderr
    enforcing.muster("run", "--", *hog)


def cgroups_of(pid):
    lines = [line.split(":", 2) for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    return {name: Path(path) for _, names, path in lines for name in names.split(",")}


def test_an_attempt_has_a_weighted_cgroup_under_the_agent_s_own_until_it_ends(enforcing):
    enforcing.muster("run", "-d", "--name", "heavy", "--cpu", "0.5", "sleep", "600")
    (instance,) = enforcing.when("heavy", "running")
    ours, its = cgroups_of("self"), cgroups_of(instance["pid"])
    hierarchy, file, weight = ("cpu", "cpu.shares", 512) if "cpu" in its else ("", "cpu.weight", 50)
    assert its[hierarchy].parent.parent == ours[hierarchy]
    directory = Path(f"/sys/fs/cgroup/{hierarchy}{its[hierarchy]}")
    assert int((directory / file).read_text()) == weight
    enforcing.muster("stop", "heavy")
    eventually(lambda: not directory.exists())
    enforcing.muster("down")
    assert not directory.parent.exists()


def test_a_filter_that_outlives_the_command_finishes_its_output(cluster):
    script = "exec > >(sleep 0.1; cat); seq 1000"
    assert cluster.muster("run", needs.program("bash"), "-c", script).stdout.count("\n") == 1000


def test_a_stop_that_comes_with_the_start_is_not_missed(cluster):
    for number in range(30):
        job = {"name": f"brief-{number}", "command": ["sleep", "600"], "grace": "1h"}
        cluster.api("POST", "/v1/jobs", {"job": job})
        cluster.api("POST", f"/v1/jobs/brief-{number}/stop")
        assert cluster.api("GET", f"/v1/jobs/brief-{number}/wait")[1]["state"] == "stopped"
