"""The handlers for quotas and usage."""

import asyncio
from collections import Counter
from datetime import date
from itertools import islice

from aiohttp import web

from muster.control.users import quotas, usage
from muster.documents.convert import BadValue, convert
from muster.model.api import quotas as api
from muster.model.api.base import UserName
from muster.model.api.quotas import UsageView
from muster.model.node import CPU, DISK, GPU, MEMORY
from muster.model.quantities import Cpu, Duration, Size
from muster.model.records import DayOfUse, Quota, Table, usage_key
from muster.server.http import LOOP, Encoded, RouteTable, change
from muster.store.base import PAGE_ROWS, key_after

routes = RouteTable()
_LAST_DAY = 999_998  # The day after it still fits the six digits of a key.


@routes.handles(api.QUOTAS)
async def list_quotas(request: web.Request) -> list[api.QuotaView]:
    async with request.app[LOOP].committed() as cluster:
        return quotas.views(cluster)


@routes.handles(api.SET_QUOTA)
async def put_quota(request: web.Request, body: api.QuotaBody) -> Encoded[api.QuotaView]:
    user = _user_in(request)

    def amount(key: str, kind: type[int]) -> int | None:
        text = getattr(body, key)
        return None if text is None else 0 if text == "0" else int(convert(text, kind, (key,)))

    kinds = {CPU: Cpu, MEMORY: Size, GPU: Cpu, DISK: Size}
    quota = Quota(
        {key: most for key, kind in kinds.items() if (most := amount(key, kind)) is not None},
        body.max_priority,
        amount("default_memory", Size),
        amount("default_time", Duration),
        amount("max_time", Duration),
    )
    return await change(request, lambda cluster: quotas.put(cluster, user, quota))


@routes.handles(api.REMOVE_QUOTA)
async def delete_quota(request: web.Request) -> Encoded[api.QuotaView]:
    user = _user_in(request)
    return await change(request, lambda cluster: quotas.put(cluster, user, None))


@routes.handles(api.USAGE)
async def report_usage(request: web.Request, query: api.UsageQuery) -> list[UsageView]:
    """Sums stored use and then that of running work, so nothing that ends counts twice."""
    loop = request.app[LOOP]
    days = range(_day(query.since, "since", 0), _day(query.until, "until", _LAST_DAY) + 1)
    by_job: dict[str, DayOfUse] = {}

    def count(job_id: str, day: int, use: DayOfUse) -> None:
        if day in days and query.user in (None, use.user):
            if job_id in by_job:
                use.include(by_job[job_id])
            by_job[job_id] = use

    start, end = usage_key(days.start), usage_key(days.stop)
    while page := await loop.with_store(
        lambda store: list(islice(store.scan(Table.USAGE, DayOfUse, start, end), PAGE_ROWS))  # noqa: B023
    ):
        for key, use in page:
            count(key.split("/")[1], int(key.partition("/")[0]), use)
        start = key_after(page[-1][0])
    async with loop.committed() as cluster:
        job_ids = list(cluster.jobs)
    for job_id in job_ids:
        async with loop.committed() as cluster:
            for day, use in (
                usage.so_far(cluster, cluster.jobs[job_id]) if job_id in cluster.jobs else ()
            ):
                count(job_id, day, use)
        await asyncio.sleep(0)
    if query.by == "job":
        return [_view(use, job_id, 1) for job_id, use in sorted(by_job.items())]
    by_user, jobs = dict[str, DayOfUse](), Counter(use.user for use in by_job.values())
    for use in by_job.values():
        by_user.setdefault(use.user, DayOfUse("", use.user, 0, 0, 0)).include(use)
    return [_view(use, None, jobs[user]) for user, use in sorted(by_user.items())]


def _view(use: DayOfUse, job_id: str | None, jobs: int) -> UsageView:
    return UsageView(
        user=use.user,
        job=use.job or None,
        job_id=job_id,
        jobs=jobs,
        cpu_hours=round(use.cpu_s / 3600, 6),
        gpu_hours=round(use.gpu_s / 3600, 6),
        peak_memory_bytes=use.peak_memory_bytes or None,
        used_cpu_hours=use.used_cpu_s and round(use.used_cpu_s / 3600, 6),
        used_gpu_hours=use.used_gpu_s and round(use.used_gpu_s / 3600, 6),
        peak_gpu_memory_bytes=use.peak_gpu_memory_bytes or None,
    )


def _day(text: str | None, name: str, default: int) -> int:
    """Reads a date as days since 1970."""
    try:
        day = (date.fromisoformat(text) - date(1970, 1, 1)).days if text else default
    except ValueError:
        problem = f"expected a date such as 2030-01-31, got {str(text)[:40]!a}"
        raise BadValue((name,), problem) from None
    return min(max(day, 0), _LAST_DAY)


def _user_in(request: web.Request) -> str:
    user = request.match_info["user"]
    return user if user == quotas.EVERYONE else convert(user, UserName, ("user",))
