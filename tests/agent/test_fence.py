"""The BPF program that keeps a cgroup v2 from devices, in the real kernel."""

import os
import subprocess

import pytest

from muster.agent.hardware import cgroups, fence
from tests.support import needs


def test_a_process_in_the_cgroup_opens_every_device_but_those_denied():
    needs.root("attach a BPF program")
    if not (own := cgroups._own_directories().get("unified")):
        pytest.skip("needs cgroup v2 to be mounted")
    (cgroup := own / f"muster-test-{os.getpid()}").mkdir()
    try:
        fence.deny_under_v2(str(cgroup), map(fence.device_of, ["/dev/zero", "/dev/urandom"]))
        each = "for name in null zero full random urandom; do true < /dev/$name && echo $name; done"
        done = subprocess.run(
            ["sh", "-c", f"echo 0 > {cgroup}/cgroup.procs; {each}"],
            capture_output=True,
            check=False,
        )
    finally:
        cgroup.rmdir()
    assert (fence.works_under_v2(), done.stdout.split()) == (True, [b"null", b"full", b"random"])
