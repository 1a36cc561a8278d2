"""The routes for jobs. docs/api.md describes every route."""

import contextlib
import time
from collections import Counter
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta, Struct

from muster.control.jobs import apply, commands
from muster.control.jobs.converge import converge
from muster.control.recovery import rollback_holds
from muster.control.state.cluster import Cluster
from muster.control.views import jobs as job_views
from muster.control.views import why
from muster.control.views.endpoints import endpoints_of
from muster.documents.convert import BadValue
from muster.documents.job import read_job
from muster.errors import BadInput
from muster.model.api.base import HEALTH_PATH
from muster.model.api.jobs import JobView
from muster.model.spec import Count, JobSpec
from muster.model.uploads import Digest, key_of
from muster.server.api import listing, outcomes
from muster.server.api.logs import LogQuery, stream_logs
from muster.server.http import (
    LOOP,
    READERS,
    SELF,
    USERS,
    PageQuery,
    WaitMs,
    allow,
    answer,
    caller_of,
    change,
    health_of,
    public,
    read_body,
    read_query,
)

MAX_JOBS_APPLIED = 5000
routes = web.RouteTableDef()
SearchPath = Annotated[str, Meta(max_length=32_000)]


class SubmitBody(Struct):
    job: Any
    path: SearchPath | None = None
    must_fit: bool = False
    upload: Digest | None = None


class ApplyBody(Struct):
    jobs: Annotated[tuple[Any, ...], Meta(max_length=MAX_JOBS_APPLIED)]
    path: SearchPath | None = None
    dry_run: bool = False


class ScaleBody(Struct):
    count: Count


class RerunBody(Struct):
    failed: bool = False


class ReleaseBody(Struct):
    force: bool = False


class JobsQuery(PageQuery):
    all: bool = False
    live: bool = False
    newest: bool = False


class AttemptsQuery(PageQuery):
    job: str | None = None


class InstancesQuery(AttemptsQuery):
    node: str | None = None
    fold: bool = False


class WhyQuery(Struct):
    index: Count | None = None


class WaitQuery(Struct):
    until: Literal["ready", "finished"] = "ready"
    timeout_ms: WaitMs = 30_000


class EndpointsQuery(Struct):
    after: str = ""
    timeout_ms: WaitMs = 30_000


@routes.get(HEALTH_PATH)
@public
async def health(request: web.Request) -> web.Response:
    return health_of(request.app[SELF], request.app[LOOP].leader)


@routes.post("/v1/jobs")
@allow(*USERS)
async def submit(request: web.Request) -> web.Response:
    body = await read_body(request, SubmitBody)
    spec = _read_spec(body.job, "job")
    by = caller_of(request, body.path)

    def act(cluster: Cluster) -> JobView:
        upload = body.upload and key_of(by.user, body.upload)
        job = commands.submit(cluster, spec, by, must_fit=body.must_fit, upload=upload)
        converge(cluster)
        return job_views.job_view(cluster, job.record, caller_of(request))

    return await change(request, act, [spec.name, *spec.dependencies], 201)


@routes.post("/v1/apply")
@allow(*USERS)
async def apply_jobs(request: web.Request) -> web.Response:
    body = await read_body(request, ApplyBody)
    specs = [_read_spec(document, "jobs", number) for number, document in enumerate(body.jobs)]
    names = [spec.name for spec in specs]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise BadValue(("jobs",), f"two jobs are named {repeated[0]!r}")
    by = caller_of(request, body.path)

    def act(cluster: Cluster) -> object:
        return (apply.dry_run if body.dry_run else apply.apply)(cluster, specs, by)

    awaited = {reference for spec in specs for reference in spec.dependencies}
    return await change(request, act, [*names, *awaited.difference(names)])


@routes.post("/v1/jobs/{job}/scale")
@allow(*USERS)
async def scale(request: web.Request) -> web.Response:
    count = (await read_body(request, ScaleBody)).count
    return await _command(request, commands.scale, count)


@routes.post("/v1/jobs/{job}/stop")
@allow(*USERS)
async def stop(request: web.Request) -> web.Response:
    return await _command(request, commands.stop)


@routes.post("/v1/jobs/{job}/rerun")
@allow(*USERS)
async def rerun(request: web.Request) -> web.Response:
    loop, failed = request.app[LOOP], None
    if (await read_body(request, RerunBody)).failed:
        async with loop.committed() as cluster:
            record = await listing.find_job(loop, cluster, request.match_info["job"])
            is_live = not record.final_state
        request.match_info["job"] = record.id
        failed = [] if is_live else await outcomes.unsuccessful(loop, record)
    return await _command(request, commands.rerun, caller_of(request), failed)


@routes.post("/v1/jobs/{job}/release")
@allow(*USERS)
async def release(request: web.Request) -> web.Response:
    force = (await read_body(request, ReleaseBody)).force
    return await _command(request, rollback_holds.release, caller_of(request).user, force)


@routes.delete("/v1/jobs/{job}")
@allow(*USERS)
async def delete(request: web.Request) -> web.Response:
    return await _command(request, commands.delete)


@routes.get("/v1/jobs")
@allow(*READERS)
async def jobs(request: web.Request) -> web.Response:
    query, loop = read_query(request, JobsQuery), request.app[LOOP]
    async with loop.committed() as cluster:
        page = await listing.jobs_page(
            loop,
            cluster,
            caller_of(request),
            query.after,
            query.limit,
            superseded=query.all,
            newest=query.newest,
            live=query.live,
        )
    return answer(page)


@routes.get("/v1/jobs/{job}")
@allow(*READERS)
async def job(request: web.Request) -> web.Response:
    loop = request.app[LOOP]
    async with loop.committed() as cluster:
        record = await listing.find_job(loop, cluster, request.match_info["job"])
        return answer(job_views.job_view(cluster, record, caller_of(request)))


@routes.get("/v1/jobs/{job}/wait")
@allow(*READERS)
async def wait(request: web.Request) -> web.Response:
    query, loop = read_query(request, WaitQuery), request.app[LOOP]
    deadline = time.monotonic() + query.timeout_ms / 1000
    async with loop.committed() as cluster:
        job_id = (await listing.find_job(loop, cluster, request.match_info["job"])).id
    with loop.watch(job_id) as watcher:
        while True:
            async with loop.committed() as cluster:
                record = await listing.find_job(loop, cluster, job_id)
                live = cluster.jobs.get(job_id)
                ready = live is None or (
                    query.until == "ready" and job_views.is_ready(cluster, live)
                )
                if ready or time.monotonic() >= deadline:
                    return answer(job_views.job_view(cluster, record, caller_of(request)))
            await watcher.wait(deadline - time.monotonic())


@routes.get("/v1/jobs/{job}/logs")
@allow(*USERS)
async def logs(request: web.Request) -> web.StreamResponse:
    return await stream_logs(request, request.match_info["job"], read_query(request, LogQuery))


@routes.get("/v1/jobs/{job}/why")
@allow(*READERS)
async def explain(request: web.Request) -> web.Response:
    index, loop = read_query(request, WhyQuery).index, request.app[LOOP]
    async with loop.committed() as cluster:
        record = await listing.find_job(loop, cluster, request.match_info["job"])
        listing.check_index(record, index)
        indexes = why.telling_indexes(cluster, record) if index is None else [index]
        ended = await loop.with_store(
            lambda store: {i: outcomes.ended_attempts(store, record.id, i, i + 1) for i in indexes}
        )
        is_left_out = await outcomes.left_out_of(loop, record)
        answers = [
            why.why(cluster, caller_of(request), record, i, ended[i], was_left_out=is_left_out(i))
            for i in indexes
        ]
        return answer(answers)


@routes.get("/v1/jobs/{job}/endpoints")
@allow(*READERS)
async def endpoints(request: web.Request) -> web.Response:
    """Follows the name, so that a watcher keeps up with a service that is stopped and started."""
    query, loop = read_query(request, EndpointsQuery), request.app[LOOP]
    deadline = time.monotonic() + query.timeout_ms / 1000
    while True:
        with contextlib.ExitStack() as stack:
            async with loop.committed() as cluster:
                record = await listing.find_job(loop, cluster, request.match_info["job"])
                found = endpoints_of(cluster, record)
                watcher = stack.enter_context(loop.watch(record.id))
            if found.version != query.after or time.monotonic() >= deadline:
                return answer(found)
            await watcher.wait(deadline - time.monotonic())


@routes.get("/v1/instances")
@allow(*READERS)
async def instances(request: web.Request) -> web.Response:
    query, loop = read_query(request, InstancesQuery), request.app[LOOP]
    after, limit, fold = query.after, query.limit, query.fold
    async with loop.committed() as cluster:
        if query.node is not None:
            if query.job is not None:
                raise BadInput("give a job or a node, not both")
            node = cluster.nodes.find(query.node)
            return answer(
                listing.node_instances_page(cluster, caller_of(request), node, after, limit)
            )
        if query.job is None:
            return answer(
                listing.unfinished_instances_page(
                    cluster, caller_of(request), after, limit, fold=fold
                )
            )
        record = await listing.find_job(loop, cluster, query.job)
        return answer(
            await listing.instances_page(
                loop, cluster, caller_of(request), record, after, limit, fold=fold
            )
        )


@routes.get("/v1/attempts")
@allow(*READERS)
async def attempts(request: web.Request) -> web.Response:
    query, loop = read_query(request, AttemptsQuery), request.app[LOOP]
    async with loop.committed() as cluster:
        only = None if query.job is None else await listing.find_job(loop, cluster, query.job)
        return answer(
            await listing.attempts_page(
                loop, cluster, caller_of(request), only, query.after, query.limit
            )
        )


async def _command(request: web.Request, command: Any, *arguments: object) -> web.Response:
    reference, caller = request.match_info["job"], caller_of(request)

    def act(cluster: Cluster) -> JobView:
        caller.check_owns(cluster.jobs.find(reference).record, f"{command.__name__} it")
        job = command(cluster, reference, *arguments)
        converge(cluster)
        return job_views.job_view(cluster, job.record, caller)

    return await change(request, act, [reference])


def _read_spec(document: object, *path: str | int) -> JobSpec:
    try:
        spec = read_job(document)
        if spec.workdir is not None and not spec.workdir.startswith("/"):
            raise BadValue(("workdir",), "expected an absolute path")
    except BadValue as error:
        raise BadValue((*path, *error.path), error.problem) from None
    return spec
