"""All about one job: what it runs, where, and what it uses of what it was granted."""

import posixpath
from datetime import UTC, datetime

from msgspec.structs import asdict

from muster.control.jobs.orders import log_file_of
from muster.control.state.cluster import Cluster
from muster.control.users import secrets, usage
from muster.control.users.access import Caller
from muster.control.views.jobs import job_view
from muster.model.api.jobs import Granted, InstanceView, JobDetails, Used
from muster.model.records import Job, Totals, Version
from muster.model.wording import about_size

# A health check may be a command too.
_PRIVATE_KEYS = ("command", "wrapper", "script", "each", "env", "secrets", "health")


def details_of(
    cluster: Cluster, reader: Caller, record: Job, version: Version, attempts: list[InstanceView]
) -> JobDetails:
    spec, job = version.spec, cluster.jobs.get(record.id)
    document = version.document
    if record.is_service and not spec.every_node and record.latest_count != spec.count:
        document = document | {"count": record.latest_count}
    hidden = [] if reader.owns(record) else [key for key in _PRIVATE_KEYS if key in document]
    totals, present, nodes = record.totals, [], {view.node for view in attempts if view.node}
    for attempt in job.all_attempts() if job else ():
        totals += usage.totals_of(cluster, attempt) or Totals()
        nodes.add(attempt.node)
        if sampled := cluster.nodes[attempt.node].samples.get(attempt.id):
            present.append(sampled.sample)
    peaks = [totals.peak_memory_bytes, *(view.peak_memory_bytes or 0 for view in attempts)]
    starts = [view.started_at for view in attempts if view.started_at]
    starts += [datetime.fromtimestamp(totals.started_at, UTC)] if totals.started_at else []
    is_measured = totals.started_at is not None
    used = Used(
        cpu_seconds=totals.cpu_s if is_measured else None,
        cpu=round(totals.cpu_s / totals.run_s, 3) if totals.run_s else None,
        memory_bytes=max((sample.memory_bytes for sample in present), default=None),
        peak_memory_bytes=max(peaks) or None,
        gpu_load=round(totals.gpu_busy_s / totals.gpu_measured_s, 3)
        if totals.gpu_measured_s
        else None,
        gpu_memory_bytes=max((one.gpu.memory_bytes for one in present if one.gpu), default=None),
        peak_gpu_memory_bytes=totals.peak_gpu_memory_bytes if totals.gpu_measured_s else None,
    )
    granted = Granted(
        cpu_seconds=totals.granted_cpu_s if is_measured else None,
        cpu=next((view.cpu for view in attempts[::-1] if view.cpu), spec.cpu_milli / 1000),
        memory_bytes=int(spec.resources.memory or 0) or None,
        gpu=int(spec.resources.gpu or 0) / 1000,
    )
    return JobDetails(
        **asdict(job_view(cluster, record, reader)),
        spec={key: value for key, value in document.items() if key not in hidden},
        hidden=hidden,
        started_at=min(starts, default=None),
        nodes=sorted(nodes.union(record.log_nodes)),
        attempts=attempts,
        log_file=_log_file(record, version, nodes),
        used=used,
        granted=granted,
        hints=_hints(used, granted),
        old_secrets=secrets.with_old_values(cluster, job) if job and reader.owns(record) else {},
    )


def _log_file(record: Job, version: Version, nodes: set[str]) -> str | None:
    """With an upload, a relative one stays so: it is in the attempt's own copy."""
    spec = version.spec
    index = record.index_at(0) if record.count == 1 else "{index}"
    node = min(nodes) if len(nodes) == 1 else "{node}"
    path = log_file_of(record, spec, index, node)
    return path and posixpath.join("" if version.upload else spec.workdir or "", path)


def _hints(used: Used, granted: Granted) -> list[str]:
    hints = []
    if used.cpu is not None:
        noun = "CPU" if granted.cpu == 1 else "CPUs"
        hints.append(
            f"used {round(used.cpu, 1 if used.cpu >= 0.1 else 2):g} of {granted.cpu:g} {noun}"
        )
    if used.peak_memory_bytes:
        peak = about_size(used.peak_memory_bytes)
        if granted.memory_bytes:
            hints.append(f"used at most {peak} of {about_size(granted.memory_bytes)} of memory")
        else:
            hints.append(f"used at most {peak} of memory, with none reserved")
    if used.gpu_load is not None:
        peak = about_size(used.peak_gpu_memory_bytes or 0)
        hints.append(f"kept its GPUs {used.gpu_load:.0%} busy, with at most {peak} of their memory")
    return hints
