"""`launch`."""

import os
import signal
from collections import Counter

import click

from muster.cli.common.options import client_options, complete_job
from muster.cli.common.output import complain, write
from muster.client.admin import AdminClient
from muster.errors import BadInput, Refused
from muster.model.states import EXIT_NOT_THE_JOB
from muster.model.wording import counted, exited_with

_MOST_RANKS = 100_000


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--job",
    metavar="JOB",
    shell_complete=complete_job,
    help="The job to run in. [default: the caller's own]",
)
@click.option(
    "-n",
    "--ranks",
    "count",
    type=click.IntRange(1, _MOST_RANKS),
    metavar="N",
    help="The number of ranks in all. [default: one for each instance, or --per-instance]",
)
@click.option(
    "--per-instance",
    type=click.IntRange(1, _MOST_RANKS),
    metavar="K",
    help="Put K ranks in each instance before using the next. [default: spread them evenly]",
)
@click.option("--label", is_flag=True, help="Begin each line of output with its rank.")
@click.option("--stop-on-failure", is_flag=True, help="Stop all ranks when one fails.")
@click.option("-i", "--stdin", is_flag=True, help="Pass your standard input to rank 0.")
@client_options
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True)
def launch(
    client: AdminClient,
    job: str | None,
    count: int | None,
    per_instance: int | None,
    label: bool,
    stop_on_failure: bool,
    stdin: bool,
    command: tuple[str, ...],
) -> int:
    """Run a command as N ranks across a live job's instances.

    Each rank gets RANK, WORLD_SIZE, LOCAL_RANK and LOCAL_WORLD_SIZE. Exits with the code of the
    first rank to fail. The ranks survive a restart of the server or an agent, but are stopped if
    `muster launch` itself ends.
    """
    from muster.client.steps.launcher import run_step  # asyncio is slow to load.
    from muster.client.steps.ranks import Ending, Rank

    job_id, indexes = _instances_of(client, job)
    is_inside = job_id == os.environ.get("MUSTER_JOB_ID")
    places = _lay_out(indexes, count, per_instance)
    sizes, placed, ranks = Counter(places), Counter[int](), []
    for number, index in enumerate(places):
        env = {"RANK": number, "WORLD_SIZE": len(places)}
        env |= {"LOCAL_RANK": placed[index], "LOCAL_WORLD_SIZE": sizes[index]}
        placed[index] += 1
        ranks.append(
            Rank(
                index,
                command,
                {name: str(value) for name, value in env.items()},
                workdir=os.getcwd() if is_inside else None,
                takes_input=stdin and number == 0,
            )
        )
    failures: list[Ending] = []

    def on_output(rank: int, descriptor: int, data: bytes) -> None:
        if label:
            data = b"".join(b"[%d] %s\n" % (rank, line) for line in data[:-1].split(b"\n"))
        write(descriptor, data)

    def on_end(rank: int, ending: Ending) -> None:
        if ending.status and not ending.was_stopped:
            failures.append(ending)
            if len(ranks) > 1 or ending.message:
                complain(f"rank {rank}: {ending.message or _in_words(ending.code or 0)}")

    try:
        endings = run_step(
            client.calls,
            job_id,
            ranks,
            env=os.environ if is_inside else None,
            on_output=on_output,
            whole_lines=label,
            stop_on_failure=stop_on_failure,
            on_end=on_end,
            on_outage=lambda index, cause: complain(f"waiting for index {index}: {cause}"),
        )
    except Refused as error:
        complain(error.message)
        return EXIT_NOT_THE_JOB
    if not failures and any(ending.was_stopped and ending.status for ending in endings):
        complain("stopped the step, since a rank left its MPI program unfinished")
    return failures[0].status if failures else max(ending.status for ending in endings)


def _instances_of(client: AdminClient, job: str | None) -> tuple[str, list[int]]:
    """The job's id, and the indexes to use. Inside a job, that takes no server."""
    if job is not None:
        from muster.client.signals import running_indexes

        job_id = client.job(job).id
        return job_id, running_indexes(client.calls, job_id)
    if not os.environ.keys() >= {"MUSTER_JOB_ID", "MUSTER_INDEX", "MUSTER_COUNT"}:
        raise BadInput("this is not inside a job; name one with --job")
    is_gang = "MUSTER_HOSTFILE" in os.environ
    indexes = range(int(os.environ["MUSTER_COUNT"])) if is_gang else [os.environ["MUSTER_INDEX"]]
    return os.environ["MUSTER_JOB_ID"], [int(index) for index in indexes]


def _lay_out(indexes: list[int], count: int | None, per_instance: int | None) -> list[int]:
    """Each rank's instance. Neighbours share one."""
    if per_instance is None:
        each, extra = divmod(count or len(indexes), len(indexes))
        return [index for n, index in enumerate(indexes) for _ in range(each + (n < extra))]
    if count and count > per_instance * len(indexes):
        there_are = counted(len(indexes), "instance")
        raise BadInput(f"{count} ranks do not fit in {there_are}, at {per_instance} in each")
    return [index for index in indexes for _ in range(per_instance)][:count]


def _in_words(code: int) -> str:
    return exited_with(code) if code > 0 else f"died of a signal: {signal.strsignal(-code)}"
