"""`apply`."""

from collections.abc import Sequence

import click
import msgspec
from msgspec.structs import replace

from muster.cli.common.options import client_options, output_option
from muster.cli.common.output import coloured, complain, printable, show, show_json
from muster.cli.serving import local
from muster.client.admin import AdminClient
from muster.client.submitting import real_workdirs, search_path, umask
from muster.documents.job_file import read_job_files
from muster.errors import BadInput
from muster.model.api.jobs import APPLY, Applied, ApplyBody, Landing
from muster.model.codec import to_document
from muster.model.spec import JobSpec

_NODES_NAMED = 10


@click.command()
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False)
)
@click.option(
    "--dry-run",
    is_flag=True,
    help="Change nothing. Show what would change, and where instances would start.",
)
@output_option
@client_options
def apply(client: AdminClient, files: tuple[str, ...], dry_run: bool, output: str) -> None:
    """Create or update the jobs in YAML or JSON files, all or none.

    A FILE of - is standard input.
    """
    specs = read_job_files(files)
    local.start_unless_configured()
    results = _send(client, specs, real_workdirs(specs), dry_run)
    for result in results:
        if result.warning:
            complain(f"warning: {result.warning}. It waits until that changes.")
    if output == "json":
        return show_json(results)
    for result in results:
        would = "would be " if dry_run and result.action != "unchanged" else ""
        show(f"{result.name} {would}{result.action}")
        if dry_run or result.action in ("updated", "scaled"):
            _show_differences(result)
        if result.landing:
            _show_landing(result.landing)


def _show_differences(result: Applied) -> None:
    for change in result.differences:
        old, new = (msgspec.json.encode(value).decode() for value in (change.old, change.new))
        if change.old is None:
            line, colour = f"+ {change.key}: {new}", "green"
        elif change.new is None:
            line, colour = f"- {change.key}: {old}", "red"
        else:
            line, colour = f"~ {change.key}: {old} -> {new}", "yellow"
        show("  " + coloured(printable(line), colour))


def _show_landing(landing: Landing) -> None:
    nodes = sorted(landing.nodes.items(), key=lambda item: (-item[1], item[0]))
    for node, count in nodes[:_NODES_NAMED]:
        show(f"  {count:,} would start on {node}")
    if rest := nodes[_NODES_NAMED:]:
        show(f"  {sum(count for _, count in rest):,} would start on {len(rest):,} other nodes")
    if landing.waiting:
        show(f"  {landing.waiting:,} would wait: {printable(landing.message)}")


def _send(
    client: AdminClient, specs: Sequence[JobSpec], real: dict[str, str], dry_run: bool
) -> list[Applied]:
    body = ApplyBody(tuple(map(to_document, specs)), search_path(), dry_run, umask(), real)
    try:
        return client.call(APPLY, body)
    except BadInput as error:
        if not error.message.startswith("real_workdirs: unknown key"):
            raise
    # An older server has directories without their links, and would take these for changed.
    specs = [replace(spec, workdir=real.get(str(spec.workdir), spec.workdir)) for spec in specs]
    return _send(client, specs, {}, dry_run)
