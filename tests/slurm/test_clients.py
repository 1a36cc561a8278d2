"""Real programs that speak Slurm, unmodified."""

from pathlib import Path

import pytest

from tests.support import needs

pytestmark = pytest.mark.timeout(400)
PROGRAMS = Path(__file__).with_name("clients")


@pytest.fixture
def run(slurm, request):
    """The clients all come from the Python that Snakemake does."""
    programs, work = Path(needs.program("snakemake")).parent, slurm.work / request.node.name[:30]

    def run(program, *arguments, **options):
        return slurm.run(programs / program, *arguments, cwd=work, **options)

    run.work = work
    return run


def test_submitit_runs_an_array(run):
    said = run("python", PROGRAMS / "with_submitit.py", "array").stdout
    assert said == "slurm [4, 9, 16] ['_0', '_1', '_2']\n"


def test_submitit_spans_two_nodes(run):
    said = run("python", PROGRAMS / "with_submitit.py", "nodes").stdout
    assert said == "[(0, 4, 'n1'), (1, 4, 'n1'), (2, 4, 'n2'), (3, 4, 'n2')]\n"


def test_submitit_checkpoints_and_requeues_at_the_time_limit(run):
    assert run("python", PROGRAMS / "with_submitit.py", "requeue", "40").stdout == "(2, '1')\n"


def test_hydra_sweeps(run):
    launcher = ("hydra/launcher=submitit_slurm", "hydra.launcher.partition=main")
    run("python", PROGRAMS / "with_hydra.py", "--multirun", "+rate=1,2", *launcher)
    assert [(run.work / f"rate-{rate}").read_text() for rate in "12"] == ["0", "1"]


def test_dask_scales_up_and_down(run):
    assert run("python", PROGRAMS / "with_dask.py").stdout.split() == ["55", "1", "0"]


def test_snakemake_runs_one_rule_and_reports_the_one_that_fails(run):
    quickly = ("--slurm-init-seconds-before-status-checks=1", "--latency-wait=1")
    flags = ("--executor=slurm", "--jobs=2", "--keep-going", *quickly)
    said = run("snakemake", f"--snakefile={PROGRAMS / 'Snakefile'}", *flags, status=1).stderr
    assert (run.work / "good.txt").read_text() == "2\n"
    assert "SLURM status is: 'FAILED'" in said
