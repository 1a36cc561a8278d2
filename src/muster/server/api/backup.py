"""The route for a backup. It reads the store on a connection of its own, and holds up nothing."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import structlog
from aiohttp import web

from muster.errors import MusterError
from muster.server.http import LOOP, token_of
from muster.store import backup

log = structlog.get_logger()
routes = web.RouteTableDef()
_READER_PATIENCE_S = 60.0  # While a snapshot is open, the store cannot reuse its space.


@routes.get("/v1/backup", allow_head=False)
async def take_backup(request: web.Request) -> web.StreamResponse:
    chunks = await request.app[LOOP].with_store(backup.chunks_of)
    response = web.StreamResponse(headers={"Content-Type": "application/gzip"})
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
