"""`after`: a job starts once others have succeeded, and fails if one of them does not.

In an update of a running service, the new version waits or fails, and the old one serves on.
"""

from collections.abc import Container, Iterable, Mapping

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.errors import Refused
from muster.model.records import Failure
from muster.model.spec import JobSpec
from muster.model.states import EXIT_NOT_THE_JOB, JobState, Reason


def check(
    cluster: Cluster,
    name: str,
    after: Iterable[str],
    users: Container[str],
    kinds_beside: Mapping[str, str] = {},
) -> None:
    """Refuses an `after` that could never be met, or that names a job of none of these users.

    `kinds_beside` are those of the jobs that are applied with it, by name.
    """
    for reference in after:
        other = None if reference in kinds_beside else cluster.jobs.lookup(reference)
        kind = other.record.kind if other else kinds_beside.get(reference)
        words = f"{name} is to run after {reference}"
        if kind is None:
            raise Refused(
                "no_such_dependency", f"{words}, and there is no such job; see `muster jobs`"
            )
        if other and not _may_mean(reference, other, users):
            whose = f"a name that is now {other.record.owner}'s"
            raise Refused(
                "bad_dependency", f"{words}, {whose}. Give an id, from `muster jobs --all`."
            )
        if kind == "service":
            raise Refused("bad_dependency", f"{words}, which is a service and so never succeeds")


def of_update(
    cluster: Cluster, job: LiveJob, spec: JobSpec, user: str, beside: Container[str] = ()
) -> list[str]:
    """The new `after`, less what the running version has met and which has since gone.

    It may have expired, or another user may have taken its name. Neither should lock the owner out.
    """

    def has_gone(reference: str) -> bool:
        other = cluster.jobs.lookup(reference)
        return not (other and _may_mean(reference, other, [user, job.record.owner]))

    met = job.spec.dependencies
    return [
        one for one in spec.dependencies if one in beside or one not in met or not has_gone(one)
    ]


def has_failed(cluster: Cluster, reference: str) -> bool:
    other = cluster.jobs.lookup(reference)
    return other is not None and other.record.final_state not in (None, JobState.SUCCEEDED)


def bind(cluster: Cluster, job: LiveJob, after: Iterable[str]) -> None:
    """Makes the job wait for the submissions that now bear these names."""
    _unbind(cluster, job)
    earlier = list(filter(None, map(cluster.jobs.lookup, after)))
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
    _unbind(cluster, ended)
    for job in ended.dependents.values():
        job.record.after.remove(ended.record.id)
        if ended.record.final_state is not JobState.SUCCEEDED:
            _fail(cluster, job, ended)
        cluster.jobs.mark(job)


def in_words(cluster: Cluster, job: LiveJob) -> str:
    names = [cluster.jobs[key].record.name for key in job.record.after[:3]]
    more = len(job.record.after) - len(names)
    what = f"version {job.record.next_version}" if job.record.next_version else "it"
    return f"{what} runs after {', '.join(names)}" + (f" and {more:,} more" if more else "")


def _may_mean(reference: str, other: LiveJob, users: Container[str]) -> bool:
    """An id means any user's job, but a name only one of these users'."""
    return reference == other.record.id or other.record.owner in users


def _unbind(cluster: Cluster, job: LiveJob) -> None:
    while job.record.after:
        cluster.jobs[job.record.after.pop()].dependents.pop(job.record.id)


def _fail(cluster: Cluster, job: LiveJob, other: LiveJob) -> None:
    state = "was stopped" if other.record.final_state is JobState.STOPPED else "failed"
    record, words = job.record, f"was to run after {other.record.name}, which {state}"
    _unbind(cluster, job)
    if record.next_version is None:
        record.lowest_failure = Failure(
            0, EXIT_NOT_THE_JOB, Reason.DEPENDENCY_FAILED, f"it {words}"
        )
        return
    record.rolled_back = (
        f"stays at version {record.version}, since version {record.next_version} {words}"
    )
    record.next_version, record.next_count, record.rolled_back_quote = None, None, ""
    cluster.events.of_job(record, "update_failed", Reason.DEPENDENCY_FAILED, record.rolled_back)
