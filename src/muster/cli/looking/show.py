"""`show`."""

import shlex
from collections.abc import Iterator
from datetime import datetime

import click

from muster.cli.common.options import client_options, job_argument
from muster.cli.common.output import printable, show_json, write
from muster.cli.common.output import show as show_text
from muster.cli.looking.lists import plainly, show_instances, span, tally
from muster.client.admin import AdminClient
from muster.errors import Forbidden
from muster.model.api.jobs import JobDetails
from muster.model.wording import about_size, about_time

_LONGEST_WRAPPER = 60
_MOST_ROWS = 10
_SHOWN_APART = ("name", "kind", "count", "command", "script", "each", "env", "workdir", "log_file")


@click.command()
@job_argument
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml"]),
    default="table",
    help="The output format. yaml prints a job file for `muster apply`.",
)
@client_options
def show(client: AdminClient, job: str, output: str) -> None:
    """Show what a job runs, where, its attempts, and what it really uses."""
    details = client.show(job)
    if output == "json":
        return show_json(details)
    if output == "yaml":
        from muster.documents.yaml_text import yaml_of  # The library is slow to load.

        if details.hidden:
            whose = f"{details.name} belongs to {details.owner}"
            raise Forbidden(f"{whose}; only they or an admin can see all of it")
        return write(1, yaml_of(details.spec).encode())
    rows = [(label, text) for label, text in _rows(details) if text]
    width = max(len(label) for label, _ in rows) + 2
    show_text("\n".join(f"{label:{width}}{printable(text)}" for label, text in rows))
    if details.attempts:
        show_text("")
        worst_first = sorted(details.attempts, key=lambda view: view.state == "succeeded")
        show_instances([worst_first[:_MOST_ROWS]], with_job=False)
    if len(details.attempts) > _MOST_ROWS:
        show_text(f"`muster ps --all {details.name}` lists every attempt")


def _rows(job: JobDetails) -> Iterator[tuple[str, str]]:
    spec, used, granted = job.spec, job.used, job.granted
    number = f"number {job.number}, " if job.number else ""
    yield "Job", f"{job.name} ({job.kind}, {number}id {job.id})"
    yield "Owner", job.owner
    yield "State", f"{job.state}, {tally(job)}" + (job.message and f": {job.message}")
    command = spec.get("command", "")
    command = command if isinstance(command, str) else shlex.join(command)
    yield "Arguments" if "script" in spec else "Command", command
    yield from _lines("Script", spec.get("script", "").splitlines())
    yield from _lines("Items", spec.get("each", []))
    yield from _lines(
        "Variables", [f"{name}={value}" for name, value in spec.get("env", {}).items()]
    )
    if job.hidden:
        yield "Hidden", f"{', '.join(job.hidden)} (for its owner and admins)"
    yield "Directory", spec.get("workdir", "")
    for key, value in spec.items():
        if key not in _SHOWN_APART:
            text = plainly(value)
            if key == "wrapper" and len(text) > _LONGEST_WRAPPER:  # As sbatch's is.
                text = f"{text[:_LONGEST_WRAPPER]}... (-o yaml shows all)"
            yield key.replace("_", " ").capitalize(), text
    for name, indexes in job.old_secrets.items():
        which = ", ".join(map(str, indexes[:_MOST_ROWS])) + ", ..." * (len(indexes) > _MOST_ROWS)
        remedy = f"`muster {'restart' if job.kind == 'service' else 'requeue'} {job.name}`"
        yield "Old secret", f"{name} has changed since index {which} started; {remedy} renews it"
    yield "Site defaults", plainly(job.defaults)
    yield "Submitted", _moment(job.created_at)
    yield "Started", _moment(job.started_at)
    yield "Finished", _moment(job.finished_at)
    yield "Nodes", ", ".join(job.nodes[:_MOST_ROWS]) + ", ..." * (len(job.nodes) > _MOST_ROWS)
    yield (
        "Output",
        f"`muster logs {job.number or job.id}`" + (f", and {job.log_file}" if job.log_file else ""),
    )
    if used.cpu_seconds is not None:
        yield (
            "CPU time",
            f"{about_time(used.cpu_seconds)} of {about_time(granted.cpu_seconds or 0)} granted",
        )
    yield "Memory now", about_size(used.memory_bytes) if used.memory_bytes else ""
    yield from _lines("Use", job.hints)


def _lines(label: str, lines: list[str]) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(lines[:_MOST_ROWS]):
        yield "" if number else label, line.expandtabs() or " "
    if len(lines) > _MOST_ROWS:
        yield "", f"... and {len(lines) - _MOST_ROWS:,} more, which -o yaml shows"


def _moment(at: datetime | None) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}, {span(at)} ago" if at else ""
