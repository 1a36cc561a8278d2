"""`srun --pty`: one task, on the terminal of `muster exec --tty`.

That takes only a command line, which other users can read. So a step first saves the task's
variables, with its cards and directory, as a private script on its node, which removes itself.
"""

import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace

from muster.client.admin import AdminClient
from muster.client.steps.launcher import run_step
from muster.client.steps.ranks import Rank
from muster.errors import BadInput, MusterError
from muster.slurm.flags import Given
from muster.slurm.messages import warn
from muster.slurm.submitting.prologue import restoring_odd_variables

_SAVE = """set -e
last_line=$MUSTER_SLURM_TASK
unset MUSTER_SLURM_TASK MUSTER_TOKEN TERM
script=$(command -p mktemp /tmp/muster-pty-XXXXXXXXXX)
{ echo 'command -p rm -f "$0"'; export -p; printf 'cd "$PWD" && %s\\n' "$last_line"; } >"$script"
echo "$script"
"""


def check(options: Given) -> None:
    if "pty" in options and options.keys() & ("error", "input", "output"):
        raise BadInput("--error/--input/--output are incompatible with --pty")
    if "pty" in options and "label" in options:
        warn("--label has no effect with --pty")


def run(client: AdminClient, job_id: str, task: Rank, env: Mapping[str, str]) -> int:
    last_line = shlex.join(["exec", *restoring_odd_variables(env), *task.argv])
    said = {1: bytearray(), 2: bytearray()}
    (ending,) = run_step(
        client.calls,
        job_id,
        [replace(task, argv=["/bin/sh", "-c", _SAVE])],
        env={**env, "MUSTER_SLURM_TASK": last_line},
        on_output=lambda rank, stream, data: said[stream].extend(data),
    )
    script, complaint = (text.decode(errors="replace").strip() for text in said.values())
    if ending.status:
        raise MusterError("not_started", f"Unable to start the task: {complaint or ending.message}")
    muster = [sys.executable, "-P", "-m", "muster"]
    child = subprocess.Popen(
        [*muster, "exec", job_id, f"--index={task.index}", "--tty", "--", "/bin/sh", script]
    )
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: child.send_signal(received))
    return code if (code := child.wait()) >= 0 else 128 - code
