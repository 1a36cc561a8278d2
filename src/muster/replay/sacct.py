"""Reads what Slurm's `sacct --parsable2` prints. The first line names the columns."""

import csv
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import chain

from muster.errors import BadInput
from muster.replay.trace import LONGEST_S, Size, Skip, Trace, TraceJob
from muster.slurm import hostlists

COMMAND = (
    "sacct --allusers --allocations --parsable2 --starttime now-365days "
    "--format JobID,User,Submit,Eligible,Start,End,Timelimit,State,AllocTRES,NodeList"
)
_NEEDED = {
    "JobID": ("jobid", "jobidraw"),
    "Submit": ("submit",),
    "End or Elapsed": ("end", "elapsed", "elapsedraw"),
    "AllocTRES or NCPUS": ("alloctres", "reqtres", "ncpus", "alloccpus", "reqcpus", "nnodes"),
}
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING")
_NO_VALUE = ("", "unknown", "none", "none assigned", "unlimited", "partition_limit", "invalid")
Row = dict[str, str]  # By the column's name in lower case. It has only cells with a value.


def is_header(line: str) -> bool:
    return re.search(r"\bJobID(Raw)?\b", line, re.IGNORECASE) is not None


def read(header: str, lines: Iterable[str]) -> Trace:
    if "|" in header:
        cells: Iterable[list[str]] = (line.split("|") for line in chain([header], lines))
    elif delimiter := re.search("[,;\t]", header):  # As a spreadsheet saves it.
        cells = csv.reader(chain([header], lines), delimiter=delimiter[0])
    else:
        raise BadInput(f"its columns are not separated by |. Make it with: {COMMAND}")
    rows = enumerate(([cell.strip() for cell in row] for row in cells), 1)
    names = next(rows)[1]
    columns, trace, hosts = [name.lower() for name in names], Trace(), set[str]()
    if lacking := [title for title, each in _NEEDED.items() if not set(each) & set(columns)]:
        raise BadInput(f"it has no column for {'; '.join(lacking)}. Make it with: {COMMAND}")
    if not {"start", "elapsed", "elapsedraw"} & set(columns):
        raise BadInput(f"it has no column for Start or Elapsed. Make it with: {COMMAND}")
    for number, values in rows:
        if not any(values) or values == names:  # Several exports may have been joined.
            continue
        try:
            pairs = zip(columns, values, strict=False)
            row = {name: value for name, value in pairs if value.lower() not in _NO_VALUE}
            if len(values) != len(columns):
                raise ValueError(f"expected {len(columns)} columns, and found {len(values)}")
            job = _job(row)
            hosts.update(hostlists.expand(row.get("nodelist", "")))
        except (ValueError, OverflowError, BadInput) as error:
            trace.add_malformed(number, error)
        else:
            trace.add(job)
    first = min((job.submit_s for job in trace.jobs), default=0)
    trace.jobs = [job._replace(submit_s=job.submit_s - first) for job in trace.jobs]
    trace.nodes = len(hosts) or None
    return trace


def _job(row: Row) -> TraceJob | Skip:
    job_id = _first(row, "jobid", "jobidraw")
    if "." in job_id:
        return Skip.STEP
    if row.get("state", "").upper().startswith(_UNFINISHED):
        return Skip.UNFINISHED
    if not (job_id and "submit" in row):
        raise ValueError("it has no JobID or no Submit")
    start, end = (_moment(row[name]) if name in row else None for name in ("start", "end"))
    if "elapsedraw" in row or "elapsed" in row:
        run_s: float = int(row["elapsedraw"]) if "elapsedraw" in row else _seconds(row["elapsed"])
    elif start is not None and end is None:
        return Skip.UNFINISHED
    else:
        run_s = end - start if start is not None and end is not None else 0
    if run_s <= 0:
        return Skip.NEVER_RAN
    if not (count_and_size := _count_and_size(row)):
        return Skip.NO_SIZE
    # Until it was eligible, it waited for a dependency or a hold, and not for the scheduler.
    submit_s = max(_moment(row[name]) for name in ("submit", "eligible") if name in row)
    limit_s = (
        _seconds(row["timelimit"]) if "timelimit" in row else 60 * int(row.get("timelimitraw", 0))
    )
    return TraceJob(
        job_id,
        _first(row, "user", "uid", "account") or "unknown",
        submit_s,
        min(run_s, LONGEST_S),
        min(limit_s, LONGEST_S) if limit_s > 0 else None,
        *count_and_size,
        logged_wait_s=None if start is None else max(start - submit_s, 0),
        is_spread=True,
    )


def _count_and_size(row: Row) -> tuple[int, Size] | None:
    """Its nodes, and an even part of what it had for each."""
    tres = dict(part.partition("=")[::2] for part in _first(row, "alloctres", "reqtres").split(","))
    stated = tres.get("node") or _first(row, "nnodes", "allocnodes", "reqnodes")
    nodes = _number(stated) if stated else len(hostlists.expand(row.get("nodelist", ""))) or 1
    cpus = _number(tres.get("cpu") or _first(row, "ncpus", "alloccpus", "reqcpus") or str(nodes))
    if not (nodes and cpus):
        return None
    typed = (text for name, text in tres.items() if name.startswith("gres/gpu:"))
    gpus = _number(tres["gres/gpu"]) if "gres/gpu" in tres else sum(map(_number, typed))
    memory = tres.get("mem") or row.get("reqmem", "0").rstrip("?")
    times = {"c": cpus, "n": nodes}.get(memory[-1:], 1)  # Slurm before 21.08 says what it is for.
    memory_bytes = _number(memory.rstrip("cn"), bare_unit=2**20) * times
    return nodes, Size(*(-(-amount // nodes) for amount in (cpus, memory_bytes, gpus)))


def _first(row: Row, *names: str) -> str:
    return next((row[name] for name in names if name in row), "")


def _number(text: str, bare_unit: int = 1) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([KMGTP]?)", text)):
        raise ValueError(f"{text!r} is not an amount")
    return round(
        float(found[1]) * (1024 ** ("KMGTP".index(found[2]) + 1) if found[2] else bare_unit)
    )


def _seconds(text: str) -> int:
    if not (found := re.fullmatch(r"(?:([0-9]+)-)?(?:([0-9]+):)?([0-9]+):([0-9]+)", text)):
        raise ValueError(f"{text!r} is not a length of time such as 1-12:00:00")
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _moment(text: str) -> float:
    """sacct prints local time with no zone, so a change of the clocks counts as an hour."""
    if text.isdigit() and int(text) <= LONGEST_S:  # With SLURM_TIME_FORMAT=%s.
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a time such as 2030-01-31T18:00:00") from None
    if not 1970 <= moment.year < 2070:
        raise ValueError(f"{text!r} is out of range")
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
