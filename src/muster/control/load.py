"""Reads the cluster from the store. Every job is marked, so the first step converges it."""

from collections.abc import Iterable
from random import Random

from muster.control.jobs import attempts, commands, dependencies, orders
from muster.control.jobs.kinds import kind_of
from muster.control.jobs.kinds.service import Service
from muster.control.nodes import closures, liveness, maintenance, requeueing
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
    """Makes the cluster. Stored pauses are cut to size, in case the clock was set back."""
    cluster = Cluster(records, settings, now, rng, leader, quarantine or Quarantine())
    for node in cluster.nodes.values():
        liveness.hear(cluster, node)
        maintenance.resume_drain(cluster, node)
        closures.resume(cluster, node)
        requeueing.review_soon(cluster, node)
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
        job.instances = dict(sorted(job.instances.items()))
        job.set_up(cluster)
        cluster.jobs.mark(job)
    cluster.jobs.unmark_set_aside()
    rollback_holds.begin(cluster, is_restored=bool(records.get(Table.META, "restored", bool)))
    if lost := records.get(Table.META, "lost_commits", int):
        rollback_holds.on_lost_commits(cluster, lost)
    return cluster


def _load_jobs(cluster: Cluster, records: Records) -> None:
    for job_id, _ in records.scan(Table.LIVE_JOBS, str):
        job = _read_job(records, records.require(Table.JOBS, job_id, Job))
        cluster.jobs.recall(job)
        commands.announce(cluster, job, job.record.version)


def _load_instances(cluster: Cluster, records: Records) -> None:
    for _, instance in records.scan(Table.INSTANCES, Instance):
        job, index = cluster.jobs[instance.job_id], instance.index
        job.instances[index], job.stored_instances[index] = instance, encode(instance)
        if instance.not_before:
            instance.not_before = min(
                instance.not_before, cluster.now + attempts.LONGEST_BACK_OFF_S
            )
        if instance.claim and isinstance(job, Service):
            stop_first.charge_claim(cluster, job, instance)
        cluster.jobs.mark(job, index)


def _load_attempts(cluster: Cluster, records: Records) -> None:
    for _, attempt in records.scan(Table.ATTEMPTS, Attempt):
        job = cluster.jobs.of(attempt)
        if attempt.index not in job.instances:
            job.instances[attempt.index] = attempt.implied_instance
        attempts.charge(cluster, job, attempt)
        if attempt.stop_at:
            latest = cluster.now + job.spec.update.linger.seconds
            orders.linger(cluster, attempt, min(attempt.stop_at, latest))
        if not _needs_nothing(cluster, job, attempt):  # Nearly all need nothing.
            cluster.jobs.mark(job, attempt.index)


def _needs_nothing(cluster: Cluster, job: LiveJob, attempt: Attempt) -> bool:
    node = cluster.nodes[attempt.node].record
    is_staying = job.wants(attempt.index) and not attempt.stop_reason
    return is_staying and node.scheduling == "open" and not node.given_up


def read_finished(records: Records, cluster: Cluster, references: Iterable[str], user: str) -> None:
    """Recalls, for this step, the finished jobs that a user's references may lead to.

    Those are the jobs themselves, and what a rerun of each would look up: its owner's present
    bearer of its name, and its dependencies.
    """
    jobs = cluster.jobs

    def search(reference: str, user: str) -> LiveJob | None:
        searched_for, job = jobs.searched.setdefault(reference, set()), jobs.lookup(reference, user)
        is_sure = job and (
            job.record.id == reference or (job.record.name, job.record.owner) == (reference, user)
        )
        if not (is_sure or user in searched_for):
            for record in jobs.names.read(records, reference, user):
                if record.id not in jobs:
                    jobs.recall(_read_job(records, record))
        searched_for.add(user)
        return jobs.lookup(reference, user)

    for job in list(filter(None, [search(reference, user) for reference in references])):
        for reference in (job.record.name, *job.spec.dependencies):
            search(reference, job.record.owner)


def _read_job(records: Records, record: Job) -> LiveJob:
    rows = records.scan(Table.VERSIONS, Version, f"{record.id}/", f"{record.id}/~")
    # With none, `require` says that the store is damaged.
    versions = [version for _, version in rows] or [
        records.require(Table.VERSIONS, version_key(record.id, record.version), Version)
    ]
    job = kind_of(versions[0].spec)(record)
    for version in versions:
        job.add_version(version)
    return job
