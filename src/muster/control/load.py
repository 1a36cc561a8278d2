"""Rebuilds the working state from the store. Recovery is the ordinary comparison, run once."""

from collections.abc import Iterator
from random import Random
from typing import Protocol, TypeVar

from muster.control.jobs import attempts, dependencies, gangs, orders
from muster.control.jobs.converge import LONGEST_BACK_OFF_S, converge_instance, converge_job
from muster.control.nodes import liveness, maintenance
from muster.control.placement import stop_first
from muster.control.recovery import leader_terms, rollback_holds
from muster.control.state.cluster import Cluster, Settings
from muster.control.state.live_job import LiveJob
from muster.control.state.node_sync import record_change, traits_of
from muster.control.state.quarantine import Quarantine
from muster.control.users import idempotency
from muster.model.records import (
    Answer,
    Attempt,
    Instance,
    Job,
    Node,
    Operation,
    Quota,
    RecentUse,
    Table,
    Token,
    Upload,
    Version,
    Volume,
    version_key,
)
from muster.model.wording import counted
from muster.scheduler.queue.shares import NOTHING

T = TypeVar("T")


class Records(Protocol):
    def get(self, table: str, key: str, kind: type[T]) -> T | None: ...

    def require(self, table: str, key: str, kind: type[T]) -> T: ...

    def last_key(self, table: str, prefix: str) -> str | None: ...

    def scan(
        self, table: str, kind: type[T], start: str = ..., end: str = ...
    ) -> Iterator[tuple[str, T]]: ...


def load(
    records: Records,
    settings: Settings,
    now: float,
    rng: Random,
    leader: int,
    quarantine: Quarantine | None = None,
) -> Cluster:
    """Every node counts as just heard from: the server's absence is not held against it.

    The clock may have been set back meanwhile, so a stored pause is cut to what it could have been.
    """
    generation = records.get(Table.META, "generation", int) or 0
    cluster_id = records.require(Table.META, "cluster_id", str)
    cluster = Cluster(cluster_id, settings, now, rng, generation)
    if quarantine is not None:
        cluster.quarantine = quarantine
    cluster.tokens = dict(records.scan(Table.TOKENS, Token))
    cluster.last_event = records.get(Table.META, "last_event", int) or 0
    cluster.last_job_id = records.get(Table.META, "last_job_id", int) or 0
    cluster.quotas = dict(records.scan(Table.QUOTAS, Quota))
    cluster.uploads = dict(records.scan(Table.UPLOADS, Upload))
    cluster.began_with = cluster.serial = records.get(Table.META, "serial", int) or 0
    cluster.rollback_found_by = records.get(Table.META, "rollback_found_by", int) or 0
    cluster.finished_instances = records.get(Table.META, "finished_instances", int) or 0
    leader_terms.begin(
        cluster, leader, {int(key): first for key, first in records.scan(Table.TERMS, int)}
    )
    for key, answer in sorted(records.scan(Table.ANSWERS, Answer), key=lambda row: row[1].at):
        idempotency.remember(cluster, key, answer)
    for name, record in records.scan(Table.NODES, Node):
        node = liveness.add_node(cluster, record)
        if last := records.last_key(Table.HISTORY, f"{name}/"):
            node.changes = int(last.rpartition("/")[2]) + 1
        cluster.engine.set_node(traits_of(cluster, node))
        maintenance.resume_drain(cluster, node)
    for name, volume in records.scan(Table.VOLUMES, Volume):
        cluster.volumes[name] = volume
        if volume.node in cluster.nodes:
            cluster.nodes[volume.node].volumes[name] = volume
    stored = [operation for _, operation in records.scan(Table.OPERATIONS, Operation)]
    for operation in sorted(stored, key=lambda one: one.finished_at or one.created_at):
        if operation.state == "pending":
            cluster.operations[operation.id] = operation
            cluster.nodes[operation.node].operations[operation.id] = operation
        else:
            cluster.ended_operations[operation.id] = operation
    cluster.reservers = {user for node in cluster.nodes.values() for user in node.reservations()}
    for job_id, _ in records.scan(Table.LIVE_JOBS, str):
        job = LiveJob(records.require(Table.JOBS, job_id, Job))
        for _, version in records.scan(Table.VERSIONS, Version, f"{job_id}/", f"{job_id}/~"):
            job.add_version(version)
        cluster.admit(job)
        cluster.notice(job, job.record.version)
    for _, instance in records.scan(Table.INSTANCES, Instance):
        job = cluster.jobs[instance.job_id]
        job.instances[instance.index] = instance
        if instance.not_before:
            instance.not_before = min(instance.not_before, now + LONGEST_BACK_OFF_S)
        if instance.hold_s:
            job.held_until[instance.index] = now + instance.hold_s
        if instance.claim:
            stop_first.hold_claim(cluster, job, instance)
    settled: dict[str, set[int]] = {job_id: set() for job_id in cluster.jobs}  # Nearly all are.
    for _, attempt in records.scan(Table.ATTEMPTS, Attempt):
        job = cluster.jobs[attempt.job_id]
        if attempt.index not in job.instances:
            implied = attempts.first_instance(job.record.id, attempt.index, attempt.version)
            job.instances[attempt.index] = implied
            if _needs_nothing(cluster, job, attempt):
                settled[attempt.job_id].add(attempt.index)
        attempts.hold(cluster, job, attempt)
        if attempt.stop_at:
            latest = now + job.spec.update.linger.seconds
            orders.linger(cluster, attempt, min(attempt.stop_at, latest))
    for node in cluster.nodes.values():
        cluster.engine.set_node(traits_of(cluster, node))  # Now with what is booked and kept.
        held = counted(len(node.attempts), "attempt")
        record_change(cluster, node, "restored", f"read from the store with {held}, not connected")
    # Only now, so that the time since it was saved counts with what is held.
    cluster.shares.recent = records.get(Table.META, "recent_use", dict[str, RecentUse]) or {}
    for user in list(cluster.shares.recent):
        cluster.shares.held.setdefault(user, NOTHING)  # So that it is saved again.
    cluster.inherited = set(cluster.jobs)
    cluster.unchecked = list(cluster.nodes)
    for job in list(cluster.jobs.values()):
        dependencies.track(cluster, job)
        if job.record.round:
            gangs.pause(cluster, job, min(job.record.round.not_before, now + LONGEST_BACK_OFF_S))
        job.instances = dict(sorted(job.instances.items()))
        job.updating = {index for index, instance in job.instances.items() if instance.updating}
        if not job.record.stop_requested:
            wanted = job.record.version
            job.outdated = [i for i, one in job.instances.items() if one.version != wanted]
        for index in sorted(job.instances.keys() - settled[job.record.id]):
            converge_instance(cluster, job, index)
        converge_job(cluster, job)
    rollback_holds.await_nodes(cluster, is_fresh=bool(records.get(Table.META, "restored", bool)))
    return cluster


def _needs_nothing(cluster: Cluster, job: LiveJob, only: Attempt) -> bool:
    node = cluster.nodes[only.node].record
    is_wanted = only.index < job.record.count and not (
        job.record.stop_requested or only.stop_reason
    )
    return is_wanted and node.scheduling == "open" and not node.given_up


def read_finished_job(records: Records, reference: str) -> LiveJob | None:
    """By id or name. None for a live job too, which is in memory already."""
    job_id = records.get(Table.NAMES, reference, str) or reference
    record = records.get(Table.JOBS, job_id, Job)
    if record is None or record.final_state is None:
        return None
    job = LiveJob(record)
    job.add_version(records.require(Table.VERSIONS, version_key(job_id, record.version), Version))
    return job
