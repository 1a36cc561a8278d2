"""The handlers for what only the dashboard's pages ask for. Long work goes in slices."""

import re
from collections.abc import AsyncIterator, Iterable
from functools import partial
from itertools import islice

from aiohttp import web
from msgspec.structs import replace

from muster.control.state.cluster import Cluster
from muster.control.views import jobs as job_views
from muster.control.views import nodes as node_views
from muster.control.views import overview, trouble
from muster.model import references
from muster.model.api import dashboard as api
from muster.model.api.jobs import InstancesQuery, InstanceView
from muster.model.records import Job, Table
from muster.model.states import JobState
from muster.model.wire.attempts import ID_PATTERN
from muster.server.api import listing, outcomes
from muster.server.api.filters import Filter
from muster.server.commit_loop import CommitLoop
from muster.server.http import LOOP, RouteTable, caller_of
from muster.server.use_history import USE_HISTORY
from muster.store.base import LAST_KEY, Store

routes = RouteTable()
MOST_SEARCHED = 50_000  # Jobs.
MOST_MAPPED = 100_000  # Instances that have begun.
_A_SLICE = 400
_MOST_BLOCKS = 400
_MOST_LISTED = 100
_BY_URGENCY = (
    *("failed", "lost", "unreachable", "running", "starting", "stopping"),
    *("pending", "stopped", "succeeded"),
)


@routes.handles(api.SEARCH)
async def search(request: web.Request, query: api.SearchQuery) -> api.Found:
    """Finds jobs, newest first. A name with no wildcard may be any part of theirs."""
    loop, reader, name = request.app[LOOP], caller_of(request), query.name or ""
    pattern = name if not name or "*" in name or "?" in name else f"*{name}*"
    wanted = Filter(replace(query, name=pattern), reader, JobState, any_case=True)
    found, end = api.Found([], 0, None), LAST_KEY
    shown = range((query.page - 1) * query.limit, query.page * query.limit)

    def read(cluster: Cluster, store: Store) -> tuple[list[Job], list[Job]]:
        records = _jobs_before(end, store)
        in_state = [r for r in records if wanted.takes_state(job_views.state_of(cluster, r))]
        return records, wanted.of_stored(store, in_state)

    for _ in range(MOST_SEARCHED // _A_SLICE):
        async with loop.committed() as cluster:
            records, taken = await loop.with_store(partial(read, cluster))
            for number, record in enumerate(taken, found.total):
                if number in shown:
                    found.items.append(job_views.job_view(cluster, record, reader))
        found.total += len(taken)
        if len(records) < _A_SLICE:
            return found
        end = records[-1].id
    return replace(found, looked_at=MOST_SEARCHED)


@routes.handles(api.ABOUT_JOB)
async def about_job(request: web.Request, query: api.AboutJobQuery) -> api.AboutJob:
    loop = request.app[LOOP]
    async with loop.committed() as cluster:
        record = await listing.find_job(request, cluster)
        job = cluster.jobs.get(record.id)
        version = job.versions[record.version] if job else await outcomes.version_of(loop, record)
        position = min(job.attempts if job and job.attempts else version.only, default=0)
    asked = () if query.index is None else record.positions_of(query.index, query.index)
    series = request.app[USE_HISTORY].jobs.get(record.id)
    return api.AboutJob(
        rerun_of=record.rerun_of,
        superseded=record.superseded,
        submitted_by=record.submitted_by,
        awaited=await _awaited(loop, record, version.spec.dependencies),
        telling_index=record.index_at(
            record.lowest_failure.index if record.lowest_failure else position
        ),
        position=min(asked, default=0),
        use=series.points() if series else [],
    )


@routes.handles(api.INDEX_MAP)
async def index_map(request: web.Request) -> api.IndexMap:
    async with request.app[LOOP].committed() as cluster:
        record = await listing.find_job(request, cluster)
    size, index_at = max(-(-record.count // _MOST_BLOCKS), 1), record.index_at
    blocks: dict[int, api.Block] = {}
    failed: list[api.Block] = []
    async for view, positions in _instances(request, record):
        if view.state in ("failed", "lost") and len(failed) < _MOST_LISTED:
            failed.append(api.Block(view.index, view.last_index, view.state, view.index))
        for start in range(positions.start - positions.start % size, positions.stop, size):
            known = blocks.get(start)
            if not known or _BY_URGENCY.index(view.state) < _BY_URGENCY.index(known.state):
                last, at = min(start + size, record.count) - 1, max(start, positions.start)
                blocks[start] = api.Block(index_at(start), index_at(last), view.state, index_at(at))
    return api.IndexMap(list(blocks.values()), failed, record.next_index <= MOST_MAPPED)


@routes.handles(api.ABOUT_NODE)
async def about_node(request: web.Request) -> api.AboutNode:
    async with request.app[LOOP].committed() as cluster:
        node = cluster.nodes.find(request.match_info["node"])
        holders = [
            job_views.attempt_view(cluster, cluster.jobs.of(attempt).record, attempt)
            for attempt in node.attempts.values()
            if attempt.grant.cpu_ids or attempt.grant.gpus
        ]
        orphans = [view for view in node_views.orphan_views(node) if view.cpu_ids or view.gpus]
        return api.AboutNode(overview.tile_of(cluster, node), holders + orphans)


@routes.handles(api.INSIGHT)
async def insight(request: web.Request) -> api.Insight:
    history, reader = request.app[USE_HISTORY], caller_of(request)
    async with request.app[LOOP].committed() as cluster:
        schedules = islice((job for job in cluster.jobs.values() if job.record.runs), _MOST_LISTED)
        return api.Insight(
            most=_MOST_LISTED,
            total=overview.overview(cluster, with_nodes=False).total,
            day=history.day.points(),
            users=history.users,
            idle_cards=list(islice(trouble.wasteful_attempts(cluster), _MOST_LISTED)),
            faulty_cards=list(islice(trouble.card_faults(cluster), _MOST_LISTED)),
            closed_nodes=list(islice(trouble.closed_nodes(cluster), _MOST_LISTED)),
            schedules=[job_views.job_view(cluster, job.record, reader) for job in schedules],
        )


async def _awaited(loop: CommitLoop, job: Job, after: Iterable[str]) -> dict[str, str]:
    """What each reference meant when the job was submitted. A later job may bear that name now.

    The record drops an id once it has been waited for, so this looks for the name's last bearer
    before the job. A service's update reads the names again, at a time that is not kept.
    """
    links, sought = {}, dict[str, list[str]]()
    end = LAST_KEY if job.is_service and job.version > 1 else job.id
    for reference in after:
        owner, name = references.split(reference)
        if references.number_in(reference) or re.match(ID_PATTERN, reference):
            links[reference] = reference
        else:
            sought.setdefault(f"{owner or job.owner}/{name}", []).append(reference)

    def bearers(cluster: Cluster, store: Store) -> list[Job]:
        found = (cluster.jobs.names.read_one(store, name, job.owner) for name in sought)
        return [one for one in found if one]

    def note(records: Iterable[Job]) -> None:
        for record in records:
            links.update(dict.fromkeys(sought.pop(record.full_name, ()), record.id))

    if sought:
        async with loop.committed() as cluster:
            present = await loop.with_store(partial(bearers, cluster))
        sought = {one.full_name: sought[one.full_name] for one in present}
        note(one for one in present if one.id < end)
    for _ in range(MOST_SEARCHED // _A_SLICE):
        if not sought:
            break
        async with loop.committed():
            records = await loop.with_store(partial(_jobs_before, end))
        note(records)
        if len(records) < _A_SLICE:
            break
        end = records[-1].id
    return links


def _jobs_before(end: str, store: Store) -> list[Job]:
    return store.latest(Table.JOBS, Job, end, _A_SLICE)


async def _instances(request: web.Request, job: Job) -> AsyncIterator[tuple[InstanceView, range]]:
    """Each instance as `ps` shows it, with its position. Those that have not begun come as one."""
    loop, query = request.app[LOOP], InstancesQuery(limit=_A_SLICE, fold=True)
    for _ in range(MOST_MAPPED // _A_SLICE + 1):
        async with loop.committed() as cluster:
            record = await listing.find_job(request, cluster, job.id)
            page = await listing.instances_page(loop, cluster, caller_of(request), record, query)
        for view in page.items:
            positions = record.positions_of(view.index, view.last_index)
            if positions := range(positions.start, min(positions.stop, job.count)):
                yield view, positions
        if not page.next:
            return
        query.after = page.next
