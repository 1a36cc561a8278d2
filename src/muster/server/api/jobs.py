"""The handlers for jobs, their instances and attempts, and `why`."""

import contextlib
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

from aiohttp import web
from msgspec.structs import asdict

from muster.control.jobs import apply, changes, commands
from muster.control.jobs.converge import converge
from muster.control.recovery import rollback_holds
from muster.control.state.cluster import Cluster
from muster.control.views import jobs as job_views
from muster.control.views import why
from muster.control.views.details import details_of
from muster.control.views.endpoints import endpoints_of
from muster.documents.convert import BadValue, convert, parse_each
from muster.documents.job import read_job
from muster.errors import BadInput, Forbidden, Refused, Unavailable
from muster.model.api import jobs as api
from muster.model.api.base import Page
from muster.model.api.jobs import JobView
from muster.model.api.why import WHY, Why, WhyQuery
from muster.model.codec import to_document
from muster.model.defaults import Document, overlaid
from muster.model.indexes import parse_indexes
from muster.model.spec import JobSpec, Resources
from muster.model.states import State
from muster.model.uploads import key_of
from muster.server import expiry
from muster.server.api import items, listing, outcomes
from muster.server.api.filters import Filter
from muster.server.http import LOOP, Encoded, RouteTable, ask, caller_of, change
from muster.server.pacing import map_in_slices, one_slice

routes = RouteTable()
_JOBS_A_STEP = 50  # Of a large `apply`, while it is being prepared.
_INDEXES_IN_DETAIL = 100


@routes.handles(api.SUBMIT)
async def submit(request: web.Request, body: api.SubmitBody) -> Encoded[JobView]:
    async with one_slice():
        spec = _read_spec(body.job, "job")
    by = replace(caller_of(request), path=body.path, umask=body.umask)

    def act(cluster: Cluster) -> JobView:
        upload = body.upload and key_of(by.user, body.upload)
        job = commands.submit(cluster, spec, by, must_fit=body.must_fit, upload=upload)
        if body.on_hold:
            changes.hold(cluster, job.record.id, by)
        converge(cluster)
        return job_views.job_view(cluster, job.record, caller_of(request))

    return await change(request, act, [spec.name, *spec.dependencies])


@routes.handles(api.APPLY)
async def apply_jobs(
    request: web.Request, body: api.ApplyBody
) -> Encoded[list[api.Applied]] | list[api.Applied]:
    wanted = await map_in_slices(
        lambda numbered: apply.Wanted(_read_spec(numbered[1], "jobs", numbered[0])),
        enumerate(body.jobs),
    )
    names = [one.spec.name for one in wanted]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise BadValue(("jobs",), f"two jobs are named {repeated[0]!r}")
    by = replace(
        caller_of(request), path=body.path, umask=body.umask, real_workdirs=body.real_workdirs
    )
    for start in range(0, len(wanted), _JOBS_A_STEP) if len(wanted) > _JOBS_A_STEP else ():
        some = slice(start, start + _JOBS_A_STEP)
        with contextlib.suppress(Refused, Forbidden):  # It may be a repeat, which has its answer.
            await ask(request, partial(apply.prepare, wanted=wanted[some], by=by), names[some])
    awaited = {reference for one in wanted for reference in one.spec.dependencies}
    names += awaited.difference(names)
    if body.dry_run:  # Its answer may be large, and need not be stored.
        return await ask(request, partial(apply.dry_run, wanted=wanted, by=by), names)
    return await change(request, partial(apply.apply, wanted=wanted, by=by), names)


@routes.handles(api.SCALE)
async def scale(request: web.Request, body: api.ScaleBody) -> Encoded[JobView]:
    return await _command(request, commands.scale, body.count)


@routes.handles(api.STOP)
async def stop(request: web.Request, body: api.StopBody) -> Encoded[JobView]:
    if body.indexes is None:
        return await _command(request, commands.stop)
    (indexes,) = parse_each(body.indexes, parse_indexes, ("indexes",))
    return await _command(request, changes.stop_indexes, indexes)


@routes.handles(api.REQUEUE)
async def requeue(request: web.Request, body: api.RequeueBody) -> Encoded[JobView]:
    given = () if body.indexes is None else body.indexes
    indexes = next(iter(parse_each(given, parse_indexes, ("indexes",))), None)
    return await _command(request, changes.requeue, caller_of(request), indexes)


@routes.handles(api.RESTART)
async def restart(request: web.Request) -> Encoded[JobView]:
    return await _command(request, commands.restart, caller_of(request))


@routes.handles(api.TRIGGER)
async def trigger(request: web.Request) -> Encoded[JobView]:
    return await _command(request, commands.trigger)


@routes.handles(api.HOLD)
async def hold(request: web.Request) -> Encoded[JobView]:
    return await _command(request, changes.hold, caller_of(request))


@routes.handles(api.UPDATE)
async def update(request: web.Request, body: api.UpdateBody) -> Encoded[JobView]:
    if not (keys := await _read_changes(request, body)):
        raise BadInput("give something to change, such as a time, a priority or resources")
    return await _command(request, changes.update, caller_of(request), keys)


@routes.handles(api.RERUN)
async def rerun(request: web.Request, body: api.RerunBody) -> Encoded[JobView]:
    loop, failed = request.app[LOOP], None
    if body.failed:
        async with loop.committed() as cluster:
            record = await listing.find_job(request, cluster)
            is_live = not record.final_state
        request.match_info["job"] = record.id
        failed = [] if is_live else await outcomes.unsuccessful(loop, record)
    keys = await _read_changes(request, body)
    return await _command(request, commands.rerun, caller_of(request), failed, keys)


@routes.handles(api.RELEASE)
async def release(request: web.Request, body: api.ReleaseBody) -> Encoded[JobView]:
    return await _command(
        request, rollback_holds.release, caller_of(request), body.force, body.on_hold
    )


@routes.handles(api.DELETE)
async def delete(request: web.Request) -> Encoded[JobView]:
    answer = await _command(request, commands.delete)
    with contextlib.suppress(Unavailable):  # Now, since it may be wanted to make room.
        await expiry.purge_erased(request.app[LOOP])
    return answer


@routes.handles(api.JOBS)
async def jobs(request: web.Request, query: api.JobsQuery) -> Page[JobView]:
    loop = request.app[LOOP]
    async with loop.committed() as cluster:
        return await listing.jobs_page(loop, cluster, caller_of(request), query)


@routes.handles(api.JOB)
async def job(request: web.Request) -> JobView:
    loop = request.app[LOOP]
    async with loop.committed() as cluster:
        record = await listing.find_job(request, cluster)
        return job_views.job_view(cluster, record, caller_of(request))


@routes.handles(api.DETAILS)
async def details(request: web.Request) -> api.JobDetails:
    loop, reader = request.app[LOOP], caller_of(request)
    async with loop.committed() as cluster:
        record = await listing.find_job(request, cluster)
        version = await outcomes.version_of(loop, record)
        page = await listing.attempts_page(
            loop, cluster, reader, record, api.Filters(limit=_INDEXES_IN_DETAIL)
        )
        await items.fill_in(loop, cluster, reader, page.items)
        return details_of(cluster, reader, record, version, page.items)


@routes.handles(api.WAIT)
async def wait(request: web.Request, query: api.WaitQuery) -> JobView:
    loop = request.app[LOOP]
    deadline = time.monotonic() + query.timeout_ms / 1000
    async with loop.committed() as cluster:
        job_id = (await listing.find_job(request, cluster)).id
    with loop.watch(job_id) as watcher:
        while True:
            async with loop.committed() as cluster:
                record = await listing.find_job(request, cluster, job_id)
                live = cluster.jobs.get(job_id)
                if live and record.runs and query.until == "ready" and not record.stop_requested:
                    words = (
                        f"{record.name} is a schedule, which never ends; wait for one of its runs"
                    )
                    raise Refused("not_a_task", words)
                ready = live is None or (
                    query.until == "ready" and job_views.is_ready(cluster, live)
                )
                if ready or time.monotonic() >= deadline:
                    return job_views.job_view(cluster, record, caller_of(request))
            await watcher.wait(deadline - time.monotonic())


@routes.handles(WHY)
async def explain(request: web.Request, query: WhyQuery) -> list[Why]:
    loop = request.app[LOOP]
    async with loop.committed() as cluster:
        record = await listing.find_job(request, cluster)
    position, causes = listing.position_of(record, query.index), {}
    if position is None and why.has_untold_failures(record):
        causes = await outcomes.failures_by_cause(loop, record)
    async with loop.committed() as cluster:
        record = await listing.find_job(request, cluster, record.id)
        indexes = why.telling_indexes(cluster, record) if position is None else [position]
        indexes += [index for index in causes if index not in indexes]
        ended = await loop.with_store(
            lambda store: {i: outcomes.ended_attempts(store, record.id, i, i + 1) for i in indexes}
        )
        is_left_out = await outcomes.left_out_of(loop, record)
        answers = [
            why.why(cluster, caller_of(request), record, i, ended[i], was_left_out=is_left_out(i))
            for i in indexes
        ]
        tried = [attempt for answer in answers for attempt in answer.attempts]
        await items.fill_in(loop, cluster, caller_of(request), tried)
    for index, count in causes.items():
        answers[indexes.index(index)].failed_alike = count - 1
    return answers


@routes.handles(api.ENDPOINTS)
async def endpoints(request: web.Request, query: api.EndpointsQuery) -> api.Endpoints:
    """Waits for a service's endpoints to change. It follows the name, across a restart too."""
    loop = request.app[LOOP]
    deadline = time.monotonic() + query.timeout_ms / 1000
    while True:
        with contextlib.ExitStack() as stack:
            async with loop.committed() as cluster:
                record = await listing.find_job(request, cluster)
                found = endpoints_of(cluster, record)
                watcher = stack.enter_context(loop.watch(record.id))
            if found.version != query.after or time.monotonic() >= deadline:
                return found
            await watcher.wait(deadline - time.monotonic())


@routes.handles(api.INSTANCES)
async def instances(request: web.Request, query: api.InstancesQuery) -> Page[api.InstanceView]:
    loop, reader = request.app[LOOP], caller_of(request)
    wanted = Filter(query, reader, State)
    async with loop.committed() as cluster:
        if query.node is not None:
            if query.job is not None:
                raise BadInput("give a job or a node, not both")
            node = cluster.nodes.find(query.node)
            page = listing.node_instances_page(cluster, reader, node, query.after, query.limit)
        elif query.job is None:
            page = listing.unfinished_instances_page(cluster, reader, query, wanted)
        else:
            record = await listing.find_job(request, cluster, query.job)
            if wanted.is_about_jobs and not await loop.with_store(
                partial(wanted.of_stored, records=[record])
            ):
                return Page([], None)
            page = await listing.instances_page(loop, cluster, reader, record, query)

        def is_of_wanted_job(view: api.InstanceView) -> bool:
            job = cluster.jobs.get(view.job_id) if view.owner else None
            return job is not None and wanted.takes_job(job.record, job.spec.labels)

        if wanted.is_about_jobs and query.job is None:
            page.items = list(filter(is_of_wanted_job, page.items))
        await items.fill_in(loop, cluster, reader, page.items)
    return Page([view for view in page.items if wanted.takes_state(view.state)], page.next)


@routes.handles(api.WAITING)
async def waiting(request: web.Request, query: api.Filters) -> Page[api.QueueEntry]:
    async with request.app[LOOP].committed() as cluster:
        return listing.queue_page(cluster, caller_of(request), query)


@routes.handles(api.ATTEMPTS)
async def attempts(request: web.Request, query: api.AttemptsQuery) -> Page[api.InstanceView]:
    loop = request.app[LOOP]
    async with loop.committed() as cluster:
        only = None if query.job is None else await listing.find_job(request, cluster, query.job)
        page = await listing.attempts_page(loop, cluster, caller_of(request), only, query)
        await items.fill_in(loop, cluster, caller_of(request), page.items)
        return page


async def _command(request: web.Request, command: Any, *arguments: object) -> Encoded[JobView]:
    reference, caller = request.match_info["job"], caller_of(request)

    def act(cluster: Cluster) -> JobView:
        record = cluster.jobs.find(reference, caller.user).record
        caller.check_owns(record, f"{command.__name__.partition('_')[0]} it")
        job = command(cluster, record.id, *arguments)
        converge(cluster)
        return job_views.job_view(cluster, job.record, caller)

    return await change(request, act, [reference])


async def _read_changes(request: web.Request, body: api.UpdateBody | api.RerunBody) -> Document:
    """Checks new keys together with the job's others, and returns them as they are stored."""
    asked = {key: value for key, value in asdict(body).items() if key != "failed"}
    if not (given := {key: value for key, value in asked.items() if value not in (None, {})}):
        return {}
    if body.resources:
        convert(body.resources, Resources, ("resources",))
    convert(given.get("annotations", {}), dict[str, str], ("annotations",))
    loop = request.app[LOOP]
    async with loop.committed() as cluster:
        record = await listing.find_job(request, cluster)
        caller_of(request).check_owns(record, "change it")
        version = await outcomes.version_of(loop, record)
    async with one_slice():
        spec = read_job(overlaid(version.document, given))
    keys = {key: to_document(getattr(spec, key)) for key in given}
    if body.resources:
        keys["resources"] = {
            key: to_document(getattr(spec.resources, key)) for key in body.resources
        }
    return keys


def _read_spec(document: object, *path: str | int) -> JobSpec:
    try:
        spec = read_job(document)
        if spec.workdir is not None and not spec.workdir.startswith("/"):
            raise BadValue(("workdir",), "expected an absolute path")
    except BadValue as error:
        raise BadValue((*path, *error.path), error.problem) from None
    return spec
