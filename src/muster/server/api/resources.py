"""The handlers for volumes, reservations and operations. A change answers with its operation."""

import secrets
import time
from collections.abc import Callable

from aiohttp import web

from muster.control.resources import operations, plans
from muster.control.state.cluster import Cluster
from muster.control.views.resources import operation_view, volume_view
from muster.documents.convert import BadValue
from muster.documents.job import check_custom
from muster.model.api import resources as api
from muster.model.api.base import Page, PageQuery
from muster.model.api.resources import OperationView
from muster.model.codec import encode
from muster.model.node import CPU, GPU, MEMORY
from muster.model.records import Operation
from muster.model.tokens import hash_of
from muster.server.api import listing
from muster.server.http import LOOP, Encoded, RouteTable, caller_of, change

routes = RouteTable()


@routes.handles(api.VOLUMES)
async def volumes(request: web.Request, query: PageQuery) -> Page[api.VolumeView]:
    async with request.app[LOOP].committed() as cluster:
        return listing.page_by_name(
            cluster.resources.volumes,
            lambda name: volume_view(cluster, cluster.resources.volumes[name]),
            query.after,
            query.limit,
        )


@routes.handles(api.CREATE_VOLUME)
async def create(request: web.Request, body: api.CreateBody) -> Encoded[OperationView]:
    return await _begin(request, body, plans.create_volume, body.name, int(body.size), body.node)


@routes.handles(api.GROW_VOLUME)
async def grow(request: web.Request, body: api.GrowBody) -> Encoded[OperationView]:
    name = request.match_info["volume"]
    return await _begin(request, body, plans.grow_volume, name, int(body.size))


@routes.handles(api.DELETE_VOLUME)
async def delete(request: web.Request, body: api.DeleteBody) -> Encoded[OperationView]:
    name = request.match_info["volume"]
    return await _begin(request, body, plans.delete_volume, name, body.force)


@routes.handles(api.RESERVE)
async def reserve(request: web.Request, body: api.ReserveBody) -> Encoded[OperationView]:
    check_custom(body.custom, ("custom",))
    asked = {CPU: body.cpu, MEMORY: body.memory, GPU: body.gpu * 1000} | body.custom
    amounts = {name: int(amount) for name, amount in asked.items() if amount}
    if not amounts:
        raise BadValue((), "expected something to reserve: cpu, memory, gpu or custom")
    return await _begin(
        request, body, plans.reserve, request.match_info["node"], body.user, amounts
    )


@routes.handles(api.UNRESERVE)
async def unreserve(request: web.Request, body: api.UnreserveBody) -> Encoded[OperationView]:
    return await _begin(request, body, plans.reserve, request.match_info["node"], body.user, {})


@routes.handles(api.OPERATE)
async def operate(request: web.Request, body: api.OperateBody) -> Encoded[OperationView]:
    arguments = (body.node, body.provider, body.kind, body.parameters, body.holds)
    return await _begin(request, body, plans.operate, *arguments)


@routes.handles(api.OPERATIONS)
async def list_operations(request: web.Request, query: PageQuery) -> Page[OperationView]:
    """Lists operations, oldest first."""
    async with request.app[LOOP].committed() as cluster:
        every = [
            *cluster.resources.ended_operations.values(),
            *cluster.resources.operations.values(),
        ]
        by_cursor = {f"{found.created_at:017.6f}-{found.id}": found for found in every}
        return listing.page_by_name(
            by_cursor, lambda key: operation_view(cluster, by_cursor[key]), query.after, query.limit
        )


@routes.handles(api.OPERATION)
async def operation(request: web.Request, query: api.OperationQuery) -> OperationView:
    operation_id, loop = request.match_info["operation"], request.app[LOOP]
    deadline = time.monotonic() + query.timeout_ms / 1000
    with loop.watch(operations.topic_of(operation_id)) as watcher:
        while True:
            async with loop.committed() as cluster:
                found = operations.find(cluster, operation_id)
                if found.state != "pending" or time.monotonic() >= deadline:
                    return operation_view(cluster, found)
            await watcher.wait(deadline - time.monotonic())


@routes.handles(api.ABANDON)
async def abandon(request: web.Request) -> Encoded[OperationView]:
    operation_id, user = request.match_info["operation"], caller_of(request).user

    def act(cluster: Cluster) -> OperationView:
        return operation_view(cluster, operations.abandon(cluster, operation_id, user))

    return await change(request, act)


async def _begin(
    request: web.Request,
    body: api.OperationBody,
    plan: Callable[..., Operation],
    *arguments: object,
) -> Encoded[OperationView]:
    by, operation_id = caller_of(request), body.id or secrets.token_hex(8)
    asked = hash_of(encode([plan.__name__, by.user, arguments]).decode())[:16]

    def act(cluster: Cluster) -> OperationView:
        begun = operations.once(cluster, operation_id, asked, lambda: plan(cluster, by, *arguments))
        return operation_view(cluster, begun)

    return await change(request, act)
