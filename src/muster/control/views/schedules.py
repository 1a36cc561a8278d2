"""A schedule's next time and last result, as users see them."""

from datetime import UTC, datetime

from muster.control.jobs.kinds.schedule import Schedule
from muster.control.jobs.waiting import why_waiting
from muster.control.state.cluster import Cluster
from muster.model.api.jobs import RunView, ScheduleView
from muster.model.records import Job, Run
from muster.model.states import JobState, Reason
from muster.scheduler.queue.fair_queue import Wait


def schedule_view(cluster: Cluster, record: Job) -> ScheduleView | None:
    if record.runs is None:
        return None
    job = None if record.final_state else cluster.jobs[record.id]
    next_at = datetime.fromtimestamp(job.next_at, UTC) if isinstance(job, Schedule) else None
    last, ended = _run_view(cluster, record.runs.last), _run_view(cluster, record.runs.last_ended)
    return ScheduleView(next_at, last, ended)


def status_of(cluster: Cluster, job: Schedule) -> Wait:
    ended, name = job.runs.last_ended, job.record.name
    words = [f"next at {job.timetable.in_words(job.next_at)}"]
    if job.record.on_hold:
        words = [f"its times are skipped until `muster release {name}`"]
    elif job.is_waiting_for_the_clock(cluster):
        remedy = "if that was wrong, delete it and apply it again"
        words.append(f"the server's clock has been later than it is now; {remedy}")
    if run := next(iter(cluster.jobs.submitted.get(job.record.full_name, {}).values()), None):
        index = None if run.attempts else run.next_to_start(run.record.version)
        doing = (
            "is under way"
            if index is None
            else f"waits: {why_waiting(cluster, run, index).message}"
        )
        words.append(f"{run.record.name} {doing}")
    if ended:
        cause = ended.message and f": {ended.message}"
        words.append(f"{ended.name or 'its last run'} {ended.final_state}{cause}")
    return Wait(Reason.ON_HOLD if job.record.on_hold else Reason.SCHEDULED, "; ".join(words))


def _run_view(cluster: Cluster, run: Run | None) -> RunView | None:
    if run is None:
        return None
    job = cluster.jobs.get(run.id or "")
    state = run.final_state or (JobState.RUNNING if job and job.attempts else JobState.PENDING)
    return RunView(run.id, run.name, datetime.fromtimestamp(run.at, UTC), state, run.message)
