"""What `srun` gives its tasks, and what it refuses."""

import re
import sys
from pathlib import Path
from shlex import quote

import pytest

from muster.slurm import stepping
from muster.slurm.submitting import options

CARDS = "sh -c 'echo $SLURM_PROCID:$SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES'"
# An `srun` whose minute is up once the file `ready` exists, and whose grace is a second.
HASTY_SRUN = f"{sys.executable} -c " + quote("""
import os, time, types
from muster.slurm import main
from muster.slurm.stepping import alarms

def sleep(seconds):
    while not os.path.exists("ready"):
        time.sleep(0.05)
    time.sleep(seconds != 60)

alarms.time = types.SimpleNamespace(sleep=sleep)
main.main("srun")
""")


@pytest.mark.parametrize(
    ("command", "tasks"),
    [
        ("salloc -w n1 -n2 --gres=gpu:2 --ntasks-per-gpu=1 srun", "0:n1:0 1:n1:1"),
        ("srun -w n1 --gpus=2 --ntasks-per-gpu=1", "0:n1:0 1:n1:1"),
        ("srun -w n1 -n2 --ntasks-per-gpu=1", "0:n1:0 1:n1:1"),
        (
            "salloc -w n1 -c4 -n1 --gres=gpu:2 srun --gpus=2 -c1 --ntasks-per-gpu=2",
            "0:n1:0 1:n1:0 2:n1:1 3:n1:1",
        ),
    ],
)
def test_tasks_are_bound_to_cards(sh, command, tasks):
    assert sorted(sh(f"{command} {CARDS}").stdout.split()) == tasks.split()


def test_a_step_s_nodelist_names_nodes_that_it_must_include(sh):
    script = "for n in '' -n1; do srun $n -w n2 printenv SLURMD_NODENAME | sort | xargs; done"
    assert sh(f"salloc -N2 --ntasks-per-node=1 -c2 sh -c {quote(script)}").stdout == "n1 n2\nn2\n"


@pytest.mark.parametrize(("flag", "on_term"), [("", "exit 0"), ("", ""), ("--pty", "")])
def test_a_step_ends_and_fails_at_its_time_limit(sh, flag, on_term):
    task = f"trap '{on_term}' TERM; echo $$ >pid; touch ready; while :; do sleep 0.1; done"
    job = f"""
        {HASTY_SRUN} -t 1 {flag} sh -c {quote(task)}; echo exit $?
        while kill -0 $(cat pid); do sleep 0.1; done
    """
    said = sh(f"sbatch -QW -o out --wrap {quote(job)}; cat out").stdout
    assert "DUE TO TIME LIMIT" in said
    assert "exit 143" in said


def test_a_task_with_a_terminal_has_its_caller_s_variables_and_its_own_cards(sh):
    task = """
        echo "$FOO|${PATH%%:*}|$CUDA_VISIBLE_DEVICES|${PWD##*/}|$(module)"
        cat /proc/[0-9]*/cmdline 2>/dev/null | grep -acf <(echo "$SECRET")
    """
    inside = """
        module() { echo loaded; }; export -f module
        export FOO="a 'b" PATH=/mine:$PATH SECRET=$(mktemp -u XXXXXXXXXXXX); mkdir sub
        srun --pty --gres=gpu:1 -D sub bash ../task.sh
        ! srun --pty -o out true
    """
    said = sh(f"echo {quote(task)} >task.sh; salloc -Q --gres=gpu:2 bash -c {quote(inside)}")
    assert said.stdout.splitlines() == ["a 'b|/mine|0|sub|loaded", "0"]
    assert "incompatible with --pty" in said.stderr


def test_files_for_each_node_or_task_begin_empty_and_keep_their_labels(sh):
    inside = """
        for name in node_0 task_1 error_0 label_1 more_0; do echo old >$name; done
        srun -o node_%n echo new
        srun -o task_%t -e error_%n sh -c 'echo out; echo error >&2'
        srun -l -o label_%t echo new
        srun --open-mode=append -o more_%n echo new
        for name in node_0 task_1 error_0 label_1 more_0; do xargs <$name; done
    """
    said = sh(f"salloc -Q -N1 -n2 sh -c {quote(inside)}").stdout
    assert said.splitlines() == ["new new", "out", "error error", "1: new", "old new new"]


def test_openmp_gets_the_cpus_of_a_task_unless_the_user_says_otherwise(sh):
    script = """
        show='printenv OMP_NUM_THREADS'
        job() { sbatch -QW -o out "${@:2}" --wrap "$1"; xargs <out; }
        job "$show; srun -n1 --gres=gpu:1 $show" --gres=gpu:2 --cpus-per-gpu=2
        job "$show; srun -n2 $show; srun -c1 $show; OMP_NUM_THREADS=7 srun -c1 $show" --exclusive
        job "$show; srun -n1 -c4 $show; sbatch -QW -c3 -o in --wrap '$show'; cat in" -N1 -n4
        OMP_NUM_THREADS=2 job "srun -c1 $show" -c2
    """
    assert sh(script).stdout.splitlines() == ["4 2", "4 2 2 1 7", "1 4 3", "2"]


def test_a_step_gets_nothing_that_its_job_lacks_and_ignores_nothing(sh):
    refused = "--gres=gpu:v100:1 --gpus=v100:1 --gres=foo:1 --mem-per-cpu=100G --mem-per-gpu=100G"
    inside = f"""
        for flag in {refused}; do srun $flag echo ran $flag; done
        srun --gres=gpu:a100:1 --mem-per-cpu=1G -J inner -C x -p y -b now -H -d 1 \\
            printenv SLURM_JOB_NAME
    """
    said = sh(f"salloc -Q --gres=gpu:1 sh -c {quote(inside)}")
    assert said.stdout == "inner\n"
    assert said.stderr.count("Unable to create step") == len(refused.split())
    warned = re.findall(r"--(\S+) has no effect", said.stderr)
    assert warned == ["constraint", "partition", "begin", "hold", "dependency"]


def test_a_step_reads_each_option_that_it_does_not_warn_of(capsys):
    names = options.flags_of("srun").names
    options.warn_of_those_for_a_job(dict.fromkeys(names, ""))
    warned = re.findall(r"--(\S+) has no effect", capsys.readouterr().err)
    source = "".join(path.read_text() for path in Path(stepping.__file__).parent.glob("*.py"))
    unread = {name for name in names if name not in warned and f'"{name}"' not in source}
    harmless = set(map(options._name_in, options._HARMLESS))
    assert unread - harmless == {"exact", "exclusive", "jobid", "verbose"}


def test_jobid_enters_an_element_of_an_array(sh):
    script = """
        j=$(sbatch --parsable -a 5,7 -o /dev/null --wrap 'touch $SLURM_ARRAY_TASK_ID; sleep 600')
        until [ -e 5 -a -e 7 ]; do sleep 0.1; done
        for id in $j $((j + 1)) ${j}_7; do
            srun --jobid=$id sh -c '
                echo $((SLURM_JOB_ID - SLURM_ARRAY_JOB_ID)) $SLURM_ARRAY_TASK_ID $MUSTER_INDEX'
        done
        srun --jobid=${j}_6 true || scancel $j
    """
    assert sh(script).stdout.splitlines() == ["0 5 5", "1 7 7", "1 7 7"]
