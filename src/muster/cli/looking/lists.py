"""`jobs`, `ps`, `queue` and `nodes`."""

import functools
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from itertools import chain, groupby, islice
from typing import Any, TypeVar

import click

from muster.cli.common.options import (
    Command,
    client_options,
    complete_job,
    complete_node,
    output_option,
)
from muster.cli.common.output import complain, show_json_pages, show_table
from muster.client.admin import AdminClient
from muster.model.api.base import MAX_PAGE
from muster.model.api.jobs import (
    ATTEMPTS,
    INSTANCES,
    JOBS,
    WAITING,
    AttemptsQuery,
    Filters,
    InstancesQuery,
    InstanceView,
    JobsQuery,
    JobView,
    QueueEntry,
)
from muster.model.api.nodes import NodeView
from muster.model.hardware import id_ranges
from muster.model.wording import about_size, about_time, counted

T = TypeVar("T")
_RECENT_JOBS = 10
_WIDEST_ITEM = 60
_INSTANCE_HEADINGS = [
    *("JOB", "INDEX", "STATE", "OWNER", "ATTEMPT", "NODE", "PID"),
    *("HOLDS", "TIME", "LEFT", "ITEM", "MESSAGE"),
]


def filter_options(command: Command) -> Command:
    """Gives the command `filters`: those that were given, as the keys of a query."""

    @click.option("--mine", is_flag=True, help="List only your own jobs.")
    @click.option("--user", metavar="USER", help="Include only this user's jobs.")
    @click.option(
        "--label",
        metavar="SELECTOR",
        multiple=True,
        help="List only jobs whose labels match, as in paper=icml.",
    )
    @click.option(
        "--name", metavar="PATTERN", help="List only jobs whose name matches, as in 'train-*'."
    )
    @functools.wraps(command)
    def with_filters(**arguments: Any) -> Any:
        filters = {key: arguments.pop(key) for key in ("mine", "user", "name")}
        filters |= {key: ",".join(arguments.pop(key, ())) for key in ("label", "state")}
        return command(filters={key: value for key, value in filters.items() if value}, **arguments)

    return with_filters


_state_option = click.option(
    "--state",
    metavar="STATE",
    multiple=True,
    help="List only those in this state. Separate several states with commas.",
)


@click.command()
@click.option(
    "-a",
    "--all",
    "every",
    is_flag=True,
    help="Also list older finished jobs, and those whose name a newer job has taken.",
)
@_state_option
@filter_options
@output_option
@client_options
def jobs(client: AdminClient, every: bool, filters: dict[str, Any], output: str) -> None:
    """List live jobs and the last 10 to finish, oldest first.

    It says how many finished jobs it left out. JSON has them all, except the jobs whose name a
    newer job has taken.
    """
    headings = ["NAME", "NUMBER", "OWNER", "KIND", "STATE", "INSTANCES", "AGE", "ID", "MESSAGE"]
    nothing = "no job matches" if filters else "there are no jobs"
    if every or output == "json":
        pages = client.pages(JOBS, JobsQuery(all=every, **filters))
        return show_list(output, pages, headings, _job_cells, nothing)
    live = list(chain.from_iterable(client.pages(JOBS, JobsQuery(live=True, **filters))))
    pages = client.pages(JOBS, JobsQuery(finished=True, newest=True, **filters))
    finished = list(islice((job for page in pages for job in page if job.finished_at), MAX_PAGE))
    by_id = {job.id: job for job in live + finished[:_RECENT_JOBS]}
    show_list(output, [[by_id[key] for key in sorted(by_id)]], headings, _job_cells, nothing)
    if left_out := len(finished[_RECENT_JOBS:]):
        words = "at least " * (len(finished) == MAX_PAGE) + counted(left_out, "older job")
        complain(f"{words} left out; add --all to list everything")


@click.command()
@click.argument("job", required=False, shell_complete=complete_job)
@click.option(
    "-a",
    "--all",
    "every",
    is_flag=True,
    help="List every attempt, including those that have ended.",
)
@click.option(
    "--node",
    metavar="NODE",
    shell_complete=complete_node,
    help="List only the instances on this node.",
)
@_state_option
@filter_options
@output_option
@client_options
def ps(
    client: AdminClient,
    job: str | None,
    every: bool,
    node: str | None,
    filters: dict[str, Any],
    output: str,
) -> None:
    """List the instances that have not finished, or all those of JOB."""
    if node is not None and (job or every):
        raise click.UsageError("--node goes with neither JOB nor --all")
    if every:
        pages = client.pages(ATTEMPTS, AttemptsQuery(job=job, **filters))
    else:
        query = InstancesQuery(job=job, node=node, fold=output == "table", **filters)
        pages = client.pages(INSTANCES, query)
    nothing = "nothing has started" if every else f"{job} has no instances"
    if not (job or every):
        nothing = "nothing is running or waiting; `muster jobs` lists finished work"
    if filters or node:
        nothing = "no instance matches" if filters else f"{node} holds nothing"
    if output == "json":
        show_json_pages(pages)
    elif not show_instances(pages):
        complain(nothing)


@click.command()
@filter_options
@output_option
@client_options
def queue(client: AdminClient, filters: dict[str, Any], output: str) -> None:
    """List the jobs that wait, in order, each with the reason.

    Jobs that wait for something other than room come last. A job further down may start first if it
    fits and delays no job above it.
    """
    headings = ["POSITION", "JOB", "OWNER", "PRIORITY", "WAITING", "ASKS FOR", "AGE", "REASON"]
    pages = client.pages(WAITING, Filters(**filters))
    show_list(output, pages, [*headings, "MESSAGE"], _queue_cells, "nothing is waiting")


@click.command()
@output_option
@client_options
def nodes(client: AdminClient, output: str) -> None:
    """List nodes, with what is free on each and what it cannot enforce."""
    free = [f"{resource} FREE" for resource in ("CPU", "MEMORY", "GPU", "OTHER")]
    headings = ["NAME", "STATE", "SCHEDULING", *free, "RUNNING", "LABELS", "MESSAGE"]
    nothing = "no node has joined; start one with `muster agent`"
    show_list(output, client.nodes(), headings, _node_cells, nothing)


def show_list(
    output: str,
    pages: Iterable[Sequence[T]],
    headings: Sequence[str],
    cells: Callable[[T], Sequence[object]],
    nothing: str,
) -> None:
    if output == "json":
        show_json_pages(pages)
    elif not show_table(headings, pages, cells):
        complain(nothing)


def show_instances(pages: Iterable[Sequence[InstanceView]], *, with_job: bool = True) -> bool:
    """Prints a table, which gains a column at the first page with an item. False if it is empty."""
    columns = {*_INSTANCE_HEADINGS} - ({"ITEM"} if with_job else {"ITEM", "JOB"})

    def headings_for(page: Sequence[InstanceView]) -> list[str]:
        if any(view.item is not None for view in page):
            columns.add("ITEM")
        return [heading for heading in _INSTANCE_HEADINGS if heading in columns]

    def cells(view: InstanceView) -> list[object]:
        every = zip(_INSTANCE_HEADINGS, _instance_cells(view), strict=True)
        return [cell for heading, cell in every if heading in columns]

    any_shown = False
    for headings, alike in groupby(pages, headings_for):
        any_shown |= show_table(headings, alike, cells)
    return any_shown


def tally(job: JobView) -> str:
    if job.schedule:
        return "on a schedule"
    if job.kind == "service":
        return f"{job.healthy}/{job.count} healthy"
    parts = [f"{job.succeeded}/{job.count} succeeded"]
    counts = {"failed": job.failed, "stopped": job.stopped, "running": job.running}
    parts += [f"{count} {word}" for word, count in counts.items() if count]
    return ", ".join(parts)


def _queue_cells(entry: QueueEntry) -> list[object]:
    cells = [entry.position, entry.job, entry.owner, entry.priority, entry.waiting]
    asks = plainly(entry.resources) or None
    return [*cells, asks, span(entry.created_at), entry.reason, entry.message]


def plainly(value: object) -> str:
    """A value from a job file, on one line."""
    if isinstance(value, dict):
        return " ".join(f"{key}={plainly(inner)}" for key, inner in value.items())
    return ",".join(map(plainly, value)) if isinstance(value, list) else str(value)


def _job_cells(job: JobView) -> list[object]:
    cells = [job.name, job.number, job.owner, job.kind, job.state, tally(job)]
    return [*cells, span(job.created_at), job.id, job.message]


def _instance_cells(instance: InstanceView) -> list[object]:
    return [
        instance.job,
        instance.index
        if instance.index == instance.last_index
        else f"{instance.index}-{instance.last_index}",
        instance.state,
        instance.owner,
        instance.attempt_number,
        instance.node,
        instance.pid,
        " ".join(_holdings(instance)) or None,
        instance.started_at and span(instance.started_at, instance.finished_at),
        None if instance.time_left_seconds is None else about_time(instance.time_left_seconds),
        instance.item and _shortened(instance.item),
        instance.message or ("healthy" if instance.healthy else ""),
    ]


def _shortened(item: str) -> str:
    """Keeps both ends, since paths differ at the end and arguments anywhere."""
    half = _WIDEST_ITEM // 2
    return item if len(item) <= _WIDEST_ITEM else f"{item[: half - 3]}...{item[-half:]}"


def _holdings(instance: InstanceView) -> list[str]:
    words = [f"cpu={instance.cpu:g}"] if instance.cpu and not instance.cpu_ids else []
    words += [f"memory={about_size(instance.memory_bytes)}"] if instance.memory_bytes else []
    words += [f"{name}={port}" for name, port in instance.ports.items()]
    words += [
        f"{name}={','.join(instance.devices.get(name, [str(n)]))}"
        for name, n in instance.custom.items()
    ]
    words += [f"volume={name}" for name in instance.volumes] + ["revocable"] * instance.revocable
    pinned = {"cpus": instance.cpu_ids, "numa": instance.numa_nodes}
    words += [f"{name}={id_ranges(ids)}" for name, ids in pinned.items() if ids]
    cards = [
        f"{g['index']}" + (f"x{g['fraction']:g}" if g["fraction"] < 1 else "")
        for g in instance.gpus
    ]
    return [*words, f"gpus={','.join(cards)}"] if cards else words


def _node_cells(node: NodeView) -> list[object]:
    remarks = [
        node.message,
        f"{counted(node.orphans, 'orphan')}, shown by `muster ps`" if node.orphans else "",
        *node.problems,
        *(f"part is reserved for {user}" for user in node.reserved),
        *(f"taint {taint}" for taint in node.taints),
        node.enforcement["message"],
        "a job can open GPUs that are not its own"
        if node.gpus and not node.enforcement.get("gpus")
        else "",
    ]
    return [
        node.name,
        node.state,
        node.scheduling,
        f"{node.free['cpu']:g}/{node.total['cpu']:g}",
        f"{about_size(int(node.free['memory']))}/{about_size(int(node.total['memory']))}",
        f"{node.free['gpu']:g}/{node.total['gpu']:g}" if node.gpus else None,
        " ".join(_other_free(node)) or None,
        node.attempts,
        ",".join(f"{key}={value}" for key, value in node.labels.items()) or None,
        "; ".join(filter(None, remarks)),
    ]


def _other_free(node: NodeView) -> list[str]:
    words = []
    for name, total in node.total.items():
        if name == "disk":
            words.append(f"disk={about_size(int(node.free[name]))}/{about_size(int(total))}")
        elif name not in ("cpu", "memory", "cores", "gpu"):
            words.append(f"{name}={node.free[name]}/{total}")
    return words + [f"revocable={amount:g}" for amount in node.revocable.values()]


def span(start: datetime, end: datetime | None = None) -> str:
    return about_time((end.timestamp() if end else time.time()) - start.timestamp())
