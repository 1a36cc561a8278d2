"""A schedule's next time and last result, as users see them."""

from datetime import UTC, datetime

from muster.control.jobs.kinds.schedule import Schedule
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


def status_of(job: Schedule) -> Wait:
    last, ended, name = job.runs.last, job.runs.last_ended, job.record.name
    words = [f"next at {job.timetable.in_words(job.next_at)}"]
    if job.record.on_hold:
        words = [f"its times are skipped until `muster release {name}`"]
    if last and not last.final_state:
        words.append(f"{last.name} is under way")
    if ended:
        words.append(f"{ended.name} {ended.final_state}" + (ended.message and f": {ended.message}"))
    return Wait(Reason.ON_HOLD if job.record.on_hold else Reason.SCHEDULED, "; ".join(words))


def _run_view(cluster: Cluster, run: Run | None) -> RunView | None:
    if run is None:
        return None
    job = cluster.jobs.get(run.id or "")
    state = run.final_state or (JobState.RUNNING if job and job.attempts else JobState.PENDING)
    return RunView(run.id, run.name, datetime.fromtimestamp(run.at, UTC), state, run.message)
