"""The shipped units, unchanged, under a real systemd on pure cgroup v2."""

import re
from pathlib import Path

import pytest

from tests.support.guest import run_in_guest
from tests.support.needs import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
each_event = pytest.mark.parametrize("event", ["restart", "stop_and_start", "kill"])
ENFORCED = {"cgroups": "v2", "cpu": True, "memory": True, "cores": "cpuset", "message": ""}
ENFORCED |= {"gpus": False}  # It has no cards to fence.
LIMIT = str(32 * 2**20)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    script = Path(__file__).with_name("under_systemd.py")
    units = list(REPOSITORY.glob("deploy/systemd/*.service"))
    return run_in_guest(script, tmp_path_factory.mktemp("guest"), "-smp", "2", units=units)


def test_jobs_are_confined_inside_the_work_s_unit(found):
    pinned, share = found["before"]["pinned"], found["before"]["share"]
    assert share["cgroup"].startswith("/sys/fs/cgroup/muster.slice/muster-work.service/muster-")
    assert (pinned["limits"], pinned["cpus"]) == (["100", LIMIT], "0")
    assert (share["limits"], share["cpus"]) == (["50", LIMIT], "1")


def test_systemd_s_default_limits_are_lifted(found):
    assert re.search(r"open files +1048576 +1048576", found["rlimits"])
    assert re.search(r"locked memory +unlimited +unlimited", found["rlimits"])
    assert set(found["tasks_max"]) == {"infinity"}


@each_event
def test_work_keeps_its_pids_and_limits(found, event):
    assert found[event]["restarted"] == ["muster-agent"]
    assert found[event]["old"] == found["before"]


@each_event
def test_the_next_agent_delivers_an_exit_code(found, event):
    assert found[event]["exited"][1] == 7


@each_event
def test_new_work_is_confined(found, event):
    assert found[event]["enforcement"] == ENFORCED
    assert (found[event]["new"]["limits"], found[event]["new"]["cpus"]) == (["10", LIMIT], "1")


@each_event
def test_old_and_new_work_run_out_of_memory_and_no_unit_stops(found, event):
    assert found[event]["hogs"] == ["out_of_memory"] * 2
    assert found[event]["undisturbed_by_hogs"]


def test_the_node_has_its_settings_and_says_that_it_enforces(found):
    (node,) = found["nodes"]
    assert (node["name"], node["labels"]["k"], node["enforcement"]) == ("a", "v", ENFORCED)


def test_a_proxy_serves_on_a_low_port(found):
    assert found["proxied"] == "served"


def test_work_outlives_the_process_that_holds_its_unit(found):
    assert found["without_holder"]["pinned"][1] == 3
    assert found["without_holder"]["undisturbed"]


def test_stopping_the_slice_ends_the_agent_and_its_work(found):
    assert not found["slice_stopped"]["job_is_left"]
    assert found["slice_stopped"]["states"] == ["active", "inactive", "inactive"]
