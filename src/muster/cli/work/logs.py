"""`logs`."""

import gc

import click

from muster.cli.common.options import client_options, job_argument
from muster.cli.common.output import complain, write
from muster.cli.common.waiting import Narrator
from muster.cli.work.job_output import JobOutput
from muster.client.admin import AdminClient
from muster.errors import NotFound
from muster.model.api.logs import Ended, Gap, LogQuery, Progress
from muster.model.states import Reason


@click.command()
@job_argument
@click.option(
    "-f",
    "--follow",
    is_flag=True,
    help="Keep printing until the job ends. Ctrl-C leaves the job running.",
)
@click.option(
    "-i",
    "--index",
    type=int,
    metavar="N",
    help="Print only this instance's output, with no prefix.",
)
@click.option(
    "--attempt", type=int, metavar="N", help="Print this attempt's output. Attempts count from 1."
)
@click.option(
    "-a", "--all", "every", is_flag=True, help="Print the output of every attempt that is kept."
)
@click.option(
    "-n", "--tail", type=int, metavar="N", help="Print only the last N lines of each attempt."
)
@client_options
def logs(
    client: AdminClient,
    job: str,
    follow: bool,
    index: int | None,
    attempt: int | None,
    every: bool,
    tail: int | None,
) -> int:
    """Print the output of each instance's present or last attempt.

    The job's stdout goes to stdout and its stderr to stderr. With several instances, each line
    starts with its index. For a schedule, this prints the output of the last run.
    """
    gc.enable()
    query = LogQuery(follow=follow, index=index, attempt=attempt, all=every, tail=tail)
    return _print(client, job, query)


def _print(client: AdminClient, job: str, query: LogQuery) -> int:
    printer, index, attempt = JobOutput(prefixed=False), query.index, query.attempt
    unreadable: set[str] = set()
    narrator, any_output = Narrator(client), False
    for event in client.calls.log_events(job, query):
        printer.take(event)
        any_output |= not isinstance(event, Progress)
        if isinstance(event, Progress) and event.job.schedule:
            if not ((run := event.job.schedule.last_run) and run.id):
                raise NotFound(f"{job} has no run to show; {event.job.message}")
            complain(f"this is the output of its last run, {run.name}")
            return _print(client, run.id, query)
        if isinstance(event, Progress):
            printer.prefixed |= event.job.count != 1 and index is None
            waits = event.job.state == "pending" and event.job.reason != Reason.BACK_OFF
            if waits and not any_output and (news := narrator.news_of(event.job)):
                printer.say(news)
        elif isinstance(event, Gap) and event.end is None:
            unreadable.add(event.attempt_id)
        elif isinstance(event, Ended):
            ended = event.attempt
            if ended.attempt_id in unreadable and ended.output_tail:
                printer.say("the end of it was kept with its result:", ended.index)
                write(2, ended.output_tail.removesuffix("\n").encode() + b"\n")
    printer.finish()
    if attempt and not any_output:
        numbers = (view.attempt_number for page in client.attempts(job) for view in page)
        if attempt not in numbers:
            raise NotFound(f"{job} has no attempt {attempt}; `muster ps --all {job}` lists them")
    if index is not None and not any_output:
        for answer in client.why(job, index):
            if answer.state == "succeeded" and not answer.attempts and answer.message:
                complain(f"index {index} did not run again: {answer.message}, which has its output")
    return 1 if unreadable else 0
