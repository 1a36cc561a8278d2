"""Compares what a job wants with the attempts that it has. Doing so twice changes nothing."""

import heapq

from muster.control.jobs import dependencies, retention
from muster.control.jobs.orders import end_linger, stop_attempt
from muster.control.jobs.requests import request_for
from muster.control.state.cluster import Cluster, Timer
from muster.control.state.live_job import LiveJob
from muster.control.state.quarantine import blame
from muster.model.records import Attempt, Instance, Proven
from muster.model.request import Request
from muster.model.states import JobState, Reason
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.queue import QueueKey

BACK_OFF_TIMER = "back_off"
FIRST_BACK_OFF_S = 1.0
LONGEST_BACK_OFF_S = 60.0


def back_off_s(failures: int, chance: float) -> float:
    """None after the first failure. `chance`, from 0 to 1, keeps instances out of step."""
    if failures < 2:
        return 0.0
    longest = min(FIRST_BACK_OFF_S * 2.0 ** min(failures - 2, 30), LONGEST_BACK_OFF_S)
    return longest * (1 - chance / 2)


def is_written_off(cluster: Cluster, attempt: Attempt) -> bool:
    """Its instance no longer waits for it. It may yet come back, and is charged until it ends."""
    if attempt.lease_s:
        return attempt.fenced
    if not cluster.nodes[attempt.node].record.given_up:
        return False
    job = cluster.jobs.of(attempt)
    wanted = job.versions[job.instances[attempt.index].version].spec
    return wanted.kind == "service" and not wanted.exclusive


def is_outgoing(cluster: Cluster, attempt: Attempt) -> bool:
    """It serves only until it has a successor."""
    job = cluster.jobs.of(attempt)
    return job.record.kind == "service" and (
        attempt.version != job.instances[attempt.index].version
        or attempt.node in cluster.nodes.draining
    )


def converge(cluster: Cluster) -> None:
    """Converges every marked job, and those that this marks in turn."""
    while marked := cluster.jobs.take_marked():
        for job, indexes in marked.items():
            if not (job.finished or job.is_set_aside):
                with blame(job.source):
                    for index in sorted(filter(job.instances.__contains__, indexes)):
                        _converge_instance(cluster, job, index)
                    _converge_job(cluster, job)


def must_wait(cluster: Cluster, job: LiveJob) -> str:
    """Why it may start nothing, lest that run twice."""
    name, is_exclusive = job.record.name, job.spec.exclusive
    if is_exclusive and cluster.nodes.orphans_named(name):
        return f"an orphan named {name} still runs; `muster roll-call --stop-orphans` ends it"
    is_old_task = job.record.kind == "task" and job.record.id in cluster.recovery.inherited
    if cluster.recovery.unreported and (is_exclusive or is_old_task):
        return "the server has just started, and its nodes have yet to report"
    return ""


def _converge_instance(cluster: Cluster, job: LiveJob, index: int) -> None:
    instance = job.instances[index]
    attempts = job.attempts.get(index, [])
    for due in job.due.values():
        due.discard(index)
    job.without_successor.discard(index)
    job.way_tried = None
    for attempt in attempts:
        if attempt.stop_at and attempt.stop_at <= cluster.now:
            end_linger(cluster, attempt)
    if job.held_until.get(index, 0) > cluster.now:
        cluster.set_timer(Timer(job.held_until[index], BACK_OFF_TIMER, job.record.id, index))
    elif instance.hold_s:
        instance.hold_s = 0
        del job.held_until[index]
        cluster.jobs.mark(job, instance.index)
    if job.record.stop_requested or index >= job.record.count:
        reason = Reason.STOPPED if job.record.stop_requested else Reason.SCALED_DOWN
        for attempt in attempts:
            stop_attempt(cluster, attempt, reason)
        mark_updating(cluster, job, instance, False)
        return
    if job.record.round:
        return  # A gang's instances are never due one by one.
    present = [attempt for attempt in attempts if not is_written_off(cluster, attempt)]
    staying = [attempt for attempt in present if attempt.stop_reason is None]
    if current := [attempt for attempt in staying if not is_outgoing(cluster, attempt)]:
        return _keep_one(cluster, job, instance, current, is_alone=len(present) == 1)
    if len(staying) < len(present) or instance.hold_s:
        return  # What is stopping goes first.
    if instance.not_before and instance.not_before > cluster.now:
        return cluster.set_timer(Timer(instance.not_before, BACK_OFF_TIMER, job.record.id, index))
    if staying:
        job.without_successor.add(index)
    if not (staying and must_stop_first(job, instance, staying)):
        job.due.setdefault(instance.version, set()).add(index)


def must_stop_first(job: LiveJob, instance: Instance, old: list[Attempt]) -> bool:
    """Two writers would spoil most of what is kept in a volume."""
    spec = job.versions[instance.version].spec
    return bool(spec.exclusive or spec.volumes) or any(one.lease_s for one in old)


def _keep_one(
    cluster: Cluster, job: LiveJob, instance: Instance, current: list[Attempt], is_alone: bool
) -> None:
    """Of an original that came back and its replacement: a healthy one, or else the original."""
    chosen = min(current, key=lambda one: (not one.healthy, bool(one.seen and one.seen.stopping)))
    session = cluster.nodes[chosen.node].session
    # Nothing that serves is stopped on the word of a record that its node has not confirmed.
    serves = chosen.healthy and session is not None and session.agreed_at > 0
    for attempt in job.attempts[instance.index]:
        if attempt is chosen:
            continue
        if attempt in current:
            stop_attempt(cluster, attempt, Reason.SURPLUS)
        elif serves and attempt.version != instance.version:
            stop_attempt(cluster, attempt, Reason.REPLACED)
        elif serves:
            reason = Reason.DRAINED if attempt.node in cluster.nodes.draining else Reason.SURPLUS
            stop_attempt(cluster, attempt, reason)
    if serves and is_alone:
        mark_updating(cluster, job, instance, False)


def _converge_job(cluster: Cluster, job: LiveJob) -> None:
    record = job.record
    if record.dependency_failed:
        return finish(cluster, job, JobState.FAILED)
    if job.avoid_until:
        job.avoid_until = {node: at for node, at in job.avoid_until.items() if at > cluster.now}
    while job.outdated and len(job.updating) < job.spec.update.parallel:
        instance = job.instances[heapq.heappop(job.outdated)]
        if instance.version != record.version:
            _update_instance(cluster, job, instance)
    rollout = record.rollout
    if rollout and not (rollout.completed_at or job.outdated or job.updating):
        rollout.completed_at, rollout.crashes, rollout.failure = cluster.now, [], ""
        record.proven = _proof_of(job) or record.proven
        if not record.stop_requested:
            message = f"every instance runs version {record.version}"
            cluster.events.of_job(record, "updated", Reason.REPLACED, message)
    _queue(cluster, job)
    if job.without_successor or (job.outdated and job.awaits_replacement(record.version)):
        cluster.scheduling.needing_way[record.id] = job
    else:
        cluster.scheduling.needing_way.pop(record.id, None)
    all_ran = record.kind == "task" and record.succeeded + record.failed == record.count
    if (all_ran or record.stop_requested) and not (job.attempts or job.held_until or job.finished):
        outcome = JobState.FAILED if record.failed else JobState.SUCCEEDED
        finish(cluster, job, outcome if all_ran else JobState.STOPPED)


def classes_of(cluster: Cluster, job: LiveJob) -> dict[QueueKey, QueueClass]:
    """Its instances wait as one, unless each has a volume of its own to go to."""
    classes: dict[QueueKey, QueueClass] = {}
    record = job.record
    if record.held or record.after or job.finished or must_wait(cluster, job):
        return classes
    if record.rerun_of and job.at_parallel_limit:
        return classes
    if record.round and (
        job.attempts or record.stop_requested or record.failed or record.succeeded
    ):
        return classes
    if record.round and record.round.not_before > cluster.now:
        return classes
    avoid, together = frozenset(job.avoid_until), record.count if record.round else 1
    for number, version in job.versions.items():
        due = job.due.get(number, set())
        if due or record.round or (number == record.version and job.can_begin_an_index):
            service = record.id if due and record.kind == "service" else ""
            terms = (record.owner, version.spec.priority, job.longest_s, together, service)
            for index in due if version.spec.has_own_volumes else [None]:
                request = request_for(cluster, job, number, index or 0)
                if isinstance(request, Request):
                    if record.kind == "task" and not record.round:
                        request = cluster.jobs.referenced_names.as_it_waits(record.name, request)
                    classes[job.queue_key(number, index)] = QueueClass(request, avoid, *terms)
    return classes


def _queue(cluster: Cluster, job: LiveJob) -> None:
    record = job.record
    while job.spec.has_own_volumes and job.can_begin_an_index and not job.finished:
        instance = job.instances[record.next_index] = Instance(
            record.id, record.next_index, record.version
        )
        record.next_index += 1
        cluster.jobs.mark(job, instance.index)
    classes = classes_of(cluster, job)
    for queue_key in job.queue_keys - classes.keys():
        cluster.queue.discard(record.owner, queue_key)
        if cluster.users.quotas:
            cluster.scheduling.relieved_users.add(
                record.owner
            )  # Their quota may have been kept for it.
    for queue_key, queue_class in classes.items():
        cluster.queue.add(queue_key, queue_class)
    job.queue_keys = set(classes)


def begin_update(cluster: Cluster, job: LiveJob) -> None:
    """Healthy instances are replaced in turn. The rest have nothing to lose by going now."""
    job.outdated = []
    for index, instance in sorted(job.instances.items()):
        if instance.version == job.record.version:
            continue
        if instance.updating or not any(a.healthy for a in job.attempts.get(index, ())):
            _update_instance(cluster, job, instance)
        else:
            job.outdated.append(index)


def drop_unused_versions(cluster: Cluster, job: LiveJob) -> None:
    """The highest stays, so that its number is never given to another."""
    used = {job.record.version, max(job.versions)}
    rollout = job.record.rollout
    used.update(one.version for one in (job.record.proven, rollout and rollout.previous) if one)
    used.update(one.claim.version for one in job.instances.values() if one.claim)
    used.update(instance.version for instance in job.instances.values())
    used.update(attempt.version for attempt in job.all_attempts())
    for number in job.versions.keys() - used:
        del job.versions[number], job.requests[number]
        job.due.pop(number, None)


def _proof_of(job: LiveJob) -> Proven | None:
    took_s = [
        attempt.healthy_after_s
        for attempt in job.all_attempts()
        if attempt.version == job.record.version and attempt.healthy_after_s is not None
    ]
    return Proven(job.record.version, max(took_s)) if took_s else None


def _update_instance(cluster: Cluster, job: LiveJob, instance: Instance) -> None:
    instance.version = job.record.version
    instance.failures, instance.not_before, instance.last_failure = 0, None, None
    cluster.jobs.mark(job, instance.index)
    mark_updating(cluster, job, instance, True)
    for attempt in job.attempts.get(instance.index, ()):
        if attempt.version != instance.version and not attempt.healthy:
            stop_attempt(cluster, attempt, Reason.REPLACED)
    cluster.jobs.mark(job, instance.index)


def mark_updating(cluster: Cluster, job: LiveJob, instance: Instance, updating: bool) -> None:
    if instance.updating != updating:
        instance.updating = updating
        cluster.jobs.mark(job, instance.index)
        (job.updating.add if updating else job.updating.discard)(instance.index)


def finish(cluster: Cluster, job: LiveJob, state: JobState) -> None:
    record = job.record
    record.final_state, record.finished_at = state, cluster.now
    job.outdated.clear()
    _queue(cluster, job)
    cluster.jobs.finish(job)
    cluster.recovery.inherited.discard(record.id)
    cluster.scheduling.needing_way.pop(record.id, None)
    dependencies.pass_on_result(cluster, job)
    cluster.batch.log("info", "job finished", job=record.name, id=record.id, state=str(state))
    if record.delete_requested:
        retention.delete(cluster, job)
