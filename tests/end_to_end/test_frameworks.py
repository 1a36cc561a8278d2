"""Real PyTorch, Lightning and Accelerate on CPU, across network namespaces, with a node killed."""

import os
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import needs
from tests.support.cluster import eventually
from tests.support.network import NODES, Network

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def network():
    needs.program("torchrun")
    with Network("--unreachable-after", "6s", "--requeue-after", "8s") as network:
        yield network


@pytest.mark.parametrize(
    ("launcher", "framework"),
    [("torchrun", "torch"), ("python", "lightning"), ("torchrun", "accelerate")],
)
def test_a_run_finishes_from_its_checkpoint_after_a_node_dies(network, launcher, framework):
    hub, program = network.hub, Path(needs.program("torchrun")).with_name(launcher)
    (work := hub.work / framework).mkdir()
    flags = ("--gang", "--count", "2", "--spread", "node", "--requeue", "--grace", "2s")
    command = (program, needs.REPOSITORY / "examples" / "train.py", framework)
    hub.muster(
        "run", "-d", "--name", framework, *flags, "-e", "STEP_SECONDS=30", *command, cwd=work
    )
    follower = hub.start("logs", "--follow", framework, stderr=subprocess.STDOUT)
    assert any(b"begins at step 0" in line for line in follower.stdout), hub.muster(
        "logs", framework
    ).stderr
    eventually(lambda: list(work.glob("checkpoint.pt")))
    follower.kill()
    victim = hub.json("ps", framework)[1]
    keeper = psutil.Process(victim["pid"]).parent()
    network.machines[victim["node"]].cut_off()
    network.agents[victim["node"]].kill()
    for process in [keeper, *keeper.children(recursive=True)]:
        os.kill(process.pid, signal.SIGKILL)
    try:
        assert hub.start("wait", framework).wait(300) == 0
        # torchrun may print a harmless traceback at its end, which `muster` would be blamed for.
        said = hub.start("logs", framework).communicate()[0].decode()
        steps = dict(re.findall(r"rank (\d) of 2 begins at step (\d+)", said))
        assert (steps.keys(), "0" in steps.values(), said.count("has learnt 3")) == (
            {"0", "1"},
            False,
            2,
        )
    finally:
        network.machines[victim["node"]].heal()
        network.start_agent(victim["node"])
        network.until_nodes_are("ready", *NODES)
