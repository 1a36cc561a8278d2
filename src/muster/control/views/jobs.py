"""Jobs, instances and attempts, as users see them.

What a job printed is shown only to a `reader` who owns it, and the default reader owns nothing.
"""

from datetime import UTC, datetime
from typing import Any

from muster.control.jobs import dependencies
from muster.control.jobs.kinds.schedule import Schedule
from muster.control.jobs.kinds.service import Service
from muster.control.jobs.lifecycle import Phase, phase_of, rules_for
from muster.control.jobs.waiting import obstacle_to_job, why_waiting
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users.access import NOBODY, Caller
from muster.control.views import cards, schedules
from muster.control.views.nodes import grant_for_json, silence_in_words
from muster.model.api.jobs import InstanceView, JobView
from muster.model.records import Attempt, Job
from muster.model.states import EXIT_NOT_THE_JOB, JobState, Reason, State
from muster.model.wire.attempts import Observation
from muster.model.wording import about_time, with_quote
from muster.scheduler.queue.fair_queue import Wait


def job_view(cluster: Cluster, record: Job, reader: Caller = NOBODY) -> JobView:
    job = None if record.final_state else cluster.jobs[record.id]
    running, count = (len(job.attempts), job.wanted_count) if job else (0, record.count)
    exit_code, reason, message = None, None, ""
    if record.final_state is JobState.STOPPED:
        exit_code, reason, message = EXIT_NOT_THE_JOB, str(Reason.STOPPED), "stopped on request"
    elif record.final_state and (failure := record.lowest_failure):
        exit_code, reason = failure.status, failure.reason
        message = with_quote(failure.message, reader.sees(record, failure.quote))
        if record.count > 1 and not record.dependency_failed:
            message = f"index {record.index_at(failure.index)}: {message}"
    elif job:
        reason, message = _trouble(cluster, job, reader)
    else:
        exit_code = 0
    succeeded = record.round.succeeded if record.round and running else record.succeeded
    return JobView(
        id=record.id,
        name=record.name,
        kind=record.kind,
        owner=record.owner,
        count=count,
        state=state_of(cluster, record),
        version=record.version,
        pending=max(count - running - succeeded - record.failed - record.stopped, 0) if job else 0,
        running=running,
        healthy=_healthy_instances(cluster, job) if isinstance(job, Service) else 0,
        succeeded=succeeded,
        failed=record.failed,
        ready=job is not None and is_ready(cluster, job),
        exit_code=exit_code,
        reason=reason,
        message=message,
        created_at=datetime.fromtimestamp(record.created_at, UTC),
        finished_at=_time(record.finished_at),
        number=record.number,
        stopped=record.stopped,
        on_hold=job is not None and bool(record.on_hold),
        defaults=record.site_defaults,
        schedule=schedules.schedule_view(cluster, record),
    )


def state_of(cluster: Cluster, record: Job) -> JobState:
    if record.final_state:
        return record.final_state
    job = cluster.jobs[record.id]
    is_idle = not job.attempts and (job.wanted_count > 0 or not record.is_service)
    return JobState.PENDING if is_idle else JobState.RUNNING


def is_ready(cluster: Cluster, job: LiveJob) -> bool:
    """Whether it is a service whose instances, and no others, run its latest version and serve."""
    record = job.record
    return (
        isinstance(job, Service)
        and not (record.stop_requested or record.after or job.updating or job.outdated)
        and len(job.attempts) >= job.wanted_count
        and _healthy_instances(cluster, job) == job.wanted_count
        and not job.has_leftovers(cluster)
    )


def is_serving(cluster: Cluster, attempt: Attempt) -> bool:
    return attempt.healthy and not (attempt.stop_reason or cluster.nodes[attempt.node].unreachable)


def attempt_view(
    cluster: Cluster, record: Job, attempt: Attempt, reader: Caller = NOBODY
) -> InstanceView:
    seen = attempt.seen or Observation()
    view = InstanceView(
        **_identity(record, attempt.index),
        attempt_id=attempt.id,
        attempt_number=attempt.number,
        version=attempt.version,
        state=State.RUNNING,
        healthy=attempt.healthy if record.is_service else None,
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
    node, view.state = cluster.nodes[attempt.node], rules_for(attempt).shown_as
    if node.unreachable:
        view.state, view.healthy = State.UNREACHABLE, view.healthy and False
    elif view.state is State.STOPPING or seen.stopping:  # The node may stop it of its own accord.
        view.state, view.reason = State.STOPPING, attempt.stop_reason
    elif seen.pid is None or (attempt.checked and not seen.healthy):
        view.state = State.STARTING
    if node.unreachable or node.session is None:
        view.reason = Reason.NODE_SILENT
    job = cluster.jobs[record.id]
    view.message = _remark(cluster, job, attempt)
    if (limit := job.versions[attempt.version].spec.time) and seen.started_at:
        view.time_left_seconds = round(max(seen.started_at + limit.seconds - cluster.now, 0), 3)
    if not (view.reason or view.message) and (waste := cards.waste_of(cluster, attempt)):
        view.reason, view.message = waste
    if seen.check_message and not view.reason:
        view.reason = Reason.UNHEALTHY
        view.message = with_quote(seen.check_message, reader.sees(record, seen.check_quote))
    if record.restore_hold and not record.stop_requested:
        hold = "its job is held after a restore or rollback, and starts nothing new"
        view.message = "; ".join(filter(None, (view.message, hold)))
    return view


def live_instance_view(
    cluster: Cluster, job: LiveJob, index: int, reader: Caller = NOBODY
) -> InstanceView:
    """Shows the instance's attempt that serves or is most likely to, or else why it has none."""
    attempts = job.attempts.get(index)
    if not attempts:
        return _pending_view(cluster, job, index, reader)
    shown = min(attempts, key=lambda a: (job.is_written_off(cluster, a), a.stop_reason is not None))
    return live_attempt_view(cluster, job, shown, reader)


def live_attempt_view(
    cluster: Cluster, job: LiveJob, attempt: Attempt, reader: Caller = NOBODY
) -> InstanceView:
    """Shows an attempt with a word on its successor, if it is to have one."""
    view, index = attempt_view(cluster, job.record, attempt, reader), attempt.index
    going = job.is_outgoing(cluster, attempt) and view.state in (State.RUNNING, State.STARTING)
    if not (job.wants(index) and (going or job.is_written_off(cluster, attempt))):
        return view
    if successor := successor_of(cluster, job, index):
        after = attempt_view(cluster, job.record, successor, reader)
    else:
        after = _pending_view(cluster, job, index, reader)
    version = job.version_of(index)
    news = "its replacement" if version == attempt.version else f"version {version}"
    news += f" is {after.state}" + (f" on {after.node}" if after.node else "")
    news += after.message and f": {after.message}"
    if going:
        view.reason, view.message = after.reason, news
    else:
        view.message = f"{_absence(cluster, attempt.node)}; {news}"
    return view


def successor_of(cluster: Cluster, job: LiveJob, index: int) -> Attempt | None:
    """The attempt of an instance that is meant to last."""
    for attempt in job.attempts.get(index, ()):
        is_going = job.is_outgoing(cluster, attempt) or job.is_written_off(cluster, attempt)
        if not (is_going or (attempt.stop_reason and job.runs_until_stopped)):
            return attempt
    return None


def unstarted_view(record: Job, index: int, *, was_left_out: bool = False) -> InstanceView:
    """Shows an index that has no attempt and will get none."""
    view = InstanceView(**_identity(record, index), state=State.STOPPED)
    if was_left_out:
        view.state, view.exit_code = State.SUCCEEDED, 0
        view.message = f"it succeeded in the earlier job {record.rerun_of}"
    elif record.dependency_failed and (failure := record.lowest_failure):
        view.state, view.reason, view.message = State.FAILED, failure.reason, failure.message
    else:
        view.reason, view.message = Reason.STOPPED, "stopped before it started"
    return view


def _identity(record: Job, index: int) -> dict[str, Any]:
    names = {"job": record.name, "job_id": record.id, "owner": record.owner}
    return names | dict.fromkeys(("index", "last_index"), record.index_at(index))


def _pending_view(cluster: Cluster, job: LiveJob, index: int, reader: Caller) -> InstanceView:
    record, instance = job.record, job.instances.get(index)
    if record.stop_requested or record.run_from(index)[0]:
        return unstarted_view(record, index)
    view = InstanceView(
        **_identity(record, index),
        version=job.version_of(index),
        state=State.PENDING,
        healthy=False if record.is_service else None,
    )
    view.reason, view.message = why_waiting(cluster, job, index)
    if view.reason in (Reason.BACK_OFF, Reason.NODE_FORGOTTEN):
        view.restart_at = _time(job.paused_until(index))
    if instance and (failure := instance.last_failure) and not obstacle_to_job(cluster, job):
        view.attempt_number, view.exit_code = instance.attempts, failure.exit_code
        view.output_tail = reader.sees(record, failure.output_tail)
        if view.reason == Reason.BACK_OFF:
            cause = with_quote(failure.message, reader.sees(record, failure.quote))
            view.message = f"{cause}; {view.message}"
    return view


def _absence(cluster: Cluster, name: str) -> str:
    node = cluster.nodes[name]
    if node.unreachable:
        return f"{name} has been {silence_in_words(cluster, node)}"
    return f"{name} was silent" if node.session else f"{name} is not connected"


def _remark(cluster: Cluster, job: LiveJob, attempt: Attempt) -> str:
    """What there is to say of a live attempt, beside its state."""
    node, phase = cluster.nodes[attempt.node], phase_of(attempt)
    if cluster.store_failure:
        return f"this may be out of date, since the server {cluster.store_failure}"
    if node.session is None:
        words = _absence(cluster, attempt.node)
        has_left = node.has_connected or node.unreachable
        words += "; start its agent" if has_left else " since the server started"
        if node.unreachable and (job.record.stop_requested or not job.runs_until_stopped):
            words += f", or `muster forget {attempt.node}` if it is gone for good"
        return words
    if phase is Phase.LINGERING:
        return "removed from `muster endpoints`, and about to be stopped"
    if node.unreachable:
        return _absence(cluster, attempt.node)
    if attempt.stop_reason:
        grace, cause = job.versions[attempt.version].spec.grace, attempt.stop_message
        return f"told to stop, and will be killed if it still runs after {grace}" + (
            cause and f": {cause}"
        )
    if phase is Phase.READY:
        return "waiting until all of its gang are ready"
    if attempt.node in cluster.nodes.draining and not job.runs_until_stopped:
        deadline = node.record.drain_deadline
        left = f" within {about_time(deadline - cluster.now)}" if deadline else ""
        return f"its node is draining, and waits for it to finish{left}"
    return ""


def _healthy_instances(cluster: Cluster, job: LiveJob) -> int:
    return len({a.index for each in job.attempts.values() for a in each if is_serving(cluster, a)})


def _trouble(cluster: Cluster, job: LiveJob, reader: Caller) -> tuple[str | None, str]:
    """The first thing that keeps the job from running in full."""
    record, service = job.record, job if isinstance(job, Service) else None
    is_held = record.restore_hold and not record.stop_requested
    if (job.is_set_aside or is_held) and (wait := obstacle_to_job(cluster, job)):
        return wait
    if isinstance(job, Schedule):
        return schedules.status_of(cluster, job)
    if service and (wait := _trouble_of_service(cluster, service, reader)):
        return wait
    replacing = service.updating | service.without_successor if service else ()
    for index in job.instances:
        if attempts := job.attempts.get(index):
            first = attempts[0]
            is_away = cluster.nodes[first.node].session is None
            complains = first.seen and first.seen.check_message
            suspect = bool(complains or is_away or first.stop_reason or index in replacing)
            suspect = suspect or cards.waste_of(cluster, first) is not None
        else:
            suspect = job.wants(index) and not (job.starts_together and job.attempts)
        if (
            suspect
            and (view := live_instance_view(cluster, job, index, reader)).reason
            and view.message
        ):
            return view.reason, (f"index {view.index}: " if record.count > 1 else "") + view.message
    if job.can_begin_an_index:
        return why_waiting(cluster, job, record.next_index)
    return None, ""


def _trouble_of_service(cluster: Cluster, job: Service, reader: Caller) -> Wait | None:
    record, rollout = job.record, job.record.rollout
    if record.stop_requested:
        words = "an attempt on a forgotten node may still run until its lease ends"
        return Wait(Reason.NODE_FORGOTTEN, words) if job.held_until else None
    if record.next_version:
        return Wait(Reason.DEPENDENCY, dependencies.in_words(cluster, job))
    if job.is_tied_to_nodes and not job.wanted_count:
        return Wait(Reason.NEVER_FITS, "its `placement` allows no node that takes new work")
    if record.rolled_back:
        quote = reader.sees(record, record.rolled_back_quote)
        return Wait(Reason.ROLLED_BACK, with_quote(record.rolled_back, quote))
    if rollout and rollout.failure:
        quote = reader.sees(record, rollout.failure_quote)
        return Wait(Reason.UPDATE_FAILED, with_quote(rollout.failure, quote))
    return None


def _time(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
