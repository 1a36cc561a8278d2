"""A full disk, under the server or a node, stops only what is new, and says so."""

import contextlib
import os
import resource

import pytest

from tests.support import disks
from tests.support.cluster import Cluster, eventually, is_alive, until_file

SOLO = {"name": "solo", "kind": "service", "exclusive": True, "command": "echo up; exec sleep 600"}


@pytest.fixture
def disk(tmp_path):
    with disks.small(tmp_path, "32m"):
        yield tmp_path


@pytest.fixture
def small_store(disk):
    """Only the server's store is on the small disk."""
    with contextlib.closing(Cluster()) as cluster:
        cluster.flags = ("--store", disk / "store.db", "--unreachable-after", "5s")
        cluster.server = cluster.start_server(*cluster.flags)
        cluster.start_agent()
        cluster.apply(SOLO)
        cluster.muster("wait", "solo")
        yield cluster


@pytest.fixture
def small_home(disk):
    with contextlib.closing(Cluster(home=disk / "home")) as cluster:
        yield cluster
        (disk / "filler").unlink(missing_ok=True)


def outlast_a_lease(cluster, name):
    """Starts a job that ends after a lease and its grace, by the node's own clock."""
    cluster.detach(name, f"{until_file('go')}; sleep 8; echo > {name}; exit 4")
    cluster.when(name, "running")


def check_nothing_was_disturbed(cluster):
    assert [one["state"] for one in cluster.json("ps", "--all", "solo")] == ["running"]
    assert is_alive(cluster.instances("solo")[0]["pid"])
    assert cluster.muster("logs", "solo").stdout == "up\n"
    assert (cluster.work / "agent-node.log").read_text().count("joined") == 1


def test_with_the_server_s_disk_full_all_goes_on_but_what_is_new(small_store, disk):
    cluster = small_store
    outlast_a_lease(cluster, "ends")
    cluster.detach("array", "exec sleep 600", "--count", "3", "--parallel", "2")
    cluster.when("array", "running", 2)
    filler = disks.fill(disk)
    refused = cluster.muster("run", "-d", "--name", "refused", "true", status=1)
    assert "the server's disk is full" in refused.stderr
    assert "the server's disk is full" in cluster.muster("nodes").stdout
    (cluster.work / "go").touch()
    cluster.muster("wait", "ends", status=4)
    os.kill(cluster.instances("array")[0]["pid"], 9)
    cluster.when("array", "failed")
    assert "nothing new starts" in cluster.instances("array")[2]["message"]
    check_nothing_was_disturbed(cluster)
    for _ in range(200):  # Far more than the log had room for.
        disks.fill(disk)
        assert cluster.api("POST", "/v1/nodes/node/uncordon")[0] == 200
        assert cluster.api("POST", "/v1/nodes/node/cordon")[0] == 200
    cluster.muster("uncordon", "node")
    cluster.muster("stop", "solo")
    cluster.muster("delete", "ends")

    filler.unlink()
    cluster.when("array", "running", 2)
    assert cluster.muster("run", "echo", "again").stdout == "again\n"
    assert "a step was not stored" not in (cluster.work / "server.log").read_text()


def test_a_server_starts_on_a_full_disk(small_store, disk):
    small_store.server.terminate()
    small_store.server.wait()
    disks.fill(disk)
    small_store.start_server(*small_store.flags)
    small_store.muster("stop", "solo")


def test_deleting_jobs_is_a_way_out_when_the_store_has_filled_the_disk(small_store):
    def submit(number):
        env = {f"V{n}": os.urandom(50_000).hex() for n in range(4)}
        job = {"name": f"big-{number}", "command": "x", "env": env, "resources": {"cpu": 999}}
        return small_store.api("POST", "/v1/jobs", {"job": job})[1].get("reason")

    count = next(number for number in range(1000) if submit(number) == "store_full")
    small_store.muster("delete", *(f"big-{number}" for number in range(count)))
    assert small_store.muster("run", "echo", "again").stdout == "again\n"
    check_nothing_was_disturbed(small_store)


def test_when_no_commit_works_agents_stay_and_everything_can_be_read(fresh):
    # Its log would be cut short by the limit, so it goes to a pipe.
    server = fresh.start("server", "--unreachable-after", "5s", "--log-level", "error")
    eventually(fresh.is_listening)
    fresh.start_agent()
    fresh.apply(SOLO)
    outlast_a_lease(fresh, "ends")
    fresh.muster("wait", "solo")
    unlimited = resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    assert "cannot write" in fresh.muster("run", "-d", "--name", "refused", "true", status=1).stderr
    (fresh.work / "go").touch()
    fresh.lines_of("ends")
    assert "may be out of date" in fresh.instances("ends")[0]["message"]
    assert "cannot write" in fresh.muster("stop", "solo", status=1).stderr
    check_nothing_was_disturbed(fresh)

    resource.prlimit(server.pid, resource.RLIMIT_FSIZE, unlimited)
    fresh.muster("wait", "ends", status=4)
    assert [job["name"] for job in fresh.json("jobs")] == ["solo", "ends"]
    check_nothing_was_disturbed(fresh)
    fresh.muster("stop", "solo")
    server.terminate()
    assert server.stderr.read().count(b"a step was not stored") == 1


def test_with_one_disk_for_both_a_result_is_kept_and_says_what_output_was_lost(small_home, disk):
    cluster = small_home
    cluster.detach("running", f"{until_file('go')}; seq 1000000; exit 4")
    cluster.when("running", "running")
    filler = disks.fill(disk)
    assert "disk is full" in cluster.muster("run", "-d", "true", status=1).stderr
    (cluster.work / "go").touch()
    assert "could not be written" in cluster.muster("wait", "running", status=4).stderr
    filler.unlink()
    assert cluster.muster("run", "echo", "again").stdout == "again\n"


def test_a_node_whose_disk_is_full_says_so_and_runs_the_work_later(small_home, disk):
    cluster = small_home
    cluster.start_server("--store", cluster.work / "elsewhere.db")
    cluster.start_agent()
    filler = disks.fill(disk)
    cluster.detach("patient", "echo >> ran")
    eventually(lambda: "disk is full" in cluster.instances("patient")[0]["message"])
    eventually(lambda: "state directory has under" in cluster.muster("nodes").stdout)
    filler.unlink()
    cluster.muster("wait", "patient")
    assert len(cluster.lines_of("ran")) == 1


def test_a_flood_of_output_on_a_small_disk_costs_only_its_own_log(small_home):
    cluster = small_home
    cluster.start_server("--store", cluster.work / "elsewhere.db")
    cluster.start_agent()
    nobody = {"MUSTER_TOKEN": cluster.token("user", "--user", "nobody")}
    cluster.muster("run", "--name", "small", "echo", "one line", env=nobody, cwd="/")
    for number in range(3):
        cluster.detach(f"flood-{number}", "head -c 100M /dev/zero")
        assert "could not be written" not in cluster.muster("wait", f"flood-{number}").stderr
        assert cluster.muster("run", "echo", "next").stdout == "next\n"
    eventually(lambda: not cluster.json("nodes")[0]["problems"])
    assert cluster.muster("logs", "small").stdout == "one line\n"
