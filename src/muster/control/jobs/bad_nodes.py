"""Tells a node's fault from a job's own, and keeps the job from nodes where it fails.

An instance remembers where it has failed (`FailedOn`). If it then starts, or succeeds, somewhere
else, that is *evidence* against those nodes: the job is kept from them, and `nodes.closures` closes
one that several jobs agree on. A job that fails everywhere gives no evidence.

Only `FailedOn` is stored. After a restart the rest is learnt again, at the cost of a few attempts.
"""

from collections import Counter
from itertools import islice

from muster.control.jobs.requests import request_for
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import Failures, LiveJob
from muster.control.state.live_node import Evidence
from muster.model.records import Attempt, FailedOn
from muster.model.request import Request
from muster.model.states import Reason, State
from muster.model.wire.attempts import Result
from muster.scheduler import gang

NODES_TRIED = 3  # What cannot start on so many is at fault itself.
KEPT_AWAY_S = 600.0
_KEPT_AWAY_ON_SUSPICION_S = 60.0
_FAILURES_TO_SUSPECT = 3
_MOST_REMEMBERED = 32
_MOST_LOOKED_AT = 20
_BEFORE_ANY_INPUT = (Reason.BAD_USER, Reason.BAD_IMAGE, Reason.BAD_UPLOAD)
# These follow from what the job asked for, whatever the node.
ITS_OWN = (Reason.TIME_LIMIT, Reason.OUT_OF_MEMORY)


def never_ran(attempt: Attempt, result: Result) -> bool:
    """A node reports a pid once `exec` has worked. An exit code proves nothing, even 127."""
    return result.state is State.FAILED and not (attempt.seen and attempt.seen.pid)


def note_end(
    cluster: Cluster, job: LiveJob, attempt: Attempt, result: Result, failed_on: FailedOn
) -> None:
    note_start(cluster, job, attempt, failed_on)  # A short attempt is reported only at its end.
    if result.state is State.SUCCEEDED:
        job.succeeded_on.add(attempt.node)
        if (node := cluster.nodes[attempt.node]).evidence:
            node.evidence = {key: one for key, one in node.evidence.items() if one.never_ran}
        for name in failed_on.keys() - job.succeeded_on:
            _testify(cluster, job, name, attempt.node, never_ran=False)
    else:
        note_failure(cluster, job, attempt, result, failed_on)


def note_failure(
    cluster: Cluster, job: LiveJob, attempt: Attempt, result: Result, failed_on: FailedOn
) -> None:
    if result.state is State.FAILED and result.reason not in ITS_OWN:
        failed_on[attempt.node] = never_ran(attempt, result)
        if len(failed_on) > _MOST_REMEMBERED:
            del failed_on[next(iter(failed_on))]
        count = job.failures_on.get(attempt.node, Failures()).times + 1
        job.failures_on[attempt.node] = Failures(count, result.message, cluster.now)
        is_suspect = count >= _FAILURES_TO_SUSPECT and attempt.node not in job.succeeded_on
        if is_suspect and _does_well_elsewhere(job):  # Failing fast, it would swallow an array.
            _keep_from(cluster, job, attempt.node, _KEPT_AWAY_ON_SUSPICION_S)


def note_start(cluster: Cluster, job: LiveJob, attempt: Attempt, failed_on: FailedOn) -> None:
    if attempt.seen and attempt.seen.pid:
        job.has_begun = True
        for name in [name for name, was_at_start in failed_on.items() if was_at_start]:
            del failed_on[name]
            if name != attempt.node:
                _testify(cluster, job, name, attempt.node, never_ran=True)


def may_try_elsewhere(
    cluster: Cluster, job: LiveJob, attempt: Attempt, result: Result, failed_on: FailedOn
) -> bool:
    """Whether it never ran and another node might do. If so, the job is kept from this one.

    Its failure must have been noted.
    """
    spec = job.versions[attempt.version].spec
    has_taken_input = spec.stdin and not spec.tty and result.reason not in _BEFORE_ANY_INPUT
    if has_taken_input or result.reason in ITS_OWN or not never_ran(attempt, result):
        return False
    tried = {name for name, was_at_start in failed_on.items() if was_at_start}
    is_hopeless = job.record.failed >= NODES_TRIED and not job.has_begun
    # A gang meets many nodes at once, and its members that were ready show that it can start.
    most = _MOST_REMEMBERED if job.starts_together and job.has_begun else NODES_TRIED
    if len(tried) < most and not is_hopeless and _has_another(cluster, job, attempt, tried):
        _keep_from(cluster, job, attempt.node, KEPT_AWAY_S)
        return True
    for name in tried:  # It is the job's own fault, so those nodes are as good as any.
        job.avoid_until.pop(name, None)
    return False


def kept_from_in_words(job: LiveJob) -> str:
    if name := next((name for name in job.avoid_until if name in job.failures_on), None):
        cause = job.failures_on[name].message
        return f"waiting for room on another node, since it failed on {name}: {cause}"
    return ""


def _has_another(cluster: Cluster, job: LiveJob, attempt: Attempt, tried: set[str]) -> bool:
    """Whether it would fit without those nodes, now or once the tasks on the others have ended."""
    request = request_for(cluster, job, attempt.version, attempt.index)
    if not isinstance(request, Request):
        return False
    nodes = cluster.engine.table.nodes
    barred = tried | (job.avoid_until.keys() & job.failures_on.keys())
    barred |= {node.name for node in nodes if node.cordoned or node.withdrawn}
    engine = cluster.engine
    if job.runs_until_stopped:  # It must not stay down meanwhile, nor keep an update from failing.
        return engine.choose(request, barred & cluster.nodes.keys()) is not None
    rows = engine.room_by_row(request, barred, if_empty=True).nonzero()[0]
    if len(rows) <= _MOST_LOOKED_AT:
        names = (nodes[row].name for row in rows)
        barred |= {name for name in names if _is_held_by_services(cluster, name, request)}
    return gang.room_for(engine, request, barred, if_empty=True) >= job.together


def _is_held_by_services(cluster: Cluster, name: str, request: Request) -> bool:
    node = cluster.nodes[name]
    left = Counter(node.record.offer.total)
    for attempt in node.attempts.values():
        if (other := cluster.jobs.of(attempt)).runs_until_stopped:
            left.subtract(dict(other.requests[attempt.version].shape.amounts))
    total = node.record.offer.total
    return any(left[key] < amount <= total.get(key, 0) for key, amount in request.shape.amounts)


def _does_well_elsewhere(job: LiveJob) -> bool:
    running = (one.node for one in job.all_attempts() if one.seen and one.seen.pid)
    witnesses = [*islice(job.succeeded_on, 100), *islice(running, 100)]
    return not job.starts_together and any(name not in job.failures_on for name in witnesses)


def _testify(cluster: Cluster, job: LiveJob, name: str, good: str, *, never_ran: bool) -> None:
    if node := cluster.nodes.get(name):
        record = job.record
        _keep_from(cluster, job, name, KEPT_AWAY_S)
        last = job.failures_on.get(name, Failures())
        cause = last.message[:200] or "failed"
        deed = "started" if never_ran else "succeeded"
        words = f"{record.full_name} ({cause}; it then {deed} on {good})"
        if record.id not in node.evidence:
            cluster.events.of_node_and_job(
                name, record, "kept_away", "failures", f"{name} is now avoided by {words}"
            )
        node.evidence[record.id] = Evidence(
            last.at, cluster.now, record.owner, job.latest.by_admin, never_ran, words
        )
        cluster.nodes.accused[name] = node


def _keep_from(cluster: Cluster, job: LiveJob, node: str, seconds: float) -> None:
    if job.avoid_until.get(node, 0) < cluster.now + seconds / 2:
        job.avoid_until[node] = cluster.now + seconds
        cluster.mark_at(cluster.now + seconds, job)
        cluster.jobs.mark(job)
