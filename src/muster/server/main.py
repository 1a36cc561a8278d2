"""Opens the store, listens, and runs the commit loop."""

import contextlib
import os
import secrets
import socket
from pathlib import Path

import structlog
from aiohttp import web

from muster.daemon.state_lock import lock_state
from muster.errors import BadInput, MusterError
from muster.home import Home, join_address, read_text, split_address, write_text
from muster.model.api import MAX_BODY_BYTES
from muster.model.records import Changes, Table
from muster.server import agents, routes
from muster.server.commit_loop import CommitLoop
from muster.server.http import LOOP, TOKENS, guard
from muster.server.log_links import LOG_LINKS, LogLinks
from muster.server.tokens import Tokens
from muster.store.base import Format, Store
from muster.store.sqlite import SqliteStore

log = structlog.get_logger()

FORMAT = Format("a Muster server's store", application_id=int.from_bytes(b"MUSS"))


async def run_server(home: Home, listen: str | None, store_url: str | None) -> None:
    address = split_address(listen, lowest_port=0) if listen else None
    store_path = _store_path(home, store_url)
    lock_state(home.server_directory, "a server")
    if store_url:
        lock_state(f"{store_path}.lock", "a server")  # Another home may name the same file.
    with contextlib.closing(SqliteStore(store_path, FORMAT)) as store:
        _ensure_cluster_id(store)
        app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
        app[LOOP], app[TOKENS], app[LOG_LINKS] = CommitLoop(store), Tokens(store), LogLinks()
        app[TOKENS].ensure_local(store, home.token_file)
        app.add_routes([*routes.routes, *agents.routes])
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await runner.setup()
        try:
            listener = _listen(*address) if address else _listen_where_we_last_did(home)
            await web.SockSite(runner, listener, backlog=4096).start()
            bound = join_address(*listener.getsockname()[:2])
            write_text(home.address_file, bound)
            os.lockf(os.open(home.address_file, os.O_RDWR), os.F_LOCK, 0)
            log.info("server ready", address=bound, store=store.name, token_file=home.token_file)
            await app[LOOP].run()
        finally:
            await runner.cleanup()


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


def _listen_where_we_last_did(home: Home) -> socket.socket:
    """Agents that were given the address find a restarted server there."""
    if last := read_text(home.address_file):
        try:
            return _listen(*split_address(last))
        except MusterError as error:
            log.warning("moving to another port", why=error.message)
    return _listen("127.0.0.1", 0)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        message = f"cannot listen on {join_address(host, port)}: {cause}. Choose another --listen."
        raise MusterError("cannot_listen", message) from None
