"""What users ask of jobs. The shell has first shown the cluster any finished job they name."""

from collections.abc import Mapping

from msgspec.structs import replace

from muster.control.jobs import dependencies, gangs, retention, rollout
from muster.control.jobs.converge import (
    begin_update,
    drop_unused_versions,
)
from muster.control.jobs.requests import Blocked, resolve
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users import quotas, uploads
from muster.control.users.access import Caller
from muster.errors import Refused
from muster.model import defaults
from muster.model.codec import to_document
from muster.model.placement import request_of
from muster.model.records import Instance, Job, Round, Version
from muster.model.spec import MAX_OWN_VOLUMES, JobSpec
from muster.model.states import Reason

MOST_RERUN = 100_000


def submit(
    cluster: Cluster,
    spec: JobSpec,
    by: Caller,
    *,
    must_fit: bool = False,
    upload: str | None = None,
    only: tuple[str, list[int]] | None = None,
    beside: Mapping[str, str] = {},
    like: Version | None = None,
) -> LiveJob:
    """A new job. It takes its name from a finished one.

    A rerun is `like` a version of an earlier job, and may be `only` some of that job's indexes.
    """
    earlier = cluster.jobs.named(spec.name)
    if earlier and not earlier.finished:
        if earlier.record.owner != by.user:
            words = f"{spec.name} is a job of {earlier.record.owner}'s. Choose another name."
            raise Refused("name_in_use", words)
        raise Refused(
            "name_in_use",
            f"{spec.name} has not finished. Stop it with `muster stop {spec.name}`, or choose "
            "another name.",
        )
    quotas.check_priority(cluster, spec, by)
    dependencies.check(cluster, spec, by.user, beside)
    if must_fit and (why := never_fits(cluster, spec, by)):
        raise Refused(Reason.NEVER_FITS, why)
    if upload:
        uploads.use(cluster, upload)
    awaited = [cluster.jobs.find(reference) for reference in spec.dependencies]
    job_id = cluster.jobs.new_id(cluster.now, cluster.rng.getrandbits(20))
    job = LiveJob(Job(job_id, spec.name, spec.kind, by.user, spec.count, cluster.now))
    cluster.jobs.add(job)
    job.record.round = Round() if spec.gang else None
    job.record.rerun_of, indexes = only or (None, [])
    given = like.given | {"count": spec.count} if like else to_document(spec)
    rest = like.defaults if like else defaults.todays(spec.kind)
    _add_version(cluster, job, Version(job_id, 1, given, by.path, by.admin, upload, indexes, rest))
    cluster.jobs.mark(job)
    cluster.batch.log("info", "job submitted", job=spec.name, id=job_id, count=spec.count)
    if only:
        job.record.next_index, job.record.succeeded = spec.count, spec.count - len(indexes)
    for index in indexes:
        job.instances[index] = Instance(job_id, index, 1)
        cluster.jobs.mark(job, index)
    dependencies.bind(cluster, job, awaited)
    cluster.jobs.mark(job)
    return job


def never_fits(cluster: Cluster, spec: JobSpec, by: Caller) -> str | None:
    base, together = request_of(spec), spec.count if spec.gang else 1
    if why := quotas.never_allows(cluster, by.user, quotas.asked_by(base, together)):
        return f"{spec.name} cannot run: {why}"
    indexes = range(max(spec.count, 1) if spec.has_own_volumes else 1)
    requests = [resolve(cluster, base, spec, by, index) for index in indexes]
    for request in requests:
        if isinstance(request, Blocked) and request.reason is Reason.NO_VOLUME:
            return f"{spec.name} cannot run: {request.message}"
    request = base if isinstance(requests[0], Blocked) else requests[0]
    if (refusal := cluster.engine.explain(request)).never:
        return f"no node can ever run {spec.name}: {refusal.message}"
    if spec.gang and (why := gangs.never_fits(cluster, request, together)):
        return f"{spec.name} cannot run: {why}"
    return None


def update(cluster: Cluster, job: LiveJob, spec: JobSpec, by: Caller) -> None:
    """Going back to a version that instances still run leaves those instances alone."""
    new = Version(
        job.record.id, 0, to_document(spec), by.path, by.admin, defaults=defaults.todays(spec.kind)
    )
    known = (
        n for n, old in job.versions.items() if replace(old.spec, count=spec.count) == new.spec
    )
    new.number = next((n for n in known if n != job.record.version), max(job.versions) + 1)
    rollout.begin(job, new)
    _add_version(cluster, job, new)
    job.record.version = new.number
    set_count(cluster, job, spec.count)
    begin_update(cluster, job)
    cluster.jobs.mark(job)
    drop_unused_versions(cluster, job)


def scale(cluster: Cluster, reference: str, count: int) -> LiveJob:
    job = cluster.jobs.find(reference)
    name = job.record.name
    if job.record.kind != "service":
        raise Refused("not_a_service", f"{name} is a task, and only a service can be scaled")
    if job.record.stop_requested:
        raise Refused("job_stopped", f"{name} was stopped. Start it with `muster rerun {name}`.")
    if job.spec.has_own_volumes and count > MAX_OWN_VOLUMES:
        raise Refused("too_many", f"with a volume for each index, the most is {MAX_OWN_VOLUMES}")
    set_count(cluster, job, count)
    begin_update(cluster, job)  # An index that comes back may have last run an older version.
    cluster.jobs.mark(job)
    return job


def set_count(cluster: Cluster, job: LiveJob, count: int) -> None:
    low, high = sorted((job.record.count, count))
    job.record.count = count
    cluster.jobs.mark(job)
    for index in range(low, min(high, job.record.next_index)):
        instance = job.instances[index]
        instance.failures, instance.not_before, instance.last_failure = 0, None, None
        cluster.jobs.mark(job, instance.index)
        cluster.jobs.mark(job, index)


def stop(cluster: Cluster, reference: str) -> LiveJob:
    job = cluster.jobs.find(reference)
    try_again(cluster, job)
    if not (job.finished or job.record.stop_requested):
        job.record.stop_requested, job.outdated = True, []
        cluster.jobs.mark(job)
        for index in job.instances:
            cluster.jobs.mark(job, index)
        cluster.jobs.mark(job)
    return job


def try_again(cluster: Cluster, job: LiveJob) -> bool:
    """Ends a job's time aside. False if it was not set aside."""
    if was_aside := job.is_set_aside and cluster.quarantine.lift(job.source):
        job.is_set_aside = False
        for index in job.instances:
            cluster.jobs.mark(job, index)
        cluster.jobs.mark(job)
    return was_aside


def rerun(cluster: Cluster, reference: str, by: Caller, failed: list[int] | None = None) -> LiveJob:
    """It stays its owner's. `failed` are the indexes that did not succeed, to run only those."""
    job = cluster.jobs.find(reference)
    record, version = job.record, job.versions[job.record.version]
    name = record.name
    if not job.finished:
        raise Refused("job_live", f"{name} has not finished. Run `muster stop {name}` first.")
    if failed is not None and record.kind == "service":
        raise Refused("not_a_task", f"{name} is a service; leave out --failed")
    if failed == []:
        raise Refused("none_failed", f"all of {name} succeeded; leave out --failed to run it again")
    only = (
        (record.id, failed) if failed and len(failed) < record.count and not record.round else None
    )
    if only and len(only[1]) > MOST_RERUN:
        raise Refused("too_many", f"--failed takes at most {MOST_RERUN:,} indexes; leave it out")
    owner = Caller(
        record.owner, version.path, by.admin and (version.by_admin or by.user == record.owner)
    )
    spec = replace(version.spec, count=record.count)
    return submit(cluster, spec, owner, upload=version.upload, only=only, like=version)


def delete(cluster: Cluster, reference: str) -> LiveJob:
    """A live job is stopped, and its record goes when its last process has."""
    job = cluster.jobs.find(reference)
    if job.finished:
        retention.delete(cluster, job)
    else:
        job.record.delete_requested = True
        cluster.jobs.mark(job)
        stop(cluster, reference)
    return job


def _add_version(cluster: Cluster, job: LiveJob, version: Version) -> None:
    job.add_version(version)
    announce(cluster, job, version.number)


def announce(cluster: Cluster, job: LiveJob, version: int) -> None:
    """Adds a version to the indexes, and to the engine's mix of GPU work.

    An array counts as at most 100 in the mix, so that a huge one does not drown out the rest.
    """
    cluster.engine.notice(job.requests[version], min(job.record.count, 100))
    cluster.jobs.index_versions(job)
