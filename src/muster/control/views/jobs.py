"""The working state and stored records, as users see them."""

from datetime import UTC, datetime

from muster.control.jobs import dependencies, gangs
from muster.control.jobs.converge import is_outgoing, is_written_off, must_wait
from muster.control.jobs.requests import Blocked, request_for, waiting_reason
from muster.control.placement import backfill
from muster.control.recovery.rollback_holds import why_held
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users import quotas
from muster.control.users.access import NOBODY, Caller
from muster.control.views.nodes import grant_for_json, silence_in_words
from muster.model.api.jobs import InstanceView, JobView
from muster.model.records import Attempt, Job
from muster.model.states import EXIT_NOT_THE_JOB, JobState, Reason, State
from muster.model.wire.attempts import Observation
from muster.model.wording import about_time, with_quote
from muster.scheduler.queue.fair_queue import QueueClass, Wait
from muster.scheduler.queue.queue import QueueKey


def job_view(cluster: Cluster, record: Job, reader: Caller = NOBODY) -> JobView:
    job = None if record.final_state else cluster.jobs[record.id]
    running = len(job.attempts) if job else 0
    healthy = _healthy_instances(cluster, job) if job and record.kind == "service" else 0
    exit_code, reason, message = None, None, ""
    if record.final_state is JobState.STOPPED:
        exit_code, reason, message = EXIT_NOT_THE_JOB, str(Reason.STOPPED), "stopped on request"
    elif record.final_state and (failure := record.lowest_failure):
        exit_code, reason = failure.status, failure.reason
        message = with_quote(failure.message, reader.sees(record, failure.quote))
        if record.count > 1 and reason != Reason.DEPENDENCY_FAILED:
            message = f"index {failure.index}: {message}"
    elif job:
        reason, message = _trouble(cluster, job, reader)
    else:
        exit_code = 0
    succeeded = record.round.succeeded if record.round and running else record.succeeded
    idle = running == 0 and record.count > 0
    return JobView(
        id=record.id,
        name=record.name,
        kind=record.kind,
        owner=record.owner,
        count=record.count,
        state=record.final_state or (JobState.PENDING if idle else JobState.RUNNING),
        version=record.version,
        pending=max(record.count - running - succeeded - record.failed, 0) if job else 0,
        running=running,
        healthy=healthy,
        succeeded=succeeded,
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
        and _healthy_instances(cluster, job) == record.count
        and all(
            is_written_off(cluster, attempt)
            for index in range(record.count, record.next_index)
            for attempt in job.attempts.get(index, ())
        )
    )


def is_serving(cluster: Cluster, attempt: Attempt) -> bool:
    return attempt.healthy and not (attempt.stop_reason or cluster.nodes[attempt.node].unreachable)


def attempt_view(
    cluster: Cluster, record: Job, attempt: Attempt, reader: Caller = NOBODY
) -> InstanceView:
    seen = attempt.seen or Observation()
    view = InstanceView(
        job=record.name,
        job_id=record.id,
        owner=record.owner,
        index=attempt.index,
        last_index=attempt.index,
        attempt_id=attempt.id,
        attempt_number=attempt.number,
        version=attempt.version,
        state=State.RUNNING,
        healthy=attempt.healthy if record.kind == "service" else None,
        node=attempt.node,
        pid=seen.pid,
        **grant_for_json(attempt.grant),
        generation=attempt.generation,
        started_at=_time(seen.started_at),
    )
    if result := seen.result:
        view.state, view.reason = result.state, result.reason
        view.message = with_quote(result.message, reader.sees(record, result.quote))
        view.exit_code, view.finished_at = result.exit_code, _time(result.finished_at)
        view.peak_memory_bytes = result.peak_memory_bytes
        view.output_tail = reader.sees(record, result.output_tail)
        return view
    node = cluster.nodes[attempt.node]
    if node.unreachable:
        view.state, view.reason = State.UNREACHABLE, Reason.NODE_SILENT
        view.message = _silence(cluster, attempt)
        view.healthy = view.healthy and False
    elif attempt.stop_reason or seen.stopping:
        view.state, view.reason = State.STOPPING, attempt.stop_reason
    elif seen.pid is None or (attempt.checked and not seen.healthy):
        view.state = State.STARTING
    if node.session is None:
        view.reason = Reason.NODE_SILENT
        view.message = view.message or f"{attempt.node} is not connected"
        if node.has_connected or node.unreachable:
            view.message += "; start its agent"
        else:
            view.message += " since the server started"
        if node.unreachable and (record.kind == "task" or record.stop_requested):
            view.message += f", or `muster forget {attempt.node}` if it is gone for good"
    elif attempt.stop_at:
        view.message = "out of the endpoints, and about to be stopped"
    elif view.state == State.STOPPING and view.reason:
        grace = cluster.jobs[record.id].versions[attempt.version].spec.grace
        view.message = f"told to stop, and killed after {grace} if it has not"
        view.message += attempt.stop_message and f": {attempt.stop_message}"
    elif record.round and seen.awaits_gang:
        view.message = "waiting until all of its gang are ready"
    elif record.kind == "task" and attempt.node in cluster.nodes.draining:
        deadline = node.record.drain_deadline
        left = f" within {about_time(deadline - cluster.now)}" if deadline else ""
        view.message = f"its node is draining, and waits for it to finish{left}"
    if seen.check_message and not view.reason:
        view.reason = Reason.UNHEALTHY
        view.message = with_quote(seen.check_message, reader.sees(record, seen.check_quote))
    return view


def _silence(cluster: Cluster, attempt: Attempt) -> str:
    node = cluster.nodes[attempt.node]
    words = f"has been {silence_in_words(cluster, node)}" if node.unreachable else "was silent"
    return f"{attempt.node} {words}"


def live_instance_view(
    cluster: Cluster, job: LiveJob, index: int, reader: Caller = NOBODY
) -> InstanceView:
    """Of several attempts, the one that serves, or is most likely to."""
    attempts = job.attempts.get(index)
    if not attempts:
        return pending_view(cluster, job, index, reader)
    shown = min(attempts, key=lambda a: (is_written_off(cluster, a), a.stop_reason is not None))
    return live_attempt_view(cluster, job, shown, reader)


def live_attempt_view(
    cluster: Cluster, job: LiveJob, attempt: Attempt, reader: Caller = NOBODY
) -> InstanceView:
    """With a word on its successor, if it is to have one."""
    view, index = attempt_view(cluster, job.record, attempt, reader), attempt.index
    wanted = index < job.record.count and not job.record.stop_requested
    going = is_outgoing(cluster, attempt) and view.state in (State.RUNNING, State.STARTING)
    if not (wanted and (going or is_written_off(cluster, attempt))):
        return view
    if successor := successor_of(cluster, job.attempts[index]):
        after = attempt_view(cluster, job.record, successor, reader)
    else:
        after = pending_view(cluster, job, index, reader)
    version = job.instances[index].version
    news = "its replacement" if version == attempt.version else f"version {version}"
    news += f" is {after.state}" + (f" on {after.node}" if after.node else "")
    news += after.message and f": {after.message}"
    if going:
        view.reason, view.message = after.reason, news
    else:
        view.message = f"{_silence(cluster, attempt)}; {news}"
    return view


def successor_of(cluster: Cluster, attempts: list[Attempt]) -> Attempt | None:
    """The attempt of an instance that is meant to last."""
    for attempt in attempts:
        if attempt.stop_reason and cluster.jobs.of(attempt).record.kind == "service":
            continue
        if not (is_outgoing(cluster, attempt) or is_written_off(cluster, attempt)):
            return attempt
    return None


def unstarted_view(record: Job, index: int, *, was_left_out: bool = False) -> InstanceView:
    """An index that has no attempt and will get none."""
    view = InstanceView(
        job=record.name,
        job_id=record.id,
        owner=record.owner,
        index=index,
        last_index=index,
        state=State.STOPPED,
        reason=Reason.STOPPED,
        message="stopped before it started",
    )
    failure = record.lowest_failure
    if was_left_out:
        view.state, view.reason, view.exit_code = State.SUCCEEDED, None, 0
        view.message = f"it succeeded before this rerun of {record.rerun_of}"
    elif failure and failure.reason is Reason.DEPENDENCY_FAILED:
        view.state, view.reason, view.message = State.FAILED, failure.reason, failure.message
    return view


def pending_view(
    cluster: Cluster, job: LiveJob, index: int, reader: Caller = NOBODY
) -> InstanceView:
    record, instance = job.record, job.instances.get(index)
    if record.stop_requested:
        return unstarted_view(record, index)
    version = instance.version if instance else record.version
    view = InstanceView(
        job=record.name,
        job_id=record.id,
        owner=record.owner,
        index=index,
        last_index=index,
        version=version,
        state=State.PENDING,
        healthy=False if record.kind == "service" else None,
    )
    if job.is_set_aside:
        view.reason, view.message = Reason.SET_ASIDE, why_set_aside(record)
        return view
    if record.held:
        view.reason, view.message = Reason.HELD, why_held(cluster, record)
        return view
    if record.after:
        view.reason, view.message = Reason.DEPENDENCY, dependencies.in_words(cluster, job)
        return view
    if record.round and job.attempts:
        view.reason, view.message = Reason.GANG_ENDED, "waiting for the rest of its gang to end"
        return view
    if record.round and record.round.not_before > cluster.now:
        view.reason, view.restart_at = Reason.BACK_OFF, _time(record.round.not_before)
        view.message = f"its gang is backing off after {record.round.failures} failures"
        return view
    if words := must_wait(cluster, job):
        view.reason = Reason.ORPHAN if cluster.nodes.orphans_named(record.name) else Reason.QUEUED
        view.message = words
        return view
    if job.held_until.get(index, 0) > cluster.now:
        view.reason, view.restart_at = Reason.NODE_FORGOTTEN, _time(job.held_until[index])
        view.message = "waiting for the lease of its attempt on a forgotten node to run out"
        return view
    if instance and instance.last_failure:
        view.attempt_number = instance.attempts
        view.exit_code = instance.last_failure.exit_code
        view.output_tail = reader.sees(record, instance.last_failure.output_tail)
        if instance.not_before and instance.not_before > cluster.now:
            view.reason, view.restart_at = Reason.BACK_OFF, _time(instance.not_before)
            failure = with_quote(
                instance.last_failure.message, reader.sees(record, instance.last_failure.quote)
            )
            view.message = (
                f"{failure}; backing off after {instance.failures} failures, "
                f"restarts in {about_time(instance.not_before - cluster.now + 0.5)}"
            )
            return view
    if (instance is None or record.rerun_of) and job.at_parallel_limit:
        view.reason, view.message = Reason.PARALLEL_LIMIT, f"{job.spec.parallel} run at a time"
    elif isinstance(request := request_for(cluster, job, version, index), Blocked):
        view.reason, view.message = request
    elif job.avoid_until and job.last_refusal:
        view.reason, view.message = job.last_refusal
    else:
        queue_class = class_of(cluster, job, version, index)
        wait = queue_class and cluster.queue.asleep.get(queue_class)
        if (
            queue_class and not wait and queue_class not in cluster.queue.asleep
        ):  # It has yet to be tried.
            wait = _hopeless(cluster, queue_class)
        view.reason, view.message = wait or waiting_reason(cluster.engine.explain(request))
        if queue_class and (
            reservation := cluster.scheduling.backfill_reservations.get(queue_class)
        ):
            is_first = cluster.queue.head_of(queue_class) == queue_key_of(job, version, index)
            if is_first or reservation.victims is not None:
                view.message += f"; {backfill.in_words(cluster, reservation)}"
    return view


def why_set_aside(record: Job) -> str:
    return (
        "the server met a bug in handling it, and has set it aside; what runs goes on, but its "
        f"state here may be out of date. `muster release {record.name}` tries again"
    )


def _hopeless(cluster: Cluster, queue_class: QueueClass) -> Wait | None:
    words = quotas.never_allows(
        cluster, queue_class.user, quotas.asked_by(queue_class.request, queue_class.together)
    )
    if queue_class.together > 1:
        words = words or gangs.never_fits(cluster, queue_class.request, queue_class.together)
    return Wait(Reason.NEVER_FITS, words) if words else None


def queue_key_of(job: LiveJob, version: int, index: int) -> QueueKey:
    return job.queue_key(version, index if job.versions[version].spec.has_own_volumes else None)


def class_of(cluster: Cluster, job: LiveJob, version: int, index: int) -> QueueClass | None:
    return cluster.queue.class_of(job.record.owner, queue_key_of(job, version, index))


def _healthy_instances(cluster: Cluster, job: LiveJob) -> int:
    return sum(
        any(is_serving(cluster, attempt) for attempt in each) for each in job.attempts.values()
    )


def _trouble(cluster: Cluster, job: LiveJob, reader: Caller = NOBODY) -> tuple[str | None, str]:
    """The first thing that keeps the job from running in full."""
    record = job.record
    if job.is_set_aside:
        return Reason.SET_ASIDE, why_set_aside(record)
    if record.held and not record.stop_requested:
        return Reason.HELD, why_held(cluster, record)
    if record.rolled_back and not record.stop_requested:
        return Reason.ROLLED_BACK, with_quote(
            record.rolled_back, reader.sees(record, record.rolled_back_quote)
        )
    if record.rollout and record.rollout.failure and not record.stop_requested:
        return Reason.UPDATE_FAILED, with_quote(
            record.rollout.failure, reader.sees(record, record.rollout.failure_quote)
        )
    if job.held_until and record.stop_requested:
        return Reason.NODE_FORGOTTEN, "the lease of an attempt on a forgotten node has yet to end"
    for index in job.instances:
        attempts = job.attempts.get(index, [])
        if attempts:
            first = attempts[0]
            complaint = first.seen is not None and first.seen.check_message
            away = cluster.nodes[first.node].session is None
            suspect = bool(complaint or index in job.updating or away or first.stop_reason)
            suspect |= index in job.without_successor
        else:
            suspect = index < record.count and not record.stop_requested
            suspect &= not (record.round and job.attempts)
        if (
            suspect
            and (view := live_instance_view(cluster, job, index, reader)).reason
            and view.message
        ):
            return view.reason, (f"index {index}: " if record.count > 1 else "") + view.message
    if job.can_begin_an_index:
        view = pending_view(cluster, job, record.next_index, reader)
        return view.reason, view.message
    return None, ""


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
