"""What the recordings cannot show, since Slurm does otherwise or has nothing like it."""

import codecs
import re

import pytest


def test_installing_replaces_only_its_own_files(slurm):
    slurm.muster("slurm", "install", slurm.bin)
    (theirs := slurm.work / "theirs").mkdir()
    (theirs / "srun").write_bytes(b"\x7fELF")
    assert "is not Muster's" in slurm.muster("slurm", "install", theirs, status=2).stderr
    assert [path.name for path in theirs.iterdir()] == ["srun"]


def test_a_name_stays_text_in_the_name_of_an_output_file(sh):
    name = '$(touch forged) "`touch forged`'
    said = sh(f"sbatch -QW -J '{name}' -o %x.out --wrap true; ls")
    assert said.stdout == f"{name}.out\n"


def test_exported_functions_reach_the_script_and_the_submitter_s_token_does_not(sh):
    script = """
        module() { echo loaded $1; }; export -f module; export COPY=$MUSTER_TOKEN
        printf '#!/bin/bash\\nmodule cuda; env >env' | sbatch -QW -o out
        cat out; grep -c $MUSTER_TOKEN env
    """
    assert sh(script, status=1).stdout == "loaded cuda\n0\n"


def test_a_script_that_was_saved_with_a_byte_order_mark_runs(sh):
    mark = "".join(f"\\x{byte:x}" for byte in codecs.BOM_UTF8)
    said = sh(f"printf '{mark}#!/bin/sh\\n#SBATCH -o out\\necho ran' | sbatch -QW; cat out")
    assert said.stdout == "ran\n"


def test_nothing_is_ignored_silently(sh):
    late = (
        "printf '#!/bin/sh\\ncd\\n#SBATCH --gres=gpu:2\\n' | sbatch -W -o /dev/null --mail-type=END"
    )
    said = sh(f"{late}; sbatch --tmp=1G --wrap true", status=1).stderr.splitlines()
    assert [line.split(": ")[1:3] for line in said] == [
        ["warning", "line 3"],
        ["warning", "--mail-type has no effect"],
        [
            "error",
            "--tmp is not supported; use --constraint with a label of the nodes "
            "that have the space",
        ],
    ]


@pytest.mark.parametrize("command", [("--script", "job.sh"), ("--", "sh", "job.sh")])
def test_muster_run_points_to_sbatch_and_still_runs(slurm, command):
    (slurm.work / "job.sh").write_text("#!/bin/sh\n#SBATCH --array=1-3\necho ran\n")
    said = slurm.muster("run", *command)
    assert (said.stdout, "sbatch" in said.stderr) == ("ran\n", True)


def test_partitions_and_constraints_choose_by_label(slurm, sh):
    labels = ("--label", "partition=big", "--label", "fast=true", "--label", "rack=2")
    agent = slurm.start_agent("n3", *labels)
    script = """
        srun -p big,main -C 'slow|(fast&rack=2)' printenv SLURMD_NODENAME
        srun -C fast true || echo not in main
    """
    assert sh(script).stdout == "n3\nnot in main\n"
    agent.terminate()


def test_every_condition_on_one_job_must_hold(sh):
    script = """
        j=$(sbatch --parsable -W -o /dev/null --wrap false)
        for d in afterok:$j,afterany:$j afterany:$j,afterok:$j afternotok:$j,after:$j; do
            sbatch -QW -o /dev/null -d $d --wrap true; echo $?
        done
        sbatch -d afternotok:$j,afterok:$j --wrap true
    """
    said = sh(script, status=1)
    assert said.stdout.split() == ["1", "1", "0"]
    assert "both afterok and afternotok" in said.stderr


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("sbatch --test-only -p nosuch --wrap true", "invalid partition specified: nosuch"),
        ("sbatch --test-only -x nosuch --wrap true", "Invalid node name specified: nosuch"),
        ("sbatch -a 3-1 --wrap true", "specification: expected indexes"),
        (r"printf '#!/bin/sh\rtrue\r' | sbatch", "use mac2unix"),
        ("srun -n2 echo a : -n1 echo b", "a lone `:`"),
        ("srun -N2 --gpus=1 true", "less than one for each of 2 nodes"),
        ("srun --mem-per-gpu=1G true", "--mem-per-gpu needs GPUs"),
        ("srun --ntasks-per-gpu=2 true", "--ntasks-per-gpu needs GPUs"),
        ("srun -n3 --gpus=1 --ntasks-per-gpu=2 true", "too few GPUs"),
        ("sbatch -N1 --gres=gpu:1 --gpus=2 --wrap true", "--gpus=2 is more than the 1"),
        ("salloc -n2 : -n1 true", "a lone `:`"),
    ],
)
def test_a_refusal_names_its_cause(sh, command, words):
    assert words in sh(f"! {{ {command}; }}").stderr


def test_the_ends_of_the_calendar_are_times_like_any_other(sh):
    script = """
        set -e
        TZ=UTC-14 sbatch -QW -o /dev/null --begin=0001-01-01 --wrap true
        j=$(TZ=UTC+12 sbatch --parsable --begin=9999-12-31T23:59 --wrap true)
        squeue -h -j $j -o %r; scancel $j
    """
    assert sh(script).stdout == "BeginTime\n"


def test_salloc_names_its_job_interactive(sh):
    assert sh("salloc -Q printenv SLURM_JOB_NAME").stdout == "interactive\n"


def test_the_directories_for_output_are_made(sh):
    said = sh(
        "sbatch -QW -o logs/%j/out -e errors/e --wrap 'echo a; echo b >&2'; cat logs/*/out errors/e"
    )
    assert (said.stdout, said.stderr) == ("a\nb\n", "")


@pytest.mark.parametrize("flags", ["-o logs/x/%j", "-e logs/x/%j --open-mode=append", "-i logs/in"])
def test_a_file_that_cannot_be_opened_is_named(slurm, sh, flags):
    said = sh(f"touch logs; sbatch --parsable -W {flags} --wrap true", status=1)
    shown = slurm.muster("show", said.stdout.strip()).stdout
    assert re.search(r"State .*cannot .*/logs", shown), shown
