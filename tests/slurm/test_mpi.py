"""MPI in a batch script, in network namespaces that lead nowhere else."""

import subprocess

import pytest

from tests.support import needs
from tests.support.network import Network

FLAVOURS = ("openmpi", "mpich")
SCRIPT = """#!/bin/sh
#SBATCH --nodes=2 --ntasks-per-node=2 --overcommit --output=out
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_btl=tcp,self  # These nodes have one host name and one /dev/shm.
"""


@pytest.fixture(scope="module")
def hub():
    compilers = {flavour: needs.program(f"mpicc.{flavour}") for flavour in FLAVOURS}
    with Network() as network:
        hub, source = network.hub, needs.REPOSITORY / "tests/end_to_end/mpi_ranks.c"
        for flavour, compiler in compilers.items():
            subprocess.run([compiler, source, "-o", hub.work / flavour], check=True)
        hub.muster("slurm", "install", hub.work / "bin")
        yield hub


def batch(hub, command):
    env = {"PATH": f"{hub.work}/bin:{hub.env['PATH']}"}
    sbatch = hub.start("--wait", program=hub.work / "bin/sbatch", env=env, stdin=subprocess.PIPE)
    said = sbatch.communicate(f"{SCRIPT}{command}\n".encode())[1]
    return sbatch.returncode, said.decode() + (hub.work / "out").read_text()


@pytest.mark.parametrize(
    "command", ["mpirun.openmpi ./openmpi", "mpirun.mpich ./mpich", "srun ./mpich"]
)
def test_one_program_has_the_job_s_tasks_as_its_ranks(hub, command):
    status, said = batch(hub, command)
    ranks = sorted(line.split()[:4] for line in said.splitlines() if line.startswith("rank"))
    assert (status, ranks) == (0, [["rank", str(n), "of", "4"] for n in range(4)]), said


def test_ranks_that_srun_cannot_wire_up_do_not_look_as_if_it_had(hub):
    status, said = batch(hub, "srun ./openmpi")
    assert (bool(status), "of 1" in said) == (True, False), said
