"""The converger: compares what each marked job wants with what it has, and closes the gap.

It stops what is not wanted, puts what is missing in the queue, and finishes a job that has nothing
left to do. It looks only at marked instances, never at a whole table, and converging twice changes
nothing. So recovery needs no code of its own: a reload marks the jobs. What an instance should
have is up to its job's kind (see `kinds`).
"""

from muster.control.jobs import commands, dependencies, retention
from muster.control.jobs.orders import send_stop, stop_attempt
from muster.control.jobs.requests import request_for
from muster.control.jobs.waiting import obstacle
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.errors import MusterError
from muster.model.records import Instance
from muster.model.request import Request
from muster.model.states import JobState, Reason
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.queue import QueueKey


def converge(cluster: Cluster) -> None:
    """Converges every marked job, and those that this marks in turn."""
    while marked := cluster.jobs.take_marked():
        for job, indexes in marked.items():
            if not (job.finished or job.is_set_aside):
                with job.blame:
                    for instance in filter(None, map(job.instances.get, sorted(indexes))):
                        _converge_instance(cluster, job, instance)
                    _converge_job(cluster, job)


def queue_entries(cluster: Cluster, job: LiveJob) -> dict[QueueKey, QueueClass]:
    """What the job should have in the queue now."""
    entries, record = {}, job.record
    for number, version in {} if job.finished else job.versions.items():
        due = job.due.get(number, set())
        for index in due if version.spec.has_own_volumes else [job.next_to_start(number)]:
            if index is None or obstacle(cluster, job, index):
                continue
            request = request_for(cluster, job, number, index)
            assert isinstance(request, Request)
            entries[job.queue_key(number, index)] = QueueClass(
                job.queued_request(cluster, request),
                avoid=frozenset(job.avoid_until),
                user=record.owner,
                priority=version.spec.priority,
                longest_s=job.longest_s,
                together=job.together,
                service=record.id if due and job.runs_until_stopped else "",
            )
    return entries


def _converge_instance(cluster: Cluster, job: LiveJob, instance: Instance) -> None:
    index, is_wanted = instance.index, job.wants(instance.index)
    for due in job.due.values():
        due.discard(index)
    for attempt in job.attempts.get(index, ()):
        if not is_wanted:
            is_surplus = job.runs_until_stopped and not job.record.stop_requested
            stop_attempt(cluster, attempt, Reason.SCALED_DOWN if is_surplus else Reason.STOPPED)
        if attempt.stop_at and attempt.stop_at <= cluster.now:
            send_stop(cluster, attempt)
    needs_attempt = job.converge_instance(cluster, instance) and is_wanted
    if (until := job.paused_until(index)) > cluster.now:
        if not job.starts_together:  # Such a job has one timer for all.
            cluster.mark_at(until, job, index)
    elif needs_attempt:
        job.due.setdefault(instance.version, set()).add(index)


def _converge_job(cluster: Cluster, job: LiveJob) -> None:
    record = job.record
    if job.avoid_until:
        job.avoid_until = {node: at for node, at in job.avoid_until.items() if at > cluster.now}
    job.converge(cluster)
    if version := job.next_submission(cluster):
        try:
            commands.submit_for(cluster, job, version)
        except MusterError as refusal:
            job.on_submitted(cluster, refusal)
    if (at := job.spec.not_before) and cluster.now < at.seconds != job.timer_at:
        job.timer_at = at.seconds
        cluster.mark_at(at.seconds, job)
    if job.is_start_awaited and dependencies.has_started(job):
        dependencies.pass_on_start(cluster, job)
    # With a volume for each index, each instance waits by itself, and so needs a record.
    while job.spec.has_own_volumes and job.can_begin_an_index:
        index, record.next_index = record.next_index, record.next_index + 1
        job.instances[index] = Instance(record.id, index, record.version)
        cluster.jobs.mark(job, index)
    if record.dependency_failed:
        _finish(cluster, job, JobState.FAILED)
    elif not job.attempts and (state := job.outcome()):
        _finish(cluster, job, state)
    entries = queue_entries(cluster, job)
    for key in job.queue_keys - entries.keys():
        cluster.queue.discard(record.owner, key)
        if cluster.users.quotas:  # The owner's quota may have been kept for it.
            cluster.scheduling.relieved_users.add(record.owner)
    for key, queue_class in entries.items():
        cluster.queue.add(key, queue_class)
    job.queue_keys = set(entries)


def _finish(cluster: Cluster, job: LiveJob, state: JobState) -> None:
    record = job.record
    record.final_state, record.finished_at = state, cluster.now
    cluster.jobs.finish(job)
    cluster.recovery.inherited.discard(record.id)
    cluster.scheduling.replacing.pop(record.id, None)
    cluster.batch.log("info", "job finished", job=record.name, id=record.id, state=str(state))
    dependencies.pass_on_result(cluster, job)
    owner, _, name = (record.submitted_by or "").partition("/")
    bearer = cluster.jobs.names.bearers.get(name, {}).get(owner)
    if bearer and not (parent := cluster.jobs[bearer.id]).finished:
        parent.on_submission_finished(cluster, job)
        cluster.jobs.mark(parent)
    if record.delete_requested:
        retention.delete(cluster, job)
