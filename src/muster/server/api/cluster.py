"""The routes for looking at a whole cluster: its overview, queue and metrics."""

from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from muster.control.views import overview
from muster.model.api.base import MAX_PAGE
from muster.server.http import LOOP, READERS, allow, answer, caller_of, read_query

routes = web.RouteTableDef()


class QueueQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 100


@routes.get("/v1/overview")
@allow(*READERS)
async def whole_cluster(request: web.Request) -> web.Response:
    async with request.app[LOOP].committed() as cluster:
        return answer(overview.overview(cluster))


@routes.get("/v1/queue")
@allow(*READERS)
async def queue(request: web.Request) -> web.Response:
    limit = read_query(request, QueueQuery).limit
    async with request.app[LOOP].committed() as cluster:
        return answer(overview.queue(cluster, caller_of(request), limit))


@routes.get("/v1/nodes/{node}/topology")
@allow(*READERS)
async def topology(request: web.Request) -> web.Response:
    async with request.app[LOOP].committed() as cluster:
        return answer(overview.topology(cluster.nodes.find(request.match_info["node"])))


@routes.get("/metrics")
@allow(*READERS)
async def metrics(request: web.Request) -> web.Response:
    from muster.server.metrics import render

    async with request.app[LOOP].committed() as cluster:
        text = render(cluster, request.app[LOOP].tallies)
    return web.Response(
        body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    )
