"""Which options `sbatch`, `srun` and `salloc` take, and what becomes of each.

None is ignored silently. It is honoured, kept as a label, warned of, or refused with what to use.
"""

import re
import sys
from collections.abc import Callable, Iterable
from typing import TypeVar

from muster.errors import BadInput
from muster.slurm.flags import Flags, Given
from muster.slurm.messages import warn

T = TypeVar("T")
_SHARED = """
    account,A= begin,b= chdir,D= comment= constraint,C= cpus-per-gpu= cpus-per-task,c= dependency,d=
    exclude,x= exclusive? gpus,G= gpus-per-node= gpus-per-task= gres= help,h,usage hold,H
    job-name,J= mem= mem-per-cpu= mem-per-gpu= nice? nodelist,w= nodes,N= ntasks,n= ntasks-per-gpu=
    ntasks-per-node,tasks-per-node= overcommit,O partition,p= qos,q= quiet,Q signal= time,t=
    distribution,m= verbose,v wckey=
"""
_FILES = "error,e= export= input,i= open-mode= output,o="
_OWN = {
    "sbatch": f"{_FILES} array,a= ignore-pbs no-requeue parsable requeue test-only wait,W wrap=",
    "srun": f"{_FILES} exact jobid= kill-on-bad-exit,K? label,l overlap pty unbuffered,u",
    "salloc": "no-shell",
}
# Of `srun`'s, those that a step honours. `--exact` and `--exclusive` ask for what it does anyway.
_OF_A_STEP = """
    chdir cpus-per-gpu cpus-per-task distribution error exact exclude exclusive export gpus
    gpus-per-node gpus-per-task gres input job-name jobid kill-on-bad-exit label mem mem-per-cpu
    mem-per-gpu nodelist nodes ntasks ntasks-per-gpu ntasks-per-node open-mode output overcommit
    overlap pty quiet time unbuffered verbose
""".split()  # noqa: SIM905
# With these values, they ask for what happens anyway. With others they are warned of.
_HARMLESS = {
    "mail-type=": ("none", "Muster sends no mail; a job with `--dependency=afterany` can send it"),
    "mail-user=": ("", "Muster sends no mail"),
    "cpu-bind,cpu_bind=": ("(q|quiet|none|no|,)+", "tasks are not pinned to CPUs"),
    "mem-bind=": ("none|no", "memory is not bound"),
    "gpu-bind=": ("", "only --gpus-per-task and --ntasks-per-gpu bind tasks to GPUs"),
    "hint=": ("multithread", "a CPU is a hardware thread"),
    "threads-per-core=": ("", "a CPU is a hardware thread"),
    "ntasks-per-core=": ("", "a CPU is a hardware thread"),
    "gres-flags=": ("disable-binding", "GPUs are near the job's memory where they can be"),
    "time-min=": ("", "the job gets its whole --time"),
    "kill-on-invalid-dep=": ("yes", "a job whose dependency can never be met is always ended"),
    "wait-all-nodes=": ("0|1", "all nodes are always ready at the start"),
    "oversubscribe,s": ("", "CPUs are never booked twice"),
    "get-user-env?": ("", "no login script is run; begin the script with `#!/bin/bash -l`"),
    "propagate?": ("none", "a job has the resource limits of its node"),
    "profile=": ("none", "see `muster show` for what a job uses"),
    "acctg-freq=": ("", "see `muster show` for what a job uses"),
    "mpi=": ("none", "MPICH programs are wired up anyway, and Open MPI's need `mpirun`"),
    "bell": ("", "no bell is rung"),
}
_REFUSED = {
    "reservation=": "an admin can keep room for you with `muster reserve`",
    "licenses,L=": "use a custom resource of a provider, with --gres=NAME:COUNT",
    "clusters,cluster,M=": "choose a cluster with MUSTER_ADDRESS or `muster login`",
    "cluster-constraint=": "choose a cluster with MUSTER_ADDRESS or `muster login`",
    "container=": "use `muster run --image`",
    "deadline=": "use --time",
    "priority=": "use --nice",
    "prefer=": "use --constraint, or `muster run --prefer`",
    "nodefile,F=": "use --nodelist",
    "export-file=": "use --export",
    "tmp=": "use --constraint with a label of the nodes that have the space",
    "switches=": "use `muster run --gang --near 'self by LABEL'`",
    "contiguous": "use `muster run --gang --near 'self by LABEL'`",
    "spread-job": "use --nodes",
    "use-min-nodes": "use --nodes",
    "mincpus=": "use --cpus-per-task",
    "no-kill,k?": "use --requeue",
    "immediate,I?": "see `sbatch --test-only`",
    "multi-prog": "choose by $SLURM_PROCID in a script",
    "relative,r=": "use --nodelist",
    "x11?": "use `muster forward` for a port",
    **dict.fromkeys(("uid=", "gid="), "use that user's token"),
    **dict.fromkeys(
        ("sockets-per-node=", "cores-per-socket=", "ntasks-per-socket=", "gpus-per-socket="),
        "use the options per node, or `muster run --cores --numa single`",
    ),
    **dict.fromkeys(
        ("extra-node-info,B=", "core-spec,S=", "thread-spec=", "cpu-freq=", "gpu-freq=", "reboot"),
        "Muster does not change how a node is set up",
    ),
    **dict.fromkeys(("bb=", "bbf=", "network=", "power="), "Muster has nothing like it"),
    **dict.fromkeys(("prolog=", "epilog=", "task-prolog=", "task-epilog="), "use a script"),
}
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_RIVALS = (_MEMORY, ("requeue", "no-requeue"))  # A later source's replaces the others.


class BadOption(BadInput):
    exit_status = 255


def flags_of(command: str) -> Flags:
    return Flags(" ".join([_SHARED, _OWN[command], *_HARMLESS, *_REFUSED]))


def parse(command: str, words: Iterable[str]) -> tuple[Given, list[str]]:
    try:
        given, others = flags_of(command).parse(words, stops_early=True)
    except BadInput as error:
        raise BadOption(f"{error.message}; see `{command} --help`") from None
    if ":" in (others if command == "srun" else others[:1]):
        remedy = "start each part by itself, or put the command in a script"
        raise BadInput(f"a lone `:`, for a heterogeneous job, is not supported; {remedy}")
    return given, others


def combine(*sources: Given) -> Given:
    """Each source overrides those before it. It warns of, or refuses, what is not honoured."""
    options: Given = {}
    for source in sources:
        if len(source.keys() & _MEMORY) > 1:
            raise BadInput("--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive")
        for name, value in source.items():
            for rival in (rival for rivals in _RIVALS if name in rivals for rival in rivals):
                options.pop(rival, None)
            options[name] = value
    for entry, advice in _REFUSED.items():
        if (name := _name_in(entry)) in options:
            raise BadInput(f"--{name} is not supported; {advice}")
    for entry, (values, words) in _HARMLESS.items():
        name = _name_in(entry)
        if name in options and not (values and re.fullmatch(values, options[name].lower())):
            warn(f"--{name} has no effect: {words}")
    return options


def warn_of_those_for_a_job(options: Given) -> None:
    for name in options:
        if name not in _OF_A_STEP and name not in map(_name_in, _HARMLESS):
            warn(f"--{name} has no effect on a step; give it to the job's sbatch or salloc")


def read(options: Given, name: str, parser: Callable[[str], T]) -> T | None:
    """An option's value, if it is given. `parser` raises ValueError with what it expected."""
    try:
        return parser(options[name]) if name in options else None
    except ValueError as error:
        raise BadOption(f"Invalid --{name} specification: {error}") from None


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,7}", text) or not int(text):
        raise ValueError(f"expected a number above 0, got {text!r}")
    return int(text)


def distribution(text: str) -> str:
    """Across nodes. What follows a colon is about sockets, to which tasks are not pinned."""
    return one_of("block", "cyclic", "*")(re.split("[:,]", text)[0])


def one_of(*choices: str) -> Callable[[str], str]:
    def parser(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"expected {' or '.join(filter(None, choices))}")
        return text.lower()

    return parser


def show_help(command: str, usage: str) -> int:
    import textwrap

    honoured = Flags(f"{_SHARED} {_OWN[command]}").names
    listed = textwrap.fill(" ".join(f"--{name}" for name in honoured), 80, break_on_hyphens=False)
    print(f"Usage: {sys.argv[0]} [OPTIONS] {usage}\n")
    print(f"This is Muster's {command}. These options mean what they do in Slurm:\n\n{listed}")
    return 0


def _name_in(entry: str) -> str:
    return re.split("[,=?]", entry)[0]
