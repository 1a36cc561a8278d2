"""`simulate`."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import click
import msgspec

from muster.cli.common.options import numa_score_option, output_option
from muster.cli.common.output import complain, printable, show, show_table, write
from muster.model.node import amount_for_json, amount_in_words
from muster.model.wording import counted

if TYPE_CHECKING:
    from muster.simulate.run import Use
    from muster.simulate.work import Outcome

_MOST_ROWS = 40
_NODES_NAMED = 6


@click.command()
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(readable=False)
)
@click.option(
    "--feasible",
    is_flag=True,
    help="Place nothing, and list the nodes that could take each instance.",
)
@click.option(
    "--no-cache",
    is_flag=True,
    help="Turn off the scheduler's cache. The result is the same, but slower.",
)
@numa_score_option
@output_option
def simulate(
    files: tuple[str, ...], feasible: bool, no_cache: bool, numa_score: Any, output: str
) -> None:
    """Place work on a described cluster, offline, with the real scheduler.

    A FILE holds Kubernetes objects, jobs or node descriptions, as YAML or JSON. It can also be a
    directory, or - for standard input.
    """
    # Here, so that `muster --help` does not wait for numpy.
    from muster.scheduler.engine import Engine
    from muster.simulate.files import Notes, read_paths
    from muster.simulate.run import find_feasible, place, use_of
    from muster.simulate.scenario import Scenario

    notes, engine = Notes(), Engine(cache_bytes=0) if no_cache else Engine()
    engine.score_zones_by(numa_score)
    work = Scenario(engine, read_paths(files, notes), notes).work
    if notes.passed_over:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(notes.passed_over.items()))
        complain(f"passed over: {kinds}")
    for warning in notes.warnings():
        complain(f"warning: {warning}")
    outcomes, seconds = (find_feasible if feasible else place)(engine, work)
    use = use_of(engine)
    if output == "table":
        return _show_report(outcomes, use, len(engine.table.nodes), None if feasible else seconds)
    resources = {
        name: {
            "used": amount_for_json(name, amounts.used),
            "total": amount_for_json(name, amounts.total),
        }
        for name, amounts in use.items()
    }
    summary = {
        "seconds": seconds,
        "resources": resources,
        "cache": engine.cache.counts,
        "passed_over": notes.passed_over,
        "warnings": notes.warnings(),
    }
    _write_json(summary, outcomes)


def _write_json(summary: dict[str, object], outcomes: "list[Outcome]") -> None:
    """Prints the JSON with a placement a line, never holding all of them in memory."""
    write(1, msgspec.json.format(msgspec.json.encode(summary))[:-2] + b',\n  "placements": [')
    placements = (placement for outcome in outcomes for placement in outcome.placements())
    before = b"\n    "
    while lines := list(map(msgspec.json.encode, islice(placements, 1000))):
        write(1, before + b",\n    ".join(lines))
        before = b",\n    "
    write(1, b"\n  ]\n}\n")


def _show_report(
    outcomes: "list[Outcome]", use: "dict[str, Use]", nodes: int, seconds: float | None
) -> None:

    total, placed = sum(len(o.work.indexes) for o in outcomes), sum(len(o.nodes) for o in outcomes)
    did = "Placed nothing of" if seconds is None else f"Placed {placed:,} of"
    show(f"{did} {counted(total, 'instance')} on {counted(nodes, 'node')}.")
    resources = [
        [name, amount_in_words(name, amounts.used), amount_in_words(name, amounts.total), share]
        for name, amounts in use.items()
        for share in [f"{amounts.used / amounts.total:.1%}" if amounts.total else None]
    ]
    _section(["RESOURCE", "USED", "TOTAL", "SHARE"], resources)
    where: dict[str, Counter[str]] = {}
    left: Counter[tuple[str, str, str]] = Counter()
    for outcome in outcomes:
        title = f"{outcome.work.namespace}/{outcome.work.name}"
        if chosen := outcome.nodes or outcome.feasible:
            where.setdefault(title, Counter()).update(chosen)
        if outcome.unplaced:
            left[title, *outcome.unplaced] += len(outcome.work.indexes) - len(outcome.nodes)
    if seconds is None:
        _section(
            ["WORK", "NODES", "FEASIBLE"], [[t, len(c), _some(c, False)] for t, c in where.items()]
        )
    else:
        _section(
            ["PLACED", "INSTANCES", "NODES"],
            [[t, c.total(), _some(c, True)] for t, c in where.items()],
        )
    rows: list[list[object]] = [[title, n, *why] for (title, *why), n in left.items() if n]
    _section(["DID NOT FIT", "INSTANCES", "REASON", "MESSAGE"], rows)


def _section(headings: list[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        show("")
        show_table(headings, [rows[:_MOST_ROWS]], lambda row: row)
    if len(rows) > _MOST_ROWS:
        show(f"and {len(rows) - _MOST_ROWS:,} more; -o json lists them all")


def _some(nodes: Counter[str], with_counts: bool) -> str:
    first = islice(nodes.items(), _NODES_NAMED)
    names = [f"{name} x{count}" if with_counts and count > 1 else name for name, count in first]
    rest = len(nodes) - len(names)
    return printable(", ".join(names)) + (f" and {rest:,} more" if rest else "")
