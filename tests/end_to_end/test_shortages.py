"""One job takes all the memory, processes or files of a node, and the others do not pay."""

import contextlib
import os
import resource
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import needs
from tests.support.cluster import Cluster, eventually, is_alive, until_file
from tests.support.people import Lab

HOLD = (
    "import sys, time; data = b'x' * (int(sys.argv[1]) << 20); print(flush=True); time.sleep(600)"
)
FORK_LOOP = """
import os, time
while True:
    try:
        if os.fork() == 0:
            time.sleep(600)
    except BlockingIOError:
        open("forked", "a").write("\\n")
        while not os.path.exists("enough"):
            time.sleep(0.05)
        raise
"""


@contextlib.contextmanager
def capped(controller, file, limit):
    """A cluster whose agent is in a cgroup of its own, below ours, with that limit."""
    needs.root("make cgroups")
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    ours = next((path for _, names, path in lines if names == controller), None)
    if ours is None:
        pytest.skip(f"needs the {controller} controller on cgroup v1")
    cgroup = Path(f"/sys/fs/cgroup/{controller}{ours}", f"muster-test-{os.getpid()}")
    cgroup.mkdir()
    try:
        (cgroup / file).write_text(str(limit))
        with contextlib.closing(Cluster()) as cluster:
            cluster.start_server()
            plain, cluster.cgroup = cluster.command, cgroup
            cluster.command = [
                "sh",
                "-c",
                f'echo 0 > {cgroup}/cgroup.procs; exec "$@"',
                "-",
                *plain,
            ]
            cluster.agent, cluster.command = cluster.start_agent(), plain
            yield cluster
    finally:
        eventually(lambda: not (cgroup / "cgroup.procs").read_text())
        for path, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(path)


@pytest.fixture
def little_memory():
    with capped("memory", "memory.limit_in_bytes", 700 * 2**20) as cluster:
        yield cluster


def hold(cluster, name, mib, *flags):
    cluster.detach(name, f'exec {sys.executable} -c "{HOLD}" {mib} > {name}', *flags)
    cluster.lines_of(name)
    return cluster.when(name, "running")[0]["pid"]


@pytest.mark.parametrize(("workers", "mib"), [(4, 110), (45, 8)])
def test_work_with_no_reservation_is_killed_first_and_told_so(little_memory, workers, mib):
    cluster = little_memory
    careful = hold(cluster, "careful", 300, "--memory", "400M")
    worker = f'({sys.executable} -S -c "{HOLD}" {mib} || kill $$) &'
    done = cluster.muster("run", "sh", "-c", f"{worker * workers} wait", status=None)
    assert "the node ran out, and work with no 'memory' of its own goes first" in done.stderr
    assert (is_alive(careful), cluster.agent.poll()) == (True, None)


def test_a_job_that_is_killed_within_its_limit_is_not_told_to_ask_for_more(little_memory):
    cluster = little_memory
    hold(cluster, "victim", 300, "--memory", "400M")
    enter = f'echo 0 > {cluster.cgroup}/cgroup.procs; exec "$@"'
    subprocess.run(["sh", "-c", enter, "-", sys.executable, "-c", "b'x' * (420 << 20)"], check=True)
    said = cluster.muster("wait", "victim", status=137).stderr
    assert ("node ran out of memory" in said, "within its limit of 400Mi" in said) == (True, True)


def test_peak_memory_counts_all_processes_and_not_the_cache_of_files(little_memory):
    cluster = little_memory
    cluster.muster("run", "--name", "writer", "sh", "-c", "head -c 200M /dev/zero > big; rm big")
    cluster.detach(
        "many", f'for n in 1 2 3; do {sys.executable} -c "{HOLD}" 50 & done > many; sleep 600'
    )
    cluster.lines_of("many", 3)
    keeper = psutil.Process(cluster.instances("many")[0]["pid"]).parent()
    reads = keeper.io_counters().read_count
    eventually(lambda: keeper.io_counters().read_count > reads)  # It has taken another sample.
    cluster.muster("stop", "many")
    writer, many = (cluster.instances(name)[0]["peak_memory_bytes"] for name in ("writer", "many"))
    assert (0 < writer < 30 * 2**20, 150 * 2**20 < many < 200 * 2**20) == (True, True)


@pytest.fixture
def few_processes():
    with capped("pids", "pids.max", 200) as cluster:
        yield cluster


def test_a_fork_loop_meets_its_own_limit_and_other_jobs_run(few_processes):
    cluster = few_processes
    cluster.muster("run", "-d", "--name", "loop", sys.executable, "-S", "-c", FORK_LOOP)
    cluster.lines_of("forked")
    assert cluster.muster("run", "sh", "-c", "echo $(echo fine)").stdout == "fine\n"
    (cluster.work / "enough").touch()
    said = cluster.muster("wait", "loop", status=1).stderr
    assert "refused more processes or threads; its limit is 50" in said


def problems(cluster):
    return " ".join(cluster.api("GET", "/v1/nodes/node")[1]["problems"])


def test_a_node_that_is_out_of_processes_says_so_and_runs_the_work_later(few_processes):
    cluster = few_processes
    (cluster.cgroup / "pids.max").write_text("1")
    cluster.detach("patient", "echo >> ran")
    eventually(lambda: "allows no more processes" in cluster.instances("patient")[0]["message"])
    (cluster.cgroup / "pids.max").write_text("200")
    cluster.muster("wait", "patient")
    assert cluster.lines_of("ran") == [""]


def test_a_user_s_jobs_together_get_half_of_the_node_s_processes():
    with contextlib.closing(Lab()) as lab:
        lab.open()
        most = min(
            int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max")
        )
        limits = lab.by("ann", "run", "grep", "processes", "/proc/self/limits").stdout
        assert int(limits.split()[2]) <= most // 2


@pytest.mark.parametrize("spare", [0, 10])
def test_an_agent_that_is_out_of_files_refuses_work_by_name_and_loses_none(spare):
    with contextlib.closing(Lab()) as lab:
        lab.open()
        lab.detach("running", f"{until_file('go')}; exit 3")
        lab.detach("stopped", "exec sleep 600")
        pids = [lab.when(name, "running")[0]["pid"] for name in ("running", "stopped")]
        before = resource.prlimit(lab.agent.pid, resource.RLIMIT_NOFILE)
        most = psutil.Process(lab.agent.pid).num_fds() + spare if spare else 3
        resource.prlimit(lab.agent.pid, resource.RLIMIT_NOFILE, (most, before[1]))
        lab.by("ann", "run", "-d", "--name", "hers", "true")
        eventually(lambda: "too many open files" in lab.instances("hers")[0]["message"])
        eventually(lambda: f"too many open files, with a limit of {most}" in problems(lab))
        assert lab.api("POST", "/v1/jobs/stopped/stop")[0] == 200
        (lab.work / "go").touch()
        eventually(lambda: not is_alive(pids[0]))
        resource.prlimit(lab.agent.pid, resource.RLIMIT_NOFILE, before)
        lab.muster("wait", "running", status=3)
        lab.when("stopped", "stopped")
        lab.muster("wait", "hers")
        eventually(lambda: not problems(lab))
