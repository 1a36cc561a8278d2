"""The handlers for secrets. Only here does the server hold a value in clear."""

from datetime import UTC, datetime
from functools import partial

import structlog
from aiohttp import web

from muster.control.users import secrets
from muster.documents.convert import convert
from muster.errors import BadInput, Forbidden, NotFound, Refused
from muster.model.api import agents
from muster.model.api import secrets as api
from muster.model.api.base import Page, PageQuery, UserName
from muster.model.api.secrets import SecretView
from muster.model.records import Secret
from muster.model.secrets import MAX_SECRET_BYTES
from muster.model.spec import Name
from muster.server.api.listing import page_by_name
from muster.server.http import LOOP, Encoded, RouteTable, ask, caller_of, change, token_of
from muster.server.secret_key import Key, KeyFile

log = structlog.get_logger()
routes = RouteTable()
KEY_FILE = web.AppKey("key_file", KeyFile)


@routes.handles(api.SET_SECRET)
async def set_secret(request: web.Request, value: bytes) -> SecretView:
    """It takes no idempotency key, whose stored digest would let a short value be guessed."""
    (owner, name), key_file = _meant_by(request), request.app[KEY_FILE]
    if not value.strip():
        raise BadInput("the value is empty, so nothing was changed")
    if len(value) > MAX_SECRET_BYTES:
        raise BadInput(f"a secret can be at most {MAX_SECRET_BYTES // 1024} KiB")
    path = secrets.key_of(owner, name)
    async with request.app[LOOP].committed() as cluster:
        old, is_first = cluster.users.secrets.get(path), not cluster.users.secrets
    if is_first:  # Otherwise there is a key somewhere, and a second one would split the secrets.
        key_file.make()
    if not (key := await key_file.read()):
        raise key_file.lacking("has no such file")
    if old and key.open(path, old) == value:  # No attempt then has an old value.
        return _view(path, old, key)
    put = partial(secrets.put, owner=owner, name=name, secret=key.seal(path, value))
    return _view(path, await ask(request, put), key)


@routes.handles(api.SECRETS)
async def list_secrets(request: web.Request, query: PageQuery) -> Page[SecretView]:
    caller, key = caller_of(request), await request.app[KEY_FILE].read()
    prefix = "" if caller.admin else f"{caller.user}/"
    async with request.app[LOOP].committed() as cluster:
        stored = cluster.users.secrets
        paths = (path for path in stored if path.startswith(prefix))
        return page_by_name(
            paths, lambda path: _view(path, stored[path], key), query.after, query.limit
        )


@routes.handles(api.DELETE_SECRET)
async def delete_secret(request: web.Request) -> Encoded[SecretView]:
    owner, name = _meant_by(request)
    path = secrets.key_of(owner, name)
    return await change(
        request, lambda cluster: _view(path, secrets.delete(cluster, owner, name), None)
    )


@routes.handles(agents.SECRET_VALUES, allow_head=False)
async def values_for_attempt(request: web.Request) -> dict[str, bytes]:
    """Gives a node the secrets of an attempt that it is about to start, and of no other."""
    key_file, token = request.app[KEY_FILE], token_of(request)
    async with request.app[LOOP].committed() as cluster:
        node = None if token.forgotten else cluster.nodes.get(token.name)
        attempt = node.attempts.get(request.match_info["attempt"]) if node else None
        if attempt is None or (attempt.seen and attempt.seen.pid):
            raise NotFound("this node has no such attempt to start")
        paths = secrets.keys_for(cluster, attempt)
        stored = {path: cluster.users.secrets.get(path) for path in paths.values()}
    if not (key := await key_file.read()):
        raise key_file.lacking("has no such file")
    values = {}
    for variable, path in paths.items():
        if not ((secret := stored[path]) and (value := key.open(path, secret))):
            cause = "was encrypted with another key" if secret else "has been deleted"
            raise Refused("no_secret", f"the secret for {variable} {cause}; set it again")
        values[variable] = value
    return values


async def warn_of_missing_key(app: web.Application) -> None:
    """For a server that has begun to lead, perhaps as a standby or after a restore."""
    async with app[LOOP].committed() as cluster:
        needed = {secret.key_id for secret in cluster.users.secrets.values()}
    try:
        if needed and not ((key := await app[KEY_FILE].read()) and needed == {key.id}):
            raise app[KEY_FILE].lacking("has another key there, or none")
    except Refused as error:
        log.error("jobs with secrets cannot start", why=error.message)


def _meant_by(request: web.Request) -> tuple[str, str]:
    """Reads `NAME`, or an admin's `OWNER/NAME`."""
    caller, (owner, _, name) = caller_of(request), request.match_info["secret"].rpartition("/")
    convert(name, Name, ("secret",))
    owner = convert(owner, UserName, ("owner",)) if owner else caller.user
    if owner != caller.user and not caller.admin:
        raise Forbidden(f"only {owner} or an admin can change their secrets")
    return owner, name


def _view(path: str, secret: Secret, key: Key | None) -> SecretView:
    owner, _, name = path.rpartition("/")
    changed_at = datetime.fromtimestamp(secret.changed_at, UTC)
    return SecretView(name, owner, changed_at, key is not None and key.id == secret.key_id)
