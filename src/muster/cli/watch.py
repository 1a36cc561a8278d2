"""`endpoints` and `events`, which can both go on watching."""

import itertools
from collections.abc import Iterator

import click
import msgspec

from muster.cli.options import (
    client_options,
    complete_job,
    complete_node,
    job_argument,
    output_option,
)
from muster.cli.output import complain, show, show_json, show_table, write
from muster.client.admin import AdminClient
from muster.model.api.base import MAX_PAGE
from muster.model.api.events import EVENTS, EventsQuery, EventView
from muster.model.api.jobs import ENDPOINTS, EndpointsQuery, EndpointView

_WAIT_MS = 20_000


@click.command()
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Print again at each change; JSON on one line.")
@output_option
@client_options
def endpoints(client: AdminClient, job: str, follow: bool, output: str) -> None:
    """List where a job's ports can be reached. Of a service, only the healthy."""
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
@click.option("--job", metavar="JOB", shell_complete=complete_job, help="Only this job's.")
@click.option("--node", metavar="NODE", shell_complete=complete_node, help="Only this node's.")
@click.option(
    "-n",
    "--tail",
    type=click.IntRange(0, MAX_PAGE),
    default=100,
    show_default=True,
    metavar="N",
    help="How many of the latest.",
)
@click.option("-f", "--follow", is_flag=True, help="Go on printing; JSON as one object a line.")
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
