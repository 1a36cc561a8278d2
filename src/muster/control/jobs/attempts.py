"""Takes an attempt through its `lifecycle`: makes it, records what its node sees, and frees it."""

from msgspec import Raw
from msgspec.structs import replace

from muster.control.jobs.lifecycle import Phase, move_of, rules_for
from muster.control.jobs.orders import STOP_MESSAGES, send_time_limit
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.state.node_sync import record_change, show_scheduler
from muster.control.users import usage
from muster.model.codec import encode
from muster.model.decisions import Decision
from muster.model.records import MOST_LOG_NODES, Attempt, Instance, Table, attempt_key
from muster.model.states import Reason, State
from muster.model.wire.attempts import Observation, Result
from muster.model.wire.features import NEW_TIME_LIMITS
from muster.model.wire.protocol import digest_of
from muster.scheduler.queue.fair_queue import Wait
from muster.scheduler.queue.shares import use_of

KEPT_ATTEMPTS = 20  # Of each instance.
AVOID_S = 5.0  # How long a job is kept from a node that has refused it.
PORT_DRAWS = 100  # A port that a stranger holds is no fault of the node, so another is drawn.
FIRST_BACK_OFF_S = 1.0
LONGEST_BACK_OFF_S = 60.0
MADE_ROOM = (Reason.EVICTED, Reason.PREEMPTED)  # Ends that are no failure of the job's.
_NOTHING_YET = Observation()


def begin(cluster: Cluster, job: LiveJob, version: int, index: int, decision: Decision) -> Attempt:
    """Makes an attempt on the decision's node, and charges it. Follow it with `send_order`."""
    record, spec = job.record, job.versions[version].spec
    node = cluster.nodes[name := decision.candidates[0].node]
    grant = cluster.engine.grant_on(name, job.requests[version])
    assert grant is not None
    if index == record.next_index:
        job.instances[index] = Instance(record.id, index, version)
        record.next_index += 1
    instance = job.instances[index]
    instance.attempts, instance.not_before = instance.attempts + 1, None
    if len(record.log_nodes) < MOST_LOG_NODES and name not in record.log_nodes:
        record.log_nodes.append(name)
    if spec.volumes:
        names = spec.volume_names(index)
        providers = {each: cluster.resources.volumes[each].provider for each in names.values()}
        grant = replace(grant, volumes=names, volume_providers=providers)
    attempt = Attempt(
        id=f"{cluster.rng.getrandbits(64):016x}",
        job_id=record.id,
        index=index,
        number=instance.attempts,
        version=version,
        node=name,
        grant=node.ports.with_ports(grant, spec, cluster.rng),
        generation=decision.generation,
        decision=Raw(encode(decision)),
        created_at=cluster.now,
        checked=spec.health is not None,
        lease_s=cluster.settings.unreachable_after_s if spec.exclusive else None,
        is_adjustable=not job.runs_until_stopped and NEW_TIME_LIMITS in node.record.offer.features,
    )
    generations = {"generation": decision.generation, "report": decision.report_generation}
    cluster.batch.log("info", "placed", **generations, job=record.name, index=index, node=name)
    cluster.batch.placed += 1
    if attempt.number == 1 and not job.runs_until_stopped:
        cluster.batch.waits_s.append(cluster.now - record.created_at)
    charge(cluster, job, attempt)
    _note_on_node(cluster, job, attempt, "placed", "")
    cluster.jobs.mark_attempt(attempt)
    return attempt


def charge(cluster: Cluster, job: LiveJob, attempt: Attempt) -> None:
    """Lists an attempt under its job and its node, and counts what it holds."""
    node = cluster.nodes[attempt.node]
    node.attempts[attempt.id] = attempt
    node.digest ^= digest_of(attempt.id, attempt.seen)
    node.ports.hold(attempt.grant)
    job.attempts.setdefault(attempt.index, []).append(attempt)
    cluster.engine.charge(attempt.node, job.requests[attempt.version], attempt.grant)
    cluster.scheduling.shares.charge(job.record.owner, use_of(attempt.grant), 1, cluster.now)
    if job.versions[attempt.version].spec.credential:
        cluster.users.attempt_tokens.add(attempt.id, job.record.owner)


def observe(cluster: Cluster, attempt: Attempt, seen: Observation) -> None:
    """Records what its node sees of an attempt, and tells its job.

    Nothing is recorded of a job that is set aside. Its node keeps a result until it has been.
    """
    job, rules = cluster.jobs.of(attempt), rules_for(attempt)
    if seen == (attempt.seen or _NOTHING_YET) or job.is_set_aside:
        return
    with job.blame:
        after = rules.moves[move_of(seen)]
        if after is Phase.LOST:
            return lose(cluster, attempt)
        if not (rules.has_begun or after is Phase.WITHDRAWN or seen.awaits_gang):
            cluster.batch.begun.append(attempt)
            job.refusals_in_a_row, job.last_refusal = 0, None
        node = cluster.nodes[attempt.node]
        node.digest ^= digest_of(attempt.id, attempt.seen) ^ digest_of(attempt.id, seen)
        attempt.seen = seen
        cluster.jobs.mark_attempt(attempt)
        if seen.result is None:
            send_time_limit(cluster, attempt)
            return job.on_report(cluster, attempt)
        _release(cluster, job, attempt, "was refused" if seen.refused else seen.result.state)
        if after is Phase.WITHDRAWN:
            _withdraw(cluster, job, attempt, seen.result)
            job.on_withdrawn(cluster, attempt, seen.result)
        else:
            job.on_end(cluster, attempt, _file(cluster, job, attempt, seen, seen.result))


def lose(
    cluster: Cluster, attempt: Attempt, reason: Reason = Reason.VANISHED, cause: str = ""
) -> None:
    """Ends an attempt that its node no longer has, or whose node is gone."""
    message = f"{cause or f'{attempt.node} no longer has it'}, and its result is unknown"
    result = Result(State.LOST, reason, message, finished_at=cluster.now)
    before = attempt.seen or _NOTHING_YET
    observe(cluster, attempt, Observation(before.pid, before.started_at, result=result))


def try_again(cluster: Cluster, instance: Instance, result: Result) -> None:
    """Counts a failure, and backs off before the instance's next attempt."""
    instance.failures, instance.last_failure = instance.failures + 1, result
    pause_s = back_off_s(instance.failures, cluster.rng.random())
    instance.not_before = cluster.now + pause_s if pause_s else None


def back_off_s(failures: int, chance: float) -> float:
    """Nothing after one failure, and then 1, 2, 4 ... 60 s, which a `chance` of 1 cuts by half."""
    longest = min(FIRST_BACK_OFF_S * 2.0 ** min(failures - 2, 30), LONGEST_BACK_OFF_S)
    return longest * (1 - chance / 2) if failures > 1 else 0.0


def _note_on_node(
    cluster: Cluster, job: LiveJob, attempt: Attempt, cause: str, ending: str
) -> None:
    node, name = (
        cluster.nodes[attempt.node],
        f"{job.record.name}[{job.record.index_at(attempt.index)}]",
    )
    record_change(cluster, node, cause, f"{name} attempt {attempt.number}{ending}")
    if job.record.owner in cluster.resources.reservers:  # What is kept for them has changed.
        show_scheduler(cluster, node, cause)


def _release(cluster: Cluster, job: LiveJob, attempt: Attempt, ending: str) -> None:
    """Undoes `charge`."""
    node, owner = cluster.nodes[attempt.node], job.record.owner
    del node.attempts[attempt.id]
    node.samples.pop(attempt.id, None)
    node.digest ^= digest_of(attempt.id, attempt.seen)
    node.ports.release(attempt.grant)
    job.attempts[attempt.index].remove(attempt)
    if not job.attempts[attempt.index]:
        del job.attempts[attempt.index]
    cluster.engine.release(attempt.node, job.requests[attempt.version], attempt.grant)
    cluster.scheduling.shares.charge(owner, use_of(attempt.grant), -1, cluster.now)
    if job.versions[attempt.version].spec.credential:
        cluster.users.attempt_tokens.remove(attempt.id)
    if cluster.users.quotas:
        cluster.scheduling.relieved_users.add(owner)
    _note_on_node(cluster, job, attempt, "released", f" {ending}")


def _withdraw(cluster: Cluster, job: LiveJob, attempt: Attempt, why: Result) -> None:
    """Gives its number back, and keeps the job from that node for a moment."""
    instance = job.instances[attempt.index]
    if instance.attempts == attempt.number:
        instance.attempts -= 1
    if attempt.stop_reason:
        return
    job.refusals_in_a_row += 1
    drawn = None in job.versions[attempt.version].spec.port_numbers.values()
    if not (drawn and why.reason is Reason.PORT_IN_USE and job.refusals_in_a_row <= PORT_DRAWS):
        job.last_refusal = Wait(str(why.reason), f"{attempt.node} refused it: {why.message}")
        job.avoid_until[attempt.node] = cluster.now + AVOID_S
        cluster.mark_at(cluster.now + AVOID_S, job)
        cluster.batch.log("warning", "refused", job=job.record.name, why=job.last_refusal.message)


def _file(
    cluster: Cluster, job: LiveJob, attempt: Attempt, seen: Observation, result: Result
) -> Result:
    """Stores an ended attempt, and returns its result, with our reason if we had stopped it."""
    record, changes = job.record, cluster.batch.changes
    if result.state is State.LOST:
        cluster.nodes[attempt.node].repairs += 1
        cause = result.reason or Reason.VANISHED
        cluster.events.of_attempt(record, attempt, "pruned", cause, result.message)
    elif result.reason in (Reason.LEASE_ENDED, Reason.EVICTED) and not attempt.fenced:
        cluster.events.of_attempt(record, attempt, "stopping", str(result.reason), result.message)
    elif result.state is State.STOPPED and attempt.stop_reason:
        message = attempt.stop_message or STOP_MESSAGES[attempt.stop_reason]
        result = replace(result, reason=attempt.stop_reason, message=message)
        attempt.seen = replace(seen, result=result)
    elif result.state is State.FAILED:
        where = {"job": record.name, "index": attempt.index, "node": attempt.node}
        cluster.batch.log("info", "attempt failed", **where, why=result.message)
    changes.put(Table.ENDED_ATTEMPTS, attempt.key, attempt)
    if attempt.number > KEPT_ATTEMPTS:
        oldest = attempt_key(record.id, attempt.index, attempt.number - KEPT_ATTEMPTS)
        changes.delete(Table.ENDED_ATTEMPTS, oldest)
    cluster.batch.ended.append(attempt)
    usage.add(cluster, job, attempt)
    return result
