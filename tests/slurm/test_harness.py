from dataclasses import replace

import pytest

from tests.slurm import casefile
from tests.slurm.casefile import Case, Result
from tests.slurm.runner import run_case


@pytest.mark.parametrize("text", ["", "\n", "a \n\n$\n", "no newline", "--- exit 1\n=== x\n| y "])
def test_a_recording_reads_back_exactly(text):
    case = Case("subject", "name", "true\n", True, Result(3, text, text, {"a b/c": text}))
    assert casefile.parse("subject", casefile.render(case)) == [case]


def test_storing_rewrites_one_case(tmp_path):
    (tmp_path / "subject.txt").write_text("=== a\ntrue\n\n=== b\nfalse\n")
    a, b = casefile.load(tmp_path)
    casefile.store(b, Result(1), tmp_path)
    assert casefile.load(tmp_path) == [a, replace(b, recorded=Result(1))]


def test_every_case_has_a_name_of_its_own_and_a_sound_recording():
    cases = casefile.load()
    assert len({case.id for case in cases}) == len(cases) >= 150
    for case in cases:
        assert case.recorded, case.id
        assert case.recorded.exit_code >= 0, case.id
        assert "GAVE UP" not in casefile.render_result(case.recorded), case.id


def test_the_runner_needs_no_slurm(tmp_path):
    for command, body in {"sbatch": "echo 2345678", "squeue": "true"}.items():
        (tmp_path / command).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / command).chmod(0o755)
    script = 'pwd >"$(held).out"; touch .hidden job.sh; vars GIVEN; echo oops >&2; exit 4'
    assert run_case(Case("subject", "name", script), tmp_path, {"GIVEN": "1"}) == Result(
        4, "GIVEN=1\n", "oops\n", {"<JOB01>.out": "<DIR>\n"}
    )
