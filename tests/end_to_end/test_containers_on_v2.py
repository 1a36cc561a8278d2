"""podman under pure cgroup v2, where it would make a cgroup of its own choosing if it were let."""

from pathlib import Path

import pytest

from tests.support.guest import run_in_guest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    script = Path(__file__).with_name("containers_in_guest.py")
    programs = ("podman", "conmon", "runc", "newuidmap", "newgidmap")
    return run_in_guest(script, tmp_path_factory.mktemp("guest"), "-smp", "2", programs=programs)


@pytest.mark.parametrize("who", ["root", "ann through root", "ann"])
def test_a_container_is_held_to_its_attempts_cores_and_memory(found, who):
    ran = found[who]
    # Only in a container is its own cgroup the root.
    assert ran["said"] == f"0::/\nCpus_allowed_list:\t{ran['cpu_ids'][0]}\n"
    assert ran["reason"] == "out_of_memory"
