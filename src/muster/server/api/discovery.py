"""The handlers that list endpoints for Prometheus and Traefik."""

import re
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

from aiohttp import web

from muster.control.state.live_job import LiveJob
from muster.control.views.endpoints import endpoints_of
from muster.model.api import discovery as api
from muster.model.api.jobs import EndpointView, Filters
from muster.model.codec import encode
from muster.model.states import JobState
from muster.server.api.filters import Filter
from muster.server.http import LOOP, Encoded, RouteTable, caller_of

routes = RouteTable()
_ENDPOINTS_A_SLICE = 1000


class _Port(NamedTuple):
    job: LiveJob
    name: str
    endpoints: list[EndpointView]


@routes.handles(api.PROMETHEUS)
async def prometheus(
    request: web.Request, query: api.DiscoveryQuery
) -> Encoded[list[api.TargetGroup]]:
    """Lists running tasks too, since a training run has metrics as much as a service does."""
    parts = []
    async for job, port, endpoints in _ports(request, query, lambda job: bool(job.attempts)):
        own = {f"label_{re.sub(r'[^A-Za-z0-9]', '_', k)}": v for k, v in job.spec.labels.items()}
        own |= {"owner": job.record.owner, "job": job.record.name, "port": port}
        for one in endpoints:
            labels = own | {"index": str(one.index), "node": one.node}
            meta = {f"__meta_muster_{key}": value for key, value in labels.items()}
            parts.append(encode(api.TargetGroup([one.addresses[port]], meta)))
    return Encoded(b"[%b]" % b",".join(parts))


@routes.handles(api.TRAEFIK)
async def traefik(request: web.Request, query: api.DiscoveryQuery) -> dict[str, Any]:
    """Gives only services. Routers stay the admin's, so that no user can claim a host name."""
    services = {}
    async for job, port, endpoints in _ports(request, query, lambda job: job.runs_until_stopped):
        name = f"{job.record.full_name}:{port}".replace("@", "%40")  # `@` names a provider.
        servers = [{"url": f"http://{one.addresses[port]}"} for one in endpoints]
        # Traefik refuses an empty mapping, and with it the whole answer.
        services[name] = {"loadBalancer": {"servers": servers, "passHostHeader": True}}
    return {"http": {"services": services}} if services else {}


async def _ports(
    request: web.Request, query: api.DiscoveryQuery, is_listed: Callable[[LiveJob], bool]
) -> AsyncIterator[_Port]:
    """Yields each port of each job that the query asks for, reading them in slices."""
    loop, filters = request.app[LOOP], Filters(user=query.user, name=query.name, label=query.label)
    wanted = Filter(filters, caller_of(request), JobState)
    async with loop.committed() as cluster:
        left = [job_id for job_id, job in cluster.jobs.items() if is_listed(job)][::-1]
    while left:
        found, cost = [], 0
        async with loop.committed() as cluster:
            while left and cost < _ENDPOINTS_A_SLICE:
                job, cost = cluster.jobs.get(left.pop()), cost + 1
                if not (job and job.spec.ports and wanted.takes_job(job.record, job.spec.labels)):
                    continue
                items = endpoints_of(cluster, job.record).items
                cost += len(items)
                found += [
                    _Port(job, name, [one for one in items if name in one.addresses])
                    for name in job.spec.ports
                    if query.port in (None, name)
                ]
        for port in found:
            yield port
