"""The routes for nodes, their maintenance, and events."""

import time
from collections.abc import Callable
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct

from muster.control.nodes import maintenance, orphans, roll_call
from muster.control.state import events
from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode, Session
from muster.control.users.access import Caller
from muster.control.views.events import event_view
from muster.control.views.nodes import node_view
from muster.model.api.base import MAX_PAGE
from muster.model.api.events import Events, EventView
from muster.model.api.nodes import NodeView, Roll
from muster.model.quantities import Duration
from muster.model.records import Event, Table, number_key
from muster.server.api import listing
from muster.server.http import (
    LOOP,
    READERS,
    PageQuery,
    WaitMs,
    allow,
    answer,
    ask,
    caller_of,
    change,
    read_body,
    read_query,
    token_of,
)
from muster.store.base import Store

routes = web.RouteTableDef()
_ROLL_CALL_TIMEOUT_S = 10.0
_EVENTS_A_READ = 5000


class CordonBody(Struct):
    reason: Annotated[str, Meta(max_length=500)] = ""


class DrainBody(CordonBody):
    deadline: Duration | None = None


class ForgetBody(Struct):
    force: bool = False


class RollCallBody(Struct):
    nodes: tuple[str, ...] = ()
    stop_orphans: bool = False


class EventsQuery(Struct):
    after: Annotated[int, Meta(ge=0, le=10**14)] | None = None
    limit: Annotated[int, Meta(ge=0, le=MAX_PAGE)] = MAX_PAGE
    job: str | None = None
    node: str | None = None
    timeout_ms: WaitMs = 0


@routes.get("/v1/nodes")
@allow(*READERS)
async def nodes(request: web.Request) -> web.Response:
    query = read_query(request, PageQuery)
    async with request.app[LOOP].committed() as cluster:
        page = listing.page_by_name(
            cluster.nodes,
            lambda name: node_view(cluster, cluster.nodes[name]),
            query.after,
            query.limit,
        )
    return answer(page)


@routes.get("/v1/nodes/{node}")
@allow(*READERS)
async def node(request: web.Request) -> web.Response:
    async with request.app[LOOP].committed() as cluster:
        return answer(node_view(cluster, cluster.nodes.find(request.match_info["node"])))


@routes.get("/v1/nodes/{node}/history")
@allow(*READERS)
async def history(request: web.Request) -> web.Response:
    query, loop = read_query(request, PageQuery), request.app[LOOP]
    async with loop.committed() as cluster:
        name = cluster.nodes.find(request.match_info["node"]).record.name
        return answer(await listing.history_page(loop, name, query.after, query.limit))


@routes.post("/v1/nodes/{node}/cordon")
async def cordon(request: web.Request) -> web.Response:
    return await _maintain(
        request, maintenance.cordon, (await read_body(request, CordonBody)).reason
    )


@routes.post("/v1/nodes/{node}/uncordon")
async def uncordon(request: web.Request) -> web.Response:
    return await _maintain(request, maintenance.uncordon)


@routes.post("/v1/nodes/{node}/drain")
async def drain(request: web.Request) -> web.Response:
    body = await read_body(request, DrainBody)
    within_s = None if body.deadline is None else body.deadline.seconds
    return await _maintain(request, maintenance.drain, body.reason, within_s)


@routes.delete("/v1/nodes/{node}")
async def forget(request: web.Request) -> web.Response:
    force = (await read_body(request, ForgetBody)).force
    name, user = request.match_info["node"], token_of(request).user

    def act(cluster: Cluster) -> NodeView:
        last_seen = node_view(cluster, cluster.nodes.find(name))
        maintenance.forget(cluster, name, user, force=force)
        return last_seen

    return await change(request, act)


@routes.post("/v1/roll-call")
async def call_roll(request: web.Request) -> web.Response:
    body, loop = await read_body(request, RollCallBody), request.app[LOOP]
    deadline = time.monotonic() + _ROLL_CALL_TIMEOUT_S
    awaited: list[tuple[LiveNode, Session, int]] = []

    def call(cluster: Cluster) -> dict[LiveNode, int]:
        awaited.clear()  # After a bug in another input, this is run again.
        called = [cluster.nodes.find(name) for name in body.nodes or sorted(cluster.nodes)]
        for node in dict.fromkeys(called):
            if node.session:
                if body.stop_orphans:
                    orphans.stop_all(cluster, node)
                awaited.append((node, node.session, roll_call.call(cluster, node.session)))
        return {node: node.repairs for node in called}

    repairs_before, answered = await ask(request, call), set()
    with loop.watch(*(node.topic for node, _, _ in awaited)) as watcher:
        while True:
            async with loop.committed():
                answered |= {node for node, session, due in awaited if session.agreed_at >= due}
                awaited = [a for a in awaited if a[0] not in answered and a[0].session is a[1]]
                if not awaited or time.monotonic() >= deadline:
                    return answer([_roll(n, n in answered, r) for n, r in repairs_before.items()])
            await watcher.wait(deadline - time.monotonic())


@routes.get("/v1/events")
@allow(*READERS)
async def list_events(request: web.Request) -> web.Response:
    """With no `after`, the latest. Otherwise it waits up to `timeout_ms` for the next."""
    query, loop = read_query(request, EventsQuery), request.app[LOOP]
    deadline = time.monotonic() + query.timeout_ms / 1000
    after, items = query.after, list[EventView]()

    async def read(low: int, high: int) -> list[EventView]:
        return await loop.with_store(
            lambda store: _events_between(store, low, high, query, caller_of(request))
        )

    with loop.watch(events.TOPIC) as watcher:
        while True:
            async with loop.committed() as cluster:
                last = cluster.events.last.value
            first = max(last - events.KEPT_EVENTS, 0)
            if after is None:
                for high in range(last, first, -_EVENTS_A_READ):
                    if len(items) < query.limit:
                        items[:0] = await read(max(high - _EVENTS_A_READ, 0), high)
                return answer(Events(items[max(len(items) - query.limit, 0) :], last))
            for low in range(max(after, first), last, _EVENTS_A_READ):
                items += await read(low, min(low + _EVENTS_A_READ, last))
                if len(items) > query.limit:
                    return answer(Events(items[: query.limit], items[query.limit].number - 1))
            if items or time.monotonic() >= deadline:
                return answer(Events(items, last))
            after = last
            await watcher.wait(deadline - time.monotonic())


def _events_between(
    store: Store, low: int, high: int, query: EventsQuery, reader: Caller
) -> list[EventView]:
    return [
        event_view(int(key), event, reader)
        for key, event in store.scan(Table.EVENTS, Event, number_key(low + 1), number_key(high + 1))
        if query.job in (None, event.job, event.job_id) and query.node in (None, event.node)
    ]


def _roll(node: LiveNode, answered: bool, repairs_before: int) -> Roll:
    counts = len(node.attempts), len(node.orphans), node.repairs - repairs_before
    return Roll(node.record.name, answered, *counts)


async def _maintain(
    request: web.Request, command: Callable[..., LiveNode], *arguments: object
) -> web.Response:
    name, user = request.match_info["node"], token_of(request).user

    def act(cluster: Cluster) -> NodeView:
        return node_view(cluster, command(cluster, name, user, *arguments))

    return await change(request, act)
