"""Debian's Open MPI and MPICH across two nodes.

MPI listens on every interface, so all of it runs in network namespaces that lead nowhere else.
"""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.cluster import eventually, is_alive
from tests.support.network import Network

FLAVOURS = ("openmpi", "mpich")


@pytest.fixture(scope="module")
def network():
    compilers = {flavour: needs.program(f"mpicc.{flavour}") for flavour in FLAVOURS}
    with Network() as network:
        source = Path(__file__).with_name("mpi_ranks.c")
        for flavour, compiler in compilers.items():
            subprocess.run([compiler, source, "-o", network.hub.work / flavour], check=True)
        yield network


def run_gang(network, name, command, *flags, **options):
    env = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    flags += tuple(f"--env={name}={value}" for name, value in env.items())
    flags += (
        "--credential",
        "--name",
        name,
        "--gang",
        "--count",
        "2",
        "--cpu",
        "0.01",
        "--apart-from",
        "self",
    )
    script = f"export EXPORTED=it; {command}"
    return network.hub.muster("run", *flags, "--head-only", "--", "sh", "-c", script, **options)


def ranks_in(output):
    """What each rank has said, in order, as its words and its pid."""
    lines = sorted(line[line.index("rank ") :] for line in output.splitlines() if " pid " in line)
    return [(words, int(pid)) for words, _, pid in (line.partition(" pid ") for line in lines)]


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_mpirun_spans_a_gang_within_its_cgroups_and_ends_with_it(network, flavour):
    hub, mpirun = network.hub, needs.program(f"mpirun.{flavour}")
    # These nodes share memory, which MPICH would use. Only the run that is stopped is kept to TCP,
    # since over that MPICH 4.0 at times hangs in MPI_Finalize, with or without Muster.
    twice = f"{mpirun} ./{flavour} && UCX_TLS=tcp,self {mpirun} ./{flavour} hold"
    run_gang(network, flavour, twice, "--detach")

    def both_runs():
        said = hub.muster("logs", flavour)
        assert hub.json("show", flavour)["state"] != "failed", said.stderr
        return len(ranks := ranks_in(said.stdout)) == 4 and ranks

    ranks = eventually(both_runs)
    held = [(words, pid) for words, pid in ranks if is_alive(pid)]
    assert [words for words, _ in held] == [
        f"rank {n} of 2 sum 1 index {n} with it" for n in range(2)
    ]
    members = hub.json("ps", flavour)
    assert len({member["node"] for member in members}) == 2
    for (_, pid), member in zip(held, members, strict=True):
        assert member["attempt_id"] in Path(f"/proc/{pid}/cgroup").read_text()
        holder = network.machines[member["node"]].holder.pid
        assert os.readlink(f"/proc/{pid}/ns/net") == os.readlink(f"/proc/{holder}/ns/net")
    hub.muster("stop", flavour)
    assert not any(is_alive(pid) for _, pid in ranks)


def test_launch_wires_up_mpich(network):
    said = run_gang(network, "direct", "muster launch -n 3 --label ./mpich").stdout
    assert [words for words, _ in ranks_in(said)] == [
        f"rank {rank} of 3 sum 3 index {index} with it" for rank, index in enumerate([0, 0, 1])
    ]


@pytest.mark.parametrize(("how", "status"), [("abort", 5), ("quit", 143)])
def test_launch_stops_the_ranks_that_one_has_left_waiting(network, how, status):
    run_gang(network, how, f"muster launch ./mpich {how}", status=status)


def test_open_mpi_under_launch_fails_and_says_what_to_use(network):
    done = run_gang(network, "lone", "muster launch ./openmpi", status=1)
    assert ("rank 0 of 1" in done.stdout, "with mpirun" in done.stderr) == (False, True)
