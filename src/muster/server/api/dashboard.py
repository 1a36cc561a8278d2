"""The dashboard's files, and signing in to it.

The page sends its token in a header, as any client does. With no cookie, a request that another
site causes carries nothing. A link holds only a ticket, since a browser's command line is public.
"""

import time
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from aiohttp import web

from muster.control.users import sign_in
from muster.errors import NotFound
from muster.model.api import dashboard as api
from muster.model.api.access import Identity
from muster.model.tokens import hash_of, new_token, pin_of
from muster.server.http import THIS_SERVER, RouteTable, ask, secret_of, token_of

routes = RouteTable()
_FILES = Path(__file__).parent.with_name("dashboard")
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


@routes.handles(api.PAGE)
@routes.handles(api.FILE)
@routes.handles(api.NESTED_FILE)
async def file(request: web.Request) -> web.Response:
    path = _files().get(tuple(request.match_info.values()) or ("index.html",))
    if path is None:
        raise NotFound("the dashboard has no such file")
    return web.Response(
        body=path.read_bytes(), content_type=_TYPES[path.suffix], charset="utf-8", headers=_HEADERS
    )


@routes.handles(api.TICKET)
async def ticket(request: web.Request) -> api.Pass:
    return await _derive(request, is_ticket=True)


@routes.handles(api.SIGN_IN)
async def session(request: web.Request) -> api.Pass:
    return await _derive(request, is_ticket=False)


@routes.handles(api.SIGN_OUT)
async def sign_out(request: web.Request) -> Identity:
    token, key = token_of(request), hash_of(secret_of(request))
    await ask(request, lambda cluster: sign_in.sign_out(cluster, key))
    return Identity(token.user, token.role)


@cache
def _files() -> dict[tuple[str, ...], Path]:
    served = (path for path in _FILES.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(_FILES).parts: path for path in served}


async def _derive(request: web.Request, *, is_ticket: bool) -> api.Pass:
    secret = new_token(pin_of(request.app[THIS_SERVER].authority))
    keys = hash_of(secret_of(request)), hash_of(secret)
    token = await ask(
        request, lambda cluster: sign_in.derive(cluster, *keys, time.time(), is_ticket=is_ticket)
    )
    return api.Pass(secret, datetime.fromtimestamp(token.expires_at or 0, UTC))
