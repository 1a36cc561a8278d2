"""Rebuilds the working state from the store. Recovery is the ordinary comparison, run once."""

from random import Random

from muster.control.jobs import attempts, commands, dependencies, gangs, orders
from muster.control.jobs.converge import LONGEST_BACK_OFF_S
from muster.control.nodes import liveness, maintenance
from muster.control.placement import stop_first
from muster.control.recovery import rollback_holds
from muster.control.state.cluster import Cluster, Settings
from muster.control.state.live_job import LiveJob
from muster.control.state.node_sync import record_change, traits_of
from muster.control.state.quarantine import Quarantine
from muster.control.state.stored import Records
from muster.model.codec import encode
from muster.model.records import (
    Attempt,
    Instance,
    Job,
    Table,
    Version,
    version_key,
)
from muster.model.wording import counted


def load(
    records: Records,
    settings: Settings,
    now: float,
    rng: Random,
    leader: int,
    quarantine: Quarantine | None = None,
) -> Cluster:
    """The clock may have been set back meanwhile, so a stored pause is cut to what it could be."""
    cluster = Cluster(records, settings, now, rng, leader, quarantine or Quarantine())
    for node in cluster.nodes.values():
        liveness.hear(cluster, node)
        maintenance.resume_drain(cluster, node)
        cluster.engine.set_node(traits_of(cluster, node))
    _load_jobs(cluster, records)
    _load_instances(cluster, records)
    _load_attempts(cluster, records)
    for node in cluster.nodes.values():
        cluster.engine.set_node(traits_of(cluster, node))  # Now with what its attempts use.
        held = counted(len(node.attempts), "attempt")
        record_change(cluster, node, "restored", f"read from the store with {held}, not connected")
    cluster.scheduling.load_shares(records)
    for job in cluster.jobs.values():
        dependencies.track(cluster, job)
        if job.record.round:
            gangs.pause(cluster, job, min(job.record.round.not_before, now + LONGEST_BACK_OFF_S))
        job.instances = dict(sorted(job.instances.items()))
        job.updating = {index for index, instance in job.instances.items() if instance.updating}
        if not job.record.stop_requested:
            wanted = job.record.version
            job.outdated = [i for i, one in job.instances.items() if one.version != wanted]
        cluster.jobs.mark(job)
    rollback_holds.begin(cluster, is_restored=bool(records.get(Table.META, "restored", bool)))
    return cluster


def _load_jobs(cluster: Cluster, records: Records) -> None:
    for job_id, _ in records.scan(Table.LIVE_JOBS, str):
        job = LiveJob(records.require(Table.JOBS, job_id, Job))
        for _, version in records.scan(Table.VERSIONS, Version, f"{job_id}/", f"{job_id}/~"):
            job.add_version(version)
        cluster.jobs.recall(job)
        commands.announce(cluster, job, job.record.version)


def _load_instances(cluster: Cluster, records: Records) -> None:
    for _, instance in records.scan(Table.INSTANCES, Instance):
        job, index = cluster.jobs[instance.job_id], instance.index
        job.instances[index], job.stored_instances[index] = instance, encode(instance)
        if instance.not_before:
            instance.not_before = min(instance.not_before, cluster.now + LONGEST_BACK_OFF_S)
        if instance.hold_s:
            job.held_until[index] = cluster.now + instance.hold_s
        if instance.claim:
            stop_first.hold_claim(cluster, job, instance)
        cluster.jobs.mark(job, index)


def _load_attempts(cluster: Cluster, records: Records) -> None:
    for _, attempt in records.scan(Table.ATTEMPTS, Attempt):
        job = cluster.jobs.of(attempt)
        if attempt.index not in job.instances:
            job.instances[attempt.index] = attempt.implied_instance
        attempts.hold(cluster, job, attempt)
        if attempt.stop_at:
            latest = cluster.now + job.spec.update.linger.seconds
            orders.linger(cluster, attempt, min(attempt.stop_at, latest))
        if not _needs_nothing(cluster, job, attempt):  # Nearly all need nothing.
            cluster.jobs.mark(job, attempt.index)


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
