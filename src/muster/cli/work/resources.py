"""`volumes`, `volume`, `reserve`, `unreserve`, `operate` and `operations`."""

import functools
import secrets
from typing import Any

import click

from muster.cli.common.flags import pairs, parsed
from muster.cli.common.options import (
    Command,
    client_options,
    complete_node,
    complete_volume,
    node_argument,
    output_option,
)
from muster.cli.common.output import complain, report, show, show_json
from muster.cli.common.waiting import News
from muster.cli.looking.lists import show_list, span
from muster.cli.serving import local
from muster.client.admin import AdminClient
from muster.errors import MusterError
from muster.model.api import resources as api
from muster.model.api.base import PageQuery
from muster.model.api.resources import OperationView, VolumeView
from muster.model.quantities import Cpu, Size
from muster.model.spec import Custom
from muster.model.wording import about_size

Begun = tuple[OperationView, str]  # With the words for its success.
_WAIT_MS = 2000
size_option = click.option(
    "--size", metavar="SIZE", required=True, help="The volume's size, such as 100G."
)
user_option = click.option(
    "--user", metavar="NAME", required=True, help="The user whom the reservation is for."
)


def _operating(command: Command) -> Command:
    """Gives a command an `id` for the operation that it begins, and waits for the outcome."""

    @click.option(
        "--id",
        "chosen_id",
        metavar="ID",
        help="An id for the operation. Repeating the command with the same id does nothing more.",
    )
    @click.option(
        "-d", "--detach", is_flag=True, help="Print the operation's id and return without waiting."
    )
    @output_option
    @client_options
    @functools.wraps(command)
    def operate(
        client: AdminClient, chosen_id: str | None, detach: bool, output: str, **arguments: Any
    ) -> int:
        operation, success = command(client, id=chosen_id or secrets.token_hex(8), **arguments)
        if not detach:
            operation = _see_through(client, operation)
        if output == "json":
            show_json(operation)
        elif detach:
            show(operation.id)
        elif operation.state == "finished":
            show(
                f"{success} on {operation.node}" + (operation.message and f": {operation.message}")
            )
        if operation.state not in ("pending", "finished"):
            words = f"operation {operation.id} {operation.state}: {operation.message}"
            raise MusterError(operation.reason or operation.state, words.removesuffix(": "))
        return 0

    return operate


@click.command()
@output_option
@client_options
def volumes(client: AdminClient, output: str) -> None:
    """List volumes."""
    headings = ["NAME", "STATE", "NODE", "SIZE", "OWNER", "JOBS", "PATH", "MESSAGE"]
    pages = client.pages(api.VOLUMES, PageQuery())
    show_list(output, pages, headings, _volume_cells, "there are no volumes")


@click.group()
def volume() -> None:
    """Create, grow and delete volumes."""


@volume.command()
@click.argument("name")
@size_option
@click.option(
    "--node",
    metavar="NODE",
    shell_complete=complete_node,
    help="The node to create it on. [default: the one with the emptiest disk]",
)
@_operating
def create(client: AdminClient, id: str, name: str, size: str, node: str | None) -> Begun:
    """Make a directory on a node that outlives the jobs that use it.

    Its size is counted against the disk's free space, but a job can write more.
    """
    body = api.CreateBody(id=id, name=name, size=parsed("--size", size, Size), node=node)
    local.start_unless_configured()
    return client.call(api.CREATE_VOLUME, body), f"{name} created"


@volume.command()
@click.argument("name", shell_complete=complete_volume)
@click.option("--size", metavar="SIZE", required=True, help="The volume's new size.")
@_operating
def grow(client: AdminClient, id: str, name: str, size: str) -> Begun:
    """Make a volume larger. It may be in use."""
    body = api.GrowBody(id=id, size=parsed("--size", size, Size))
    return client.call(api.GROW_VOLUME, body, volume=name), f"{name} has {size}"


@volume.command()
@click.argument("name", shell_complete=complete_volume)
@click.option(
    "--force",
    is_flag=True,
    help="Forget the volume without removing its data, if its disk is out of reach.",
)
@_operating
def delete(client: AdminClient, id: str, name: str, force: bool) -> Begun:
    """Remove a volume and all its data.

    This is refused while a live job names the volume.
    """
    body = api.DeleteBody(id=id, force=force)
    return client.call(api.DELETE_VOLUME, body, volume=name), f"{name} deleted"


@click.command()
@node_argument
@user_option
@click.option("--cpu", metavar="N", help="CPU threads to reserve.")
@click.option("--memory", metavar="SIZE", help="Memory to reserve, such as 64G.")
@click.option("--gpu", metavar="N", help="Whole GPUs to reserve.")
@click.option(
    "--custom",
    metavar="NAME=N",
    multiple=True,
    help="Reserve N units of a resource that a plug-in provides.",
)
@_operating
def reserve(client: AdminClient, id: str, node: str, user: str, **amounts: Any) -> Begun:
    """Keep part of a node for one user's jobs.

    This replaces any reservation that the user had on the node. Other users' running jobs are left
    to finish.
    """
    body = api.ReserveBody(
        id=id,
        user=user,
        cpu=parsed("--cpu", amounts["cpu"], Cpu | None),
        memory=parsed("--memory", amounts["memory"], Size | None),
        gpu=parsed("--gpu", amounts["gpu"], api.WholeCards | None) or 0,
        custom=parsed("--custom", pairs("--custom", amounts["custom"]), Custom),
    )
    return client.call(api.RESERVE, body, node=node), f"reserved for {user}"


@click.command()
@node_argument
@user_option
@_operating
def unreserve(client: AdminClient, id: str, node: str, user: str) -> Begun:
    """End a user's reservation on a node."""
    body = api.UnreserveBody(id=id, user=user)
    return client.call(api.UNRESERVE, body, node=node), f"nothing is reserved for {user}"


@click.command()
@node_argument
@click.argument("provider")
@click.argument("kind")
@click.argument("parameters", metavar="[K=V]...", nargs=-1)
@click.option(
    "--hold",
    metavar="NAME=N",
    multiple=True,
    help="Keep N units of this resource from jobs until the operation ends.",
)
@_operating
def operate(
    client: AdminClient, parameters: tuple[str, ...], hold: tuple[str, ...], **names: str
) -> Begun:
    """Ask a plug-in to carry out an operation that it defines.

    KIND is one of the kinds that the plug-in lists, and each K=V is a parameter.
    """
    holds = parsed("--hold", pairs("--hold", hold), Custom)
    body = api.OperateBody(**names, parameters=pairs("K=V", parameters), holds=holds)
    return client.call(api.OPERATE, body), f"{body.kind} finished"


@click.command()
@click.argument("wanted", metavar="[ID]", required=False)
@output_option
@client_options
def operations(client: AdminClient, wanted: str | None, output: str) -> None:
    """List operations on providers, oldest first, or only the one with ID."""
    pages = client.pages(api.OPERATIONS, PageQuery())
    if wanted is not None:
        pages = iter([[client.call(api.OPERATION, api.OperationQuery(), operation=wanted)]])
    headings = ["ID", "NODE", "PROVIDER", "KIND", "STATE", "AGE", "PARAMETERS", "MESSAGE"]
    show_list(output, pages, headings, _operation_cells, "there are no operations")


@click.command()
@click.argument("operation_id", metavar="ID")
@output_option
@client_options
def abandon(client: AdminClient, operation_id: str, output: str) -> None:
    """Give up a pending operation whose provider will not be back.

    Its state becomes `gone`, which means that its outcome is unknown.
    """
    operation = client.call(api.ABANDON, operation=operation_id)
    report(output, operation, f"{operation.id} is {operation.state}")


def _see_through(client: AdminClient, operation: OperationView) -> OperationView:
    news, query = News(), api.OperationQuery(_WAIT_MS)
    while operation.state == "pending" or operation.planned_again_as:
        awaited = operation.planned_again_as or operation.id
        try:
            operation = client.calls.insist(api.OPERATION, query, operation=awaited)
        except KeyboardInterrupt:
            complain(f"it goes on; `muster operations {operation.id}` will show how it ends")
            raise
        if operation.state == "pending" and news.is_due(
            operation.message, operation.id, operation.reason
        ):
            complain(f"operation {operation.id} is waiting: {operation.message}")
    return operation


def _volume_cells(view: VolumeView) -> list[object]:
    size, jobs = about_size(view.size_bytes), ",".join(view.jobs) or None
    return [
        view.name,
        view.state,
        view.node,
        size,
        view.owner or None,
        jobs,
        view.path,
        view.message,
    ]


def _operation_cells(view: OperationView) -> list[object]:
    parameters = " ".join(f"{key}={value}" for key, value in view.parameters.items()) or None
    again = f"; planned again as {view.planned_again_as}" if view.planned_again_as else ""
    what = [view.id, view.node, view.provider, view.kind, view.state]
    return [*what, span(view.created_at), parameters, view.message + again]
