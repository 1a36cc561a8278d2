"""Limits on what a user may hold at once, and on the priority that they may ask for."""

from collections.abc import Iterable

from muster.control.access import Caller
from muster.control.cluster import Cluster, LiveJob
from muster.errors import Forbidden, NotFound
from muster.model.attempts import Grant
from muster.model.node import amount_for_json, amount_in_words
from muster.model.operating import QuotaView
from muster.model.records import Quota, Table
from muster.model.request import Request
from muster.model.spec import JobSpec
from muster.scheduler.shares import NOTHING, RESOURCES, use_of

EVERYONE = "*"  # The quota of whoever has none of their own.


def quota_of(cluster: Cluster, user: str) -> Quota | None:
    return cluster.quotas.get(user) or cluster.quotas.get(EVERYONE)


def put(cluster: Cluster, user: str, quota: Quota | None) -> QuotaView:
    """What runs already stays."""
    if quota:
        cluster.quotas[user] = quota
        cluster.batch.changes.put(Table.QUOTAS, user, quota)
    elif cluster.quotas.pop(user, None):
        cluster.batch.changes.delete(Table.QUOTAS, user)
    else:
        raise NotFound(f"{user} has no quota of their own; `muster quota list` shows who has")
    cluster.relieved_users.add(EVERYONE)
    cluster.note("info", "quota set", user=user, quota=str(quota))
    return view(cluster, user)


def check_priority(cluster: Cluster, spec: JobSpec, by: Caller) -> None:
    quota = quota_of(cluster, by.user)
    if quota and quota.priority is not None and spec.priority > quota.priority and not by.admin:
        raise Forbidden(
            f"{spec.name} has priority {spec.priority}, and {by.user} may ask for at most "
            f"{quota.priority}. Lower it, or ask an admin."
        )


def asked_by(request: Request, times: int = 1) -> list[int]:
    amounts = dict(request.shape.amounts)
    return [amounts.get(name, 0) * times for name in RESOURCES]


def granted(grants: Iterable[Grant]) -> list[int]:
    return [sum(each) for each in zip(NOTHING, *map(use_of, grants), strict=True)]


def never_allows(cluster: Cluster, user: str, asked: list[int]) -> str:
    quota = quota_of(cluster, user)
    for name, amount in zip(RESOURCES, asked, strict=True):
        if quota and amount > quota.limits.get(name, amount):
            need, most = (amount_in_words(name, n) for n in (amount, quota.limits[name]))
            return f"it needs {need} {name} at once, and the quota of {user} is {most}"
    return ""


def excess(cluster: Cluster, job: LiveJob, asked: list[int], index: int | None = None) -> str:
    """Why the owner may not have this too. A replacement counts instead of what it replaces."""
    user = job.record.owner
    if not (quota := quota_of(cluster, user)):
        return ""
    old = granted(attempt.grant for attempt in job.attempts.get(-1 if index is None else index, ()))
    held = cluster.shares.held.get(user, NOTHING)
    for name, amount, has, credit in zip(RESOURCES, asked, held, old, strict=True):
        if amount > credit and has + amount - credit > quota.limits.get(name, float("inf")):
            need, most = (amount_in_words(name, n) for n in (amount, quota.limits[name]))
            waits = f"another {need} {name} would take {user} beyond their quota of {most}"
            return never_allows(cluster, user, asked) or waits
    return ""


def views(cluster: Cluster) -> list[QuotaView]:
    active = {user for user, held in cluster.shares.held.items() if any(held)}
    users = cluster.quotas.keys() | active | {job.record.owner for job in cluster.jobs.values()}
    return [view(cluster, user) for user in sorted(users)]


def view(cluster: Cluster, user: str) -> QuotaView:
    quota = quota_of(cluster, user) or Quota()
    held = zip(RESOURCES, cluster.shares.held.get(user, NOTHING), strict=True)
    return QuotaView(
        user=user,
        limits={name: amount_for_json(name, most) for name, most in quota.limits.items()},
        max_priority=quota.priority,
        own=user in cluster.quotas,
        held={name: amount_for_json(name, amount) for name, amount in held},
        share=round(cluster.shares.of(user, cluster.now), 6),
    )
