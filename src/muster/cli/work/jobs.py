"""`wait`, and the commands that change a job."""

import contextlib
import time
from typing import Any

import click

from muster.cli.common.flags import parsed
from muster.cli.common.options import client_options, complete_job, job_argument, output_option
from muster.cli.common.output import complain, report, show, show_json
from muster.cli.common.waiting import wait_for
from muster.cli.looking.lists import tally
from muster.cli.work.job_flags import resource_options, take_resources, with_zone
from muster.client.admin import AdminClient
from muster.client.client import is_over
from muster.errors import BadInput, Forbidden, MusterError, NotFound
from muster.model.api import jobs as api
from muster.model.api.access import WHOAMI, Identity
from muster.model.quantities import Duration
from muster.model.spec import Count
from muster.model.states import EXIT_NOT_THE_JOB, EXIT_TIME_LIMIT, Reason

_STOPPING_POLL_S = 0.2
jobs_argument = click.argument(
    "names", metavar="JOB...", nargs=-1, required=True, shell_complete=complete_job
)


@click.command()
@jobs_argument
@click.option("--timeout", metavar="DURATION", help="Give up after this long, and exit with 124.")
@output_option
@client_options
def wait(client: AdminClient, names: tuple[str, ...], timeout: str | None, output: str) -> int:
    """Wait until tasks have finished and services are healthy.

    Exits with the code of the first JOB that did not succeed, or with 125 for a service whose last
    update failed. Ctrl-C leaves the jobs running.
    """
    patience_s = parsed("--timeout", timeout, Duration).seconds if timeout else float("inf")
    deadline = time.monotonic() + patience_s
    statuses, seen = [], []
    for bound in [client.job(name) for name in names]:
        try:
            job = wait_for(client, bound, "ready", deadline)
        except MusterError as error:
            error.exit_status = EXIT_NOT_THE_JOB
            raise
        if job is None:
            complain(f"{bound.name} was deleted")
            statuses.append(EXIT_NOT_THE_JOB)
            continue
        seen.append(job)
        if not is_over(job, "ready"):
            complain(f"gave up on {job.name} after {timeout}: {job.message or tally(job)}")
        elif job.reason in (Reason.ROLLED_BACK, Reason.UPDATE_FAILED):
            complain(f"the update of {job.name} failed: it {job.message}")
            statuses.append(EXIT_NOT_THE_JOB)
        elif job.exit_code:
            complain(
                f"{job.name} {job.state}" + (f": {job.message}" if job.state == "failed" else "")
            )
        statuses.append(job.exit_code or 0 if is_over(job, "ready") else EXIT_TIME_LIMIT)
    if output == "json":
        show_json(seen)
    return next(filter(None, statuses), 0)


@click.command(context_settings={"ignore_unknown_options": True})
@job_argument
@click.argument("count")
@output_option
@client_options
def scale(client: AdminClient, job: str, count: str, output: str) -> None:
    """Set how many instances a service has.

    When it shrinks, the highest indexes are stopped first.
    """
    view = client.scale(job, parsed("COUNT", count, Count))
    report(output, view, f"{view.name} scaled to {view.count}")


@click.command()
@job_argument
@output_option
@client_options
def restart(client: AdminClient, job: str, output: str) -> None:
    """Replace a service's instances in turn, as after a secret has changed."""
    view = client.call(api.RESTART, job=job)
    report(output, view, f"{view.name} is restarting; `muster wait {view.name}` waits for that")


@click.command()
@job_argument
@click.option(
    "--time",
    "limit",
    metavar="DURATION",
    help="The new time limit, counted from each attempt's start. +2h adds to the present one.",
)
@click.option(
    "--priority",
    type=int,
    metavar="N",
    help="The new priority. Jobs with a higher priority start first.",
)
@click.option("--parallel", type=int, metavar="N", help="Run at most N instances at a time.")
@click.option(
    "--not-before",
    metavar="TIME",
    help="The new earliest start, such as 2030-01-31T18:00, or +0s for now.",
)
@resource_options
@output_option
@client_options
def update(
    client: AdminClient,
    job: str,
    limit: str | None,
    priority: int | None,
    parallel: int | None,
    not_before: str | None,
    output: str,
    **flags: Any,
) -> None:
    """Change a live job's time limit, priority, resources or pace.

    New resources, --parallel and --not-before apply to the instances that have yet to start.
    """
    if limit and limit.startswith("+"):
        details = client.show(job)
        if not (present := details.spec.get("time") or details.defaults.get("time")):
            raise BadInput(f"{details.name} has no time limit to add to")
        job = details.id
        limit = str(
            Duration(parsed("--time", present, Duration) + parsed("--time", limit[1:], Duration))
        )
    resources = take_resources(flags) or None
    body = api.UpdateBody(limit, priority, resources, parallel, with_zone(not_before))
    view = client.call(api.UPDATE, body, job=job)
    report(output, view, f"{view.name} updated" + (f"; its time limit is {limit}" if limit else ""))


@click.command()
@jobs_argument
@output_option
@client_options
def hold(client: AdminClient, names: tuple[str, ...], output: str) -> None:
    """Start no more of these jobs' instances until `muster release`.

    Instances that are running go on.
    """
    found = [client.job(name) for name in names]  # A wrong name holds nothing.
    held = [client.call(api.HOLD, job=job.id) for job in found]
    if output == "json":
        return show_json(held)
    for job in held:
        show(
            f"{job.name} is on hold"
            + (f"; {job.running:,} running will go on" if job.running else "")
        )


@click.command()
@job_argument
@click.option(
    "--index", "indexes", metavar="LIST", help="Act on only these indexes of an array, as in 3-5,9."
)
@output_option
@client_options
def requeue(client: AdminClient, job: str, indexes: str | None, output: str) -> None:
    """Stop a task's running attempts, and queue them again.

    This does not use up a retry.
    """
    view = client.call(api.REQUEUE, api.RequeueBody(indexes), job=job)
    report(output, view, f"{view.name} will start again once it has stopped")


@click.command()
@click.argument("names", metavar="[JOB]...", nargs=-1, shell_complete=complete_job)
@click.option(
    "--index", "indexes", metavar="LIST", help="Act on only these indexes of an array, as in 3-5,9."
)
@click.option("--mine", is_flag=True, help="Stop all of your live jobs.")
@click.option("--user", metavar="USER", help="Stop all of this user's live jobs.")
@output_option
@client_options
def stop(
    client: AdminClient,
    names: tuple[str, ...],
    indexes: str | None,
    mine: bool,
    user: str | None,
    output: str,
) -> None:
    """Stop jobs, and return once their processes are gone.

    Each process gets SIGTERM, and SIGKILL after the job's grace. The job stays listed, with its
    logs.
    """
    if [bool(names), mine, bool(user)].count(True) != 1:
        raise click.UsageError("name the jobs to stop, or give --mine or --user")
    if indexes is not None:
        if len(names) != 1:
            raise click.UsageError("--index goes with one JOB")
        return _stop_indexes(client, names[0], indexes, output)
    found = [client.job(name) for name in names]  # A wrong name stops nothing.
    if not names:  # The newest go first, so that no end starts a job that was waiting for it.
        query = api.JobsQuery(live=True, newest=True, all=True, mine=mine, user=user)
        found = [job for page in client.pages(api.JOBS, query) for job in page]
    stopped = [
        wait_for(client, job, "finished") or job
        for job in [client.stop(j.id, wait=False) for j in found]
    ]
    if output == "json":
        return show_json(stopped)
    if not found:
        complain(f"{user} has no live job" if user else "you have no live job")
    for before, job in zip(found, stopped, strict=True):
        show(f"{job.name} {'had already ' if before.finished_at else ''}{job.state}")


@click.command()
@job_argument
@click.option(
    "--failed", is_flag=True, help="Run only the indexes of an array that did not succeed."
)
@click.option("--time", "limit", metavar="DURATION", help="Use this time limit instead.")
@click.option("--priority", type=int, metavar="N", help="Use this priority instead.")
@resource_options
@output_option
@client_options
def rerun(
    client: AdminClient,
    job: str,
    failed: bool,
    limit: str | None,
    priority: int | None,
    output: str,
    **flags: Any,
) -> None:
    """Run a finished job again, under the same name and a new id.

    The job keeps its owner, and every setting that you do not change with a flag.
    """
    body = api.RerunBody(failed, limit, priority, take_resources(flags) or None)
    view = client.call(api.RERUN, body, job=job)
    part = f", for {view.count - view.succeeded:,} of {view.count:,}" if view.succeeded else ""
    report(output, view, f"{view.name} submitted again{part}")


@click.command()
@job_argument
@output_option
@client_options
def trigger(client: AdminClient, job: str, output: str) -> None:
    """Run a schedule now, and print the name of that run."""
    view = client.call(api.TRIGGER, job=job)
    report(output, view, view.name)


@click.command()
@jobs_argument
@output_option
@client_options
def delete(client: AdminClient, names: tuple[str, ...], output: str) -> None:
    """Remove jobs and their logs, stopping them first if need be.

    A name stands for each of your submissions that has had that name. Other users' jobs stay,
    except that an admin also removes everyone's finished jobs of that name.
    """
    me = client.call(WHOAMI)
    listed = [job for page in client.job_pages(superseded=True) for job in page]
    chosen = [_ids_meant(client, name, listed, me) for name in names]  # Or else nothing is deleted.
    latest = dict.fromkeys(ids[-1] for ids in chosen)
    deleted = [client.call(api.DELETE, job=job_id) for job_id in latest]
    for job_id in set().union(*chosen).difference(latest):
        with contextlib.suppress(NotFound):  # It has expired since it was listed.
            client.call(api.DELETE, job=job_id)
    for job in deleted:
        wait_for(client, job, "finished")
        if output != "json":
            show(f"{job.name} deleted")
    if output == "json":
        show_json(deleted)


def _stop_indexes(client: AdminClient, name: str, indexes: str, output: str) -> None:
    job = client.call(api.STOP, api.StopBody(indexes), job=name)
    query = api.InstancesQuery(user=job.owner, name=job.name, state="stopping", fold=True)
    while any(client.pages(api.INSTANCES, query)):
        time.sleep(_STOPPING_POLL_S)
    report(output, [client.job(job)], f"{job.name}: stopped what was left of {indexes}")


def _ids_meant(
    client: AdminClient, reference: str, listed: list[api.JobView], me: Identity
) -> list[str]:
    """The submissions that `delete` takes this for, with the one that it names last."""
    named = [job for job in listed if reference in (job.name, f"{job.owner}/{job.name}")]
    own = [job for job in named if job.owner == me.user]
    if me.role != "admin" and own:
        return [job.id for job in own]
    meant = client.job(reference)
    if me.role != "admin" and meant.owner != me.user:
        words = f"{reference} belongs to {meant.owner}; only they or an admin can delete it"
        raise Forbidden(words)
    return [*(job.id for job in named if job.finished_at and job.id != meant.id), meant.id]
