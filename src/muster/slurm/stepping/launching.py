"""Runs a step's tasks as Muster's ranks, with Slurm's variables, files, signals and exit code."""

import os
import signal

from muster.client.admin import AdminClient
from muster.client.steps.launcher import run_step
from muster.client.steps.ranks import Ending, Rank
from muster.model.given_variables import exportable
from muster.slurm import hostlists, times
from muster.slurm.flags import Given
from muster.slurm.messages import say, say_error, warn
from muster.slurm.stepping import alarms, terminal
from muster.slurm.stepping.allocations import Allocation
from muster.slurm.stepping.files import StepFiles
from muster.slurm.stepping.grants import Grant
from muster.slurm.stepping.shares import Shares
from muster.slurm.stepping.tasks import Step, Task
from muster.slurm.submitting import environment
from muster.slurm.submitting.job import STEP_SIGNAL
from muster.slurm.submitting.options import one_of, read


def launch(client: AdminClient, allocation: Allocation, options: Given, argv: list[str]) -> int:
    step, holder = Step(allocation, options), allocation.holder_pid
    Grant(client, allocation).check(options, step.most_cpus, step.most_cards)
    shares = Shares(allocation.job_id, holder) if holder else None
    # A step within a step runs on what that one has.
    tasks = step.place(None if "SLURM_STEP_ID" in allocation.variables else shares)
    number, names = shares.next_number() if shares else 0, allocation.nodes
    env = environment.without_our_threads(exportable(os.environ)) | dict(
        allocation.variables if allocation.variables is not os.environ else {}
    )
    env, argv = _as_exported(options.get("export", "ALL"), env, argv)
    if environment.THREADS in allocation.variables:
        env = environment.with_threads(env, step.threads)
    env |= _step_variables(options, step, tasks, names, number)
    own = _task_variables(tasks, names)
    workdir = os.path.abspath(options.get("chdir") or ".")
    if (
        "/" not in argv[0]
        and os.access(path := os.path.join(workdir, argv[0]), os.X_OK)
        and os.path.isfile(path)
    ):
        argv = [path, *argv[1:]]
    limit = alarms.TimeLimit(
        f"{env['SLURM_JOB_ID']}.{number}", read(options, "time", times.parse_limit)
    )
    ranks = [
        Rank(allocation.first_index + task.node, argv, own[n], workdir, task.cards)
        for n, task in enumerate(tasks)
    ]
    if "pty" in options:
        if len(tasks) > 1:
            say(f"--pty starts only the first of {len(tasks)} tasks; use srun in it for the rest")
        if STEP_SIGNAL in allocation.variables:
            warn("--signal has no effect on a task with --pty")
        return limit.status_for(terminal.run(client, allocation.job_id, ranks[0], env))
    files = StepFiles(options, env, own, workdir)
    ranks = [files.complete(n, rank) for n, rank in enumerate(ranks)]
    if emptiers := files.emptiers(ranks):  # Where one fails, the tasks do too, and say why.
        run_step(client.calls, allocation.job_id, emptiers, on_output=lambda *output: None)

    def on_end(rank: int, ending: Ending) -> None:
        if ending.status and not ending.was_stopped:
            code = ending.code or 0
            words = signal.strsignal(-code) if code < 0 else f"Exited with exit code {code}"
            say_error(f"{names[tasks[rank].node]}: task {rank}: {ending.message or words}")

    alarms.set_warning(client, allocation)
    endings = run_step(
        client.calls,
        allocation.job_id,
        ranks,
        env=env,
        on_output=files.write,
        whole_lines=(len(ranks) > 1 and "unbuffered" not in options) or "label" in options,
        stop_on_failure=read(options, "kill-on-bad-exit", one_of("", "0", "1")) in ("", "1"),
        on_end=on_end,
        on_outage=lambda index, cause: say(
            f"waiting for {names[index - allocation.first_index]}: {cause}"
        ),
    )
    # As in Slurm, a signal counts for more than any exit code.
    worst = max(endings, key=lambda ending: ((ending.code or 0) < 0, ending.status))
    return limit.status_for(worst.status)


def _as_exported(
    export: str, env: dict[str, str], argv: list[str]
) -> tuple[dict[str, str], list[str]]:
    """A rank begins with its instance's variables, so those to leave out are taken out by name."""
    kept = environment.exported(export, env)
    kept |= {
        name: value for name, value in env.items() if name.startswith(("SLURM", "MUSTER_", "PATH"))
    } | kept
    unset = [word for name in env.keys() - kept.keys() for word in ("-u", name)]
    return kept, ["/usr/bin/env", *unset, *argv] if unset else argv


def _step_variables(
    options: Given, step: Step, tasks: list[Task], names: list[str], number: int
) -> dict[str, str]:
    nodes = sorted({task.node for task in tasks})
    values = {
        **dict.fromkeys(("STEP_ID", "STEPID"), number),
        **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), len(tasks)),
        **dict.fromkeys(("NNODES", "STEP_NUM_NODES"), len(nodes)),
        **dict.fromkeys(
            ("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), environment.repeated(step.tasks_per_node)
        ),
        "STEP_NODELIST": hostlists.compress(names[node] for node in nodes),
        **({"CPUS_PER_TASK": step.cpus_per_task} if "cpus-per-task" in options else {}),
        **({"JOB_NAME": options["job-name"]} if options.get("job-name") else {}),
    }
    return {f"SLURM_{name}": str(value) for name, value in values.items()}


def _task_variables(tasks: list[Task], names: list[str]) -> list[dict[str, str]]:
    on_node: dict[int, list[str]] = {}
    for rank, task in enumerate(tasks):
        on_node.setdefault(task.node, []).append(str(rank))
    of_node = {
        node: {"SLURM_NODEID": str(place), "SLURM_GTIDS": ",".join(on_node[node])}
        | dict.fromkeys(("SLURMD_NODENAME", "HOSTNAME"), names[node])
        for place, node in enumerate(sorted(on_node))
    }
    return [
        of_node[task.node] | {"SLURM_PROCID": str(rank), "SLURM_LOCALID": str(task.local_id)}
        for rank, task in enumerate(tasks)
    ]
