"""The handlers for nodes and their maintenance."""

import time
from collections.abc import Callable

from aiohttp import web

from muster.control.nodes import maintenance, orphans, roll_call
from muster.control.state.cluster import Cluster
from muster.control.state.live_node import LiveNode, Session
from muster.control.views import overview
from muster.control.views.nodes import node_view
from muster.model.api import nodes as api
from muster.model.api.base import Page, PageQuery
from muster.model.api.nodes import NodeView, Roll
from muster.server.api import listing
from muster.server.http import LOOP, Encoded, RouteTable, ask, change, token_of

routes = RouteTable()
_ROLL_CALL_TIMEOUT_S = 10.0


@routes.handles(api.NODES)
async def nodes(request: web.Request, query: PageQuery) -> Page[NodeView]:
    async with request.app[LOOP].committed() as cluster:
        return listing.page_by_name(
            cluster.nodes,
            lambda name: node_view(cluster, cluster.nodes[name]),
            query.after,
            query.limit,
        )


@routes.handles(api.NODE)
async def node(request: web.Request) -> NodeView:
    async with request.app[LOOP].committed() as cluster:
        return node_view(cluster, cluster.nodes.find(request.match_info["node"]))


@routes.handles(api.HISTORY)
async def history(request: web.Request, query: PageQuery) -> Page[api.ChangeView]:
    loop = request.app[LOOP]
    async with loop.committed() as cluster:
        name = cluster.nodes.find(request.match_info["node"]).record.name
        return await listing.history_page(loop, name, query.after, query.limit)


@routes.handles(api.TOPOLOGY)
async def topology(request: web.Request) -> list[api.NumaView]:
    async with request.app[LOOP].committed() as cluster:
        return overview.topology(cluster.nodes.find(request.match_info["node"]))


@routes.handles(api.CORDON)
async def cordon(request: web.Request, body: api.CordonBody) -> Encoded[NodeView]:
    return await _maintain(request, maintenance.cordon, body.reason)


@routes.handles(api.UNCORDON)
async def uncordon(request: web.Request) -> Encoded[NodeView]:
    return await _maintain(request, maintenance.uncordon)


@routes.handles(api.DRAIN)
async def drain(request: web.Request, body: api.DrainBody) -> Encoded[NodeView]:
    within_s = None if body.deadline is None else body.deadline.seconds
    return await _maintain(request, maintenance.drain, body.reason, within_s)


@routes.handles(api.FORGET)
async def forget(request: web.Request, body: api.ForgetBody) -> Encoded[NodeView]:
    name, user = request.match_info["node"], token_of(request).user

    def act(cluster: Cluster) -> NodeView:
        last_seen = node_view(cluster, cluster.nodes.find(name))
        maintenance.forget(cluster, name, user, force=body.force)
        return last_seen

    return await change(request, act)


@routes.handles(api.ROLL_CALL)
async def call_roll(request: web.Request, body: api.RollCallBody) -> list[Roll]:
    loop = request.app[LOOP]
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
                    return [_roll(n, n in answered, r) for n, r in repairs_before.items()]
            await watcher.wait(deadline - time.monotonic())


def _roll(node: LiveNode, answered: bool, repairs_before: int) -> Roll:
    repairs = node.repairs - repairs_before
    return Roll(node.record.name, answered, len(node.attempts), len(node.orphans), repairs)


async def _maintain(
    request: web.Request, command: Callable[..., LiveNode], *arguments: object
) -> Encoded[NodeView]:
    name, user = request.match_info["node"], token_of(request).user

    def act(cluster: Cluster) -> NodeView:
        return node_view(cluster, command(cluster, name, user, *arguments))

    return await change(request, act)
