"""Keeps a store that was rolled back from starting work a second time.

A *held* job starts nothing, and nothing of it is stopped. Only jobs that were live when the store
was read, and that could repeat something, are held. `Job.restore_hold` says why:

- "restored": after `muster restore`, until every node has connected and none knows of more.
- "rolled_back": the store or a node has proved that changes were lost (see `leader_terms`), or a
  node was forgotten before it could tell. Only `muster release` lifts this.

Any start of the server may prove to be from an old store. So in its *first moment*, until the nodes
have reported, no earlier task and no exclusive service starts, and no drain stops anything.
"""

from typing import Literal

from msgspec.structs import replace

from muster.control.jobs import changes, commands
from muster.control.resources.operations import MOST_REPLANS
from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.control.state.live_node import LiveNode
from muster.control.users.access import Caller
from muster.errors import Refused
from muster.model.records import Table
from muster.model.wire import protocol
from muster.model.wire.attempts import Observation
from muster.model.wording import counted

_CAUSE = "restore"


def begin(cluster: Cluster, *, is_restored: bool) -> None:
    """Begins the first moment, and the holds too if `muster restore` has just made the store."""
    cluster.recovery.inherited, cluster.recovery.unreported = set(cluster.jobs), list(cluster.nodes)
    if is_restored:
        cluster.batch.changes.delete(Table.META, "restored")
        _call_off_drains(cluster)
        _doubt_jobs(cluster)
        if cluster.nodes:
            hold_jobs(cluster, "restored")
    if any(job.record.restore_hold == "restored" for job in cluster.jobs.values()):
        cluster.recovery.awaited = dict.fromkeys(sorted(cluster.nodes))


def end_first_moment(cluster: Cluster) -> None:
    """Ends it once every node has reported, or has been waited for long enough."""
    if unreported := cluster.recovery.unreported:
        while unreported:
            node = cluster.nodes.get(unreported[-1])
            if node and not (_has_told_all(node) or _is_overdue(cluster, node)):
                return
            unreported.pop()
        for job in cluster.jobs.values():
            if not job.is_set_aside:
                cluster.jobs.mark(job)


def stop_awaiting(cluster: Cluster, node: str) -> None:
    """Notes that a node has connected since the restore. The last one lifts the holds."""
    if node in cluster.recovery.awaited:
        del cluster.recovery.awaited[node]
        if not cluster.recovery.awaited:
            for job in [
                job for job in cluster.jobs.values() if job.record.restore_hold == "restored"
            ]:
                _set_hold(cluster, job, "")
            words = "no node reports any change since the backup, so work goes on"
            cluster.events.of_node(None, "record_current", _CAUSE, words)


def on_rollback(cluster: Cluster, node: LiveNode, mark: protocol.Mark) -> None:
    """Holds jobs and calls off drains, since this node knows of changes that the store has lost."""
    _doubt_orders(cluster, node)
    # Otherwise it has been found already, and the operator may have answered.
    if mark.leader >= cluster.recovery.rollback_found_by.value:
        name = node.record.name
        _hold_and_tell(cluster, name, f"{name} reports changes that the server's database has lost")


def on_lost_commits(cluster: Cluster, count: int) -> None:
    """Does the same, since the store itself has found on opening that it lacks its last commits."""
    cluster.batch.changes.delete(Table.META, "lost_commits")
    for node in cluster.nodes.values():
        _doubt_orders(cluster, node)
    words = (
        f"the store has lost its last {counted(count, 'commit')}, with any jobs and stops in them"
    )
    _hold_and_tell(cluster, None, words)


def _doubt_orders(cluster: Cluster, node: LiveNode) -> None:
    """Sends no earlier order again: the node may have carried it out and been told to forget it."""
    for attempt in node.attempts.values():
        if attempt.seen is None and attempt.generation < cluster.recovery.first_generation:
            attempt.seen = Observation()
            cluster.jobs.mark_attempt(attempt)
    for operation in [op for op in node.operations.values() if op.created_at < cluster.started_at]:
        operation.was_listed, operation.replans = True, MOST_REPLANS
        cluster.resources.save_operation(operation)


def _hold_and_tell(cluster: Cluster, node: str | None, words: str) -> None:
    cluster.recovery.rollback_found_by.value = cluster.recovery.leader
    _call_off_drains(cluster)
    if held := hold_jobs(cluster, "rolled_back"):
        words += f"; {counted(held, 'job')} held until `muster release`"
    cluster.events.of_node(node, "record_rolled_back", _CAUSE, words)
    cluster.batch.log("warning", "the record has been rolled back", why=words)


def hold_jobs(cluster: Cluster, why: Literal["restored", "rolled_back"]) -> int:
    """Holds each inherited job that could run something twice, and returns how many are held."""
    cluster.recovery.awaited.clear()
    jobs = [
        j
        for j in _doubt_jobs(cluster)
        if j.record.restore_hold or (j.may_run_twice() and not j.record.stop_requested)
    ]
    for job in jobs:
        _set_hold(cluster, job, why)
    return len(jobs)


def _doubt_jobs(cluster: Cluster) -> list[LiveJob]:
    """Tells the jobs that were read from the store, and returns them."""
    jobs = [cluster.jobs[job_id] for job_id in sorted(cluster.recovery.inherited)]
    for job in jobs:
        job.on_record_doubted(cluster)
    return jobs


def release(
    cluster: Cluster, reference: str, by: Caller, force: bool, on_hold: bool = False
) -> LiveJob:
    """Lifts one of a job's holds, or tries again a job that was set aside after a bug.

    With `on_hold`, that is only ever the one from `muster hold`.
    """
    job = cluster.jobs.find(reference)
    record = job.record
    if job.is_set_aside:  # A hold after a restore stays, since it guards against something else.
        commands.try_again(cluster, job)
        return job
    if on_hold or job.finished or not record.restore_hold:
        changes.lift_hold(cluster, job, by)
        return job
    untold = [name for name, node in cluster.nodes.items() if not _has_told_all(node)]
    if untold and not force:
        raise Refused(
            "nodes_unheard",
            f"{min(untold)} has not yet reported, and may be running {record.name}. Start its "
            "agent, or give --force.",
        )
    running = cluster.nodes.orphans_named(record.name)
    if running and not force:
        raise Refused(
            "orphans_running",
            f"{record.name} has {counted(running, 'orphan')} running, which it would start again; "
            "`muster ps` shows them. Let them end, or give --force.",
        )
    _set_hold(cluster, job, "")
    cluster.events.of_job(record, "released", "operator", f"released by {by.user}")
    return job


def _is_overdue(cluster: Cluster, node: LiveNode) -> bool:
    """A node that is connected gets longer, since it may be the server that is slow."""
    settings = cluster.settings
    patience_s = settings.unreachable_after_s if node.session else settings.heartbeat_s
    return node.unreachable or 0 < cluster.nodes.last_return_at <= cluster.now - patience_s


def _has_told_all(node: LiveNode) -> bool:
    has_agreed = node.session is not None and node.session.agreed_at > 0
    return has_agreed and all(orphan.holding for orphan in node.orphans.values())


def _set_hold(cluster: Cluster, job: LiveJob, why: Literal["", "restored", "rolled_back"]) -> None:
    job.record.restore_hold = why
    cluster.jobs.mark(job)


def _call_off_drains(cluster: Cluster) -> None:
    """Turns drains into cordons. One may have ended since, and its deadline would stop new work."""
    for name, node in list(cluster.nodes.draining.items()):
        node.record = replace(node.record, scheduling="cordoned", drain_deadline=None)
        cluster.nodes.save(node)
        cluster.jobs.mark_instances_of(node.attempts.values())
        cluster.events.of_node(name, "node_cordoned", _CAUSE, f"the drain of {name} is called off")
