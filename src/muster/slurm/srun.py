"""`srun`: a step in the job that it is run in, or else in an allocation of its own."""

import os

from muster.client.admin import AdminClient
from muster.errors import BadInput, MusterError
from muster.slurm.stepping import allocations, terminal
from muster.slurm.stepping.launching import launch
from muster.slurm.submitting import options as known
from muster.slurm.submitting import variables
from muster.slurm.submitting.job import Job

_OF_THE_ALLOCATION = (
    *("nodes", "ntasks", "ntasks-per-node", "nodelist", "exclude", "time", "gres", "gpus"),
    *("gpus-per-node", "ntasks-per-gpu", "mem", "mem-per-cpu", "mem-per-gpu"),
)


def run(client: AdminClient, arguments: list[str]) -> int:
    given, argv = known.parse("srun", arguments)
    if "help" in given:
        return known.show_help("srun", "COMMAND [ARGUMENT...]")
    if not argv:
        raise BadInput("No command given to execute.")
    slurm_id = given.get("jobid") or os.environ.get("SLURM_JOB_ID")
    options = known.combine(variables.options_for("srun", is_step=bool(slurm_id)), given)
    terminal.check(options)
    if slurm_id:
        known.warn_of_those_for_a_job(options)
        return launch(client, allocations.find(client, slurm_id), options, argv)
    try:
        job = Job(client, options, os.path.basename(argv[0]))
        holder = allocations.Holder(client, job, argv[0], is_attended=True)
    except MusterError as error:
        error.message = f"Unable to allocate resources: {error.message}"
        raise
    allocation = holder.wait_for_start(is_quiet="quiet" in options)
    try:
        of_the_step = {k: v for k, v in options.items() if k not in _OF_THE_ALLOCATION}
        status = launch(client, allocation, of_the_step, argv)
    except BaseException:
        holder.stop()
        raise
    holder.release(status)
    return status
