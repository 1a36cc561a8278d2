"""The routes for tokens."""

import time
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict

from muster.control import access
from muster.documents.convert import BadValue, convert
from muster.model.operating import Identity, NewToken
from muster.model.quantities import Duration
from muster.model.records import Role, Token
from muster.model.spec import Name
from muster.model.tokens import new_token, pin_of
from muster.server.http import LOOP, READERS, SELF, allow, answer, read_body, token_of

NODE_TOKEN_LIFE_S = 86_400.0
routes = web.RouteTableDef()
UserName = Annotated[
    str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._@-]{0,63}$", description="a Unix user's name")
]


class TokenBody(Struct):
    role: Literal["node", "viewer", "user", "admin"]
    name: Name | None = None
    user: UserName | None = None
    expires: str | None = None  # A duration, or "never".


@routes.post("/v1/tokens")
async def create(request: web.Request) -> web.Response:
    body = await read_body(request, TokenBody)
    if body.name == access.LOCAL:
        raise BadValue(("name",), "that is the name of the token in the server's home")
    life_s = NODE_TOKEN_LIFE_S if body.role == "node" and body.expires is None else None
    if body.expires not in (None, "never"):
        life_s = convert(body.expires, Duration, ("expires",)).seconds
        if not life_s:
            raise BadValue(("expires",), "expected a duration above zero, or 'never'")
    user = body.user or token_of(request).user
    made = await create_token(request.app, Role(body.role), body.name or "", user, life_s)
    return answer(made, 201)


@routes.get("/v1/tokens")
async def tokens(request: web.Request) -> web.Response:
    async with request.app[LOOP].committed() as cluster:
        return answer(access.token_views(cluster))


@routes.delete("/v1/tokens/{token}")
async def revoke(request: web.Request) -> web.Response:
    reference = request.match_info["token"]
    return answer(await request.app[LOOP].ask(lambda c: access.revoke_token(c, reference)))


@routes.get("/v1/whoami")
@allow(*READERS)
async def whoami(request: web.Request) -> web.Response:
    token = token_of(request)
    return answer(Identity(token.user, token.role))


async def create_token(
    app: web.Application, role: Role, name: str, user: str, life_s: float | None
) -> NewToken:
    secret, now = new_token(pin_of(app[SELF].authority)), time.time()
    token = Token(name, user, role, now, now + life_s if life_s else None)
    view = await app[LOOP].ask(lambda cluster: access.create_token(cluster, secret, token))
    return NewToken(**asdict(view), token=secret, address=app[SELF].address)
