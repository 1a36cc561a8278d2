"""`jobs`, `ps` and `nodes`."""

import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import TypeVar

import click

from muster.cli.options import client_options, complete_job, complete_node, output_option
from muster.cli.output import complain, show_json_pages, show_table
from muster.client.admin import AdminClient
from muster.model.api.jobs import InstanceView, JobView
from muster.model.api.nodes import NodeView
from muster.model.hardware import id_ranges
from muster.model.wording import about_size, about_time, counted

T = TypeVar("T")


@click.command()
@click.option("-a", "--all", "every", is_flag=True, help="Also jobs whose name a newer one took.")
@output_option
@client_options
def jobs(client: AdminClient, every: bool, output: str) -> None:
    """List jobs, oldest first."""
    headings = ["NAME", "OWNER", "KIND", "STATE", "INSTANCES", "AGE", "ID", "MESSAGE"]
    show_list(output, client.job_pages(superseded=every), headings, _job_cells, "there are no jobs")


@click.command()
@click.argument("job", required=False, shell_complete=complete_job)
@click.option("-a", "--all", "every", is_flag=True, help="One row an attempt, ended ones too.")
@click.option("--node", metavar="NODE", shell_complete=complete_node, help="What this node holds.")
@output_option
@client_options
def ps(client: AdminClient, job: str | None, every: bool, node: str | None, output: str) -> None:
    """List the instances that have not finished, or all those of JOB."""
    if node is not None and (job or every):
        raise click.UsageError("--node goes with neither JOB nor --all")
    fold = output == "table"
    pages = client.attempts(job) if every else client.instance_pages(job, fold=fold, node=node)
    headings = ["JOB", "INDEX", "STATE", "ATTEMPT", "NODE", "PID", "HOLDS", "TIME", "MESSAGE"]
    nothing = "nothing has started" if every else f"{job} has no instances"
    if not (job or every):
        nothing = "nothing is running or waiting; `muster jobs` lists finished work"
    show_list(
        output, pages, headings, _instance_cells, f"{node} holds nothing" if node else nothing
    )


@click.command()
@output_option
@client_options
def nodes(client: AdminClient, output: str) -> None:
    """List nodes, with what is free on each."""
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


def tally(job: JobView) -> str:
    if job.kind == "service":
        return f"{job.healthy}/{job.count} healthy"
    parts = [f"{job.succeeded}/{job.count} succeeded"]
    parts += [f"{n} {word}" for n, word in ((job.failed, "failed"), (job.running, "running")) if n]
    return ", ".join(parts)


def _job_cells(job: JobView) -> list[object]:
    cells = [job.name, job.owner, job.kind, job.state, tally(job)]
    return [*cells, span(job.created_at), job.id, job.message]


def _instance_cells(instance: InstanceView) -> list[object]:
    return [
        instance.job,
        instance.index
        if instance.index == instance.last_index
        else f"{instance.index}-{instance.last_index}",
        instance.state,
        instance.attempt_number,
        instance.node,
        instance.pid,
        " ".join(_holdings(instance)) or None,
        instance.started_at and span(instance.started_at, instance.finished_at),
        instance.message or ("healthy" if instance.healthy else ""),
    ]


def _holdings(instance: InstanceView) -> list[str]:
    words = [f"{name}={port}" for name, port in instance.ports.items()]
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
