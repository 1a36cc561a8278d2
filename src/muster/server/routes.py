"""The routes under /v1 that users call. docs/api.md describes them."""

import time
from collections import Counter
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import Meta, Struct

import muster
from muster.control import apply, commands, views, why
from muster.control.cluster import Cluster
from muster.documents.convert import BadValue
from muster.documents.job import read_job
from muster.model.api import MAX_PAGE, JobView, Page
from muster.model.spec import Count, JobSpec
from muster.server import listing
from muster.server.http import HEALTH_PATH, LOOP, answer, read_body, read_query, user_of
from muster.server.log_stream import LogQuery, stream_logs

MAX_JOBS_APPLIED = 5000
routes = web.RouteTableDef()
SearchPath = Annotated[str, Meta(max_length=32_000)]


class SubmitBody(Struct):
    job: Any
    path: SearchPath | None = None
    must_fit: bool = False


class ApplyBody(Struct):
    jobs: Annotated[tuple[Any, ...], Meta(max_length=MAX_JOBS_APPLIED)]
    path: SearchPath | None = None
    dry_run: bool = False


class ScaleBody(Struct):
    count: Count


class PageQuery(Struct):
    after: str = ""
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = MAX_PAGE


class JobsQuery(PageQuery):
    all: bool = False


class AttemptsQuery(PageQuery):
    job: str | None = None


class InstancesQuery(AttemptsQuery):
    fold: bool = False


class WhyQuery(Struct):
    index: Count | None = None


class WaitQuery(Struct):
    until: Literal["ready", "finished"] = "ready"
    timeout_ms: Annotated[int, Meta(ge=0, le=300_000)] = 30_000


@routes.get(HEALTH_PATH)
async def health(request: web.Request) -> web.Response:
    return answer({"status": "ok", "version": muster.__version__})


@routes.post("/v1/jobs")
async def submit(request: web.Request) -> web.Response:
    body = await read_body(request, SubmitBody)
    spec = _read_spec(body.job, "job")
    by = commands.Submitter(user_of(request), body.path)

    def act(cluster: Cluster) -> JobView:
        job = commands.submit(cluster, spec, by, must_fit=body.must_fit)
        return views.job_view(cluster, job.record)

    return answer(await request.app[LOOP].ask(act, [spec.name]), 201)


@routes.post("/v1/apply")
async def apply_jobs(request: web.Request) -> web.Response:
    body = await read_body(request, ApplyBody)
    specs = [_read_spec(document, "jobs", number) for number, document in enumerate(body.jobs)]
    names = [spec.name for spec in specs]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise BadValue(("jobs",), f"two jobs are named {repeated[0]!r}")
    by = commands.Submitter(user_of(request), body.path)

    def act(cluster: Cluster) -> object:
        return (apply.dry_run if body.dry_run else apply.apply)(cluster, specs, by)

    return answer(await request.app[LOOP].ask(act, names))


@routes.post("/v1/jobs/{job}/scale")
async def scale(request: web.Request) -> web.Response:
    count = (await read_body(request, ScaleBody)).count
    return await _command(request, commands.scale, count)


@routes.post("/v1/jobs/{job}/stop")
async def stop(request: web.Request) -> web.Response:
    return await _command(request, commands.stop)


@routes.post("/v1/jobs/{job}/rerun")
async def rerun(request: web.Request) -> web.Response:
    return await _command(request, commands.rerun, user_of(request))


@routes.delete("/v1/jobs/{job}")
async def delete(request: web.Request) -> web.Response:
    return await _command(request, commands.delete)


@routes.get("/v1/jobs")
async def jobs(request: web.Request) -> web.Response:
    query, loop = read_query(request, JobsQuery), request.app[LOOP]
    async with loop.committed() as cluster:
        page = await listing.jobs_page(
            loop, cluster, query.after, query.limit, superseded=query.all
        )
    return answer(page)


@routes.get("/v1/jobs/{job}")
async def job(request: web.Request) -> web.Response:
    loop = request.app[LOOP]
    async with loop.committed() as cluster:
        record = await listing.find_job(loop, cluster, request.match_info["job"])
        return answer(views.job_view(cluster, record))


@routes.get("/v1/jobs/{job}/wait")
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
                ready = live is None or (query.until == "ready" and views.is_ready(cluster, live))
                if ready or time.monotonic() >= deadline:
                    return answer(views.job_view(cluster, record))
            await watcher.wait(deadline - time.monotonic())


@routes.get("/v1/jobs/{job}/logs")
async def logs(request: web.Request) -> web.StreamResponse:
    return await stream_logs(request, request.match_info["job"], read_query(request, LogQuery))


@routes.get("/v1/jobs/{job}/why")
async def explain(request: web.Request) -> web.Response:
    index, loop = read_query(request, WhyQuery).index, request.app[LOOP]
    async with loop.committed() as cluster:
        record = await listing.find_job(loop, cluster, request.match_info["job"])
        listing.check_index(record, index)
        indexes = why.telling_indexes(cluster, record) if index is None else [index]
        ended = await loop.with_store(
            lambda store: {i: listing.ended_attempts(store, record.id, i, i + 1) for i in indexes}
        )
        return answer([why.why(cluster, record, index, ended[index]) for index in indexes])


@routes.get("/v1/nodes/{node}/history")
async def history(request: web.Request) -> web.Response:
    query, loop = read_query(request, PageQuery), request.app[LOOP]
    async with loop.committed() as cluster:
        node = request.match_info["node"]
        return answer(await listing.history_page(loop, cluster, node, query.after, query.limit))


@routes.get("/v1/instances")
async def instances(request: web.Request) -> web.Response:
    query, loop = read_query(request, InstancesQuery), request.app[LOOP]
    after, limit, fold = query.after, query.limit, query.fold
    async with loop.committed() as cluster:
        if query.job is None:
            return answer(listing.unfinished_instances_page(cluster, after, limit, fold=fold))
        record = await listing.find_job(loop, cluster, query.job)
        return answer(await listing.instances_page(loop, cluster, record, after, limit, fold=fold))


@routes.get("/v1/attempts")
async def attempts(request: web.Request) -> web.Response:
    query, loop = read_query(request, AttemptsQuery), request.app[LOOP]
    async with loop.committed() as cluster:
        only = None if query.job is None else await listing.find_job(loop, cluster, query.job)
        return answer(await listing.attempts_page(loop, cluster, only, query.after, query.limit))


@routes.get("/v1/nodes")
async def nodes(request: web.Request) -> web.Response:
    query = read_query(request, PageQuery)
    async with request.app[LOOP].committed() as cluster:
        names = sorted(name for name in cluster.nodes if name > query.after)
        items = [views.node_view(cluster, cluster.nodes[name]) for name in names[: query.limit]]
        return answer(Page(items, items[-1].name if len(names) > query.limit else None))


async def _command(request: web.Request, command: Any, *arguments: object) -> web.Response:
    reference = request.match_info["job"]

    def act(cluster: Cluster) -> JobView:
        return views.job_view(cluster, command(cluster, reference, *arguments).record)

    return answer(await request.app[LOOP].ask(act, [reference]))


def _read_spec(document: object, *path: str | int) -> JobSpec:
    try:
        spec = read_job(document)
        if spec.workdir is not None and not spec.workdir.startswith("/"):
            raise BadValue(("workdir",), "expected an absolute path")
    except BadValue as error:
        raise BadValue((*path, *error.path), error.problem) from None
    return spec
