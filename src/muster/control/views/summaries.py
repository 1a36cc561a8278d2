"""A job in brief, for listings of thousands.

Anyone may read a summary, so it has no command, script or variable, and no message, since a
message can quote what the job printed.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from muster.control.jobs.lifecycle import rules_for
from muster.control.jobs.waiting import why_waiting
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.model.api.summaries import AttemptSummary, JobSummary, Span
from muster.model.records import Attempt, Job, Version
from muster.model.states import Reason, State
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.queue import QueueKey

# Why each class waits, and which of it is first. Finding that out is most of the cost of a summary.
Reasons = dict[QueueClass, tuple[str, QueueKey | None]]


class Part(NamedTuple):
    """Some instances of a job, with all that the store has to say of them."""

    record: Job
    version: Version
    positions: range
    ended: Sequence[Attempt] | None = None  # None if they were not asked for.


def summary_of(cluster: Cluster, part: Part, node_label: str, known: Reasons) -> JobSummary:
    """`known` starts empty, and may be shared for as long as the cluster does not change."""
    record, spec, positions = part.record, part.version.spec, part.positions
    summary = JobSummary(
        id=record.id,
        name=record.name,
        owner=record.owner,
        number=record.number,
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        count=record.count,
        indexes=record.indexes,
        numbered=spec.numbered,
        gang=spec.gang,
        requeue=spec.requeue,
        parallel=spec.parallel,
        priority=spec.priority,
        cpu=spec.cpu_milli / 1000,
        memory_bytes=int(spec.resources.memory or 0) or None,
        gpu=int(spec.resources.gpu or 0) / 1000,
        time_seconds=spec.time.seconds if spec.time else None,
        not_before=_time(spec.not_before.seconds) if spec.not_before else None,
        workdir=spec.workdir,
        annotations=spec.annotations,
        positions=(positions.start, positions.stop),
    )
    attempts = [one for one in part.ended or () if not (one.seen and one.seen.refused)]
    if record.final_state:
        summary.final_state, summary.finished_at = record.final_state, _time(record.finished_at)
        summary.reason = record.lowest_failure.reason if record.lowest_failure else None
    else:
        job = cluster.jobs[record.id]
        begun = _among(job, positions) if job.instances else []
        attempts += [one for position in begun for one in job.attempts.get(position, ())]
        summary.on_hold, summary.waiting = record.on_hold, _waiting(job, positions, begun)
        if summary.waiting:
            _explain_wait(cluster, job, summary, known)
    if attempts:
        attempts.sort(key=lambda one: (one.index, one.number))
        summary.attempts = tuple(_attempt_summary(cluster, one, node_label) for one in attempts)
    if part.ended is not None:
        summary.never_ran = _never_ran(part, summary)
    return summary


def _among(job: LiveJob, positions: range) -> list[int]:
    """Those that have begun and are not done. It looks through whichever is shorter."""
    if len(job.instances) < len(positions):
        return sorted(position for position in job.instances if position in positions)
    return [position for position in positions if position in job.instances]


def _waiting(job: LiveJob, positions: range, begun: list[int]) -> tuple[Span, ...]:
    record = job.record
    if record.stop_requested or (job.starts_together and job.attempts):
        return ()
    if not (record.next_index or record.called_off or begun):
        return ((positions.start, positions.stop),)
    spans = [(one, one + 1) for one in begun if one not in job.attempts and job.wants(one)]
    start, stop = max(record.next_index, positions.start), min(record.count, positions.stop)
    while start < stop:
        is_called_off, end = record.run_from(start)
        if not is_called_off:
            spans.append((start, min(end, stop)))
        start = end
    return _joined(spans)


def _explain_wait(cluster: Cluster, job: LiveJob, summary: JobSummary, known: Reasons) -> None:
    position = summary.waiting[0][0]
    key = job.queue_key(job.version_of(position), position)
    queue_class = cluster.queue.class_of(job.record.owner, key)
    if queue_class is None or job.avoid_until or job.instances:  # It may have a reason of its own.
        summary.reason = why_waiting(cluster, job, position).reason
        return
    if (found := known.get(queue_class)) is None:
        reason = why_waiting(cluster, job, position).reason
        found = known[queue_class] = reason, cluster.queue.head_of(queue_class)
    summary.reason, summary.is_behind = found[0], found[0] == Reason.NO_ROOM and found[1] != key


def _never_ran(part: Part, summary: JobSummary) -> tuple[Span, ...]:
    """What is neither waiting nor has an attempt, less what a rerun leaves out."""
    positions, ran = part.positions, {one.position for one in summary.attempts}
    gaps = _gaps(sorted([*summary.waiting, *((one, one + 1) for one in ran)]), positions)
    if not part.record.rerun_of:
        return tuple(gaps)
    ours = {one for one in part.version.only if one in positions}
    return _joined((one, one + 1) for gap in gaps for one in range(*gap) if one in ours)


def _gaps(spans: list[Span], within: range) -> Iterator[Span]:
    reached = within.start
    for start, end in [*spans, (within.stop, within.stop)]:
        if start > reached:
            yield reached, start
        reached = max(reached, end)


def _joined(spans: Iterable[Span]) -> tuple[Span, ...]:
    joined: list[Span] = []
    for start, end in spans:
        if joined and joined[-1][1] == start:
            joined[-1] = (joined[-1][0], end)
        else:
            joined.append((start, end))
    return tuple(joined)


def _attempt_summary(cluster: Cluster, attempt: Attempt, node_label: str) -> AttemptSummary:
    seen, node, grant = attempt.seen, cluster.nodes.get(attempt.node), attempt.grant
    summary = AttemptSummary(
        attempt.index,
        attempt.number,
        State.STOPPING,
        attempt.node,
        (grant.cpu_milli + grant.revocable_milli) / 1000,
        datetime.fromtimestamp((seen and seen.started_at) or attempt.created_at, UTC),
        node.record.offer.labels.get(node_label, "") if node else "",
    )
    if result := attempt.result:
        summary.state, summary.reason = result.state, result.reason
        summary.exit_code, summary.finished_at = result.exit_code, _time(result.finished_at)
        summary.cpu_seconds, summary.peak_memory_bytes = result.cpu_s, result.peak_memory_bytes
    elif node and node.unreachable:
        summary.state, summary.reason = State.UNREACHABLE, Reason.NODE_SILENT
    elif not (seen and seen.stopping):
        summary.state = rules_for(attempt).shown_as
    return summary


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
