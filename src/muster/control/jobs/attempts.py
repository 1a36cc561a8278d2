"""An attempt's life in the record: made, observed, ended, and what follows for its instance."""

from msgspec import Raw
from msgspec.structs import replace

from muster.control.jobs import gangs, rollout
from muster.control.jobs.converge import back_off_s
from muster.control.jobs.orders import STOP_MESSAGES
from muster.control.state.cluster import Cluster, Timer
from muster.control.state.live_job import LiveJob
from muster.control.state.live_node import LiveNode
from muster.control.state.node_sync import record_change, show_scheduler
from muster.control.state.quarantine import blame
from muster.control.users import usage
from muster.model.codec import encode
from muster.model.decisions import Decision
from muster.model.records import (
    MOST_LOG_NODES,
    Attempt,
    Failure,
    Instance,
    Table,
    attempt_key,
)
from muster.model.states import Reason, State
from muster.model.wire.attempts import Observation, Result
from muster.model.wire.protocol import digest_of
from muster.scheduler.queue.shares import use_of

AVOID_TIMER = "avoid"
AVOID_S = 5.0
KEPT_ATTEMPTS = 20  # Of each instance.
# A service that has run this long is forgiven its earlier crashes.
STABLE_S = 60.0
# A port that a stranger holds is no fault of the node: draw again, this many times.
PORT_DRAWS = 100


def index_due(job: LiveJob, version: int) -> int | None:
    """One that has run before and needs an attempt, if there is any."""
    if not (due := job.due.get(version)):
        return None
    if job.updating and (updating := job.updating & due):
        return min(updating)
    due.add(index := due.pop())  # Unlike iterating, this does not go over emptied slots again.
    return index


def begin_attempt(
    cluster: Cluster, job: LiveJob, version: int, decision: Decision, index: int | None
) -> Attempt:
    """With no index, for the next that has never started. Follow it with `send_wish`."""
    record, spec = job.record, job.versions[version].spec
    node_name = decision.candidates[0].node
    grant = cluster.engine.grant_on(node_name, job.requests[version])
    assert grant is not None
    if index is not None:
        instance = job.instances[index]
        job.due.get(version, set()).discard(index)
        job.without_successor.discard(instance.index)
        instance.attempts += 1
        instance.not_before = None
        cluster.jobs.mark(job, instance.index)
    else:
        instance = Instance(record.id, record.next_index, version, attempts=1)
        job.instances[instance.index] = instance
        record.next_index += 1
        cluster.jobs.mark(job)
    if len(record.log_nodes) < MOST_LOG_NODES and node_name not in record.log_nodes:
        record.log_nodes.append(node_name)
        cluster.jobs.mark(job)
    if spec.volumes:
        names = spec.volume_names(instance.index)
        providers = {name: cluster.resources.volumes[name].provider for name in names.values()}
        grant = replace(grant, volumes=names, volume_providers=providers)
    attempt = Attempt(
        id=f"{cluster.rng.getrandbits(64):016x}",
        job_id=record.id,
        index=instance.index,
        number=instance.attempts,
        version=version,
        node=node_name,
        grant=cluster.nodes[node_name].holdings.with_ports(grant, spec, cluster.rng),
        generation=decision.generation,
        decision=Raw(encode(decision)),
        created_at=cluster.now,
        checked=spec.health is not None,
        lease_s=cluster.settings.unreachable_after_s if spec.exclusive else None,
    )
    facts = {"job": record.name, "index": attempt.index, "node": node_name}
    generations = {"generation": decision.generation, "report": decision.report_generation}
    cluster.batch.log("info", "placed", **generations, **facts)
    cluster.batch.placed += 1
    if attempt.number == 1 and record.kind == "task":
        cluster.batch.waits_s.append(cluster.now - record.created_at)
    hold(cluster, job, attempt)
    record_change(cluster, cluster.nodes[node_name], "placed", _name_of(job, attempt))
    if record.owner in cluster.resources.reservers:
        show_scheduler(cluster, cluster.nodes[node_name], "placed")
    cluster.jobs.mark_attempt(attempt)
    return attempt


def hold(cluster: Cluster, job: LiveJob, attempt: Attempt) -> None:
    node = cluster.nodes[attempt.node]
    node.attempts[attempt.id] = attempt
    node.digest ^= digest_of(attempt.id, attempt.seen)
    node.holdings.hold(attempt.grant)
    job.attempts.setdefault(attempt.index, []).append(attempt)
    cluster.engine.charge(attempt.node, job.requests[attempt.version], attempt.grant)
    cluster.scheduling.shares.charge(job.record.owner, use_of(attempt.grant), 1, cluster.now)


def observe(cluster: Cluster, attempt: Attempt, seen: Observation) -> None:
    """Nothing is recorded of a job that is set aside. Its node keeps the result until it is."""
    job = cluster.jobs.of(attempt)
    if not job.is_set_aside:
        with blame(job.source):
            _observe(cluster, job, attempt, seen)


def _observe(cluster: Cluster, job: LiveJob, attempt: Attempt, seen: Observation) -> None:
    if seen == attempt.seen or (attempt.seen is None and seen == Observation()):
        return None
    has_begun = attempt.seen is not None and not attempt.seen.awaits_gang
    if seen.refused and has_begun:
        return lose(cluster, attempt)  # It did run, so the node has forgotten it.
    if not (has_begun or seen.refused or seen.awaits_gang):
        cluster.batch.begun.append(attempt)
        job.refusals_in_a_row, job.last_refusal = 0, None
    change = digest_of(attempt.id, attempt.seen) ^ digest_of(attempt.id, seen)
    cluster.nodes[attempt.node].digest ^= change
    has_only_begun = attempt.seen is None and not (seen.result or attempt.stop_reason)
    attempt.seen = seen
    if seen.healthy and attempt.healthy_after_s is None:
        attempt.healthy_after_s = max(cluster.now - attempt.created_at, 0)
        rollout.note_healthy(cluster, job, attempt.version, attempt.healthy_after_s)
    cluster.jobs.mark_attempt(attempt)
    if job.record.round and not seen.result:
        return None if attempt.cleared else gangs.note_ready(cluster, job)
    if has_only_begun and not job.updating and len(job.attempts[attempt.index]) == 1:
        return None  # There is nothing for it to take the place of.
    if seen.result:
        attempt.cleared |= job.record.round is not None and seen.pid is not None
        _release(cluster, job, attempt, seen)
        if seen.refused:
            _take_back(cluster, job, attempt, seen.result)
        else:
            _conclude(cluster, job, attempt, seen, seen.result)
        if job.record.round:
            gangs.note_end(
                cluster, job, attempt, attempt.result or seen.result, refused=seen.refused
            )
    if attempt.index in job.instances:
        cluster.jobs.mark(job, attempt.index)
    cluster.jobs.mark(job)


def lose(
    cluster: Cluster, attempt: Attempt, reason: Reason = Reason.VANISHED, cause: str = ""
) -> None:
    message = f"{cause or f'{attempt.node} no longer has it'}, and its result is unknown"
    result = Result(State.LOST, reason, message, finished_at=cluster.now)
    before = attempt.seen or Observation()
    observe(cluster, attempt, Observation(before.pid, before.started_at, result=result))


def leave_gangs(cluster: Cluster, node: LiveNode) -> None:
    """It is unreachable, so the gangs that wait for it to start stop waiting."""
    words = f"{node.record.name} fell silent before it started"
    for attempt in list(node.attempts.values()):
        job = cluster.jobs.of(attempt)
        if job.record.round and (attempt.seen is None or attempt.seen.awaits_gang):
            result = Result(State.FAILED, Reason.NODE_SILENT, words)
            if attempt.cleared:
                culprit = Failure.of(attempt.index, result)
                gangs.end_round(cluster, job, culprit, Reason.GANG_ENDED, words)
            else:  # It can never get the word to go now.
                observe(cluster, attempt, Observation(result=result, refused=True))


def _name_of(job: LiveJob, attempt: Attempt) -> str:
    return f"{job.record.name}[{attempt.index}] attempt {attempt.number}"


def _release(cluster: Cluster, job: LiveJob, attempt: Attempt, seen: Observation) -> None:
    node = cluster.nodes[attempt.node]
    del node.attempts[attempt.id]
    node.digest ^= digest_of(attempt.id, seen)
    node.holdings.release(attempt.grant)
    job.attempts[attempt.index].remove(attempt)
    if not job.attempts[attempt.index]:
        del job.attempts[attempt.index]
    cluster.engine.release(attempt.node, job.requests[attempt.version], attempt.grant)
    cluster.scheduling.shares.charge(job.record.owner, use_of(attempt.grant), -1, cluster.now)
    if cluster.users.quotas:
        cluster.scheduling.relieved_users.add(job.record.owner)
    ending = "was refused" if seen.refused else seen.result and seen.result.state
    record_change(cluster, node, "released", f"{_name_of(job, attempt)} {ending}")
    if job.record.owner in cluster.resources.reservers:
        show_scheduler(cluster, node, "released")
    cluster.jobs.mark(job, attempt.index)


def _take_back(cluster: Cluster, job: LiveJob, attempt: Attempt, why: Result) -> None:
    """Nothing ran, so the attempt leaves no record and spends no retry."""
    instance = job.instances[attempt.index]
    if instance.attempts == attempt.number:
        instance.attempts -= 1
        cluster.jobs.mark(job, instance.index)
    if attempt.stop_reason:
        return
    job.refusals_in_a_row += 1
    drawn = None in job.versions[attempt.version].spec.port_numbers.values()
    if not (drawn and why.reason is Reason.PORT_IN_USE and job.refusals_in_a_row <= PORT_DRAWS):
        job.last_refusal = (str(why.reason), f"{attempt.node} refused it: {why.message}")
        job.avoid_until[attempt.node] = cluster.now + AVOID_S
        cluster.set_timer(Timer(cluster.now + AVOID_S, AVOID_TIMER, job.record.id))
        cluster.batch.log("warning", "refused", job=job.record.name, why=job.last_refusal[1])


def _conclude(
    cluster: Cluster, job: LiveJob, attempt: Attempt, seen: Observation, result: Result
) -> None:
    record, changes = job.record, cluster.batch.changes
    if result.state is State.LOST:
        cluster.nodes[attempt.node].repairs += 1
        cluster.events.of_attempt(
            job.record, attempt, "pruned", result.reason or Reason.VANISHED, result.message
        )
    elif result.reason in (Reason.LEASE_ENDED, Reason.EVICTED) and not attempt.fenced:
        cluster.events.of_attempt(
            cluster.jobs.of(attempt).record, attempt, "stopping", str(result.reason), result.message
        )
    elif result.state is State.STOPPED and attempt.stop_reason:
        message = attempt.stop_message or STOP_MESSAGES[attempt.stop_reason]
        result = replace(result, reason=attempt.stop_reason, message=message)
        attempt.seen = replace(seen, result=result)
    changes.put(Table.ENDED_ATTEMPTS, attempt.key, attempt)
    cluster.batch.ended.append(attempt)
    usage.add(cluster, job, attempt)
    if attempt.number > KEPT_ATTEMPTS:
        oldest = attempt_key(record.id, attempt.index, attempt.number - KEPT_ATTEMPTS)
        changes.delete(Table.ENDED_ATTEMPTS, oldest)
    if result.state is State.FAILED:
        facts = {"index": attempt.index, "node": attempt.node, "why": result.message}
        cluster.batch.log("info", "attempt failed", job=record.name, **facts)

    instance = job.instances[attempt.index]
    if result.reason in (Reason.EVICTED, Reason.PREEMPTED) or record.round:
        pass  # It is due again and has not failed, or its gang decides.
    elif record.kind == "service":
        if attempt.version == instance.version and not attempt.stop_reason:
            if seen.started_at and (result.finished_at or 0) - seen.started_at >= STABLE_S:
                instance.failures = 0
            _try_again(cluster, job, instance, result)
            rollout.judge(cluster, job, attempt, result)
    elif result.state is State.STOPPED and record.stop_requested:
        pass  # It neither succeeded nor failed, so the job will end as stopped.
    elif result.state is not State.SUCCEEDED and instance.failures < job.spec.retries:
        _try_again(cluster, job, instance, result)
    else:
        _finish_instance(cluster, job, instance, result)


def _try_again(cluster: Cluster, job: LiveJob, instance: Instance, result: Result) -> None:
    instance.failures += 1
    instance.last_failure = result
    pause_s = back_off_s(instance.failures, cluster.rng.random())
    instance.not_before = cluster.now + pause_s if pause_s else None
    cluster.jobs.mark(job, instance.index)


def _finish_instance(cluster: Cluster, job: LiveJob, instance: Instance, result: Result) -> None:
    record = job.record
    del job.instances[instance.index]
    if result.state is State.SUCCEEDED:
        record.succeeded += 1
    else:
        record.failed += 1
        if record.lowest_failure is None or instance.index < record.lowest_failure.index:
            record.lowest_failure = Failure.of(instance.index, result)
    cluster.jobs.mark(job)
