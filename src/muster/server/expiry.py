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
from muster.model.records import Job, Table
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


async def shrink(loop: CommitLoop, record: Job) -> None:
    """Removes most attempts of a large job that is about to be erased, a slice in each step."""
    for first in range(0, record.next_index, retention.INDEXES_A_SLICE)[1:]:
        remove = partial(retention.shrink, job_id=record.id, first_index=first)
        await loop.ask(inputs.housekeeping("expiry", remove))


async def _expire_some(loop: CommitLoop) -> bool:
    async with loop.committed() as cluster:
        due = retention.due_of(cluster, await loop.with_store(_oldest))
    for record in due:
        await shrink(loop, record)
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
