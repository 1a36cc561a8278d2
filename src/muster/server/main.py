"""Opens the store, listens, and runs the commit loop."""

import contextlib
import os
import secrets
import sys
from dataclasses import dataclass
from pathlib import Path

import structlog
from aiohttp import web

from muster.control.access import LOCAL
from muster.control.cluster import Settings
from muster.daemon.running import first_to_end
from muster.daemon.state_lock import lock_state
from muster.errors import BadInput
from muster.home import Home, is_loopback, read_text, write_text
from muster.model.api import MAX_BODY_BYTES
from muster.model.records import Changes, Role, Table
from muster.model.wording import join_address
from muster.server import agents, listening, node_routes, resource_routes, routes, tls, token_routes
from muster.server.commit_loop import CommitLoop
from muster.server.http import LOOP, SELF, Self, guard
from muster.server.log_links import LOG_LINKS, LogLinks
from muster.store.base import Format, Store
from muster.store.sqlite import SqliteStore

log = structlog.get_logger()

FORMAT = Format("a Muster server's store", application_id=int.from_bytes(b"MUSS"))
ROUTES = [
    *routes.routes,
    *node_routes.routes,
    *resource_routes.routes,
    *token_routes.routes,
    *agents.routes,
]


@dataclass(frozen=True)
class ServerOptions:
    listen: tuple[str, int] | None
    advertise: str | None
    store_url: str | None
    tls_files: tuple[str, str] | None
    unreachable_after_s: float
    brake: bool


async def run_server(home: Home, options: ServerOptions) -> None:
    store_path = _store_path(home, options.store_url)
    operators = options.tls_files and tls.operators_context(*options.tls_files)
    lock_state(home.server_directory, "a server")
    if options.store_url:
        lock_state(f"{store_path}.lock", "a server")  # Another home may name the same file.
    with (
        contextlib.closing(SqliteStore(store_path, FORMAT)) as store,
        listening.listen(home, options.listen) as listener,
    ):
        _ensure_cluster_id(store)
        bound_host, port = listener.getsockname()[:2]
        host = options.advertise or listening.own_host(bound_host)
        certificates = tls.ensure_certificates(store, host)
        write_text(os.path.join(home.server_directory, "ca.pem"), certificates.authority.strip())
        app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
        app[LOOP] = CommitLoop(store, Settings(options.unreachable_after_s, options.brake))
        app[SELF], app[LOG_LINKS] = Self(host, port, certificates.authority), LogLinks()
        app.add_routes(ROUTES)
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await runner.setup()

        async def serve() -> None:
            assert runner.server
            await _ensure_local_token(app, home)
            write_text(home.address_file, bound := join_address(bound_host, port))
            os.lockf(os.open(home.address_file, os.O_RDWR), os.F_LOCK, 0)
            log.info("server ready", address=bound, store=store.name, token_file=home.token_file)
            await _show_how_to_join(app)
            context = tls.server_context(certificates, operators)
            await listening.accept_forever(listener, runner.server, context)

        try:
            await first_to_end(app[LOOP].run(), serve())
        finally:
            await runner.cleanup()


async def _ensure_local_token(app: web.Application, home: Home) -> None:
    """The admin token of whoever can read the home. Removing its file replaces it."""
    if app[LOOP].identify(read_text(home.token_file) or "") is None:
        made = await token_routes.create_token(app, Role.ADMIN, LOCAL, _own_user_name(), None)
        write_text(home.token_file, made.token)


async def _show_how_to_join(app: web.Application) -> None:
    """With a token only for a person to see. Anything else that takes our output is a log."""
    me = app[SELF]
    line = f"muster agent --join {me.address} --token"
    where = "another home on this machine" if is_loopback(me.host) else "another machine"
    if sys.stderr.isatty():
        life_s = token_routes.NODE_TOKEN_LIFE_S
        made = await token_routes.create_token(app, Role.NODE, "", _own_user_name(), life_s)
        print(f"To join from {where}, within a day:\n  {line} {made.token}", file=sys.stderr)
    else:
        log.info("to join", run=f"{line} TOKEN", token_from="muster token create --role node")


def _own_user_name() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A uid with no account, as in many containers.
        return str(os.getuid())


def _store_path(home: Home, url: str | None) -> Path:
    if url is None:
        return Path(home.server_directory, "store.db")
    path = url.removeprefix("sqlite://")
    if "://" in path or not path:
        raise BadInput("--store: expected sqlite:///PATH or a file's path")
    return Path(path).absolute()


def _ensure_cluster_id(store: Store) -> None:
    if store.get(Table.META, "cluster_id", str) is None:
        changes = Changes()
        changes.put(Table.META, "cluster_id", secrets.token_hex(8))
        store.commit(changes)
