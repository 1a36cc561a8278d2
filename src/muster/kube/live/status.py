"""The port: health and metrics for anyone, and `why` and `history` for this home's token."""

import hmac
from collections.abc import Awaitable, Callable

from aiohttp import web
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    ProcessCollector,
    generate_latest,
)

import muster
from muster.errors import MusterError, NotFound, Refused
from muster.home import is_loopback
from muster.kube.core import explaining
from muster.kube.core.view import ClusterView
from muster.kube.live.metrics import Metrics
from muster.kube.live.scheduler import Scheduler
from muster.model.api.base import ErrorBody, Page
from muster.model.codec import encode

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_OPEN = ("/healthz", "/readyz", "/metrics", "/v1/health")


def application(
    current: Callable[[], Scheduler | None], leader: Callable[[], str], token: str
) -> web.Application:
    registry = CollectorRegistry()
    registry.register(Metrics(current))
    ProcessCollector(registry=registry)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        is_local = is_loopback((request.remote or "").removeprefix("::ffff:"))
        if request.path not in _OPEN and not (
            is_local and hmac.compare_digest(given, f"Bearer {token}".encode())
        ):
            return _answer(
                ErrorBody("unauthorized", "this needs the home's token, over loopback"), 401
            )
        try:
            return await handler(request)
        except MusterError as error:
            return _answer(
                ErrorBody(error.reason, error.message), 404 if isinstance(error, NotFound) else 409
            )
        except web.HTTPClientError as error:
            message = "this is `muster kube`, which answers only `why` and `history`; use kubectl"
            return _answer(ErrorBody("no_such_route", message), error.status)

    def view() -> ClusterView:
        if scheduler := current():
            return scheduler.view
        raise Refused("not_leading", f"this scheduler does not lead; {leader() or 'nobody'} does")

    async def health(request: web.Request) -> web.Response:
        return _answer({"status": "ok", "version": muster.__version__})

    async def ready(request: web.Request) -> web.Response:
        """A standby is ready, or a rollout would never replace the leader."""
        scheduler = current()
        is_ready = scheduler.is_healthy if scheduler else bool(leader())
        return _answer(
            {"ready": is_ready, "leading": scheduler is not None}, 200 if is_ready else 503
        )

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(
            body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    async def why(request: web.Request) -> web.Response:
        return _answer([explaining.why(view(), request.match_info["pod"])])

    async def history(request: web.Request) -> web.Response:
        return _answer(Page(explaining.history(view(), request.match_info["node"]), None))

    app = web.Application(middlewares=[guard])
    for path, handler in zip(_OPEN, (health, ready, metrics, health), strict=True):
        app.router.add_get(path, handler)
    app.router.add_get("/v1/jobs/{pod}/why", why)
    app.router.add_get("/v1/nodes/{node}/history", history)
    return app


def _answer(body: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(body), status=status, content_type="application/json")
