"""`replay`."""

import gc
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from muster.cli.common.options import output_option
from muster.cli.common.output import complain, show, show_json, show_table
from muster.errors import BadInput
from muster.model.wording import about_size, about_time, counted

if TYPE_CHECKING:
    from muster.documents.node import NodeDescription
    from muster.replay.report import Group, Report

_MOST_USERS = 15
_BAR_WIDTH = 24


@click.command()
@click.argument("path", metavar="TRACE", type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--nodes",
    type=click.IntRange(min=1),
    metavar="N",
    help="Use this many nodes, each as large as the largest job needs. [default: as in the log]",
)
@click.option("--cluster", metavar="FILE", help="Use the nodes that this file describes.")
@output_option
def replay(path: str, nodes: int | None, cluster: str | None, output: str) -> None:
    """See how long another scheduler's jobs would wait under Muster.

    TRACE is an export of `sacct --parsable2`, or a log in the Standard Workload Format, and may be
    gzipped. It is run through Muster's own scheduler on a simulated clock. No server is needed.
    """
    # Here, so that `muster --help` does not wait for numpy.
    from muster.replay.files import read_trace
    from muster.replay.nodes import from_file, to_suit
    from muster.replay.report import report_of
    from muster.replay.run import Replay

    if nodes and cluster:
        raise click.UsageError("give --nodes or --cluster, and not both")
    trace = read_trace(path)
    described = from_file(cluster) if cluster else to_suit(trace, nodes)
    if trace.first_malformed:
        complain(f"warning: {path}: skipped malformed rows, such as {trace.first_malformed}")
    gc.freeze()  # The trace would be scanned again and again.
    gc.set_threshold(50_000)
    run = Replay(trace.jobs, described)
    with click.progressbar(
        length=len(trace.jobs),
        label="Replaying",
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
        update_min_steps=max(len(trace.jobs) // 200, 1),
    ) as bar:
        run.run(bar.update)
    if not run.starts:
        raise BadInput(f"no job in {path} fits on {_in_words(described)}")
    report = report_of(trace, run, sum(node.count or 1 for node in described))
    show_json(report) if output == "json" else _show(report, _in_words(described))


def _in_words(described: "Sequence[NodeDescription]") -> str:
    count, has = sum(node.count or 1 for node in described), described[0].resources
    if len(described) > 1:
        return counted(count, "node")
    parts = [counted(has.cpu // 1000, "CPU"), f"{about_size(has.memory)} of memory"]
    parts += [counted(has.gpu, "GPU")] if has.gpu else []
    return f"{counted(count, 'node')} with {', '.join(parts)}"


def _show(report: "Report", nodes: str) -> None:
    show(f"Replayed {counted(report.summary.count, 'job')} on {nodes}.")
    if report.skipped:
        causes = (f"{n:,} {cause.replace('_', ' ')}" for cause, n in report.skipped.items())
        show(f"Skipped rows: {', '.join(causes)}.")
    show("Each figure is Muster's, and then the log's own in brackets.")
    _table("CPUS", [report.summary, *report.by_size])
    _table("USER", report.by_user[:_MOST_USERS])
    if (more := len(report.by_user) - _MOST_USERS) > 0:
        show(f"and {counted(more, 'more user')}; -o json lists them all")
    _chart(report)


def _table(title: str, groups: "Sequence[Group]") -> None:
    def cells(group: "Group") -> list[str]:
        ours, logged = (
            [
                *map(about_time, (w.mean_wait_s, w.median_wait_s, w.longest_wait_s)),
                f"{w.mean_bounded_slowdown:,.1f}",
            ]
            if w
            else ["-"] * 4
            for w in (group.muster, group.log)
        )
        return [group.name, f"{group.count:,}", *map("{} ({})".format, ours, logged)]

    show("")
    show_table(
        [title, "JOBS", "MEAN WAIT", "MEDIAN WAIT", "LONGEST WAIT", "SLOWDOWN"], [groups], cells
    )


def _chart(report: "Report") -> None:
    from muster.replay.report import WAIT_BANDS_S, histogram

    ours = histogram(job.start_s - job.submit_s for job in report.jobs)
    logged = histogram(
        job.logged_start_s - job.submit_s for job in report.jobs if job.logged_start_s is not None
    )

    def bars(counts: list[int]) -> list[str]:
        shares = [count / max(sum(counts), 1) for count in counts]
        return [f"{share:4.0%} {'█' * round(share * _BAR_WIDTH)}" for share in shares]

    names = ["not at all", *(f"under {about_time(s)}" for s in WAIT_BANDS_S[1:]), "longer"]
    show("")
    show_table(
        ["WAITED", "MUSTER", "LOG"], [list(zip(names, bars(ours), bars(logged), strict=True))], list
    )
