"""Serves the routes that `model.api` declares.

A request passes `guard`, which checks its token against the route's roles and turns any error into
JSON. `RouteTable` then reads its query or body as the declared type, calls the handler, and encodes
what that returns. A handler reads the cluster inside `CommitLoop.committed`, and changes it only
through `change` or `ask`, which return once the change is stored.
"""

import contextlib
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from types import NoneType
from typing import Any, Generic, NamedTuple, TypeVar, overload

import structlog
from aiohttp import web

import muster
from muster.control import inputs
from muster.control.state.cluster import Cluster
from muster.control.users import idempotency
from muster.control.users.access import Caller
from muster.daemon.running import is_lost_connection
from muster.documents.convert import convert
from muster.errors import BadInput, Forbidden, MusterError, NotFound, Refused, Unavailable
from muster.home import is_loopback
from muster.model.api.base import (
    ADMINS,
    ANYONE,
    JSON,
    KEY_HEADER,
    MAX_BODY_BYTES,
    Answer,
    ErrorBody,
    Input,
    Route,
)
from muster.model.api.cluster import Health
from muster.model.api.dashboard import SIGN_IN
from muster.model.codec import encode
from muster.model.records import Role, Token
from muster.model.tokens import hash_of
from muster.model.wording import join_address
from muster.server import pacing
from muster.server.commit_loop import CommitLoop
from muster.server.net.connections import CONNECTIONS, file_limit

log = structlog.get_logger()
T = TypeVar("T")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class ThisServer(NamedTuple):
    """How others reach and recognise this server."""

    host: str
    port: int
    authority: str

    @property
    def address(self) -> str:
        return join_address(self.host, self.port)


@dataclass
class Encoded(Generic[T]):
    """An answer that is JSON already, as it is stored for a repeated request."""

    json: bytes


Reply = Awaitable[Answer | Encoded[Answer] | web.StreamResponse]
Plain = Callable[[web.Request], Reply[Answer]]
WithInput = Callable[[web.Request, Input], Reply[Answer]]
LOOP = web.AppKey("loop", CommitLoop)
THIS_SERVER = web.AppKey("this_server", ThisServer)
OPEN_REQUESTS = web.AppKey("open_requests", Counter[tuple[str, object]])  # By user and route.
MOST_OPEN_REQUESTS = 1000
MOST_LARGE_REQUESTS = 32  # Each is held in memory whole.
_LARGE_BODY_BYTES = 64 * 1024
_STATUSES = {BadInput: 400, Forbidden: 403, NotFound: 404, Refused: 409}
DECLARATIONS: dict[Handler, Route[Any, Any]] = {}  # Of each handler that aiohttp is given.


class RouteTable(list[web.RouteDef]):
    """The handlers of one module, as aiohttp takes them."""

    @overload
    def handles(
        self, route: Route[None, Answer], **options: Any
    ) -> Callable[[Plain[Answer]], Plain[Answer]]: ...
    @overload
    def handles(
        self, route: Route[Input, Answer], **options: Any
    ) -> Callable[[WithInput[Input, Answer]], object]: ...
    def handles(self, route: Route[Any, Any], **options: Any) -> Callable[[Any], Any]:
        """Decorates the handler of `route`. It is given the request, and the input if there is one.

        It returns the declared answer, or for a stream a response of its own.
        """

        def register(handler: Callable[..., Reply[Any]]) -> object:
            async def serve(request: web.Request) -> web.StreamResponse:
                given = () if route.takes is NoneType else (await _read_input(request, route),)
                reply = await handler(request, *given)
                return (
                    reply if isinstance(reply, web.StreamResponse) else answer(reply, route.status)
                )

            DECLARATIONS[serve] = route
            self.append(web.route(route.method, route.path, serve, **options))
            return handler

        return register


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuses a request that may not be made, and answers every error as JSON."""
    try:
        if not (request.secure or is_loopback(peer_of(request))):
            raise MusterError("needs_tls", "this server accepts only https from other machines")
        _check_role(request)
        if request.query and request.method != "GET":  # Such as a dry run that would not be one.
            raise BadInput(f"a {request.method} takes no query; its settings go in the body")
        with _counted(request), request.app[CONNECTIONS].in_use(request.protocol):
            if not (pacing.USER.get() and _is_large(request) and request.method == "POST"):
                return await handler(request)
            await request.read()
            async with pacing.one_large_request():
                return await handler(request)
    except MusterError as error:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503)
        status = {"unauthorized": 401, "needs_tls": 403}.get(error.reason, status)
        response = answer(ErrorBody(error.reason, error.message), status)
        if status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        return response
    except web.HTTPRequestEntityTooLarge:
        message = f"a request can be at most {MAX_BODY_BYTES // 2**20} MiB"
        return answer(ErrorBody("too_large", message), 413)
    except web.HTTPClientError as error:
        message = f"{request.method} {request.path[:200]}: {error.reason}"
        return answer(ErrorBody("no_such_route", message), error.status)
    except Exception as error:
        has_left = request.transport is None or request.transport.is_closing()
        if not (is_lost_connection(error) or (has_left and isinstance(error, ConnectionError))):
            log.exception("a request failed", method=request.method, path=request.path)
        return answer(ErrorBody("internal_error", "the server failed; see its log"), 500)


def identify(request: web.Request) -> Token | None:
    token = request.app[LOOP].identify(secret_of(request))
    return None if token and token.is_ticket and request.path != SIGN_IN.path else token


def secret_of(request: web.Request) -> str:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret if scheme.lower() == "bearer" else ""


def token_of(request: web.Request) -> Token:
    if token := identify(request):
        return token
    raise MusterError("unauthorized", "a valid token is needed, as 'Authorization: Bearer TOKEN'")


def caller_of(request: web.Request) -> Caller:
    token = token_of(request)
    return Caller(token.user, admin=token.role is Role.ADMIN)


def peer_of(request: web.Request) -> str:
    return (request.remote or "").removeprefix("::ffff:")


def answer(body: object, status: int = 200) -> web.Response:
    data = body.json if isinstance(body, Encoded) else encode(body)
    return web.Response(body=data, status=status, content_type=JSON)


def health_of(me: ThisServer, leader: int | None, *, has_store: bool = True) -> web.Response:
    role = "leader" if leader else "standby"
    status, code = ("ok", 200) if has_store else ("store_away", 503)
    return answer(Health(status, muster.__version__, me.authority, role, leader), code)


async def ask(request: web.Request, act: Callable[[Cluster], T], jobs: Sequence[str] = ()) -> T:
    """Has the commit loop run `act`. `jobs` are the names and ids that it will look up."""
    name = f"{request.method} {request.raw_path[:200]}"
    return await request.app[LOOP].ask(inputs.request(name, token_of(request).user, act, jobs))


async def change(
    request: web.Request, act: Callable[[Cluster], T], jobs: Sequence[str] = ()
) -> Encoded[T]:
    """Has the commit loop run `act`, once: a repeat with the same key gets the first answer."""
    return Encoded(await ask(request, await once(request, act), jobs))


async def once(
    request: web.Request, act: Callable[[Cluster], object]
) -> Callable[[Cluster], bytes]:
    """Wraps `act` so that its answer is encoded, and stored under the idempotency key if any."""
    key = request.headers.get(KEY_HEADER)
    if not key:
        return lambda cluster: encode(act(cluster))
    token = token_of(request)
    asked = sha256(f"{request.method} {request.path!a} ".encode() + await request.read())
    key = hash_of(f"{token.role} {token.user} {key}")[:32]
    return partial(idempotency.once, key=key, request=asked.hexdigest()[:16], act=act)


@contextlib.contextmanager
def _counted(request: web.Request) -> Iterator[None]:
    """Bounds the requests that a user has open for one route, so that they can still use others."""
    token, counts = identify(request), request.app[OPEN_REQUESTS]
    if token is None or token.role in (Role.AGENT, Role.NODE):
        yield
        return
    pacing.USER.set(token.user)
    key, most = (token.user, request.match_info.route.resource), MOST_OPEN_REQUESTS
    if _is_large(request):
        key, most = (token.user, None), MOST_LARGE_REQUESTS
    if counts[key] >= (most := min(most, file_limit() // 8)):
        words = f"{token.user} already has {most:,} such requests open"
        raise Unavailable("too_many_requests", f"{words}. Use fewer at once, or `run --detach`.")
    counts[key] += 1
    try:
        yield
    finally:
        counts[key] -= 1


def _is_large(request: web.Request) -> bool:
    return request.body_exists and (request.content_length or MAX_BODY_BYTES) > _LARGE_BODY_BYTES


def _check_role(request: web.Request) -> None:
    """Refuses a token of the wrong role. What has no declaration is for admins."""
    route = DECLARATIONS.get(request.match_info.handler)
    if (roles := route.roles if route else ADMINS) == ANYONE:
        return
    role = token_of(request).role
    if role.value not in roles and request.match_info.http_exception is None:
        needed = " or ".join(name for name in roles if name != Role.AGENT.value) or Role.AGENT
        raise Forbidden(f"this needs a token with the role {needed}, and yours has the role {role}")


async def _read_input(request: web.Request, route: Route[Any, Any]) -> Any:
    """Reads the query or the body as its declared type, by the rules of a job file."""
    if route.method == "GET":
        # A name with no value, as in `?follow`, is true. An empty `after` is the first page.
        query = {
            name: text or ("" if name == "after" else "true")
            for name, text in request.query.items()
        }
        return convert(query, route.takes)
    body = await request.read()
    if route.takes is bytes:
        return body
    async with pacing.one_slice():
        try:
            document = json.loads(body or b"{}", object_pairs_hook=_unique, parse_float=str)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"the body is not valid JSON: {error}") from None
        return convert(document, route.takes)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"duplicate key {key[:80]!a}")
    return mapping
