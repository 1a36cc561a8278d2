"""Pure cgroup v2 and two NUMA nodes, which the machine that runs the tests may not have."""

import re
from pathlib import Path

import pytest

from tests.support.guest import run_in_guest

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """CPUs 0 and 1 are in node 0, and 2 and 3 in node 1."""
    flags = ["-smp", "4,sockets=2,cores=2"]
    for node in (0, 1):
        flags += ["-object", f"memory-backend-ram,id=m{node},size=1G"]
        flags += ["-numa", f"node,nodeid={node},cpus={2 * node}-{2 * node + 1},memdev=m{node}"]
    script = Path(__file__).with_name("in_guest.py")
    return run_in_guest(script, tmp_path_factory.mktemp("guest"), *flags)


def test_an_agent_with_a_cgroup_to_itself_sets_weight_and_limit_below_it(found):
    assert found["alone"] == {
        "cgroups": "v2",
        "cpu": True,
        "memory": True,
        "cores": "cpuset",
        "message": "",
        "gpus": False,
    }
    path, weight, limit = found["limits"]["output"].split()
    assert re.fullmatch(r"/sys/fs/cgroup/delegated/muster-\w+/\w+", path)
    assert (int(weight), int(limit)) == (50, 32 * 2**20)


@pytest.mark.parametrize("job", ["hog", "pinned_hog"])
def test_out_of_memory_is_reported_with_peak_and_limit(found, job):
    assert found[job]["reason"] == "out_of_memory"
    assert re.search(r"peak 3[12][.0-9]*Mi, limit 32Mi", found[job]["message"])


def test_processes_are_limited_and_a_job_with_no_memory_is_killed_long_before_its_keeper(found):
    *_, most_processes, own_score, keepers_score = found["careless"]["output"].split()
    assert (0 < int(most_processes) <= 32_768, own_score, keepers_score) == (True, "1000", "-900")


def allowed(job):
    """By its own /proc: its CPUs, its memory nodes and its memory policy."""
    words = job["output"].split()
    return words[1], words[3], words[5]


def test_a_job_s_cpus_and_memory_nodes_are_its_grant_though_it_tries_to_escape(found):
    assert found["holder"] == [0]
    assert (found["pinned"]["cpu_ids"], found["pinned"]["numa_nodes"]) == ([2, 3], [1])
    assert allowed(found["pinned"]) == ("2-3", "1", "bind:1")


def test_a_share_cannot_get_onto_a_granted_core(found):
    assert allowed(found["share"]) == ("1-3", "0-1", "default")


def test_without_a_cpuset_affinity_and_memory_policy_are_still_set(found):
    assert found["sharing"]["cores"] == "affinity"
    assert allowed(found["without_cpuset"]) == ("0-1", "0-1", "bind:0")


def test_no_descendant_is_left(found):
    assert found["left"] == ""


def test_an_agent_that_shares_its_cgroup_runs_work_and_says_what_it_cannot_enforce(found):
    assert (found["sharing"]["cpu"], found["sharing"]["memory"]) == (False, False)
    assert "shares its cgroup" in found["sharing"]["message"]
    assert found["unlimited"]["output"].startswith("0::/shared/muster-")


def test_a_job_opens_only_its_own_card(found):
    assert (found["cards"]["gpus"], found["fenced"]["output"].split()) == (True, ["0", "random"])
