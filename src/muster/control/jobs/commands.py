"""What users ask of jobs. A command that raises `MusterError` has changed nothing."""

from msgspec.structs import replace

from muster.control.jobs import dependencies, retention, rollout
from muster.control.jobs.dependencies import Scope, Siblings
from muster.control.jobs.kinds import kind_of
from muster.control.jobs.kinds.schedule import Schedule
from muster.control.jobs.kinds.service import Service
from muster.control.jobs.orders import stop_attempt
from muster.control.jobs.requests import resolve
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.users import limits, quotas, secrets, site_rules, uploads
from muster.control.users.access import Caller
from muster.errors import Refused
from muster.model import defaults
from muster.model.codec import to_document
from muster.model.defaults import Document
from muster.model.placement import request_of
from muster.model.records import Instance, Job, Version
from muster.model.spec import MAX_OWN_VOLUMES, JobSpec
from muster.model.states import Reason
from muster.scheduler import gang
from muster.scheduler.queue.fair_queue import Wait

MOST_RERUN = 100_000


_ALONE: Siblings = {}


def submit(
    cluster: Cluster,
    spec: JobSpec,
    by: Caller,
    *,
    must_fit: bool = False,
    upload: str | None = None,
    only: tuple[str, list[int]] | None = None,
    siblings: Siblings = _ALONE,
    like: Version | None = None,
) -> LiveJob:
    """Makes a new job, which takes its name over from any finished one of its owner's.

    A rerun is `like` a version of an earlier job, and may be `only` some of that job's indexes.
    """
    if not siblings:  # `apply` has checked all of its jobs together.
        limits.check_may_add(cluster, by.user, [spec])
    earlier, scope = cluster.jobs.named(spec.name, by.user), Scope(cluster, [by.user], siblings)
    if earlier and not earlier.finished:
        raise Refused(
            "name_in_use",
            f"{spec.name} has not finished. Stop it with `muster stop {spec.name}`, or choose "
            "another name.",
        )
    site_rules.check_ceilings(cluster, spec, by)
    secrets.check_present(cluster, spec, by.user)
    dependencies.check(scope, spec, spec.dependencies)
    if must_fit and (why := never_fits(cluster, spec, by)):
        raise Refused(Reason.NEVER_FITS, why)
    if upload:
        uploads.use(cluster, upload)
    job_id = cluster.jobs.new_id(cluster.now, cluster.rng.getrandbits(20))
    job = kind_of(spec)(Job(job_id, spec.name, spec.kind, by.user, spec.count, cluster.now))
    job.record.rerun_of, indexes = only or (None, [])
    job.record.indexes = spec.indexes or ""
    if like:
        given = like.given | ({} if job.is_tied_to_nodes else {"count": spec.count})
        version = like.but(job_id=job_id, number=1, given=given, by_admin=by.admin, only=indexes)
    else:
        version = _version_of(job, 1, spec, by, upload)
    job.add_version(with_site_defaults(cluster, job, version))
    if only:
        job.record.next_index, job.record.succeeded = spec.count, spec.count - len(indexes)
        job.instances = {index: Instance(job_id, index, 1) for index in indexes}
    cluster.jobs.add(job)
    announce(cluster, job, 1)
    job.set_up(cluster)
    if earlier:
        job.take_over_from(earlier)
    dependencies.bind(scope, job, spec, spec.dependencies)
    cluster.jobs.mark_all(job)
    cluster.batch.log("info", "job submitted", job=spec.name, id=job_id, count=spec.count)
    return job


def submit_for(cluster: Cluster, parent: LiveJob, version: Version) -> LiveJob:
    """Submits a job that another has asked for, under a name that no job has had."""
    cluster.jobs.searched.setdefault(version.spec.name, set())
    owner = Caller(parent.record.owner, version.path, version.by_admin)
    job = submit(cluster, version.spec, owner, upload=version.upload, like=version)
    job.record.submitted_by = parent.record.full_name
    cluster.jobs.index_versions(job)
    parent.on_submitted(cluster, job)
    cluster.jobs.mark(parent)
    return job


def trigger(cluster: Cluster, reference: str) -> LiveJob:
    """Submits a run of a schedule now, and returns it. Its own times stay as they are."""
    job = cluster.jobs.find(reference)
    name = job.record.name
    if not isinstance(job, Schedule):
        raise Refused("not_a_schedule", f"{name} has no schedule; `muster rerun` runs a job again")
    if job.finished or job.record.stop_requested:
        raise Refused("job_stopped", f"{name} was stopped. Start it with `muster rerun {name}`.")
    if job.record.on_hold == "admin":
        raise Refused(Reason.ON_HOLD, f"an admin has put {name} on hold")
    return submit_for(cluster, job, job.run_now(cluster))


def never_fits(cluster: Cluster, spec: JobSpec, by: Caller) -> str | None:
    """Why the job could not run even on an empty cluster, if that is so."""
    spec = site_rules.with_defaults(cluster, spec, by.user)
    base, together = request_of(spec), spec.count if spec.gang else 1
    if why := quotas.never_allows(cluster, by.user, quotas.asked_by(base, together)):
        return f"{spec.name} cannot run: {why}"
    indexes = range(max(spec.count, 1) if spec.has_own_volumes else 1)
    requests = [resolve(cluster, base, spec, by, index) for index in indexes]
    for request in requests:
        if isinstance(request, Wait) and request.reason is Reason.NO_VOLUME:
            return f"{spec.name} cannot run: {request.message}"
    request = base if isinstance(requests[0], Wait) else requests[0]
    if (refusal := cluster.engine.explain(request)).never:
        return f"no node can ever run {spec.name}: {refusal.message}"
    if together > 1 and (why := gang.never_fits(cluster.engine, [request] * together)):
        return f"{spec.name} cannot run: {why}"
    return None


def update(cluster: Cluster, job: LiveJob, spec: JobSpec, by: Caller, siblings: Siblings) -> None:
    """Gives a live service or schedule a new version."""
    if isinstance(job, Service):
        return _update_service(cluster, job, spec, by, siblings)
    assert isinstance(job, Schedule)
    new = _version_of(job, job.record.version + 1, spec, by)
    job.take_update(cluster, with_site_defaults(cluster, job, new))
    cluster.jobs.index_versions(job)
    return cluster.jobs.mark(job)


def _update_service(
    cluster: Cluster, job: Service, spec: JobSpec, by: Caller, siblings: Siblings
) -> None:
    """Going back to a version that still runs reuses its number."""
    record, new = job.record, with_site_defaults(cluster, job, _version_of(job, 0, spec, by))
    same = (n for n, old in job.versions.items() if replace(old.spec, count=spec.count) == new.spec)
    new.number = next((n for n in same if n != job.latest.number), max(job.versions) + 1)
    job.add_version(new)
    announce(cluster, job, new.number)
    scope = Scope(cluster, [record.owner, by.user], siblings)
    after = dependencies.of_update(scope, job, spec)
    if new.number == record.version:  # It goes back on an update that was waiting.
        record.next_version = record.next_count = None
        dependencies.bind(scope, job, spec, ())
        rollout.set_count(cluster, job, spec.count)
    elif record.after and not record.next_version:  # It has never started, so nothing serves.
        dependencies.bind(scope, job, spec, after)
        rollout.begin(cluster, job, new.number, spec.count)
    else:
        record.next_version, record.next_count = new.number, spec.count
        dependencies.bind(scope, job, spec, after)
        cluster.jobs.mark(job)
        rollout.begin_if_due(cluster, job)


def restart(cluster: Cluster, reference: str, by: Caller) -> LiveJob:
    """Replaces a service's instances as an update would, by a copy of its present version."""
    job = _live_service(cluster, reference, "restarted; see `muster requeue` and `muster trigger`")
    record = job.record
    if record.after:
        words = f"{record.name} is waiting for the jobs in its `after`, and restarts then"
        raise Refused(Reason.DEPENDENCY, words)
    limits.check_may_add(cluster, record.owner, [job.spec])
    job.add_version(new := job.latest.but(number=max(job.versions) + 1))
    rollout.begin(cluster, job, new.number, record.count)
    announce(cluster, job, new.number)
    cluster.events.of_job(record, "changed", "operator", f"{by.user} restarted it")
    return job


def _live_service(cluster: Cluster, reference: str, deed: str) -> Service:
    job = cluster.jobs.find(reference)
    name = job.record.name
    if not isinstance(job, Service):
        raise Refused(
            "not_a_service",
            f"{name} is a {job.spec.kind_in_words}, and only a service can be {deed}",
        )
    if job.record.stop_requested:
        raise Refused("job_stopped", f"{name} was stopped. Start it with `muster rerun {name}`.")
    if job.finished:
        raise Refused(
            "job_failed", f"{name} has failed. Start it again with `muster rerun {name}`."
        )
    return job


def scale(cluster: Cluster, reference: str, count: int) -> LiveJob:
    job = _live_service(cluster, reference, "scaled")
    if job.is_tied_to_nodes:
        words = f"{job.record.name} runs on every node that its placement allows"
        raise Refused("every_node", f"{words}; change that, and `muster apply` it")
    if (job.spec.has_own_volumes or job.latest.spec.has_own_volumes) and count > MAX_OWN_VOLUMES:
        raise Refused(
            "too_many",
            f"a job with a volume for each index can have a count of at most {MAX_OWN_VOLUMES}",
        )
    job.record.next_count = None
    rollout.set_count(cluster, job, count)
    return job


def stop(cluster: Cluster, reference: str) -> LiveJob:
    job = cluster.jobs.find(reference)
    try_again(cluster, job)
    if not (job.finished or job.record.stop_requested):
        job.record.stop_requested = True
        cluster.jobs.mark_unwanted(job, job.instances)
    for attempt in job.all_attempts() if job.is_set_aside else ():  # It will not be converged.
        stop_attempt(cluster, attempt, Reason.STOPPED)
    return job


def try_again(cluster: Cluster, job: LiveJob) -> None:
    """Takes up a job again, if it was set aside after a bug."""
    if job.is_set_aside and cluster.quarantine.lift(job.blame.source):
        job.is_set_aside = False
        cluster.jobs.mark_all(job)


def rerun(
    cluster: Cluster,
    reference: str,
    by: Caller,
    failed: list[int] | None = None,
    changes: Document | None = None,
) -> LiveJob:
    """Submits a finished job again, as its owner's. With `failed`, only those indexes run."""
    job = cluster.jobs.find(reference)
    record, version = job.record, job.versions[job.record.version]
    version = version.but(
        changed=defaults.overlaid(version.changed, changes or {}), site_defaults={}
    )
    name = record.name
    if not job.finished:
        raise Refused("job_live", f"{name} has not finished. Run `muster stop {name}` first.")
    if failed is not None and job.runs_until_stopped:
        raise Refused("not_a_task", f"{name} is a {job.spec.kind_in_words}; leave out --failed")
    if failed == []:
        raise Refused("none_failed", f"all of {name} succeeded; leave out --failed to run it again")
    only = (
        (record.id, failed)
        if failed and len(failed) < record.count and not job.starts_together
        else None
    )
    if only and len(only[1]) > MOST_RERUN:
        raise Refused("too_many", f"--failed takes at most {MOST_RERUN:,} indexes; leave it out")
    owner = Caller(
        record.owner, version.path, by.admin and (version.by_admin or by.user == record.owner)
    )
    # A count that was waiting with an update belongs to that update's version, and not to this.
    spec = replace(version.spec, count=record.count if record.next_version else job.given_count)
    return submit(cluster, spec, owner, upload=version.upload, only=only, like=version)


def delete(cluster: Cluster, reference: str) -> LiveJob:
    """Removes a job. A live one is stopped, and its record goes when its last process has."""
    job = cluster.jobs.find(reference)
    if job.finished:
        retention.delete(cluster, job)
    else:
        job.record.delete_requested = True
        cluster.jobs.mark(job)
        stop(cluster, reference)
    return job


def with_site_defaults(cluster: Cluster, job: LiveJob, version: Version) -> Version:
    """For a version that has none yet. The job's record notes them too."""
    found = site_rules.defaults_for(cluster, version.spec, job.record.owner)
    job.record.site_defaults = site_rules.in_short(found)
    return version.but(site_defaults=found) if found else version


def _version_of(
    job: LiveJob, number: int, spec: JobSpec, by: Caller, upload: str | None = None
) -> Version:
    return Version(
        job.record.id,
        number,
        to_document(spec),
        by.path,
        by.admin,
        upload,
        defaults=defaults.todays(spec.kind),
        umask=by.umask,
        real_workdir=by.real_workdirs.get(spec.workdir or ""),
    )


def announce(cluster: Cluster, job: LiveJob, version: int) -> None:
    """Adds a version to the indexes, and to the engine's mix of GPU work.

    An array counts as at most 100 in the mix, so that a huge one does not drown out the rest.
    """
    cluster.engine.add_to_mix(job.requests[version], min(job.record.count, 100))
    cluster.jobs.index_versions(job)
