"""The routes for tokens."""

import time
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import asdict

from muster.control.state.cluster import Cluster
from muster.control.users import access
from muster.documents.convert import BadValue, convert
from muster.errors import Refused
from muster.model.api.access import Identity, NewToken, TokenView
from muster.model.codec import decode
from muster.model.quantities import Duration
from muster.model.records import Role, Token
from muster.model.spec import Name
from muster.model.tokens import hash_of, new_token, pin_of
from muster.server.http import (
    LOOP,
    READERS,
    SELF,
    allow,
    answer,
    ask,
    change,
    once,
    read_body,
    token_of,
)
from muster.server.local_token import LOCAL_TOKEN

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
    secret, act = plan_token(request.app, Role(body.role), body.name or "", user, life_s)
    view = decode(await ask(request, await once(request, act)), TokenView)
    if not hash_of(secret).startswith(view.id):
        raise Refused(
            "answer_lost",
            f"the token was made, but the answer with its secret was lost. Run `muster token "
            f"revoke {view.id}`, and make another.",
        )
    return answer(NewToken(**asdict(view), token=secret, address=request.app[SELF].address), 201)


@routes.get("/v1/tokens")
async def tokens(request: web.Request) -> web.Response:
    async with request.app[LOOP].committed() as cluster:
        return answer(access.token_views(cluster))


@routes.delete("/v1/tokens/{token}")
async def revoke(request: web.Request) -> web.Response:
    reference = request.match_info["token"]
    own_key = request.app[LOCAL_TOKEN].key
    return await change(request, lambda cluster: access.revoke_token(cluster, reference, own_key))


@routes.get("/v1/whoami")
@allow(*READERS)
async def whoami(request: web.Request) -> web.Response:
    token = token_of(request)
    return answer(Identity(token.user, token.role))


def plan_token(
    app: web.Application, role: Role, name: str, user: str, life_s: float | None
) -> tuple[str, Callable[[Cluster], TokenView]]:
    """A secret, and what makes it a token."""
    secret, now = new_token(pin_of(app[SELF].authority)), time.time()
    token = Token(name, user, role, now, now + life_s if life_s else None)
    return secret, partial(access.create_token, new_key=hash_of(secret), token=token)
