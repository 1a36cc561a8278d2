"""What Slurm would call a job, and so gives a line of its own."""

import math
import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from muster.model.api.summaries import AttemptSummary, Span
from muster.slurm.hostlists import compress
from muster.slurm.patterns import NO_ARRAY_INDEX, fill
from muster.slurm.queries import states
from muster.slurm.queries.jobs import Job, Target, merged
from muster.slurm.queries.words import tres
from muster.slurm.submission import DEFAULT_PARTITION


class Row:
    """One run of a job or of an array's element, or else some elements that have no run."""

    __slots__ = ("attempts", "is_earlier", "job", "reason", "restarts", "spans", "state")

    def __init__(
        self,
        job: Job,
        spans: list[Span],
        state: str,
        reason: str = "None",
        attempts: Sequence[AttemptSummary] = (),
    ) -> None:
        self.job, self.spans, self.state, self.reason = job, spans, state, reason
        self.attempts = attempts  # One for each member of a gang, with the batch host's first.
        self.restarts = attempts[0].number - 1 if attempts else 0
        self.is_earlier = False  # Another run has followed it, or is to.

    @property
    def position(self) -> int:
        return self.spans[0][0]

    @property
    def is_one(self) -> bool:
        return len(self.spans) == 1 and self.spans[0][1] == self.position + 1

    @property
    def id(self) -> str:
        job = self.job
        if not job.is_array:
            return str(job.number)
        is_whole_array = job.summary.count == 1 and not (self.attempts or self.restarts)
        bare = self.is_one and not is_whole_array
        return f"{job.number}_{self.indexes}" if bare else f"{job.number}_[{self.indexes}]"

    @property
    def raw_id(self) -> int:
        """An element's own id. Several together have their array's."""
        return self.job.number + self.position * (self.job.summary.numbered and self.is_one)

    @property
    def indexes(self) -> str:
        if self.is_one:
            return str(self.job.indexes[self.position])
        most = self.job.summary.parallel
        return self.job.indexes_in_words(self.spans) + (f"%{most}" if most else "")

    @property
    def partition(self) -> str:
        if self.attempts:
            return self.attempts[0].node_label or DEFAULT_PARTITION
        return self.job.submission.partition or DEFAULT_PARTITION

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(attempt.node for attempt in self.attempts))

    @property
    def node_list(self) -> str:
        return compress(self.nodes) if self.attempts else ""

    @property
    def members(self) -> int:
        return self.job.summary.count if self.job.summary.gang else 1

    @property
    def node_count(self) -> int:
        return len(self.nodes) if self.attempts else self.members

    @property
    def cpus_per_node(self) -> int:
        return math.ceil(self.job.summary.cpu)

    @property
    def cpus(self) -> int:
        granted = sum(math.ceil(attempt.cpu) for attempt in self.attempts)
        return granted or self.cpus_per_node * self.members

    @property
    def priority(self) -> int:
        return 0 if self.job.summary.on_hold else self.job.summary.priority

    @property
    def gres(self) -> str:
        """For each node."""
        cards = self.job.summary.gpu
        return self.job.submission.gres or (f"gpu:{cards:g}" if cards else "")

    @property
    def eligible_at(self) -> datetime | None:
        """None while that depends on a person or on another job."""
        summary = self.job.summary
        if self.state == states.PENDING and (summary.on_hold or summary.reason == "dependency"):
            return summary.not_before
        return max(summary.not_before or summary.created_at, summary.created_at)

    @property
    def started_at(self) -> datetime | None:
        return self.attempts[0].started_at if self.attempts else None

    @property
    def ended_at(self) -> datetime | None:
        """None also where it is not on record, as for one element that was cancelled early."""
        if self.state in states.LIVE:
            return None
        ends = [attempt.finished_at for attempt in self.attempts if attempt.finished_at]
        return max(ends, default=self.job.summary.finished_at)

    @property
    def elapsed_s(self) -> int:
        if not (start := self.started_at):
            return 0
        end = time.time() if self.state in states.LIVE else (self.ended_at or start).timestamp()
        return max(int(end) - int(start.timestamp()), 0)

    @property
    def exit(self) -> tuple[int, int]:
        """Its exit code, and the signal that ended it."""
        head = self.attempts[0] if self.attempts else None
        if head is None or head.exit_code is None:
            return int(self.state in (states.FAILED, "NODE_FAIL")), 0
        is_killed = head.exit_code > 128 and head.reason != "exited"
        return (0, head.exit_code - 128) if is_killed else (head.exit_code, 0)

    def resources(self, unit: str = "") -> list[str]:
        """Of all its nodes together."""
        summary = self.job.summary
        memory_bytes, gpus = (summary.memory_bytes or 0) * self.members, summary.gpu * self.members
        return tres(self.cpus, memory_bytes, self.node_count, gpus, is_billed=True, unit=unit)

    def path_of(self, pattern: str) -> str:
        """Fills in the pattern of an output file, as far as it is known."""
        job = self.job
        values: dict[str, object] = {"x": job.name, "u": job.summary.owner, "s": "batch"}
        values |= {"j": self.raw_id, "J": self.raw_id, "A": job.number, "n": 0, "t": 0}
        values["a"] = job.indexes[self.position] if job.is_array and self.is_one else NO_ARRAY_INDEX
        values["N"] = self.nodes[0] if self.attempts else "%N"
        return fill(pattern, values)

    def one_by_one(self) -> Iterator["Row"]:
        if self.is_one or not self.job.is_array:
            yield self
            return
        for position in (position for span in self.spans for position in range(*span)):
            yield Row(self.job, [(position, position + 1)], self.state, self.reason)


def rows_of(target: Target, *, with_earlier_runs: bool = False) -> list[Row]:
    """By position, but for those that have no run, which come last."""
    job, wanted = target
    waiting, rows = _within(job.waiting, wanted), []
    if job.summary.gang:
        rows = _rounds(job)
    elif job.attempts:
        chosen = _within([(position, position + 1) for position in job.attempts], wanted)
        for position in (position for span in chosen for position in range(*span)):
            again = any(start <= position < end for start, end in waiting)
            rows += _runs(job, position, will_run_again=again)
    if not with_earlier_runs:
        rows = [row for row in rows if not row.is_earlier]
    if waiting:
        row = Row(job, waiting, states.PENDING, states.why_waiting(job.summary))
        if (row.is_one or job.summary.gang) and (earlier := job.attempts.get(row.position)):
            row.restarts = earlier[-1].number
        rows.append(row)
    if job.never_ran and not (job.summary.gang and job.attempts):
        rows += _never_ran(job, _within(job.never_ran, wanted))
    return rows


def _never_ran(job: Job, spans: list[Span]) -> Iterator[Row]:
    if spans:
        reason = job.summary.reason if job.summary.reason == "dependency_failed" else None
        yield Row(job, spans, states.CANCELLED, states.why_ended(states.CANCELLED, reason))


def _runs(job: Job, position: int, *, will_run_again: bool) -> Iterator[Row]:
    attempts = job.attempts[position]
    for attempt in attempts:
        is_earlier = will_run_again or attempt is not attempts[-1]
        yield _row(job, [(position, position + 1)], [attempt], is_earlier=is_earlier)


def _rounds(job: Job) -> list[Row]:
    """A gang's members start together, so the last attempt of each is of one round, and so on."""
    members = [job.attempts[position] for position in sorted(job.attempts)]
    rows, spans = [], [(0, job.summary.count)]
    for back in range(max(map(len, members), default=0), 0, -1):
        attempts = [each[-back] for each in members if len(each) >= back]
        rows.append(_row(job, spans, attempts, is_earlier=back > 1 or bool(job.waiting)))
    return rows


def _row(job: Job, spans: list[Span], attempts: list[AttemptSummary], *, is_earlier: bool) -> Row:
    head, summary = attempts[0], job.summary
    if any(map(states.is_live, attempts)):
        is_ending = all(one.state == "stopping" for one in attempts if states.is_live(one))
        state, why = states.COMPLETING if is_ending else states.RUNNING, None
    elif summary.gang and summary.final_state and not is_earlier:  # Any member may have failed it.
        state, why = states.ended_state(summary.final_state, summary.reason), summary.reason
    else:
        state, why = states.ended_state(head.state, head.reason), head.reason
        if is_earlier and state == states.CANCELLED:
            state = states.REQUEUED
    row = Row(job, spans, state, states.why_ended(state, why), attempts)
    row.is_earlier = is_earlier
    return row


def _within(spans: list[Span], wanted: list[Span] | None) -> list[Span]:
    spans = merged(spans) if len(spans) > 1 else spans
    if wanted is None:
        return spans
    overlaps = ((max(a, c), min(b, d)) for a, b in spans for c, d in wanted)
    return [(start, end) for start, end in overlaps if start < end]
