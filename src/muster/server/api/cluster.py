"""The handlers for the cluster as a whole: its health, overview, queue, metrics and backups."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import structlog
from aiohttp import web

from muster.control.views import overview
from muster.control.views import queue as queue_views
from muster.errors import MusterError
from muster.model.api import cluster as api
from muster.server.http import LOOP, THIS_SERVER, RouteTable, caller_of, health_of, token_of
from muster.server.metrics import render
from muster.store import backup

log = structlog.get_logger()
routes = RouteTable()
_READER_PATIENCE_S = 60.0  # While a snapshot is open, the store cannot reuse its space.


@routes.handles(api.HEALTH)
async def health(request: web.Request) -> web.Response:
    return health_of(request.app[THIS_SERVER], request.app[LOOP].leader)


@routes.handles(api.OVERVIEW)
async def whole_cluster(request: web.Request) -> api.Overview:
    async with request.app[LOOP].committed() as cluster:
        return overview.overview(cluster)


@routes.handles(api.QUEUE)
async def queue(request: web.Request, query: api.QueueQuery) -> list[api.Queued]:
    async with request.app[LOOP].committed() as cluster:
        return queue_views.head(cluster, caller_of(request), query.limit)


@routes.handles(api.METRICS)
async def metrics(request: web.Request) -> web.Response:
    async with request.app[LOOP].committed() as cluster:
        text = render(cluster, request.app[LOOP].tallies)
    return web.Response(
        body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
    )


@routes.handles(api.BACKUP, allow_head=False)
async def take_backup(request: web.Request) -> web.StreamResponse:
    """Streams a backup from a store connection of its own, so that it holds up nothing."""
    chunks = await request.app[LOOP].with_store(backup.chunks_of)
    response = web.StreamResponse(headers={"Content-Type": api.BACKUP.media_type})
    thread = ThreadPoolExecutor(1, "backup")
    try:
        await response.prepare(request)
        while (chunk := await asyncio.wrap_future(thread.submit(next, chunks, None))) is not None:
            await asyncio.wait_for(response.write(chunk), _READER_PATIENCE_S)
        log.info("backup taken", user=token_of(request).user)
    except (MusterError, OSError) as error:
        log.warning("a backup was cut short", why=str(error))
        if request.transport:
            request.transport.abort()  # So that the reader cannot take it for whole.
    finally:
        thread.submit(chunks.close)
        thread.shutdown(wait=False)
    return response
