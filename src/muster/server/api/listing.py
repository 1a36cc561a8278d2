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
from muster.control.views import queue
from muster.documents.convert import convert
from muster.errors import BadInput, NotFound
from muster.model.api.base import Page
from muster.model.api.jobs import (
    Filters,
    InstancesQuery,
    InstanceView,
    JobsQuery,
    JobView,
    QueueEntry,
)
from muster.model.api.nodes import ChangeView
from muster.model.decisions import Change
from muster.model.records import Attempt, Job, Table, finished_key
from muster.model.states import JobState, State
from muster.server.api import outcomes
from muster.server.api.filters import Filter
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
    """`limit` counts the jobs that are looked at, so a page may be empty and yet not the last."""
    after, limit, newest = query.after, query.limit, query.newest
    wanted = Filter(query, reader, JobState)
    if query.live:
        ids = (i for i in cluster.jobs if not after or (i < after if newest else i > after))
        chosen = (heapq.nlargest if newest else heapq.nsmallest)(limit + 1, ids)
        records = [cluster.jobs[job_id].record for job_id in chosen]
        taken = [r for r in records[:limit] if wanted.takes_job(r, cluster.jobs[r.id].spec.labels)]
    else:

        def read(store: Store) -> tuple[list[Job], list[Job]]:
            found = _stored_jobs(store, query)
            return found, wanted.of_stored(store, found[:limit])

        records, taken = await loop.with_store(read)
    shown = (record for record in taken if query.all or not record.superseded)
    views = (job_views.job_view(cluster, record, reader) for record in shown)
    cursor = None
    if len(records) > limit:
        is_by_end = query.finished and not query.live
        cursor = finished_key(records[limit - 1]) if is_by_end else records[limit - 1].id
    return Page([view for view in views if wanted.takes_state(view.state)], cursor)


def queue_page(cluster: Cluster, reader: Caller, query: Filters) -> Page[QueueEntry]:
    """The cursor counts the entries before it, so a queue that moves may repeat or skip one."""
    wanted, start = (
        Filter(query, reader, JobState),
        max(convert(query.after or 0, int, ("after",)), 0),
    )
    waiting = [
        (position, job)
        for position, job in queue.waiting_jobs(cluster)
        if wanted.takes_job(job.record, job.spec.labels)
    ]
    end = start + query.limit
    entries = [queue.entry_of(cluster, *each) for each in waiting[start:end]]
    return Page(entries, str(end) if end < len(waiting) else None)


def unfinished_instances_page(
    cluster: Cluster, reader: Caller, query: InstancesQuery, wanted: Filter
) -> Page[InstanceView]:
    (after_job, start), limit = _read_cursor(query.after), query.limit

    def every() -> Iterator[InstanceView]:
        for job_id in sorted(job_id for job_id in cluster.jobs if job_id >= after_job):
            if wanted.takes_job((job := cluster.jobs[job_id]).record, job.spec.labels):
                yield from _unfinished(
                    cluster, reader, job, start * (job_id == after_job), query.fold
                )

    items = list(islice(every(), limit + 1))
    if len(items) > limit:
        return Page(items[:limit], _cursor_of(cluster, items[limit - 1]))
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
        return Page(items, _cursor_of(cluster, items[-1]))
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
        if job and job.is_vacant(index):
            continue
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
            last = record.run_from(index)[1] - 1
            items[-1].last_index = record.index_at(last)
            return Page(items, f"{record.id}/{last}" if last + 1 < record.count else None)
    return Page(items, f"{record.id}/{end - 1}" if end < total else None)


async def attempts_page(
    loop: CommitLoop, cluster: Cluster, reader: Caller, only: Job | None, query: Filters
) -> Page[InstanceView]:
    """Returns a page of attempts. `limit` counts instances, so that no page splits one."""
    (after_job, start), limit = _read_cursor(query.after), query.limit
    wanted = Filter(query, reader, State)

    def read(store: Store) -> tuple[list[tuple[Job, range, list[Attempt]]], bool]:
        records = [only] if only else _jobs_from(store, after_job, limit + 2)
        spans: list[tuple[Job, range, list[Attempt]]] = []
        room = limit
        for record in records:
            first = start if record.id == after_job else 0
            if not wanted.of_stored(store, [record]):
                first = record.next_index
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
        views = (job_views.attempt_view(cluster, record, attempt, reader) for attempt in attempts)
        items += [view for view in views if wanted.takes_state(view.state)]
    return Page(items, f"{spans[-1][0].id}/{max(spans[-1][1].stop - 1, 0)}" if more else None)


async def history_page(loop: CommitLoop, node: str, after: str, limit: int) -> Page[ChangeView]:
    """Returns a page of a node's history. The cursor is a generation."""
    since, start = convert(after or 0, int, ("after",)), f"{node}/"
    rows = await loop.with_store(lambda s: list(s.scan(Table.HISTORY, Change, start, f"{start}~")))
    changes = [change for _, change in rows[-KEPT_CHANGES:] if change.generation > since]
    cursor = str(changes[limit - 1].generation) if len(changes) > limit else None
    return Page([node_views.change_view(change) for change in changes[:limit]], cursor)


def position_of(record: Job, index: int | None) -> int | None:
    if index is None:
        return None
    if not (found := record.positions_of(index, index)):
        has = (
            f"indexes are {record.indexes[:200]}" if record.indexes else f"count is {record.count}"
        )
        raise NotFound(f"{record.name} has no index {index}; its {has}")
    return found[0]


def _stored_jobs(store: Store, query: JobsQuery) -> list[Job]:
    """A page of them, and one more if there is one."""
    end, limit = query.after or LAST_KEY, query.limit + 1
    if query.finished:
        ids = store.latest(Table.FINISHED_JOBS, str, end, limit)
        return [store.require(Table.JOBS, job_id, Job) for job_id in ids]
    if query.newest:
        return store.latest(Table.JOBS, Job, end, limit)
    return _jobs_from(store, key_after(query.after), limit)


def _jobs_from(store: Store, start: str, limit: int) -> list[Job]:
    return [record for _, record in islice(store.scan(Table.JOBS, Job, start), limit)]


def _unfinished(
    cluster: Cluster, reader: Caller, job: LiveJob, start: int, fold: bool
) -> Iterator[InstanceView]:
    record = job.record
    count = 0 if record.stop_requested else record.count
    is_dense = 2 * len(job.instances) > record.next_index  # Then a page need not sort them all.
    for index in range(start, record.next_index) if is_dense else sorted(job.instances):
        if index < start or index not in job.instances or job.is_vacant(index):
            continue
        if index in job.attempts or (index < count and not (record.round and job.attempts)):
            yield job_views.live_instance_view(cluster, job, index, reader)
    index = max(record.next_index, start)
    while index < count:
        is_called_off, end = record.run_from(index)
        last = end - 1 if fold or is_called_off else index
        if not is_called_off:
            view = job_views.live_instance_view(cluster, job, index, reader)
            view.last_index = record.index_at(last)
            yield view
        index = last + 1


def _cursor_of(cluster: Cluster, view: InstanceView) -> str:
    return f"{view.job_id}/{position_of(cluster.jobs[view.job_id].record, view.last_index)}"


def _read_cursor(after: str) -> tuple[str, int]:
    """Returns the job, and the first index of it that is still to be listed."""
    if not after:
        return "", 0
    if match := re.fullmatch(r"([0-9a-f]{16})/([0-9]{1,7})", after):
        return match[1], int(match[2]) + 1
    raise BadInput("after: expected the 'next' of an earlier page")
