"""The routes for volumes, reservations and operations. Each change answers with its operation."""

import secrets
import time
from collections.abc import Callable
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from muster.control.resources import operations, plans
from muster.control.state.cluster import Cluster
from muster.control.views.resources import operation_view, volume_view
from muster.documents.convert import BadValue
from muster.documents.job import check_custom
from muster.model.codec import encode
from muster.model.node import CPU, GPU, MEMORY
from muster.model.quantities import Cpu, Size
from muster.model.records import Operation
from muster.model.spec import MAX_CARDS, Custom, Name
from muster.model.tokens import hash_of
from muster.server.api import listing
from muster.server.api.access import UserName
from muster.server.http import (
    LOOP,
    READERS,
    USERS,
    PageQuery,
    WaitMs,
    allow,
    answer,
    caller_of,
    change,
    read_body,
    read_query,
)

routes = web.RouteTableDef()


class Request(Struct, kw_only=True):
    id: Name | None = None  # Given, it makes a repeat harmless.


class GrowBody(Request, kw_only=True):
    size: Size


class CreateBody(GrowBody, kw_only=True):
    name: Name
    node: str | None = None


class DeleteBody(Request, kw_only=True):
    force: bool = False


class UnreserveBody(Request, kw_only=True):
    user: UserName


class ReserveBody(UnreserveBody, kw_only=True):
    cpu: Cpu | None = None
    memory: Size | None = None
    gpu: Annotated[int, Meta(ge=0, le=MAX_CARDS)] = 0
    custom: Custom = {}


class OperateBody(Request, kw_only=True):
    node: str
    provider: Name
    kind: Name
    parameters: Annotated[
        dict[Name, Annotated[str, Meta(max_length=500)]], Meta(max_length=16)
    ] = {}
    holds: Custom = {}


class OperationQuery(Struct):
    timeout_ms: WaitMs = 0


@routes.get("/v1/volumes")
@allow(*READERS)
async def volumes(request: web.Request) -> web.Response:
    query = read_query(request, PageQuery)
    async with request.app[LOOP].committed() as cluster:
        page = listing.page_by_name(
            cluster.resources.volumes,
            lambda name: volume_view(cluster, cluster.resources.volumes[name]),
            query.after,
            query.limit,
        )
    return answer(page)


@routes.post("/v1/volumes")
@allow(*USERS)
async def create(request: web.Request) -> web.Response:
    body = await read_body(request, CreateBody)
    return await _begin(request, body, plans.create_volume, body.name, int(body.size), body.node)


@routes.post("/v1/volumes/{volume}/grow")
@allow(*USERS)
async def grow(request: web.Request) -> web.Response:
    body, name = await read_body(request, GrowBody), request.match_info["volume"]
    return await _begin(request, body, plans.grow_volume, name, int(body.size))


@routes.delete("/v1/volumes/{volume}")
@allow(*USERS)
async def delete(request: web.Request) -> web.Response:
    body, name = await read_body(request, DeleteBody), request.match_info["volume"]
    return await _begin(request, body, plans.delete_volume, name, body.force)


@routes.post("/v1/nodes/{node}/reserve")
async def reserve(request: web.Request) -> web.Response:
    body = await read_body(request, ReserveBody)
    check_custom(body.custom, ("custom",))
    asked = {CPU: body.cpu, MEMORY: body.memory, GPU: body.gpu * 1000} | body.custom
    amounts = {name: int(amount) for name, amount in asked.items() if amount}
    if not amounts:
        raise BadValue((), "expected something to reserve: cpu, memory, gpu or custom")
    return await _begin(
        request, body, plans.reserve, request.match_info["node"], body.user, amounts
    )


@routes.post("/v1/nodes/{node}/unreserve")
async def unreserve(request: web.Request) -> web.Response:
    body = await read_body(request, UnreserveBody)
    return await _begin(request, body, plans.reserve, request.match_info["node"], body.user, {})


@routes.post("/v1/operations")
async def operate(request: web.Request) -> web.Response:
    body = await read_body(request, OperateBody)
    what = (body.node, body.provider, body.kind, body.parameters, body.holds)
    return await _begin(request, body, plans.operate, *what)


@routes.get("/v1/operations")
@allow(*READERS)
async def list_operations(request: web.Request) -> web.Response:
    """Oldest first."""
    query = read_query(request, PageQuery)
    async with request.app[LOOP].committed() as cluster:
        every = [
            *cluster.resources.ended_operations.values(),
            *cluster.resources.operations.values(),
        ]
        by_cursor = {f"{one.created_at:017.6f}-{one.id}": one for one in every}
        page = listing.page_by_name(
            by_cursor, lambda key: operation_view(cluster, by_cursor[key]), query.after, query.limit
        )
    return answer(page)


@routes.get("/v1/operations/{operation}")
@allow(*READERS)
async def operation(request: web.Request) -> web.Response:
    operation_id, loop = request.match_info["operation"], request.app[LOOP]
    deadline = time.monotonic() + read_query(request, OperationQuery).timeout_ms / 1000
    with loop.watch(operations.topic_of(operation_id)) as watcher:
        while True:
            async with loop.committed() as cluster:
                found = operations.find(cluster, operation_id)
                if found.state != "pending" or time.monotonic() >= deadline:
                    return answer(operation_view(cluster, found))
            await watcher.wait(deadline - time.monotonic())


@routes.delete("/v1/operations/{operation}")
async def abandon(request: web.Request) -> web.Response:
    operation_id, user = request.match_info["operation"], caller_of(request).user

    def act(cluster: Cluster) -> object:
        return operation_view(cluster, operations.abandon(cluster, operation_id, user))

    return await change(request, act)


async def _begin(
    request: web.Request, body: Request, plan: Callable[..., Operation], *arguments: object
) -> web.Response:
    by, operation_id = caller_of(request), body.id or secrets.token_hex(8)
    asked = hash_of(encode([plan.__name__, by.user, arguments]).decode())[:16]

    def act(cluster: Cluster) -> object:
        begun = operations.once(cluster, operation_id, asked, lambda: plan(cluster, by, *arguments))
        return operation_view(cluster, begun)

    return await change(request, act, status=202)
