"""`after`: a job starts once others have succeeded, and fails if one of them does not."""

from collections.abc import Mapping

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.errors import Refused
from muster.model.records import Failure
from muster.model.spec import JobSpec
from muster.model.states import EXIT_NOT_THE_JOB, JobState, Reason


def check(cluster: Cluster, spec: JobSpec, user: str, kinds_beside: Mapping[str, str] = {}) -> None:
    """`kinds_beside` are those of the jobs that are applied with it, by name."""
    for reference in spec.dependencies:
        other = cluster.jobs.lookup(reference)
        kind = kinds_beside.get(reference) or (other and other.record.kind)
        words = f"{spec.name} is to run after {reference}"
        if kind is None:
            raise Refused(
                "no_such_dependency", f"{words}, and there is no such job; see `muster jobs`"
            )
        is_by_name = other and reference != other.record.id and reference not in kinds_beside
        if other and is_by_name and other.record.owner != user:
            whose = f"a name that is now {other.record.owner}'s"
            raise Refused(
                "bad_dependency", f"{words}, {whose}. Give an id, from `muster jobs --all`."
            )
        if kind == "service":
            raise Refused("bad_dependency", f"{words}, which is a service and so never succeeds")


def bind(cluster: Cluster, job: LiveJob, earlier: list[LiveJob]) -> None:
    job.record.after = sorted({one.record.id for one in earlier if not one.finished})
    track(cluster, job)
    for one in earlier:
        if one.finished and one.record.final_state is not JobState.SUCCEEDED:
            return _fail(cluster, job, one)


def track(cluster: Cluster, job: LiveJob) -> None:
    for job_id in job.record.after:
        cluster.jobs[job_id].dependents[job.record.id] = job


def pass_on_result(cluster: Cluster, ended: LiveJob) -> None:
    """Tells the jobs that wait for one which has just finished."""
    for job_id in ended.record.after:
        if awaited := cluster.jobs.get(job_id):
            awaited.dependents.pop(ended.record.id, None)
    for job in ended.dependents.values():
        job.record.after.remove(ended.record.id)
        if ended.record.final_state is not JobState.SUCCEEDED:
            _fail(cluster, job, ended)
        cluster.jobs.mark(job)


def in_words(cluster: Cluster, job: LiveJob) -> str:
    names = [cluster.jobs[key].record.name for key in job.record.after[:3] if key in cluster.jobs]
    more = len(job.record.after) - len(names)
    return f"it runs after {', '.join(names)}" + (f" and {more:,} more" if more else "")


def _fail(cluster: Cluster, job: LiveJob, other: LiveJob) -> None:
    state = "was stopped" if other.record.final_state is JobState.STOPPED else "failed"
    words = f"it was to run after {other.record.name}, which {state}"
    failure = Failure(0, EXIT_NOT_THE_JOB, Reason.DEPENDENCY_FAILED, words)
    job.record.lowest_failure = job.record.lowest_failure or failure
