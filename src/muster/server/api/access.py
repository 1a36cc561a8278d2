"""The handlers for tokens."""

import time
from collections.abc import Callable
from functools import partial

from aiohttp import web
from msgspec.structs import asdict

from muster.control.state.cluster import Cluster
from muster.control.users import access
from muster.documents.convert import BadValue, convert
from muster.errors import Refused
from muster.model.api import access as api
from muster.model.api.access import Identity, NewToken, TokenView
from muster.model.codec import decode
from muster.model.quantities import Duration
from muster.model.records import Role, Token
from muster.model.tokens import hash_of, new_token, pin_of
from muster.server.http import LOOP, THIS_SERVER, Encoded, RouteTable, ask, change, once, token_of
from muster.server.local_token import LOCAL_TOKEN

NODE_TOKEN_LIFE_S = 86_400.0
routes = RouteTable()


@routes.handles(api.CREATE_TOKEN)
async def create(request: web.Request, body: api.TokenBody) -> NewToken:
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
    return NewToken(**asdict(view), token=secret, address=request.app[THIS_SERVER].address)


@routes.handles(api.TOKENS)
async def tokens(request: web.Request) -> list[TokenView]:
    async with request.app[LOOP].committed() as cluster:
        return access.token_views(cluster)


@routes.handles(api.REVOKE_TOKEN)
async def revoke(request: web.Request) -> Encoded[TokenView]:
    reference = request.match_info["token"]
    own_key = request.app[LOCAL_TOKEN].key
    return await change(request, lambda cluster: access.revoke_token(cluster, reference, own_key))


@routes.handles(api.WHOAMI)
async def whoami(request: web.Request) -> Identity:
    token = token_of(request)
    return Identity(token.user, token.role)


def plan_token(
    app: web.Application, role: Role, name: str, user: str, life_s: float | None
) -> tuple[str, Callable[[Cluster], TokenView]]:
    """Returns a new secret, and the change that records it as a token."""
    secret, now = new_token(pin_of(app[THIS_SERVER].authority)), time.time()
    token = Token(name, user, role, now, now + life_s if life_s else None)
    return secret, partial(access.create_token, new_key=hash_of(secret), token=token)
