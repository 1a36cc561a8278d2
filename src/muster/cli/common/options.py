"""Options that many commands share."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from muster.cli.common.output import complain, write
from muster.client.admin import AdminClient
from muster.errors import BadInput, MusterError
from muster.home import Home
from muster.model.api.base import PageQuery
from muster.model.api.resources import VOLUMES
from muster.model.tokens import pin_in
from muster.model.wording import about_size, counted

Command = Callable[..., Any]

output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json"]),
    default="table",
    help="The output format. Tables are for people; scripts should read json.",
)
store_option = click.option(
    "--store",
    metavar="URL",
    help="The server's database: postgresql://USER@HOST/DATABASE, or an SQLite file. [default: "
    "in MUSTER_HOME]",
)
numa_score_option = click.option(
    "--numa-score",
    type=click.Choice(["fewest-nodes", "least-allocated", "most-allocated", "balanced"]),
    default="fewest-nodes",
    show_default=True,
    help="How to rank nodes by their NodeResourceTopology.",
)


class _ReportingClient(AdminClient):
    def _on_upload(self, entries: int, sent_bytes: int | None, size_bytes: int) -> None:
        files, size = counted(entries, "file"), about_size(size_bytes)
        if os.isatty(2):
            going = sent_bytes is not None and sent_bytes < size_bytes
            words = f"muster: uploading {about_size(sent_bytes or 0)} of {size}" if going else ""
            write(2, f"\r{words}\x1b[K".encode())
        if sent_bytes is None:
            complain(f"the server has these {files} already")
        elif sent_bytes == size_bytes:
            complain(f"uploaded {files}, {size}")


def hardware_options(command: Command) -> Command:
    sysfs = click.option(
        "--sysfs",
        metavar="ROOT",
        help="Read the hardware from a copy of a machine's sys and proc in this directory.",
    )
    devices = click.option(
        "--devices",
        metavar="FILE",
        help="Read the list of GPUs from this file, instead of asking NVIDIA's driver.",
    )
    return sysfs(devices(command))


def read_token(path: str) -> str:
    """Reads a token from a file, joining the lines that a terminal or mail may have wrapped."""
    name = "standard input" if path == "-" else path
    try:
        with click.open_file(path, encoding="utf-8-sig", errors="replace") as file:
            token = "".join(file.read(10_000).split())
        pin_in(token)
    except OSError as error:
        raise BadInput(f"{name}: {error.strerror}") from None
    except MusterError:
        message = f"{name}: expected one whole token (muster_...) and nothing else, in UTF-8"
        raise MusterError("unauthorized", message) from None
    return token


def token_options(command: Command) -> Command:
    """Gives the command `token`: from a flag, else the variable, else None."""

    @click.option(
        "--token", metavar="TOKEN", help="The token to authenticate with. [env: MUSTER_TOKEN]"
    )
    @click.option("--token-file", metavar="FILE", help="Read the token from a file.")
    @functools.wraps(command)
    def with_token(token: str | None, token_file: str | None, **arguments: Any) -> Any:
        if token and token_file:
            raise BadInput("give --token or --token-file, not both")
        if token_file:
            token = read_token(token_file)
        return command(
            token=(token or os.environ.get("MUSTER_TOKEN", "")).strip() or None, **arguments
        )

    return with_token


def client_options(command: Command) -> Command:
    """Gives the command a `client`."""

    @click.option(
        "--address",
        metavar="HOST:PORT[,...]",
        envvar="MUSTER_ADDRESS",
        help="The server to use, instead of the one from `muster login` or MUSTER_HOME. [env: "
        "MUSTER_ADDRESS]",
    )
    @token_options
    @functools.wraps(command)
    def with_client(address: str | None, token: str | None, **arguments: Any) -> Any:
        client = _ReportingClient(functools.partial(Home().find_servers, address, token))
        client.calls.on_outage = lambda: complain("lost the server; waiting for it to come back")
        client.calls.servers.on_delay = lambda error: complain(f"{error.message} Still trying.")
        return command(client=client, **arguments)

    return with_client


def _complete(
    listing: Callable[[AdminClient], Any], _ctx: object, _parameter: object, begun: str
) -> list[str]:
    """Lists the names that a shell may complete `begun` to."""
    where = (os.environ.get("MUSTER_ADDRESS"), os.environ.get("MUSTER_TOKEN"))
    try:
        pages = listing(AdminClient(lambda: Home().find_servers(*where)))
        return [view.name for page in pages for view in page if view.name.startswith(begun)]
    except (MusterError, OSError):
        return []


complete_job = functools.partial(_complete, AdminClient.job_pages)
complete_node = functools.partial(_complete, AdminClient.nodes)
complete_volume = functools.partial(_complete, lambda client: client.pages(VOLUMES, PageQuery()))
job_argument = click.argument("job", shell_complete=complete_job)
node_argument = click.argument("node", shell_complete=complete_node)
