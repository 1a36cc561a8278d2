"""`secret`."""

import getpass
import os

import click

from muster.cli.common.options import client_options, output_option
from muster.cli.common.output import report
from muster.cli.looking.lists import show_list
from muster.cli.serving import local
from muster.client.admin import AdminClient
from muster.errors import BadInput
from muster.model.api import secrets as api
from muster.model.api.base import PageQuery
from muster.model.secrets import MAX_SECRET_BYTES


@click.group()
def secret() -> None:
    """Keep tokens and keys for your jobs, out of their files.

    A job gets a secret through its `secrets` key, or `run --secret`. An admin can name another
    user's secret as OWNER/NAME.
    """


@secret.command("set", context_settings={"allow_extra_args": True})
@click.argument("name")
@click.option(
    "--file",
    metavar="FILE",
    default="-",
    help="Read the value from this file instead of standard input.",
)
@output_option
@client_options
def set_secret(client: AdminClient, name: str, file: str, output: str) -> None:
    """Create or change a secret.

    Attempts that are running keep the old value. `muster restart` gives a service the new one.
    """
    if click.get_current_context().args or "=" in name:
        raise BadInput("others can see a command line, so give the value on standard input")
    if file == "-" and os.isatty(0):
        value = getpass.getpass(f"The value of {name}: ").encode()
    else:
        with click.open_file(file, "rb") as source:
            value = source.read(MAX_SECRET_BYTES + 1)
    local.start_unless_configured()
    view = client.call(api.SET_SECRET, value, secret=name)
    report(output, view, f"the secret {view.name} is set")


@secret.command("list")
@output_option
@client_options
def list_secrets(client: AdminClient, output: str) -> None:
    """List your secrets, or for an admin everyone's. No command shows a value."""
    pages, headings = client.pages(api.SECRETS, PageQuery()), ["NAME", "OWNER", "CHANGED", "NOTE"]
    show_list(output, pages, headings, _cells, "there are no secrets")


@secret.command("delete")
@click.argument("name")
@output_option
@client_options
def delete_secret(client: AdminClient, name: str, output: str) -> None:
    """Remove a secret that no live job uses."""
    view = client.call(api.DELETE_SECRET, secret=name)
    report(output, view, f"the secret {view.name} is deleted")


def _cells(view: api.SecretView) -> list[object]:
    note = "" if view.readable else "the server lacks its key"
    return [view.name, view.owner, f"{view.changed_at.astimezone():%Y-%m-%d %H:%M}", note]
