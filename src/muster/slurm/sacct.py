"""`sacct`: jobs past and present, each with a line for its batch script."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from muster.client.admin import AdminClient
from muster.errors import BadInput
from muster.model.api.access import WHOAMI
from muster.slurm.flags import Given
from muster.slurm.queries import states
from muster.slurm.queries.account_fields import COLUMNS, Column, Line, parse_columns, state_of
from muster.slurm.queries.filters import Filters
from muster.slurm.queries.ids import JobId, parse_ids
from muster.slurm.queries.jobs import Job, Target, combined, find_targets, list_jobs
from muster.slurm.queries.options import ONE_CLUSTER, Options, refuse_words
from muster.slurm.queries.rows import Row, rows_of
from muster.slurm.queries.words import UNITS, printable, write_lines
from muster.slurm.times import parse_moment

_OPTIONS = Options(
    """account,accounts,A= allclusters,L allocations,X allusers,a array brief,b delimiter=
    duplicates,D endtime,E= format,fields,o= helpformat,e jobs,j= long,l name= noconvert
    nodelist,N= noheader,n parsable,p parsable2,P partition,r= qos,q= starttime,S= state,s=
    units= user,uid,u= wckey,wckeys,W=""",
    {
        "json yaml": "use --parsable2, or `muster jobs -o json`",
        "federation": ONE_CLUSTER,
        "batch-script,B env-vars": "`muster show JOB` has a job's script and variables",
        "truncate,T": "`muster usage --since` gives what was used within a period",
        """associations,x= constraints,C= flags= gid,group,g= ncpus,I= nnodes,i= reason,R=
        timelimit-min,k= timelimit-max,K=""": "show the field with --format, and filter the lines",
        "completion,c file,f= use-local-uid verbose,v whole-hetjob?": "leave it out",
    },
    lists="account format jobs name partition qos state user wckey",
    variables="SACCT_FORMAT=default-format",
)
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_PRESETS = {
    "brief": "JobID,State,ExitCode",
    "long": "JobID,JobIDRaw,JobName,Partition,MaxRSS,TotalCPU,NTasks,AllocCPUS,Elapsed,State,"
    "ExitCode,ReqMem,ReqTRES,AllocTRES",
}


class _Period(NamedTuple):
    start: float
    end: float

    def overlaps(self, start: datetime | None, end: datetime | None) -> bool:
        """With a span that may not have begun, or not have ended."""
        has_begun = start is not None and int(start.timestamp()) <= self.end
        return has_begun and (end is None or end.timestamp() >= self.start)


def run(client: AdminClient, arguments: list[str]) -> int:
    given, words = _OPTIONS.read(arguments)
    if "help" in given:
        return _OPTIONS.show_help("[OPTIONS]")
    if "helpformat" in given:
        names = [f"{column.name:20}" for column in COLUMNS]
        write_lines("".join(names[start : start + 4]) for start in range(0, len(names), 4))
        return 0
    refuse_words(words)
    chosen = [_PRESETS.get(flag) or given[flag] for flag in given if flag in ("format", *_PRESETS)]
    columns = parse_columns(",".join(chosen) or given.get("default-format", _DEFAULT))
    unit = given.get("units", "M" if "noconvert" in given else "").upper()
    if unit not in ("", *UNITS):
        raise BadInput(f"--units takes one of {', '.join(UNITS)}")
    ids = parse_ids(given.get("jobs", ""))
    lines = [Line(row, is_script, unit) for row, is_script in _find(client, given, ids)]
    write_lines(_table(lines, columns, given))
    return 0


def _find(client: AdminClient, given: Given, ids: list[JobId]) -> Iterator[tuple[Row, bool]]:
    """Each row, and whether the line is for its script."""
    period, wanted = _period(given), states.parse_states(given.get("state", ""))
    if "allusers" in given:
        given = {flag: value for flag, value in given.items() if flag != "user"}
    elif not (ids or "user" in given) and (me := client.call(WHOAMI)).role == "user":
        given = given | {"user": me.user}
    filters, steps = Filters(client, given), defaultdict[Job, set[str]](set)
    if ids:
        found = find_targets(client, ids, ended=True)
        targets = combined(found.values())
        for one, target in found.items():
            steps[target.job].add(one.step)
    else:
        query = filters.query(finished_since=period.start)
        targets = [Target(job) for job in list_jobs(client, query)]
    for target in sorted(targets, key=lambda one: one.job.number):
        rows = filters.apply(rows_of(target, with_earlier_runs="duplicates" in given))
        rows = [row for row in rows if _is_in(row, period, wanted)]
        if "array" in given:
            rows = [element for row in rows for element in row.one_by_one()]
        asked = steps.get(target.job, {""})  # No step's name stands for all of the job.
        has_script = target.job.submission.is_batch and not asked.isdisjoint(("", "batch"))
        for row in sorted(rows, key=lambda row: row.position):
            if "" in asked:
                yield row, False
            if has_script and row.attempts and "allocations" not in given:
                yield row, True


def _period(given: Given) -> _Period:
    """Slurm's defaults: today, or all time for given jobs, or one instant for given states."""
    start, end = (_moment(given.get(flag)) for flag in ("starttime", "endtime"))
    if "jobs" in given:
        period = _Period(start or 0, end or math.inf)
    elif "state" in given:
        period = _Period(start or time.time(), end or start or math.inf)
    else:
        period = _Period(start or _moment("today") or 0, end or math.inf)
    if start and period.start > period.end:
        raise BadInput("--starttime is after --endtime")
    return period


def _moment(text: str | None) -> float | None:
    try:
        return (
            max(parse_moment(text, datetime.now(), is_past=True).timestamp(), 1) if text else None
        )
    except ValueError as error:
        raise BadInput(f"Invalid time specification: {text}; {error}") from None


def _is_in(row: Row, period: _Period, wanted: frozenset[str]) -> bool:
    """Whether it existed in the period, or was then in one of these states."""
    submitted, start, end = row.job.summary.created_at, row.started_at, row.ended_at
    if not wanted:
        return period.overlaps(submitted, end)
    if state_of(row) in wanted - states.LIVE:
        return period.overlaps(end or submitted, end)
    if end is None and row.state not in states.LIVE:
        return False
    was_pending = states.PENDING in wanted and period.overlaps(submitted, start or end)
    return was_pending or (states.RUNNING in wanted and period.overlaps(start, end))


def _table(lines: list[Line], columns: list[Column], given: Given) -> Iterator[str]:
    is_parsable = given.keys() & {"parsable", "parsable2"}
    between = given.get("delimiter", "|") if is_parsable else " "
    ending = "" if "parsable2" in given else between

    def joined(texts: list[str]) -> str:
        return between.join(texts if is_parsable else map(_fitted, texts, columns)) + ending

    if "noheader" not in given:
        yield joined([one.name[: None if is_parsable else abs(one.width)] for one in columns])
        if not is_parsable:
            yield joined(["-" * abs(column.width) for column in columns])
    for line in lines:
        yield joined([printable(str(column.value(line))) for column in columns])


def _fitted(text: str, column: Column) -> str:
    width = abs(column.width)
    text = text if len(text) <= width else f"{text[: width - 1]}+"
    return text.ljust(width) if column.width < 0 else text.rjust(width)
