"""The handlers by which a user's files reach the server, and from there a node."""

import contextlib
from functools import partial

from aiohttp import web

from muster.control.users import uploads
from muster.documents.convert import convert
from muster.errors import BadInput, MusterError, NotFound
from muster.model.api import agents
from muster.model.api import uploads as api
from muster.model.api.uploads import UploadView
from muster.model.records import Table, Upload, piece_key
from muster.model.uploads import PIECE_BYTES, Digest, key_of
from muster.server.http import LOOP, RouteTable, ask, token_of
from muster.store.base import Store

routes = RouteTable()


@routes.handles(api.OFFER)
async def offer(request: web.Request, body: api.OfferBody) -> UploadView:
    user, key, size_bytes = token_of(request).user, _key_in(request), body.size_bytes
    return await ask(request, lambda c: _view(uploads.offer(c, user, key, size_bytes)))


@routes.handles(api.ADD_PIECE)
async def add_piece(request: web.Request, data: bytes) -> UploadView:
    key, number = _key_in(request), convert(request.match_info["piece"], int, ("piece",))
    if len(data) > PIECE_BYTES:
        raise BadInput(f"a piece can be at most {PIECE_BYTES:,} bytes")
    add = partial(uploads.add_piece, key=key, number=number, data=data)
    return await ask(request, lambda cluster: _view(add(cluster)))


@routes.handles(agents.UPLOAD, allow_head=False)
async def fetch(request: web.Request) -> web.StreamResponse:
    """Streams an upload to an agent, if an attempt on its node needs it."""
    key, loop = request.match_info["key"], request.app[LOOP]
    async with loop.committed() as cluster:
        node = cluster.nodes.get(token_of(request).name)
        attempts = node.attempts.values() if node and not token_of(request).forgotten else ()
        if not any(cluster.jobs[a.job_id].versions[a.version].upload == key for a in attempts):
            raise NotFound("nothing on this node needs that upload")
        pieces = cluster.users.uploads[key].pieces

    def read(number: int, store: Store) -> bytes:
        return store.require(Table.UPLOAD_PIECES, piece_key(key, number), bytes)

    response = web.StreamResponse()
    with contextlib.suppress(MusterError, ConnectionError):
        await response.prepare(request)
        for number in range(pieces):
            await response.write(await loop.with_store(partial(read, number)))
        return response
    if request.transport:
        request.transport.abort()  # So that the node cannot take it for whole.
    return response


def _key_in(request: web.Request) -> str:
    digest: str = convert(request.match_info["digest"], Digest, ("digest",))
    return key_of(token_of(request).user, digest)


def _view(upload: Upload) -> UploadView:
    return UploadView(upload.size_bytes, PIECE_BYTES, upload.pieces)
