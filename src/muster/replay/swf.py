"""Reads the Standard Workload Format of the Parallel Workloads Archive.

A job is a line of 18 numbers, where -1 is unknown, and a line that starts with `;` is a comment.
"""

import re
from collections.abc import Iterable

from muster.replay.trace import LONGEST_S, Skip, Trace, TraceJob

_SIZE_OF_MACHINE = re.compile(r";\s*Max(Procs|Nodes):\s*([1-9][0-9]{0,8})\b")
_PARTIAL_RUNS = (2, 3, 4)  # Statuses of the pieces of a job, which has a line of its own too.


def read(lines: Iterable[str]) -> Trace:
    trace, header = Trace(), dict[str, int]()
    for number, line in enumerate(map(str.strip, lines), 1):
        if found := _SIZE_OF_MACHINE.match(line):
            header[found[1]] = int(found[2])
        elif line and not line.startswith(";"):
            try:
                trace.add(_job(line.split()))
            except ValueError as error:
                trace.add_malformed(number, error)
    trace.nodes = header.get("Procs") or header.get("Nodes")
    # In a log that records limits, a job without one is a gap in the record.
    if limited := [job for job in trace.jobs if job.limit_s]:
        trace.skipped.update([Skip.NO_LIMIT.value] * (len(trace.jobs) - len(limited)))
        trace.jobs = limited
    return trace


def _job(fields: list[str]) -> TraceJob | Skip:
    if len(fields) < 12:
        raise ValueError(f"expected 18 numbers, and found {len(fields)} fields")
    _, submit_s, wait_s, run_s, given, _, _, asked, limit_s, _, status = numbers = [
        float(text) for text in fields[:11]
    ]
    if not all(abs(number) <= 2**63 for number in numbers) or not 0 <= submit_s <= LONGEST_S:
        raise ValueError("a number is out of range")
    count = int(asked if asked > 0 else given)
    if status in _PARTIAL_RUNS:
        return Skip.STEP
    if run_s <= 0:
        return Skip.NEVER_RAN
    if count <= 0:
        return Skip.NO_SIZE
    limit = max(round(min(limit_s, LONGEST_S)), 1) if limit_s > 0 else None
    waited = wait_s if wait_s >= 0 else None
    return TraceJob(
        fields[0], fields[11], submit_s, min(run_s, LONGEST_S), limit, count, logged_wait_s=waited
    )
