"""The waits of a replay, beside those that its log records."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import TypeVar

from msgspec import Struct

from muster.replay.run import Replay
from muster.replay.trace import Skip, Trace, TraceJob

Key = TypeVar("Key", int, str)
_SHORTEST_RUN_S = 10  # A shorter run counts as this long, so that it does not swamp the mean.
WAIT_BANDS_S = (1, 60, 600, 3600, 6 * 3600, 86_400, 3 * 86_400)


class JobReplayed(Struct):
    id: str
    user: str
    cpus: int
    submit_s: float
    start_s: float
    run_s: float
    logged_start_s: float | None


class Waits(Struct):
    mean_wait_s: float
    median_wait_s: float
    longest_wait_s: float
    mean_bounded_slowdown: float


class Group(Struct):
    name: str
    count: int
    muster: Waits
    log: Waits | None  # Of those of the jobs whose start it records.


class Report(Struct):
    nodes: int
    summary: Group
    by_user: list[Group]  # Those with most jobs first.
    by_size: list[Group]  # In CPUs.
    skipped: dict[str, int]
    jobs: list[JobReplayed]


def report_of(trace: Trace, replay: Replay, nodes: int) -> Report:
    jobs = [_replayed(trace.jobs[n], start_s) for n, start_s in sorted(replay.starts.items())]
    unstarted = (n for n in range(len(trace.jobs)) if n not in replay.starts)
    skipped = trace.skipped + Counter(
        replay.refused.get(n, Skip.NEVER_FITS).value for n in unstarted
    )
    users = _split(jobs, lambda job: job.user)
    sizes = _split(jobs, lambda job: (job.cpus - 1).bit_length())
    return Report(
        nodes,
        _group("all", jobs),
        sorted((_group(*each) for each in users.items()), key=lambda group: -group.count),
        [_group(_span(bits), sizes[bits]) for bits in sorted(sizes)],
        dict(skipped),
        jobs,
    )


def histogram(waits_s: Iterable[float]) -> list[int]:
    """How many fall below each of `WAIT_BANDS_S`, and beyond the last."""
    counts = Counter(bisect_right(WAIT_BANDS_S, wait_s) for wait_s in waits_s)
    return [counts[band] for band in range(len(WAIT_BANDS_S) + 1)]


def _replayed(job: TraceJob, start_s: float) -> JobReplayed:
    logged = None if job.logged_wait_s is None else job.submit_s + job.logged_wait_s
    return JobReplayed(job.id, job.user, job.cpus, job.submit_s, start_s, job.run_s, logged)


def _split(
    jobs: Iterable[JobReplayed], key: Callable[[JobReplayed], Key]
) -> dict[Key, list[JobReplayed]]:
    groups: dict[Key, list[JobReplayed]] = {}
    for job in jobs:
        groups.setdefault(key(job), []).append(job)
    return groups


def _span(bits: int) -> str:
    return f"{2 ** (bits - 1) + 1}-{2**bits}" if bits > 1 else str(2**bits)


def _group(name: str, jobs: Sequence[JobReplayed]) -> Group:
    logged = [(job, job.logged_start_s) for job in jobs if job.logged_start_s is not None]
    ours = _waits([(job, job.start_s) for job in jobs])
    return Group(name, len(jobs), ours, _waits(logged) if logged else None)


def _waits(starts: Sequence[tuple[JobReplayed, float]]) -> Waits:
    waits = [start_s - job.submit_s for job, start_s in starts]
    slowdowns = (
        max(1, (wait_s + job.run_s) / max(job.run_s, _SHORTEST_RUN_S))
        for wait_s, (job, _) in zip(waits, starts, strict=True)
    )
    return Waits(fmean(waits), median(waits), max(waits), fmean(slowdowns))
