"""`salloc`: holds an allocation while a command runs here, in which `srun` starts steps."""

import os
import signal
import subprocess

from muster.client.admin import AdminClient
from muster.errors import BadInput
from muster.slurm.messages import say
from muster.slurm.stepping.allocations import Holder
from muster.slurm.submitting import environment, variables
from muster.slurm.submitting import options as known
from muster.slurm.submitting.job import Job


def run(client: AdminClient, arguments: list[str]) -> int:
    given, argv = known.parse("salloc", arguments)
    if "help" in given:
        return known.show_help("salloc", "[COMMAND [ARGUMENT...]]")
    options = known.combine(variables.options_for("salloc"), given)
    is_quiet, is_attended = "quiet" in options, "no-shell" not in options
    job = Job(client, options, "interactive")
    argv = argv or [os.environ.get("SHELL") or "/bin/sh"]
    holder = Holder(client, job, argv[0], is_attended=is_attended)
    allocation = holder.wait_for_start(is_quiet=is_quiet)
    if not is_quiet:
        say(f"Granted job allocation {holder.job.number}")
    if not is_attended:
        return 0
    env = environment.without_another_job(os.environ) | dict(allocation.variables)
    try:
        child = subprocess.Popen(argv, env=env, cwd=job.workdir)
    except OSError as error:
        holder.stop()
        raise BadInput(f"Unable to run {argv[0]}: {error.strerror}") from None
    for number in (signal.SIGINT, signal.SIGQUIT):  # The terminal sends these to the command too.
        signal.signal(number, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: child.send_signal(received))
    code = child.wait()
    if not is_quiet:
        say(f"Relinquishing job allocation {holder.job.number}")
    holder.release(status := code if code >= 0 else 128 - code)
    return status
