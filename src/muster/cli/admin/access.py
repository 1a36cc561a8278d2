"""`token`, `login` and `logout`."""

import contextlib
import os
import sys
from datetime import UTC, datetime

import click

from muster.cli.common.options import client_options, output_option, read_token, token_options
from muster.cli.common.output import complain, report, show, show_json, show_table
from muster.client.admin import AdminClient
from muster.client.servers import ask_health
from muster.errors import BadInput, Forbidden
from muster.home import (
    Home,
    is_loopback,
    make_private_directory,
    split_address,
    split_addresses,
    write_text,
)
from muster.model.api import access as api
from muster.model.api.access import TokenView
from muster.model.tokens import hash_of
from muster.model.wording import about_time


@click.group()
def token() -> None:
    """Create, list and revoke tokens."""


@token.command()
@click.option(
    "--role",
    type=click.Choice(["node", "viewer", "user", "admin"]),
    required=True,
    help="What the token may do: join nodes (node), look (viewer), also run its user's jobs "
    "(user), or everything (admin).",
)
@click.option(
    "--user",
    metavar="NAME",
    help="The user who owns the jobs that the token submits. [default: you]",
)
@click.option("--name", metavar="NAME", help="A name to list and revoke the token by.")
@click.option(
    "--expires",
    metavar="DURATION|never",
    help="How long the token is valid. [default: 1d for a node, otherwise never]",
)
@output_option
@client_options
def create(
    client: AdminClient,
    role: api.TokenRole,
    user: str | None,
    name: str | None,
    expires: str | None,
    output: str,
) -> None:
    """Print a new token. It cannot be shown again."""
    made = client.call(api.CREATE_TOKEN, api.TokenBody(role, name=name, user=user, expires=expires))
    if output == "json":
        return show_json(made)
    show(made.token)
    # Where nobody is looking, stderr is likely to be a log.
    shown = made.token if sys.stderr.isatty() else "TOKEN"
    use = "agent --join" if role == "node" else "login"
    lasts = f"expires in {_time_left(made)}" if made.expires_at else "never expires"
    complain(f"token {made.id} {lasts}. To use it:\n  muster {use} {made.address} --token {shown}")
    if role == "user" and made.user == "root":
        complain("warning: an agent that is root will not run its jobs as root; give --user NAME")
    if is_loopback(split_address(made.address)[0]):
        complain("for other machines, start the server with `--listen 0.0.0.0:7420`")


@token.command("list")
@output_option
@client_options
def list_tokens(client: AdminClient, output: str) -> None:
    """List tokens, without their secrets."""
    tokens = client.call(api.TOKENS)
    if output == "json":
        return show_json(tokens)
    headings = ["ID", "NAME", "ROLE", "USER", "EXPIRES IN"]
    show_table(headings, [tokens], lambda t: [t.id, t.name or None, t.role, t.user, _time_left(t)])


@token.command()
@click.argument("which", metavar="ID")
@output_option
@client_options
def revoke(client: AdminClient, which: str, output: str) -> None:
    """Revoke a token, given its id, its name or the token itself.

    Nodes that joined with it stay; `muster forget` revokes a node's own credential.
    """
    reference = hash_of(which)[:12] if which.startswith("muster_") else which
    gone = client.call(api.REVOKE_TOKEN, token=reference)
    report(output, gone, f"token {gone.id} revoked")


@click.command()
@click.argument("where", metavar="HOST:PORT[,...]", required=False)
@click.option("--address", envvar="MUSTER_ADDRESS", hidden=True)
@token_options
def login(where: str | None, address: str | None, token: str | None) -> None:
    """Make later commands use this cluster's servers.

    Without --token or --token-file, it asks for the token, or reads it from standard input.
    """
    if not (address := where or address):
        raise BadInput("which server? Give its address, as in `muster login 10.0.0.1:7420`.")
    home = Home()
    found = [home.locate(part) for part in split_addresses(address)]
    if token is None and sys.stdin.isatty():
        token = click.prompt("Token", hide_input=True, err=True)
    token = (token or read_token("-")).strip()
    servers = [endpoint._replace(token=token) for endpoint in found]
    address = ",".join(endpoint.address for endpoint in found)
    try:
        me = AdminClient(lambda: servers).call(api.WHOAMI)
    except Forbidden:
        raise Forbidden("that token is for joining nodes; give it to `muster agent`") from None
    make_private_directory(home.path)
    write_text(home.login_file, f"{address} {token}")
    complain(f"logged in to {address} as {me.user}, with the role {me.role}")
    for server in servers if len(servers) > 1 else ():
        if not ask_health(server):
            complain(f"warning: {server.address} does not answer as a server of this cluster")


@click.command()
def logout() -> None:
    """Forget the last login. The token itself stays valid."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(Home().login_file)
        return complain("logged out")
    complain("not logged in")


def _time_left(view: TokenView) -> str:
    if view.expires_at is None:
        return "never"
    left_s = (view.expires_at - datetime.now(UTC)).total_seconds()
    return about_time(left_s) if left_s > 0 else "expired"
