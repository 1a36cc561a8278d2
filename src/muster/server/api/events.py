"""The handler for the log of events."""

import time

from aiohttp import web

from muster.control.state import events
from muster.control.users.access import Caller
from muster.control.views.events import event_view
from muster.model.api.events import EVENTS, Events, EventsQuery, EventView
from muster.model.records import Event, Table, number_key
from muster.server.api import listing
from muster.server.http import LOOP, RouteTable, caller_of
from muster.store.base import Store

routes = RouteTable()
_EVENTS_A_READ = 5000


@routes.handles(EVENTS)
async def list_events(request: web.Request, query: EventsQuery) -> Events:
    """Lists the latest events, or those past `after`, waiting up to `timeout_ms` for one."""
    loop = request.app[LOOP]
    deadline = time.monotonic() + query.timeout_ms / 1000
    after, items = query.after, list[EventView]()

    if query.job and ("/" in query.job or query.job.isdigit()):  # Otherwise any job of that name.
        async with loop.committed() as cluster:
            query.job = (await listing.find_job(request, cluster, query.job)).id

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
                return Events(items[max(len(items) - query.limit, 0) :], last)
            for low in range(max(after, first), last, _EVENTS_A_READ):
                items += await read(low, min(low + _EVENTS_A_READ, last))
                if len(items) > query.limit:
                    return Events(items[: query.limit], items[query.limit].number - 1)
            if items or time.monotonic() >= deadline:
                return Events(items, last)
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
