"""`ui`."""

import asyncio
import contextlib
import gc
import os
import socket
import sys
import webbrowser

import click

from muster import trust
from muster.cli.common.options import client_options
from muster.cli.common.output import complain, show
from muster.client.admin import AdminClient
from muster.errors import MusterError
from muster.home import Endpoint
from muster.model.api.access import WHOAMI
from muster.model.api.dashboard import TICKET
from muster.model.tokens import SERVER_NAME

_TIMEOUT_S = 10.0


@click.command()
@click.option("--no-open", is_flag=True, help="Print the link without opening a browser.")
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(0, 65535),
    default=0,
    help="The local port of the relay to a remote server. [default: a free one]",
)
@client_options
def ui(client: AdminClient, no_open: bool, port: int) -> None:
    """Open the dashboard in a browser, signed in.

    The link works once, within two minutes. A browser does not trust the cluster's certificate, so
    for a server on another machine this command keeps running as a relay on a local port.
    """
    ticket, server = client.call(TICKET).token, _leader(client)
    if not (server.tls or port):
        return _open(f"http://{server.address}/#ticket={ticket}", no_open)
    gc.enable()
    with socket.create_server(("127.0.0.1", port)) as listener:
        _open(f"http://127.0.0.1:{listener.getsockname()[1]}/#ticket={ticket}", no_open)
        complain(f"relaying to {server.address} until Ctrl-C")
        asyncio.run(_relay(listener, client))


def _open(link: str, no_open: bool) -> None:
    show(link)
    # With no screen, a text browser would take over the terminal.
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(
        os.environ
    )
    if not no_open:
        is_opened = has_screen and webbrowser.open(link)
        complain(
            f"{'if no browser appears, ' if is_opened else ''}open that link within two minutes"
        )


def _leader(client: AdminClient) -> Endpoint:
    response = client.calls.open(WHOAMI, None)
    b"".join(response.chunks())
    return response.endpoint


async def _relay(listener: socket.socket, client: AdminClient) -> None:
    """Relays connections to the leader. It adds no token, so other local users gain nothing."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)
                await writer.drain()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, MusterError):
            try:
                server = await asyncio.to_thread(_leader, client)
            except MusterError as error:
                return complain(error.message)
            context = (
                trust.context_for(trust.authority_for(server, _TIMEOUT_S)) if server.tls else None
            )
            theirs, ours = await asyncio.open_connection(
                server.host, server.port, ssl=context, server_hostname=context and SERVER_NAME
            )
            await asyncio.gather(copy(reader, ours), copy(theirs, writer))

    await (await asyncio.start_server(connect, sock=listener)).serve_forever()
