"""Pages of jobs, instances and attempts, joined from memory and the store.

Call these inside `CommitLoop.committed`. The cursor for instances and attempts is `job id/index`.
"""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from aiohttp import web

from muster.control.state.cluster import Cluster
from muster.control.state.jobs import no_such_job
from muster.control.state.live_job import LiveJob
from muster.control.state.live_node import LiveNode
from muster.control.state.node_sync import KEPT_CHANGES
from muster.control.users.access import Caller
from muster.control.views import jobs as job_views
from muster.control.views import nodes as node_views
from muster.documents.convert import convert
from muster.errors import BadInput, NotFound
from muster.model.api.base import Page
from muster.model.api.jobs import InstancesQuery, InstanceView, JobsQuery, JobView
from muster.model.api.nodes import ChangeView
from muster.model.decisions import Change
from muster.model.records import Attempt, Job, Table
from muster.server.api import outcomes
from muster.server.api.outcomes import ended_attempts
from muster.server.commit_loop import CommitLoop
from muster.server.http import LOOP, caller_of
from muster.store.base import LAST_KEY, Store, key_after

T = TypeVar("T")


def page_by_name(names: Iterable[str], view: Callable[[str], T], after: str, limit: int) -> Page[T]:
    """Returns a page in order of name. The cursor is a name."""
    later = sorted(name for name in names if name > after)
    cursor = later[limit - 1] if len(later) > limit else None
    return Page([view(name) for name in later[:limit]], cursor)


async def find_job(request: web.Request, cluster: Cluster, reference: str | None = None) -> Job:
    """The job that the caller means by this reference, or else by the one in the request's path."""
    reference = request.match_info["job"] if reference is None else reference
    jobs, loop, user = cluster.jobs, request.app[LOOP], caller_of(request).user
    if job := jobs.get(reference) or jobs.named(reference, user):
        return job.record
    if record := await loop.with_store(lambda store: jobs.names.read_one(store, reference, user)):
        return jobs[record.id].record if record.id in jobs else record
    raise no_such_job(reference)


async def jobs_page(
    loop: CommitLoop, cluster: Cluster, reader: Caller, query: JobsQuery
) -> Page[JobView]:
    after, limit, newest = query.after, query.limit, query.newest
    if query.live:
        ids = (i for i in cluster.jobs if not after or (i < after if newest else i > after))
        chosen = (heapq.nlargest if newest else heapq.nsmallest)(limit + 1, ids)
        records = [cluster.jobs[job_id].record for job_id in chosen]
    elif newest:
        records = await loop.with_store(
            lambda s: s.latest(Table.JOBS, Job, after or LAST_KEY, limit + 1)
        )
    else:
        records = await loop.with_store(lambda s: _jobs_from(s, key_after(after), limit + 1))
    shown = [record for record in records[:limit] if query.all or not record.superseded]
    cursor = records[limit - 1].id if len(records) > limit else None
    return Page([job_views.job_view(cluster, record, reader) for record in shown], cursor)


def unfinished_instances_page(
    cluster: Cluster, reader: Caller, after: str, limit: int, *, fold: bool
) -> Page[InstanceView]:
    after_job, start = _read_cursor(after)

    def every() -> Iterator[InstanceView]:
        for job_id in sorted(job_id for job_id in cluster.jobs if job_id >= after_job):
            yield from _unfinished(
                cluster, reader, cluster.jobs[job_id], start * (job_id == after_job), fold
            )

    items = list(islice(every(), limit + 1))
    if len(items) > limit:
        return Page(items[:limit], _cursor_of(items[limit - 1]))
    orphans = [view for node in cluster.nodes.values() for view in node_views.orphan_views(node)]
    return Page(items + orphans, None)


def node_instances_page(
    cluster: Cluster, reader: Caller, node: LiveNode, after: str, limit: int
) -> Page[InstanceView]:
    """Returns a page of the attempts on a node. `limit` counts instances."""
    start = _read_cursor(after)
    keys = sorted({key for a in node.attempts.values() if (key := (a.job_id, a.index)) >= start})
    items = [
        job_views.live_attempt_view(cluster, cluster.jobs[job_id], attempt, reader)
        for job_id, index in keys[:limit]
        for attempt in cluster.jobs[job_id].attempts[index]
        if attempt.node == node.record.name
    ]
    if len(keys) > limit:
        return Page(items, _cursor_of(items[-1]))
    return Page(items + node_views.orphan_views(node), None)


async def instances_page(
    loop: CommitLoop, cluster: Cluster, reader: Caller, record: Job, query: InstancesQuery
) -> Page[InstanceView]:
    _, start = _read_cursor(query.after)
    job = cluster.jobs.get(record.id)
    # A service that was scaled down may still be stopping instances beyond its count.
    total = record.count
    if job and record.next_index > total:
        total = max(total, max(job.attempts, default=-1) + 1)
    end = min(start + query.limit, total)
    ended: dict[int, Attempt] = {}
    if record.kind == "task" or job is None:
        found = await loop.with_store(lambda store: ended_attempts(store, record.id, start, end))
        ended = {attempt.index: attempt for attempt in found}
    items, is_left_out = [], await outcomes.left_out_of(loop, record)
    for index in range(start, end):
        if is_left_out(index):
            items.append(job_views.unstarted_view(record, index, was_left_out=True))
        elif job and record.round and job.attempts and index in ended and index not in job.attempts:
            items.append(job_views.attempt_view(cluster, record, ended[index], reader))
        elif job and (index in job.attempts or (index < record.count and index not in ended)):
            items.append(job_views.live_instance_view(cluster, job, index, reader))
        elif job and index in job.instances and not record.stop_requested:
            if index < record.count:
                items.append(job_views.live_instance_view(cluster, job, index, reader))
        elif index in ended:
            items.append(job_views.attempt_view(cluster, record, ended[index], reader))
        elif index < record.count:
            items.append(job_views.unstarted_view(record, index))
        if query.fold and index >= record.next_index:
            items[-1].last_index = record.count - 1
            return Page(items, None)
    return Page(items, f"{record.id}/{end - 1}" if end < total else None)


async def attempts_page(
    loop: CommitLoop, cluster: Cluster, reader: Caller, only: Job | None, after: str, limit: int
) -> Page[InstanceView]:
    """Returns a page of attempts. `limit` counts instances, so that no page splits one."""
    after_job, start = _read_cursor(after)

    def read(store: Store) -> tuple[list[tuple[Job, range, list[Attempt]]], bool]:
        records = [only] if only else _jobs_from(store, after_job, limit + 2)
        spans: list[tuple[Job, range, list[Attempt]]] = []
        room = limit
        for record in records:
            first = start if record.id == after_job else 0
            span = range(first, min(first + room, record.next_index))
            spans.append((record, span, ended_attempts(store, record.id, span.start, span.stop)))
            room -= len(span) or int(record.id != after_job)
            if room == 0:
                return spans, span.stop < record.next_index or record is not records[-1]
        return spans, False

    spans, more = await loop.with_store(read)
    items = []
    for record, span, attempts in spans:
        if job := cluster.jobs.get(record.id):
            attempts.extend(live for index in span for live in job.attempts.get(index, ()))
        attempts.sort(key=lambda attempt: (attempt.index, attempt.number))
        items += [job_views.attempt_view(cluster, record, attempt, reader) for attempt in attempts]
    return Page(items, f"{spans[-1][0].id}/{max(spans[-1][1].stop - 1, 0)}" if more else None)


async def history_page(loop: CommitLoop, node: str, after: str, limit: int) -> Page[ChangeView]:
    """Returns a page of a node's history. The cursor is a generation."""
    since, start = convert(after or 0, int, ("after",)), f"{node}/"
    rows = await loop.with_store(lambda s: list(s.scan(Table.HISTORY, Change, start, f"{start}~")))
    changes = [change for _, change in rows[-KEPT_CHANGES:] if change.generation > since]
    cursor = str(changes[limit - 1].generation) if len(changes) > limit else None
    return Page([node_views.change_view(change) for change in changes[:limit]], cursor)


def check_index(record: Job, index: int | None) -> None:
    if index is not None and index >= max(record.count, record.next_index):
        raise NotFound(f"{record.name} has no index {index}; its count is {record.count}")


def _jobs_from(store: Store, start: str, limit: int) -> list[Job]:
    return [record for _, record in islice(store.scan(Table.JOBS, Job, start), limit)]


def _unfinished(
    cluster: Cluster, reader: Caller, job: LiveJob, start: int, fold: bool
) -> Iterator[InstanceView]:
    record = job.record
    count = 0 if record.stop_requested else record.count
    is_dense = 2 * len(job.instances) > record.next_index  # Then a page need not sort them all.
    for index in range(start, record.next_index) if is_dense else sorted(job.instances):
        if index < start or index not in job.instances:
            continue
        if index in job.attempts or (index < count and not (record.round and job.attempts)):
            yield job_views.live_instance_view(cluster, job, index, reader)
    for index in range(max(record.next_index, start), count):
        view = job_views.live_instance_view(cluster, job, index, reader)
        view.last_index = count - 1 if fold else index
        yield view
        if fold:
            return


def _cursor_of(view: InstanceView) -> str:
    return f"{view.job_id}/{view.last_index}"


def _read_cursor(after: str) -> tuple[str, int]:
    """Returns the job, and the first index of it that is still to be listed."""
    if not after:
        return "", 0
    if match := re.fullmatch(r"([0-9a-f]{16})/([0-9]{1,7})", after):
        return match[1], int(match[2]) + 1
    raise BadInput("after: expected the 'next' of an earlier page")
