"""`quota` and `usage`."""

import csv
import io
import re
from datetime import UTC, datetime, timedelta

import click
from msgspec.structs import asdict

from muster.cli.common.flags import parsed
from muster.cli.common.options import client_options, output_option
from muster.cli.common.output import complain, report, show_json, write
from muster.cli.looking.lists import show_list
from muster.client.admin import AdminClient
from muster.errors import BadInput
from muster.model.api import quotas as api
from muster.model.api.quotas import QuotaView, UsageView
from muster.model.quantities import Duration
from muster.model.wording import about_size

user_argument = click.argument("user", required=False)
everyone_option = click.option(
    "--everyone",
    is_flag=True,
    help="Act on the default quota, which applies to each user where their own sets nothing.",
)


@click.group()
def quota() -> None:
    """Limit what a user holds at once, and what their jobs may ask for."""


@quota.command("set")
@user_argument
@everyone_option
@click.option("--cpu", metavar="N", help="The most CPU threads that the user's jobs may hold.")
@click.option("--memory", metavar="SIZE", help="The most memory that the user's jobs may reserve.")
@click.option("--gpu", metavar="N", help="The most GPUs that the user's jobs may hold.")
@click.option("--disk", metavar="SIZE", help="The largest total size of the user's volumes.")
@click.option("--max-priority", metavar="N", help="The highest priority that the user may ask for.")
@click.option(
    "--default-memory",
    metavar="SIZE",
    help="The memory for each CPU of a job that asks for no memory.",
)
@click.option(
    "--default-time", metavar="DURATION", help="The time limit of a task that gives none."
)
@click.option(
    "--max-time", metavar="DURATION", help="The longest time limit that the user may ask for."
)
@output_option
@client_options
def set_quota(
    client: AdminClient,
    user: str | None,
    everyone: bool,
    max_priority: str | None,
    output: str,
    **limits: str,
) -> None:
    """Replace a user's quota.

    A limit that you leave out is taken from the quota for --everyone. Running jobs are not stopped.
    """
    priority = parsed("--max-priority", max_priority, api.Priority | None)
    body = api.QuotaBody(**limits, max_priority=priority)
    view = client.call(api.SET_QUOTA, body, user=_whose(user, everyone))
    if "memory" in view.limits and not view.default_memory_bytes:
        complain("warning: a job that gives no memory escapes this quota; set --default-memory too")
    if output == "json":
        return show_json(view)
    show_list(output, [[view]], _QUOTA_HEADINGS, _quota_cells, "")


@quota.command()
@user_argument
@everyone_option
@output_option
@client_options
def remove(client: AdminClient, user: str | None, everyone: bool, output: str) -> None:
    """Remove a user's own quota."""
    view = client.call(api.REMOVE_QUOTA, user=_whose(user, everyone))
    report(output, view, f"the quota of {user or 'everyone'} is removed")


@quota.command("list")
@output_option
@client_options
def list_quotas(client: AdminClient, output: str) -> None:
    """List what users hold, their limits and their shares."""
    quotas = client.call(api.QUOTAS)
    show_list(output, [quotas], _QUOTA_HEADINGS, _quota_cells, "nobody has a quota or work")


@click.command()
@click.option(
    "--by",
    type=click.Choice(["user", "job"]),
    default="user",
    show_default=True,
    help="Print one row for each user, or for each job.",
)
@click.option("--user", metavar="NAME", help="Include only this user's jobs.")
@click.option(
    "--since",
    metavar="DATE|Nd",
    help="The first day to count: a date in UTC, or a number of days ago, as in 30d.",
)
@click.option("--until", metavar="DATE|Nd", help="The last day to count, written as for --since.")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    help="The output format.",
)
@client_options
def usage(
    client: AdminClient,
    by: api.Grouping,
    user: str | None,
    since: str | None,
    until: str | None,
    output: str,
) -> None:
    """Show the CPU and GPU hours granted and used, and peak memory."""
    rows = client.call(api.USAGE, api.UsageQuery(by, user, _date(since), _date(until)))
    if output == "csv":
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(UsageView.__struct_fields__)
        writer.writerows(map(_as_text, asdict(row).values()) for row in rows)
        return write(1, text.getvalue().encode())
    what = ["JOB", "ID"] if by == "job" else ["JOBS"]
    headings = ["USER", *what, "CPU HOURS", "USED", "GPU HOURS", "USED", "PEAK MEMORY"]
    show_list(output, [rows], headings, _usage_cells, "nothing ran in that time")


_QUOTA_HEADINGS = ["USER", "CPU", "MEMORY", "GPU", "DISK", "MAX PRIORITY", "SHARE", "JOB RULES"]


def _whose(user: str | None, everyone: bool) -> str:
    if everyone == bool(user):
        raise BadInput("name a user, or give --everyone")
    return user or "*"


def _quota_cells(view: QuotaView) -> list[object]:
    def of(name: str) -> str | None:
        if view.user == "*" and name not in view.limits:  # A 0 would read as a limit.
            return None
        amounts = [view.held.get(name, 0), *([view.limits[name]] if name in view.limits else [])]
        is_size = name in ("memory", "disk")
        return "/".join(about_size(int(n)) if is_size else f"{n:g}" for n in amounts)

    amounts = map(of, ("cpu", "memory", "gpu", "disk"))
    times = {"default-time": view.default_time_seconds, "max-time": view.max_time_seconds}
    rules = [
        f"{name}={Duration(round(seconds * 1000))}" for name, seconds in times.items() if seconds
    ]
    if view.default_memory_bytes:
        rules.insert(0, f"default-memory={about_size(view.default_memory_bytes)}")
    return [view.user, *amounts, view.max_priority, f"{view.share:.1%}", " ".join(rules) or None]


def _usage_cells(row: UsageView) -> list[object]:
    what = [row.job, row.job_id] if row.job else [row.jobs]
    hours = (row.cpu_hours, row.used_cpu_hours, row.gpu_hours, row.used_gpu_hours)
    peak = row.peak_memory_bytes and about_size(row.peak_memory_bytes)
    return [row.user, *what, *(None if n is None else f"{n:,.2f}" for n in hours), peak]


def _date(text: str | None) -> str | None:
    if text and re.fullmatch(r"[0-9]{1,4}d", text):
        return (datetime.now(UTC) - timedelta(days=int(text[:-1]))).date().isoformat()
    if text and not re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
        raise BadInput(
            f"expected a date such as 2030-01-31, or days ago such as 7d, got {text[:40]!r}"
        )
    return text


def _as_text(value: object) -> object:
    """Formats a CSV cell, quoting text that a spreadsheet would take for a formula."""
    if isinstance(value, float):
        return f"{value:.6f}"
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
