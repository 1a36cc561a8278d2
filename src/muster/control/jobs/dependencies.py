"""`after`: a job starts once others have started or ended as it asks, and fails if one does not.

In an update of a running service, the new version waits or fails, and the old one serves on.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.errors import Refused
from muster.model.records import Failure
from muster.model.spec import Condition, JobSpec
from muster.model.states import EXIT_NOT_THE_JOB, JobState, Reason


@dataclass
class Sibling:
    """Another job of the same `apply`."""

    kind: str  # As `JobSpec.kind_in_words` gives it.
    id: str | None  # None until it has been submitted.


Siblings = Mapping[str, Sibling]  # By name.


@dataclass(frozen=True)
class Scope:
    """What the names in an `after` can mean: a sibling, or else a job of one of these users."""

    cluster: Cluster
    users: Collection[str]
    siblings: Siblings

    def lookup(self, reference: str) -> LiveJob | None:
        jobs = self.cluster.jobs
        if sibling := self.siblings.get(reference):
            return jobs.get(sibling.id or "")
        theirs = list(filter(None, (jobs.named(reference, user) for user in self.users)))
        return max(theirs, key=lambda job: job.record.id) if theirs else jobs.lookup(reference)

    def may_mean(self, reference: str, other: LiveJob) -> bool:
        """Only a bare name is limited to these users' jobs."""
        record = other.record
        return reference != record.name or record.owner in self.users or reference in self.siblings


def check(scope: Scope, spec: JobSpec, after: Iterable[str]) -> None:
    """Refuses an `after` that could never be met, or whose bare name is only another user's."""
    conditions = spec.dependencies
    for reference in after:
        other, sibling = scope.lookup(reference), scope.siblings.get(reference)
        kind = sibling.kind if sibling else other and other.spec.kind_in_words
        words = f"{spec.name} is to run after {reference}"
        if kind is None:
            raise Refused(
                "no_such_dependency", f"{words}, and there is no such job; see `muster jobs`"
            )
        if other and not scope.may_mean(reference, other):
            whose, remedy = other.record.owner, f"To wait for that, give {other.record.full_name}"
            raise Refused("bad_dependency", f"{words}, a name that only {whose} has. {remedy}.")
        if kind != "task" and conditions[reference] == "succeeded":
            raise Refused("bad_dependency", f"{words}, which is a {kind} and so never succeeds")


def of_update(scope: Scope, job: LiveJob, spec: JobSpec) -> list[str]:
    """The new `after`, less what the running version has met and which has since expired."""

    def has_gone(reference: str) -> bool:
        other = scope.lookup(reference)
        return not (reference in scope.siblings or (other and scope.may_mean(reference, other)))

    met = job.spec.dependencies
    return [one for one in spec.dependencies if one not in met or not has_gone(one)]


def has_started(job: LiveJob) -> bool:
    begun = (attempt.seen and attempt.seen.pid for attempt in job.all_attempts())
    return bool(job.record.succeeded or job.record.totals.started_at or any(begun))


def is_unmet(other: LiveJob | None, condition: Condition) -> bool:
    """Whether it has ended otherwise than the condition asks."""
    if other is None or not other.finished or condition == "any":
        return False
    if condition == "started":
        return not has_started(other)
    return (other.record.final_state is JobState.SUCCEEDED) != (condition == "succeeded")


def bind(scope: Scope, job: LiveJob, spec: JobSpec, after: Iterable[str]) -> None:
    """Makes the job wait for the submissions that these of its references now mean."""
    cluster, record, conditions = scope.cluster, job.record, spec.dependencies
    _unbind(cluster, job)
    earlier = [(one, conditions[name]) for name in after if (one := scope.lookup(name))]
    awaited = {
        one.record.id: condition
        for one, condition in earlier
        if not (one.finished or (condition == "started" and has_started(one)))
    }
    record.after = sorted(awaited)
    record.conditions = {key: asked for key, asked in awaited.items() if asked != "succeeded"}
    track(cluster, job)
    for one, condition in earlier:
        if is_unmet(one, condition):
            return _fail(cluster, job, one)


def track(cluster: Cluster, job: LiveJob) -> None:
    for job_id in job.record.after:
        cluster.jobs[job_id].dependents[job.record.id] = job
        cluster.jobs[job_id].is_start_awaited |= job.record.conditions.get(job_id) == "started"


def pass_on_start(cluster: Cluster, started: LiveJob) -> None:
    started.is_start_awaited, job_id = False, started.record.id
    for job in list(started.dependents.values()):
        if job.record.conditions.get(job_id) == "started":
            job.record.after.remove(job_id)
            job.record.freed_at = cluster.now
            del job.record.conditions[job_id], started.dependents[job.record.id]
            cluster.jobs.mark(job)


def pass_on_result(cluster: Cluster, ended: LiveJob) -> None:
    """Tells the jobs that wait for one which has just finished."""
    _unbind(cluster, ended)
    for job in ended.dependents.values():
        job.record.after.remove(ended.record.id)
        job.record.freed_at = cluster.now
        if is_unmet(ended, job.record.conditions.pop(ended.record.id, "succeeded")):
            _fail(cluster, job, ended)
        cluster.jobs.mark(job)


def in_words(cluster: Cluster, job: LiveJob) -> str:
    suffixes = {key: f":{condition}" for key, condition in job.record.conditions.items()}
    names = [cluster.jobs[key].record.name + suffixes.get(key, "") for key in job.record.after[:3]]
    more = len(job.record.after) - len(names)
    what = f"version {job.record.next_version}" if job.record.next_version else "it"
    return f"{what} runs after {', '.join(names)}" + (f" and {more:,} more" if more else "")


def _unbind(cluster: Cluster, job: LiveJob) -> None:
    job.record.conditions = {}
    while job.record.after:
        cluster.jobs[job.record.after.pop()].dependents.pop(job.record.id)


def _fail(cluster: Cluster, job: LiveJob, other: LiveJob) -> None:
    record, name = job.record, other.record.name
    words = {
        JobState.SUCCEEDED: f"was to run only if {name} failed, and that succeeded",
        JobState.STOPPED: f"was to run after {name}, which was stopped",
    }.get(other.record.final_state or JobState.FAILED, f"was to run after {name}, which failed")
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
