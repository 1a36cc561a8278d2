"""`endpoints` and `events`, which can both go on watching."""

import itertools
from collections.abc import Iterator

import click
import msgspec

from muster.cli.common.options import (
    client_options,
    complete_job,
    complete_node,
    job_argument,
    output_option,
)
from muster.cli.common.output import complain, show, show_json, show_table, write
from muster.client.admin import AdminClient
from muster.model.api.base import MAX_PAGE
from muster.model.api.events import EVENTS, EventsQuery, EventView
from muster.model.api.jobs import ENDPOINTS, EndpointsQuery, EndpointView

_WAIT_MS = 20_000


@click.command()
@job_argument
@click.option(
    "-f",
    "--follow",
    is_flag=True,
    help="Print the list again at each change. JSON has one list on each line.",
)
@output_option
@client_options
def endpoints(client: AdminClient, job: str, follow: bool, output: str) -> None:
    """List the addresses of a job's ports.

    It lists a task's running instances, or a service's healthy instances.
    """
    version = ""
    while follow or not version:
        found = client.calls.insist(ENDPOINTS, EndpointsQuery(version, _WAIT_MS), job=job)
        if found.version == version:
            continue
        if output == "json" and follow:
            write(1, msgspec.json.encode(found.items) + b"\n")
        elif output == "json":
            show_json(found.items)
        else:
            if version:
                show("")
            if not show_table(["INDEX", "NODE", "ADDRESS"], [found.items], _endpoint_cells):
                complain(f"no instance of {job} is running and healthy")
        version = found.version


@click.command()
@click.option(
    "--job", metavar="JOB", shell_complete=complete_job, help="List only this job's events."
)
@click.option(
    "--node", metavar="NODE", shell_complete=complete_node, help="List only this node's events."
)
@click.option(
    "-n",
    "--tail",
    type=click.IntRange(0, MAX_PAGE),
    default=100,
    show_default=True,
    metavar="N",
    help="List the latest N events.",
)
@click.option(
    "-f",
    "--follow",
    is_flag=True,
    help="Keep printing new events. JSON has one object on each line.",
)
@output_option
@client_options
def events(
    client: AdminClient, job: str | None, node: str | None, tail: int, follow: bool, output: str
) -> None:
    """List repairs, updates and maintenance, each with its cause."""
    latest = client.call(EVENTS, EventsQuery(job=job, node=node, limit=tail))
    rest = EventsQuery(after=latest.last, job=job, node=node, timeout_ms=_WAIT_MS)
    pages = itertools.chain([latest.items], _follow_events(client, rest) if follow else ())
    if output == "table":
        if not show_table(["TIME", "KIND", "CAUSE", "MESSAGE"], pages, _event_cells):
            complain("there are no events" + (" under that name" if job or node else ""))
    elif follow:
        for page in pages:
            write(1, msgspec.json.Encoder().encode_lines(page))
    else:
        show_json(latest.items)


def _follow_events(client: AdminClient, query: EventsQuery) -> Iterator[list[EventView]]:
    while True:
        page = client.calls.insist(EVENTS, query)
        query.after = page.last
        yield page.items


def _endpoint_cells(endpoint: EndpointView) -> list[object]:
    several = len(endpoint.addresses) > 1
    words = [f"{name}={where}" if several else where for name, where in endpoint.addresses.items()]
    return [endpoint.index, endpoint.node, " ".join(words) or endpoint.host]


def _event_cells(event: EventView) -> list[object]:
    when = f"{event.time.astimezone():%Y-%m-%d %H:%M:%S}"
    return [when, f"{event.kind:16}", f"{event.cause:14}", event.message]  # Steady under -f.
