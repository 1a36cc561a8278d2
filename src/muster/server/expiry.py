"""Removes finished jobs, uploads and usage when their time has come, a little at a time."""

import asyncio
import contextlib
from functools import partial
from itertools import islice

from muster.control import inputs
from muster.control.jobs import retention
from muster.control.state.cluster import Cluster, Settings
from muster.control.users import uploads, usage
from muster.errors import Unavailable
from muster.model.records import PURGING, Job, Table
from muster.server.commit_loop import CommitLoop
from muster.store.base import LAST_KEY, Store

_JOBS_A_STEP = 50
_LONGEST_PAUSE_S = 60.0


async def run(loop: CommitLoop, settings: Settings) -> None:
    while True:
        await asyncio.sleep(min(settings.keep_finished_s / 2, _LONGEST_PAUSE_S))
        with contextlib.suppress(Unavailable):  # The commit loop tells of it.
            await _expire_the_rest(loop)
            while await _expire_some(loop):
                pass
            await purge_erased(loop)


async def purge_erased(loop: CommitLoop) -> None:
    """Removes what large jobs have left behind when they were erased, a slice in each step."""

    def first(store: Store) -> tuple[str, int] | None:
        return next(store.scan(Table.META, int, PURGING, f"{PURGING}~"), None)

    while left := await loop.with_store(first):
        job_id, indexes = left[0].removeprefix(PURGING), left[1]
        remove = partial(retention.purge_some, job_id=job_id, indexes_left=indexes)
        await loop.ask(inputs.housekeeping("expiry", remove))


async def _expire_some(loop: CommitLoop) -> bool:
    async with loop.committed() as cluster:
        due = retention.due_of(cluster, await loop.with_store(_oldest))
    ids = [record.id for record in due]

    def expire(cluster: Cluster) -> None:
        for job in filter(None, map(cluster.jobs.get, ids)):
            cluster.jobs.erase(job)

    if ids:
        await loop.ask(inputs.housekeeping("expiry", expire, ids))
    return bool(ids)


def _oldest(store: Store) -> list[Job]:
    rows = islice(store.scan(Table.FINISHED_JOBS, str), _JOBS_A_STEP)
    return [store.require(Table.JOBS, job_id, Job) for _, job_id in rows]


async def _expire_the_rest(loop: CommitLoop) -> None:
    first = await loop.with_store(lambda store: store.rows(Table.USAGE, "", LAST_KEY, 1))

    def expire(cluster: Cluster) -> None:
        uploads.drop_old(cluster)
        for key, _ in first:
            usage.drop_if_old(cluster, int(key.partition("/")[0]))

    await loop.ask(inputs.housekeeping("expiry", expire))
