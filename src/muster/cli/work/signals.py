"""`signal`."""

from typing import get_args

import click

from muster.cli.common.options import client_options, job_argument
from muster.cli.common.output import show
from muster.client.admin import AdminClient
from muster.model.wire.streams import Addressee
from muster.model.wording import counted


@click.command()
@job_argument
@click.argument("name", metavar="SIGNAL")
@click.option(
    "--index",
    "indexes",
    type=click.IntRange(0),
    multiple=True,
    metavar="N",
    help="Signal only this instance. May be repeated. [default: all that run]",
)
@click.option(
    "--to",
    type=click.Choice(get_args(Addressee)),
    default="command",
    show_default=True,
    help="Which processes get the signal: the command's own, those of `muster launch` and "
    "`muster exec` (steps), or all.",
)
@client_options
def signal(
    client: AdminClient, job: str, name: str, indexes: tuple[int, ...], to: Addressee
) -> None:
    """Send a signal, such as USR1, to a running job.

    A job that dies of the signal has failed, and may be retried. To end a job, use `muster stop`.
    """
    from muster.client.signals import send_signal, signal_named  # aiohttp is slow to load.

    number = signal_named(name)
    reached = send_signal(client.calls, job, number, to=to, indexes=indexes or None)
    show(f"sent {number.name} to {counted(len(reached), 'instance')}")
