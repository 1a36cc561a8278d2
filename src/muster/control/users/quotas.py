"""Limits on what a user may hold at once. `site_rules` has the rest of a quota.

Amounts are lists in the order of `shares.RESOURCES`. A check returns why not, or else "".
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import asdict, replace

from muster.control.state.cluster import Cluster
from muster.control.state.live_job import LiveJob
from muster.errors import NotFound, Refused
from muster.model.api.quotas import QuotaView
from muster.model.node import DISK, amount_for_json, amount_in_words
from muster.model.records import Quota
from muster.model.request import Request
from muster.model.states import Reason
from muster.model.wire.attempts import Grant
from muster.model.wire.providers import Kind
from muster.model.wording import about_size
from muster.scheduler.queue.fair_queue import QueueClass
from muster.scheduler.queue.shares import NOTHING, RESOURCES, use_of

EVERYONE = "*"


def quota_of(cluster: Cluster, user: str) -> Quota | None:
    """The user's own quota, with whatever it leaves out taken from the one for everyone."""
    own, common = cluster.users.quotas.get(user), cluster.users.quotas.get(EVERYONE)
    if not (own and common):
        return own or common
    given = {name: value for name, value in asdict(own).items() if value is not None}
    return replace(common, **given | {"limits": common.limits | own.limits})


def put(cluster: Cluster, user: str, quota: Quota | None) -> QuotaView:
    """Sets a user's quota, or with None removes it. It stops nothing that already runs."""
    if quota:
        cluster.users.quotas.put(user, quota)
    elif not cluster.users.quotas.drop(user):
        raise NotFound(f"{user} has no quota of their own; `muster quota list` shows who has")
    cluster.scheduling.relieved_users.add(EVERYONE)
    cluster.batch.log("info", "quota set", user=user, quota=str(quota))
    return view(cluster, user)


def disk_held(cluster: Cluster, user: str) -> int:
    """The size of the user's volumes, with what they are about to grow by."""
    volumes, pending = cluster.resources.volumes, cluster.resources.operations.values()
    theirs = {name: volume.size_bytes for name, volume in volumes.items() if volume.owner == user}
    growing = (op for op in pending if op.kind == Kind.GROW_VOLUME)
    more = (op.holds.get(DISK, 0) for op in growing if op.parameters.get("name") in theirs)
    return sum(theirs.values()) + sum(more)


def check_disk(cluster: Cluster, user: str, more_bytes: int) -> None:
    quota = quota_of(cluster, user)
    if quota and DISK in quota.limits and more_bytes:
        held, most = disk_held(cluster, user), quota.limits[DISK]
        if held + more_bytes > most:
            raise Refused(
                Reason.QUOTA,
                f"another {about_size(more_bytes)} would take the volumes of {user} beyond their "
                f"quota of {about_size(most)}. They have {about_size(held)}.",
            )


def asked_by(request: Request, times: int = 1) -> list[int]:
    amounts = dict(request.shape.amounts)
    return [amounts.get(name, 0) * times for name in RESOURCES]


def granted(grants: Iterable[Grant]) -> list[int]:
    return total(map(use_of, grants))


def total(amounts: Iterable[Sequence[int]]) -> list[int]:
    return [sum(each) for each in zip(NOTHING, *amounts, strict=True)]


def never_allows(cluster: Cluster, user: str, asked: list[int]) -> str:
    """Says why the quota would refuse this even if the user had nothing else."""
    quota = quota_of(cluster, user)
    for name, amount in zip(RESOURCES, asked, strict=True):
        if quota and amount > quota.limits.get(name, amount):
            needed, most = (amount_in_words(name, n) for n in (amount, quota.limits[name]))
            return f"it needs {needed} {name} at once, and the quota of {user} is {most}"
    return ""


def excess(cluster: Cluster, job: LiveJob, asked: list[int], index: int | None = None) -> str:
    """Says why the job's owner may not have this too. What `index` has now is not counted."""
    user = job.record.owner
    if not (quota := quota_of(cluster, user)):
        return ""
    old = granted(attempt.grant for attempt in job.attempts.get(-1 if index is None else index, ()))
    held = cluster.scheduling.shares.held.get(user, NOTHING)
    for name, amount, has, credit in zip(RESOURCES, asked, held, old, strict=True):
        if amount > credit and has + amount - credit > quota.limits.get(name, float("inf")):
            needed, most = (amount_in_words(name, n) for n in (amount, quota.limits[name]))
            waits = f"another {needed} {name} would take {user} beyond their quota of {most}"
            return never_allows(cluster, user, asked) or waits
    return ""


def kept_for_earlier(cluster: Cluster, waiting: QueueClass, asked: list[int]) -> str:
    """Says which earlier job the quota is kept for, lest its owner's small work starve it."""
    queue, user = cluster.queue, waiting.user
    quota, ours = quota_of(cluster, user), queue.head_of(waiting)
    if not (quota and ours) or waiting.service:
        return ""
    held = cluster.scheduling.shares.held.get(user, NOTHING)
    limits = [quota.limits.get(name, float("inf")) for name in RESOURCES]
    for other in queue.over_quota(user):
        if (theirs := queue.head_of(other)) and theirs < ours and not other.service:
            wanted = asked_by(other.request, other.together)
            amounts = zip(asked, wanted, held, limits, strict=True)
            if any(a and w and h + w > most for a, w, h, most in amounts):
                lasting = zip(wanted, _held_by_services(cluster, user), limits, strict=True)
                if all(w + s <= most for w, s, most in lasting):  # Or it would wait for ever.
                    name = cluster.jobs[theirs.job_id].record.name
                    return f"the quota of {user} is kept for {name}"
    return ""


def _held_by_services(cluster: Cluster, user: str) -> list[int]:
    jobs = (j for j in cluster.jobs.values() if j.record.owner == user and j.runs_until_stopped)
    return granted(a.grant for job in jobs for a in job.all_attempts())


def views(cluster: Cluster) -> list[QuotaView]:
    active = {user for user, held in cluster.scheduling.shares.held.items() if any(held)}
    owners = {job.record.owner for job in cluster.jobs.values()}
    owners |= {volume.owner for volume in cluster.resources.volumes.values() if volume.owner}
    return [view(cluster, user) for user in sorted(cluster.users.quotas.keys() | active | owners)]


def view(cluster: Cluster, user: str) -> QuotaView:
    quota = quota_of(cluster, user) or Quota()
    held = zip(RESOURCES, cluster.scheduling.shares.held.get(user, NOTHING), strict=True)
    return QuotaView(
        user=user,
        limits={name: amount_for_json(name, most) for name, most in quota.limits.items()},
        max_priority=quota.priority,
        default_memory_bytes=quota.default_memory_bytes,
        default_time_seconds=quota.default_time_ms and quota.default_time_ms / 1000,
        max_time_seconds=quota.max_time_ms and quota.max_time_ms / 1000,
        own=user in cluster.users.quotas,
        held={name: amount_for_json(name, amount) for name, amount in held}
        | {DISK: disk_held(cluster, user)},
        share=round(cluster.scheduling.shares.of(user, cluster.now).mean, 6),
    )
