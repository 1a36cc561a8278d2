"""What every route shares: the check of token and role, errors as JSON, and reading requests."""

import json
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from hashlib import sha256
from typing import Annotated, Any, NamedTuple, TypeVar

import structlog
from aiohttp import web
from msgspec import Meta, Struct

import muster
from muster.control import inputs
from muster.control.state.cluster import Cluster
from muster.control.users import idempotency
from muster.control.users.access import Caller
from muster.documents.convert import convert
from muster.errors import BadInput, Forbidden, MusterError, NotFound, Refused
from muster.home import is_loopback
from muster.model.api.base import KEY_HEADER, MAX_BODY_BYTES, MAX_PAGE, ErrorBody
from muster.model.api.cluster import Health
from muster.model.codec import encode
from muster.model.records import Role, Token
from muster.model.tokens import hash_of
from muster.model.wording import join_address
from muster.server.commit_loop import CommitLoop

log = structlog.get_logger()
T = TypeVar("T")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
WaitMs = Annotated[int, Meta(ge=0, le=300_000)]


class Self(NamedTuple):
    """How others reach and recognise this server."""

    host: str
    port: int
    authority: str

    @property
    def address(self) -> str:
        return join_address(self.host, self.port)


class PageQuery(Struct):
    after: str = ""
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = MAX_PAGE


LOOP = web.AppKey("loop", CommitLoop)
SELF = web.AppKey("self", Self)
READERS = (Role.VIEWER, Role.USER, Role.ADMIN)
USERS = (Role.USER, Role.ADMIN)
_STATUSES = {BadInput: 400, Forbidden: 403, NotFound: 404, Refused: 409}
SESSIONS_PATH = "/v1/sessions"
_public: set[Handler] = set()
_allowed: dict[Handler, tuple[Role, ...]] = {}


def allow(*roles: Role) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _allowed[handler] = roles
        return handler

    return register


def public(handler: Handler) -> Handler:
    _public.add(handler)
    return handler


def roles_for(handler: Handler) -> tuple[Role, ...]:
    """None at all if it needs no token."""
    return () if handler in _public else _allowed.get(handler, (Role.ADMIN,))


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Closed by default: a new route is for admins without anyone remembering to say so."""
    try:
        if not (request.secure or is_loopback(peer_of(request))):
            raise MusterError("needs_tls", "beyond loopback this server speaks only https")
        if request.match_info.handler not in _public:
            _check_role(request)
        if request.query and request.method != "GET":  # Such as a dry run that would not be one.
            raise BadInput(f"a {request.method} takes no query; its settings go in the body")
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
    except Exception:
        log.exception("a request failed", method=request.method, path=request.path)
        return answer(ErrorBody("internal_error", "the server failed; see its log"), 500)


def identify(request: web.Request) -> Token | None:
    token = request.app[LOOP].identify(secret_of(request))
    return None if token and token.is_ticket and request.path != SESSIONS_PATH else token


def secret_of(request: web.Request) -> str:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return secret if scheme.lower() == "bearer" else ""


def token_of(request: web.Request) -> Token:
    if token := identify(request):
        return token
    raise MusterError("unauthorized", "a valid token is needed, as 'Authorization: Bearer TOKEN'")


def caller_of(request: web.Request, path: str | None = None) -> Caller:
    token = token_of(request)
    return Caller(token.user, path, admin=token.role is Role.ADMIN)


def peer_of(request: web.Request) -> str:
    return (request.remote or "").removeprefix("::ffff:")


def answer(body: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(body), status=status, content_type="application/json")


def health_of(me: Self, leader: int | None, *, has_store: bool = True) -> web.Response:
    role = "leader" if leader else "standby"
    status, code = ("ok", 200) if has_store else ("store_away", 503)
    return answer(Health(status, muster.__version__, me.authority, role, leader), code)


async def ask(request: web.Request, act: Callable[[Cluster], T], jobs: Sequence[str] = ()) -> T:
    """Has the commit loop run `act`. `jobs` are the names and ids that it will look up."""
    name = f"{request.method} {request.raw_path[:200]}"
    return await request.app[LOOP].ask(inputs.request(name, token_of(request).user, act, jobs))


async def change(
    request: web.Request,
    act: Callable[[Cluster], object],
    jobs: Sequence[str] = (),
    status: int = 200,
) -> web.Response:
    """Answers with what `act` returns. A repeat with the same key gets the first answer."""
    body = await ask(request, await once(request, act), jobs)
    return web.Response(body=body, status=status, content_type="application/json")


async def once(
    request: web.Request, act: Callable[[Cluster], object]
) -> Callable[[Cluster], bytes]:
    key = request.headers.get(KEY_HEADER)
    if not key:
        return lambda cluster: encode(act(cluster))
    token = token_of(request)
    asked = sha256(f"{request.method} {request.path!a} ".encode() + await request.read())
    key = hash_of(f"{token.role} {token.user} {key}")[:32]
    return partial(idempotency.once, key=key, request=asked.hexdigest()[:16], act=act)


def _check_role(request: web.Request) -> None:
    role, route = token_of(request).role, request.match_info
    roles = roles_for(route.handler)
    if role not in roles and route.http_exception is None:
        needed = " or ".join(one for one in roles if one is not Role.AGENT) or Role.AGENT
        raise Forbidden(f"this needs a token with the role {needed}, and yours has the role {role}")


async def read_body(request: web.Request, kind: type[T]) -> T:
    try:
        document = json.loads(
            await request.read() or b"{}", object_pairs_hook=_unique, parse_float=str
        )
    except (ValueError, RecursionError) as error:
        raise BadInput(f"the body is not valid JSON: {error}") from None
    return convert(document, kind)


def read_query(request: web.Request, kind: type[T]) -> T:
    """A name with no value, as in `?follow`, is true. An empty `after` is the first page."""
    query = request.query.items()
    return convert(
        {name: text or ("" if name == "after" else "true") for name, text in query}, kind
    )


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"duplicate key {key[:80]!a}")
        mapping[key] = value
    return mapping
