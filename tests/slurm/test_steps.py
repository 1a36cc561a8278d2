"""What `srun` gives its tasks, and what it refuses."""

from shlex import quote

import pytest

CARDS = "sh -c 'echo $SLURM_PROCID:$SLURMD_NODENAME:$CUDA_VISIBLE_DEVICES'"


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
