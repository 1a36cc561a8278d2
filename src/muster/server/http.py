"""What every route shares: the token check, errors as JSON, and reading requests."""

import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import structlog
from aiohttp import web

from muster.documents.convert import convert
from muster.errors import BadInput, MusterError, NotFound, Refused
from muster.model.api import MAX_BODY_BYTES, ErrorBody
from muster.model.codec import encode
from muster.model.records import Token
from muster.server.commit_loop import CommitLoop
from muster.server.tokens import Tokens

log = structlog.get_logger()
T = TypeVar("T")

HEALTH_PATH = "/v1/health"
LOOP = web.AppKey("loop", CommitLoop)
TOKENS = web.AppKey("tokens", Tokens)
_STATUSES = {BadInput: 400, NotFound: 404, Refused: 409}


@web.middleware
async def guard(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """Closed by default: a new route needs a token without anyone remembering to say so."""
    if request.path != HEALTH_PATH and _token(request) is None:
        message = "a valid token is needed, as 'Authorization: Bearer TOKEN'"
        response = answer(ErrorBody("unauthorized", message), 401)
        response.headers["WWW-Authenticate"] = "Bearer"
        return response
    try:
        if request.query and request.method != "GET":  # Such as a dry run that would not be one.
            raise BadInput(f"a {request.method} takes no query; its settings go in the body")
        return await handler(request)
    except MusterError as error:
        status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 503)
        return answer(ErrorBody(error.reason, error.message), status)
    except web.HTTPRequestEntityTooLarge:
        message = f"a request can be at most {MAX_BODY_BYTES // 2**20} MiB"
        return answer(ErrorBody("too_large", message), 413)
    except web.HTTPClientError as error:
        message = f"{request.method} {request.path[:200]}: {error.reason}"
        return answer(ErrorBody("no_such_route", message), error.status)
    except Exception:
        log.exception("a request failed", method=request.method, path=request.path)
        return answer(ErrorBody("internal_error", "the server failed; see its log"), 500)


def user_of(request: web.Request) -> str:
    token = _token(request)
    assert token is not None
    return token.user


def answer(body: object, status: int = 200) -> web.Response:
    return web.Response(body=encode(body), status=status, content_type="application/json")


async def read_body(request: web.Request, kind: type[T]) -> T:
    try:
        document = json.loads(await request.read(), object_pairs_hook=_unique, parse_float=str)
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


def _token(request: web.Request) -> Token | None:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    return request.app[TOKENS].identify(secret) if scheme.lower() == "bearer" else None
