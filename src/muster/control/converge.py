"""Compares what a job wants with the attempts that it has. Doing so twice changes nothing."""

import heapq

from muster.control.cluster import Cluster, LiveJob, Need, Timer
from muster.control.orders import stop_attempt
from muster.model.records import Instance, Table, version_key
from muster.model.states import JobState, Reason

BACK_OFF_TIMER = "back_off"


def converge_instance(cluster: Cluster, job: LiveJob, index: int) -> None:
    """Follow it with `converge_job`."""
    instance = job.instances[index]
    attempts = job.attempts.get(index, [])
    for due in job.due.values():
        due.discard(index)
    if job.record.stop_requested or index >= job.record.count:
        reason = Reason.STOPPED if job.record.stop_requested else Reason.SCALED_DOWN
        for attempt in attempts:
            stop_attempt(cluster, attempt, reason)
        _mark_updating(cluster, job, instance, False)
        return
    staying = [attempt for attempt in attempts if attempt.stop_reason is None]
    current = next((a for a in staying if a.version == instance.version), None)
    if current and current.healthy:
        for attempt in staying:
            if attempt is not current:
                stop_attempt(cluster, attempt, Reason.REPLACED)
        if len(attempts) == 1:
            _mark_updating(cluster, job, instance, False)
    elif current is None and len(staying) == len(attempts):  # What is stopping goes first.
        if instance.not_before and instance.not_before > cluster.now:
            cluster.set_timer(Timer(instance.not_before, BACK_OFF_TIMER, job.record.id, index))
        else:
            job.due.setdefault(instance.version, set()).add(index)


def converge_job(cluster: Cluster, job: LiveJob) -> None:
    """Moves an update on, keeps the queue true, and finishes the job when nothing is left."""
    record = job.record
    while job.outdated and not job.updating and not record.stop_requested:
        instance = job.instances[heapq.heappop(job.outdated)]
        if instance.version != record.version:
            _update_instance(cluster, job, instance)
    for number in job.versions:
        replacing = job.awaits_replacement(number)
        ticket = job.ticket(number, replacing=replacing)
        cluster.queue.discard(job.ticket(number, replacing=not replacing))
        if job.due.get(number) or (number == record.version and job.can_begin_an_index):
            cluster.queue.add(ticket, Need(job.requests[number], frozenset(job.avoid_until)))
        else:
            cluster.queue.discard(ticket)
    if job.awaits_replacement(record.version):
        cluster.waiting_updates[record.id] = job
    else:
        cluster.waiting_updates.pop(record.id, None)
    all_ran = record.kind == "task" and record.succeeded + record.failed == record.count
    if (all_ran or record.stop_requested) and not job.attempts and not job.finished:
        outcome = JobState.FAILED if record.failed else JobState.SUCCEEDED
        _finish(cluster, job, outcome if all_ran else JobState.STOPPED)


def begin_update(cluster: Cluster, job: LiveJob) -> None:
    """Healthy instances are replaced one at a time. The rest have nothing to lose by going now."""
    job.outdated = []
    for index, instance in sorted(job.instances.items()):
        if instance.version == job.record.version:
            continue
        if instance.updating or not any(a.healthy for a in job.attempts.get(index, ())):
            _update_instance(cluster, job, instance)
        else:
            job.outdated.append(index)


def make_way(cluster: Cluster, job: LiveJob) -> None:
    """For an update that fits nowhere: stops the old attempt first, if that gives it a place."""
    engine, version = cluster.engine, job.record.version
    for index in sorted(job.updating & job.due.get(version, set()) & job.attempts.keys()):
        old = job.attempts[index]
        with engine.trial():
            for attempt in old:
                engine.release(attempt.node, job.requests[attempt.version], attempt.grant)
            helps = engine.choose(job.requests[version], job.avoid_until) is not None
        if helps:
            for attempt in old:
                stop_attempt(cluster, attempt, Reason.REPLACED)
            converge_instance(cluster, job, index)
    converge_job(cluster, job)


def delete_record(cluster: Cluster, job: LiveJob) -> None:
    """Of a finished job."""
    record, changes = job.record, cluster.batch.changes
    changes.delete(Table.JOBS, record.id)
    changes.purge(Table.VERSIONS, f"{record.id}/")
    changes.purge(Table.ENDED_ATTEMPTS, f"{record.id}/")
    if not record.superseded:
        changes.delete(Table.NAMES, record.name)
    cluster.dismiss(job)
    for node in cluster.connections.values():
        if node.session:
            cluster.draft_for(node.session).deleted_jobs.append(record.id)


def drop_unused_versions(cluster: Cluster, job: LiveJob) -> None:
    """The highest stays, so that its number is never given to another."""
    used = {job.record.version, max(job.versions)}
    used.update(instance.version for instance in job.instances.values())
    used.update(attempt.version for attempts in job.attempts.values() for attempt in attempts)
    for number in job.versions.keys() - used:
        del job.versions[number], job.requests[number]
        job.due.pop(number, None)
        cluster.batch.changes.delete(Table.VERSIONS, version_key(job.record.id, number))


def _update_instance(cluster: Cluster, job: LiveJob, instance: Instance) -> None:
    instance.version = job.record.version
    instance.failures, instance.not_before, instance.last_failure = 0, None, None
    cluster.save_instance(instance)
    _mark_updating(cluster, job, instance, True)
    for attempt in job.attempts.get(instance.index, ()):
        if attempt.version != instance.version and not attempt.healthy:
            stop_attempt(cluster, attempt, Reason.REPLACED)
    converge_instance(cluster, job, instance.index)


def _mark_updating(cluster: Cluster, job: LiveJob, instance: Instance, updating: bool) -> None:
    if instance.updating != updating:
        instance.updating = updating
        cluster.save_instance(instance)
        (job.updating.add if updating else job.updating.discard)(instance.index)


def _finish(cluster: Cluster, job: LiveJob, state: JobState) -> None:
    record = job.record
    record.final_state, record.finished_at = state, cluster.now
    job.instances.clear()
    job.outdated.clear()
    cluster.save_job(job)
    cluster.batch.changes.delete(Table.LIVE_JOBS, record.id)
    cluster.batch.changes.purge(Table.INSTANCES, f"{record.id}/")
    cluster.visitors.append(job)
    cluster.note("info", "job finished", job=record.name, id=record.id, state=str(state))
    if record.delete_requested:
        delete_record(cluster, job)
