"""The shell text that runs on the node just before a job's script, as its `wrapper`.

It sets the variables that depend on where the job landed, and opens its files. It is for `sh`,
and forks nothing for a job of one node, since each element of an array pays for it.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from muster.slurm import patterns

# For `srun`: the job's id, the index of its first instance, and the process that holds it.
ALLOCATION = "MUSTER_SLURM_ALLOCATION"
_ALWAYS = """export MUSTER_SLURM_ALLOCATION="$MUSTER_JOB_ID $MUSTER_INDEX $$"
export SLURM_JOB_ID=${MUSTER_INSTANCE_NUMBER:-$MUSTER_JOB_NUMBER}
export SLURM_JOBID=$SLURM_JOB_ID SLURM_JOB_USER="$USER" SLURM_TASK_PID=$$ TMPDIR="${TMPDIR:-/tmp}"
export SLURMD_NODENAME=$MUSTER_NODE HOSTNAME=$MUSTER_NODE
export SLURM_JOB_NODELIST=$muster_nodes SLURM_NODELIST=$muster_nodes
[ "$MUSTER_ATTEMPT" = 1 ] || export SLURM_RESTART_COUNT=$((MUSTER_ATTEMPT - 1))
[ -z "$CUDA_VISIBLE_DEVICES" ] || export SLURM_JOB_GPUS=$CUDA_VISIBLE_DEVICES"""
_IN_AN_ARRAY = "export SLURM_ARRAY_JOB_ID=$MUSTER_JOB_NUMBER SLURM_ARRAY_TASK_ID=$MUSTER_INDEX"


class Files(NamedTuple):
    """Patterns of paths. An empty one is left as it is."""

    input: str = ""
    output: str = ""
    error: str = ""
    appends: bool = False


def wrapper_for(
    env: Mapping[str, str], files: Files, name: str, *, nodes: int, is_array: bool
) -> list[str]:
    lines = ["muster_nodes=$MUSTER_NODE"]
    if nodes > 1:  # A plain list is a host list too, on a node where this Python is missing.
        compress = shlex.join([sys.executable, "-m", "muster.slurm.hostlists"])
        lines = [f'muster_nodes=$({compress} "$MUSTER_NODES" 2>/dev/null || echo "$MUSTER_NODES")']
    lines += [
        _ALWAYS,
        *[_IN_AN_ARRAY] * is_array,
        *_redirections(files, name, is_array),
        'exec "$@"',
    ]
    return ["/bin/sh", "-c", "\n".join(lines), "slurm", *restoring_odd_variables(env)]


def restoring_odd_variables(env: Mapping[str, str]) -> list[str]:
    """What to put before a command, since `sh` drops such variables as bash's functions."""
    odd = [f"{key}={value}" for key, value in env.items() if not re.fullmatch(r"[A-Za-z_]\w*", key)]
    return ["/usr/bin/env", *odd] if odd else []


def _redirections(files: Files, name: str, is_array: bool) -> Iterator[str]:
    values = {
        **dict.fromkeys("jJ", "${SLURM_JOB_ID}"),
        **dict.fromkeys("nt", "0"),
        "A": "${MUSTER_JOB_NUMBER}",
        "a": "${MUSTER_INDEX}" if is_array else str(patterns.NO_ARRAY_INDEX),
        "N": "${MUSTER_NODE}",
        "s": "batch",
        "u": "${USER}",
        "x": _quoted(name),
    }

    def path(pattern: str) -> str:
        def text_of(part: str | patterns.Field) -> str:
            if isinstance(part, str):
                return _quoted(part)
            value = values[part.letter]
            return f"$(printf %0{part.width}d {value})" if part.width else value

        return '"' + "".join(map(text_of, patterns.parts_of(pattern))) + '"'

    # submitit makes a job's directory only after `sbatch` has returned, which may be too late here.
    for directory in dict.fromkeys(map(os.path.dirname, filter(None, (files.output, files.error)))):
        yield f"[ -d {path(directory)} ] || command -p mkdir -p {path(directory)} || exit 126"
    # Both streams append, so that neither overwrites the other or a step's output. The shell's
    # complaint must reach Muster's log, so standard error is last. Muster quotes it after a 126.
    emptied = dict.fromkeys(() if files.appends else (files.output, files.error))
    streams = (("exec >>", files.output), ("exec <", files.input), ("exec 2>>", files.error))
    for action, pattern in (*((": >", each) for each in emptied), *streams):
        if pattern:
            yield f"command {action}{path(pattern)} || exit 126"


def _quoted(text: str) -> str:
    """For use inside double quotes."""
    return re.sub(r'([$`"\\])', r"\\\1", text)
