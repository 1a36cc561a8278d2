"""What jobs were granted and what they used, by day in UTC. It outlasts their other records."""

from collections.abc import Iterator

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.state.live_node import Sampled
from muster.model.records import Attempt, DayOfUse, Table, Totals, usage_key
from muster.model.wire.attempts import GpuUse, Sample
from muster.scheduler.queue.shares import use_of

DAY_S = 86_400
KEPT_DAYS = 400
_SAMPLE_AGE_S = 10.0  # A node sends none while nothing changes, so an older one still holds.


def add(cluster: Cluster, job: LiveJob, attempt: Attempt) -> None:
    """Stores an ended attempt's use. Each start of the server has its own rows, and reads none."""
    job.record.totals += totals_of(cluster, attempt) or Totals()
    for day, part in days_of(cluster, job, attempt):
        if total := job.usage.get(day):
            part.include(total)
        job.usage[day] = part
        key = usage_key(day, job.record.id, cluster.recovery.began_with)
        cluster.batch.changes.put(Table.USAGE, key, part)
    for day in [day for day in job.usage if day < cluster.now // DAY_S - KEPT_DAYS]:
        del job.usage[day]


def note_sample(cluster: Cluster, attempt: Attempt, sample: Sample) -> None:
    samples = cluster.nodes[attempt.node].samples
    last = samples.get(attempt.id)
    since, cpu_ms = (last.at, last.sample.cpu_ms) if last else (attempt.created_at, 0)
    span_s = max(cluster.now - since, cluster.settings.heartbeat_s)
    samples[attempt.id] = Sampled(
        cluster.now, sample, max(sample.cpu_ms - cpu_ms, 0) / 1000 / span_s
    )


def so_far(cluster: Cluster, job: LiveJob) -> Iterator[tuple[int, DayOfUse]]:
    """The use of the job's live attempts, which is not stored yet."""
    for attempt in job.all_attempts():
        yield from days_of(cluster, job, attempt)


def totals_of(cluster: Cluster, attempt: Attempt) -> Totals | None:
    """What an attempt has used, by its result or else its last sample. None if neither says."""
    seen, result = attempt.seen, attempt.result
    if seen is None or seen.started_at is None:
        return None
    if result and result.cpu_s is not None and result.finished_at:
        cpu_s, peak, run_s = (
            result.cpu_s,
            result.peak_memory_bytes,
            result.finished_at - seen.started_at,
        )
    elif not result and (sampled := cluster.nodes[attempt.node].samples.get(attempt.id)):
        at, sample, _ = sampled
        cpu_s, peak = sample.cpu_ms / 1000, sample.peak_memory_bytes
        run_s = max(at, cluster.now - _SAMPLE_AGE_S) - seen.started_at
    else:
        return None
    cpus, run_s = (attempt.grant.cpu_milli + attempt.grant.revocable_milli) / 1000, max(run_s, 0)
    gpu = gpu_use_of(cluster, attempt) or GpuUse()
    of_cards = gpu.busy_s, gpu.measured_s, gpu.peak_memory_bytes
    return Totals(cpu_s, cpus * run_s, run_s, peak or 0, seen.started_at, *of_cards)


def gpu_use_of(cluster: Cluster, attempt: Attempt) -> GpuUse | None:
    if attempt.result:
        return attempt.result.gpu
    sampled = cluster.nodes[attempt.node].samples.get(attempt.id)
    return sampled.sample.gpu if sampled else None


def days_of(cluster: Cluster, job: LiveJob, attempt: Attempt) -> Iterator[tuple[int, DayOfUse]]:
    """Splits an attempt's use by day. Its node's clock may be wrong, so gives only the length."""
    seen, result = attempt.seen, attempt.result
    if seen is None or seen.started_at is None:
        return
    begin, (cpu_milli, _, gpu_milli) = attempt.created_at, use_of(attempt.grant)
    end = max(cluster.now, begin)
    if result and result.finished_at:
        end = min(begin + max(result.finished_at - seen.started_at, 0), end)
    totals = totals_of(cluster, attempt)
    peak = (totals and totals.peak_memory_bytes) or (result and result.peak_memory_bytes) or 0
    for day in range(int(begin // DAY_S), int(end // DAY_S) + 1)[-KEPT_DAYS:]:
        span_s = min(end, (day + 1) * DAY_S) - max(begin, day * DAY_S)
        cpu_s = (cpu_milli + attempt.grant.revocable_milli) * span_s / 1000
        gpu_s = gpu_milli * span_s / 1000
        used_s = totals.cpu_s * (span_s / (end - begin) if end > begin else 1) if totals else None
        yield (
            day,
            DayOfUse(
                job.record.name,
                job.record.owner,
                cpu_s,
                gpu_s,
                peak,
                used_s,
                *_of_cards(totals, gpu_s),
            ),
        )


def _of_cards(totals: Totals | None, granted_s: float) -> tuple[float | None, int]:
    if not (totals and totals.gpu_measured_s):
        return None, 0
    return granted_s * totals.gpu_busy_s / totals.gpu_measured_s, totals.peak_gpu_memory_bytes


def drop_if_old(cluster: Cluster, day: int) -> None:
    if day < cluster.now // DAY_S - KEPT_DAYS:
        cluster.batch.changes.purge(Table.USAGE, usage_key(day).partition("/")[0])
