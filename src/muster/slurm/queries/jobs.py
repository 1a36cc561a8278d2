"""Reads jobs from the server, and finds those that Slurm's ids mean."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from muster.client.admin import AdminClient
from muster.model.api.summaries import (
    MOST_NUMBERS,
    SUMMARIES,
    AttemptSummary,
    JobSummary,
    Span,
    SummariesQuery,
)
from muster.model.indexes import Indexes, parse_indexes
from muster.slurm.queries.ids import JobId
from muster.slurm.submission import PARTITION_LABEL, Submission

_MOST_WRITTEN_OUT = 10  # Of indexes with a step.
_RANGES_A_REQUEST = 1000


class Job:
    """One of Muster's jobs, put together from its summaries."""

    __slots__ = ("attempts", "name", "never_ran", "number", "submission", "summary", "waiting")

    def __init__(self, summary: JobSummary) -> None:
        self.summary, self.number = summary, summary.number or 0
        self.submission = Submission.read(summary.annotations)
        self.name = self.submission.name or summary.name  # Its name in Slurm's commands.
        self.attempts: dict[int, list[AttemptSummary]] = {}  # By position, oldest first.
        self.waiting: list[Span] = []
        self.never_ran: list[Span] = []

    def include(self, summary: JobSummary) -> None:
        if summary.waiting and not self.waiting:  # It has the reason.
            self.summary = summary
        self.waiting += summary.waiting
        self.never_ran += summary.never_ran
        if summary.attempts:
            for position, attempts in groupby(summary.attempts, attrgetter("position")):
                self.attempts[position] = list(attempts)

    @property
    def is_array(self) -> bool:
        summary = self.summary
        has_several = summary.count > 1 or bool(summary.indexes)
        return self.submission.is_array or (has_several and not summary.gang)

    @property
    def indexes(self) -> Indexes:
        return parse_indexes(self.summary.indexes or f"0-{self.summary.count - 1}")

    def indexes_in_words(self, spans: Iterable[Span]) -> str:
        """As in `1-3,7`."""
        words: list[str] = []
        for part in self._ranges(spans):
            if part.step == 1 and len(part) > 1:
                words.append(f"{part[0]}-{part[-1]}")
            elif len(part) > _MOST_WRITTEN_OUT:
                words.append(f"{part[0]}-{part[-1]}:{part.step}")
            else:
                words += map(str, part)
        return ",".join(words)

    def index_lists(self, spans: list[Span]) -> Iterator[str]:
        """The same for `stop` and `requeue`, which take only so many ranges at a time."""
        indexes = self.indexes
        words = [f"{indexes[start]}-{indexes[end - 1]}" for start, end in merged(spans)]
        for start in range(0, len(words), _RANGES_A_REQUEST):
            yield ",".join(words[start : start + _RANGES_A_REQUEST])

    def _ranges(self, spans: Iterable[Span]) -> list[range]:
        indexes = self.indexes
        found: list[range] = []
        for start, end in spans:
            low, high = indexes[start], indexes[end - 1]
            for whole in indexes.ranges:
                first = max(-((whole.start - low) // whole.step), 0)
                if not (part := range(whole.start, min(whole.stop, high + 1), whole.step)[first:]):
                    continue
                if found and part.step == found[-1].step == 1 and found[-1].stop == part.start:
                    part = range(found.pop().start, part.stop)
                found.append(part)
        return found


class Target(NamedTuple):
    """What an id means."""

    job: Job
    spans: list[Span] | None = None  # None for all of the job.


def list_jobs(client: AdminClient, query: SummariesQuery) -> list[Job]:
    """By default the live ones, and with `SummariesQuery(mine=True)` only the caller's."""
    return _gather(_summaries(client, query))


def find_targets(
    client: AdminClient, ids: list[JobId], *, ended: bool = False
) -> dict[JobId, Target]:
    """What each id means, live or not. One that means nothing is left out.

    An array's id means all of it, though it is also that of its first element.
    """
    numbers = [str(number) for number in sorted({one.number for one in ids})]
    queries = (
        SummariesQuery(numbers=",".join(numbers[start : start + MOST_NUMBERS]), ended=ended)
        for start in range(0, len(numbers), MOST_NUMBERS)
    )
    summaries = [summary for query in queries for summary in _summaries(client, query)]
    jobs = {job.number: job for job in _gather(summaries)}
    firsts = {(one.number or 0) + one.positions[0]: one.number for one in summaries if one.numbered}
    targets = {}
    for one in ids:
        job = jobs.get(one.number) or jobs.get(firsts.get(one.number) or 0)
        if job and (target := _target(job, one)):
            targets[one] = target
    return targets


def combined(targets: Iterable[Target]) -> list[Target]:
    """One for each job."""
    by_job: dict[Job, list[Span] | None] = {}
    for job, spans in targets:
        so_far = by_job.get(job, [])
        by_job[job] = None if spans is None or so_far is None else so_far + spans
    return [Target(job, spans and merged(spans)) for job, spans in by_job.items()]


def merged(spans: list[Span]) -> list[Span]:
    whole: list[Span] = []
    for start, end in sorted(spans):
        if whole and start <= whole[-1][1]:
            whole[-1] = (whole[-1][0], max(whole[-1][1], end))
        else:
            whole.append((start, end))
    return whole


def _summaries(client: AdminClient, query: SummariesQuery) -> Iterator[JobSummary]:
    return chain.from_iterable(client.pages(SUMMARIES, replace(query, node_label=PARTITION_LABEL)))


def _gather(summaries: Iterable[JobSummary]) -> list[Job]:
    """A job that begins again has finished meanwhile, so what came before is dropped."""
    jobs: dict[str, Job] = {}
    for summary in summaries:
        if summary.id not in jobs or summary.positions[0] == 0:
            jobs[summary.id] = Job(summary)
        jobs[summary.id].include(summary)
    return list(jobs.values())


def _target(job: Job, wanted: JobId) -> Target | None:
    position = wanted.number - job.number
    if not wanted.indexes:
        return Target(job, [(position, position + 1)] if position and job.is_array else None)
    if position or not job.is_array:
        return None
    found = (job.indexes.positions_of(low, high) for low, high in wanted.indexes)
    spans = merged([(part.start, part.stop) for part in found if part])
    return Target(job, spans) if spans else None
