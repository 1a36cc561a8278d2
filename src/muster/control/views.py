"""The working state and stored records, as users see them."""

from datetime import UTC, datetime

from msgspec.structs import asdict

from muster.control.cluster import Cluster, LiveJob, LiveNode
from muster.model.api import InstanceView, JobView, NodeView
from muster.model.attempts import Observation
from muster.model.decisions import Change, Refusal
from muster.model.explanations import ChangeView
from muster.model.hardware import faults_of
from muster.model.node import amount_for_json
from muster.model.records import Attempt, Job
from muster.model.states import EXIT_NOT_THE_JOB, JobState, Reason, State
from muster.model.wording import about_time
from muster.scheduler.table import Column


def job_view(cluster: Cluster, record: Job) -> JobView:
    job = None if record.final_state else cluster.jobs[record.id]
    running = len(job.attempts) if job else 0
    healthy = _healthy_instances(cluster, job) if job else 0
    exit_code, reason, message = None, None, ""
    if record.final_state is JobState.STOPPED:
        exit_code, reason, message = EXIT_NOT_THE_JOB, str(Reason.STOPPED), "stopped on request"
    elif record.final_state and (failure := record.lowest_failure):
        exit_code, reason, message = failure.status, failure.reason, failure.message
        if record.count > 1:
            message = f"index {failure.index}: {message}"
    elif job:
        reason, message = _trouble(cluster, job)
    else:
        exit_code = 0
    idle = running == 0 and record.count > 0
    return JobView(
        id=record.id,
        name=record.name,
        kind=record.kind,
        owner=record.owner,
        count=record.count,
        state=record.final_state or (JobState.PENDING if idle else JobState.RUNNING),
        version=record.version,
        pending=max(record.count - running - record.succeeded - record.failed, 0) if job else 0,
        running=running,
        healthy=healthy,
        succeeded=record.succeeded,
        failed=record.failed,
        ready=job is not None and is_ready(cluster, job),
        exit_code=exit_code,
        reason=reason,
        message=message,
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        finished_at=_time(record.finished_at),
    )


def is_ready(cluster: Cluster, job: LiveJob) -> bool:
    record = job.record
    return (
        record.kind == "service"
        and not (record.stop_requested or job.updating or job.outdated)
        and len(job.attempts) == record.count
        and _healthy_instances(cluster, job) == record.count
    )


def attempt_view(cluster: Cluster, record: Job, attempt: Attempt) -> InstanceView:
    seen = attempt.seen or Observation()
    view = InstanceView(
        job=record.name,
        job_id=record.id,
        index=attempt.index,
        last_index=attempt.index,
        attempt_id=attempt.id,
        attempt_number=attempt.number,
        version=attempt.version,
        state=State.RUNNING,
        healthy=attempt.healthy if record.kind == "service" else None,
        node=attempt.node,
        pid=seen.pid,
        ports=attempt.grant.ports,
        cpu_ids=list(attempt.grant.cpu_ids),
        numa_nodes=list(attempt.grant.numa_nodes),
        gpus=[share.for_json() for share in attempt.grant.gpus],
        generation=attempt.decision.generation,
        started_at=_time(seen.started_at),
    )
    if result := seen.result:
        view.state, view.reason, view.message = result.state, result.reason, result.message
        view.exit_code, view.finished_at = result.exit_code, _time(result.finished_at)
        view.peak_memory_bytes, view.output_tail = result.peak_memory_bytes, result.output_tail
    elif (node := cluster.nodes[attempt.node]).unreachable:
        view.state, view.reason = State.UNREACHABLE, Reason.NODE_SILENT
        view.message = (
            f"{attempt.node} has been silent for {about_time(cluster.now - node.heard_at)}"
        )
        view.healthy = view.healthy and False
    elif attempt.stop_reason or seen.stopping:
        view.state, view.reason = State.STOPPING, attempt.stop_reason
    elif seen.pid is None or (attempt.checked and not seen.healthy):
        view.state = State.STARTING
    if not seen.result and cluster.nodes[attempt.node].session is None:
        view.reason = Reason.NODE_SILENT
        view.message = view.message or f"{attempt.node} is not connected"
        view.message += "; start its agent again (`muster up` for a local cluster)"
    elif view.state == State.STOPPING and view.reason:
        grace = cluster.jobs[record.id].versions[attempt.version].spec.grace
        view.message = f"told to stop, and killed after {grace} if it has not"
    if seen.check_message and not view.reason:
        view.reason, view.message = Reason.UNHEALTHY, seen.check_message
    return view


def live_instance_view(cluster: Cluster, job: LiveJob, index: int) -> InstanceView:
    """During an update, the attempt that serves, with a word on its successor."""
    attempts = job.attempts.get(index)
    if not attempts:
        return _pending_view(cluster, job, index)
    staying = [attempt for attempt in attempts if not attempt.stop_reason] or attempts
    view = attempt_view(cluster, job.record, staying[0])
    instance = job.instances[index]
    if staying[0].version != instance.version and view.state == State.RUNNING:
        if len(staying) > 1:
            successor = attempt_view(cluster, job.record, staying[-1])
        else:
            successor = _pending_view(cluster, job, index)
        view.reason = successor.reason
        view.message = f"version {instance.version} is {successor.state}"
        view.message += successor.message and f": {successor.message}"
    return view


def unstarted_view(record: Job, index: int) -> InstanceView:
    """An index of a finished job that was stopped before its turn."""
    return InstanceView(
        job=record.name,
        job_id=record.id,
        index=index,
        last_index=index,
        state=State.STOPPED,
        reason=Reason.STOPPED,
        message="stopped before it started",
    )


def node_view(cluster: Cluster, node: LiveNode) -> NodeView:
    table, offer = cluster.engine.table, node.record.offer
    row = table.rows[node.record.name]

    def amounts(columns: dict[str, Column]) -> dict[str, int | float]:
        return {name: amount_for_json(name, int(columns[name][row])) for name in offer.total}

    return NodeView(
        name=node.record.name,
        state="unreachable" if node.unreachable else "ready",
        connected=node.session is not None,
        scheduling="open",
        labels=offer.labels,
        taints=[str(taint) for taint in offer.taints],
        gpus=[asdict(gpu) for gpu in offer.hardware.gpus],
        problems=faults_of(offer.hardware),
        total=amounts(table.total),
        free=amounts(table.free),
        revocable={},
        attempts=len(node.attempts),
        enforcement=asdict(offer.enforcement),
        generation=table.stamps[row],
    )


def change_view(change: Change) -> ChangeView:
    free = {name: amount_for_json(name, amount) for name, amount in change.free.items()}
    time = datetime.fromtimestamp(change.at, UTC)
    return ChangeView(change.generation, time, change.cause, change.message, free)


def waiting_reason(refusal: Refusal) -> tuple[str, str]:
    if refusal.feasible:
        return Reason.QUEUED, "waiting for its turn"
    return refusal.reason, refusal.message


def _pending_view(cluster: Cluster, job: LiveJob, index: int) -> InstanceView:
    record, instance = job.record, job.instances.get(index)
    if record.stop_requested:
        return unstarted_view(record, index)
    version = instance.version if instance else record.version
    view = InstanceView(
        job=record.name,
        job_id=record.id,
        index=index,
        last_index=index,
        version=version,
        state=State.PENDING,
        healthy=False if record.kind == "service" else None,
    )
    if instance and instance.last_failure:
        view.attempt_number = instance.attempts
        view.exit_code = instance.last_failure.exit_code
        view.output_tail = instance.last_failure.output_tail
        if instance.not_before and instance.not_before > cluster.now:
            view.reason, view.restart_at = Reason.BACK_OFF, _time(instance.not_before)
            view.message = (
                f"{instance.last_failure.message}; backing off after {instance.failures} failures, "
                f"restarts in {about_time(instance.not_before - cluster.now + 0.5)}"
            )
            return view
    if instance is None and job.at_parallel_limit:
        view.reason, view.message = Reason.PARALLEL_LIMIT, f"{job.spec.parallel} run at a time"
    elif job.avoid_until and job.last_refusal:
        view.reason, view.message = job.last_refusal
    else:
        view.reason, view.message = waiting_reason(cluster.engine.explain(job.requests[version]))
    return view


def _healthy_instances(cluster: Cluster, job: LiveJob) -> int:
    return sum(
        any(a.healthy and not (a.stop_reason or cluster.nodes[a.node].unreachable) for a in each)
        for each in job.attempts.values()
    )


def _trouble(cluster: Cluster, job: LiveJob) -> tuple[str | None, str]:
    """The first thing that keeps the job from running in full."""
    record = job.record
    for index in job.instances:
        attempts = job.attempts.get(index, [])
        if attempts:
            first = attempts[0]
            complaint = first.seen is not None and first.seen.check_message
            away = cluster.nodes[first.node].session is None
            suspect = bool(complaint or index in job.updating or away or first.stop_reason)
        else:
            suspect = index < record.count and not record.stop_requested
        if suspect and (view := live_instance_view(cluster, job, index)).reason and view.message:
            return view.reason, (f"index {index}: " if record.count > 1 else "") + view.message
    if job.can_begin_an_index:
        view = _pending_view(cluster, job, record.next_index)
        return view.reason, view.message
    return None, ""


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
