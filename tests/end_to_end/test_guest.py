"""Pure cgroup v2, which the machine that runs the tests may not have."""

import re
from pathlib import Path

import pytest

from tests.support.guest import run_in_guest

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return run_in_guest(Path(__file__).with_name("in_guest.py"), tmp_path_factory.mktemp("guest"))


def test_an_agent_with_a_cgroup_to_itself_sets_weight_and_limit_below_it(found):
    assert found["alone"] == {"cgroups": "v2", "cpu": True, "memory": True, "message": ""}
    path, weight, limit = found["limits"]["output"].split()
    assert re.fullmatch(r"/sys/fs/cgroup/delegated/muster-\w+/\w+", path)
    assert (int(weight), int(limit)) == (50, 32 * 2**20)


def test_out_of_memory_is_reported_with_peak_and_limit(found):
    assert found["hog"]["reason"] == "out_of_memory"
    assert "peak 32Mi, limit 32Mi" in found["hog"]["message"]


def test_no_descendant_is_left(found):
    assert found["left"] == ""


def test_an_agent_that_shares_its_cgroup_runs_work_and_says_what_it_cannot_enforce(found):
    assert (found["sharing"]["cpu"], found["sharing"]["memory"]) == (False, False)
    assert "shares its cgroup" in found["sharing"]["message"]
    assert found["unlimited"]["output"].startswith("0::/shared/muster-")
