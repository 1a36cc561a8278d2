"""Opens the store and listens, and then stands by and leads in turn for as long as it runs."""

import asyncio
import contextlib
import os
import socket
import ssl
import sys
import time
from collections import Counter
from collections.abc import Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

import structlog
from aiohttp import web

from muster.control import inputs
from muster.control.nodes import joining
from muster.control.recovery import leader_terms
from muster.control.state.cluster import Settings
from muster.daemon import collector
from muster.daemon.running import first_to_end
from muster.daemon.state_lock import lock_state
from muster.errors import Unavailable
from muster.home import Home, is_loopback, write_text
from muster.model.api.base import MAX_BODY_BYTES
from muster.model.records import Certificates, Changes, Role, Table
from muster.model.wording import join_address
from muster.server import expiry
from muster.server.api import (
    access,
    cluster,
    dashboard,
    dashboard_data,
    discovery,
    events,
    jobs,
    logs,
    nodes,
    quotas,
    resources,
    secrets,
    streams,
    summaries,
    uploads,
)
from muster.server.commit_loop import CommitLoop
from muster.server.http import LOOP, OPEN_REQUESTS, THIS_SERVER, ThisServer, guard
from muster.server.leadership import Renewal, Standby, in_time
from muster.server.links import control
from muster.server.links.readers import LOG_LINKS, LogLinks
from muster.server.local_token import LOCAL_TOKEN, LocalToken, introduction, own_user_name
from muster.server.net import listening, tls
from muster.server.net.connections import CONNECTIONS, Connections
from muster.server.secret_key import KeyFile
from muster.server.use_history import USE_HISTORY, UseHistory
from muster.store.base import POLL_S, Election, Store
from muster.store.location import Location

log = structlog.get_logger()

_LONGEST_PAUSE_S = 4.0
_SUBJECTS = (
    access,
    cluster,
    dashboard,
    dashboard_data,
    discovery,
    events,
    jobs,
    logs,
    nodes,
    quotas,
    resources,
    secrets,
    streams,
    summaries,
    uploads,
)
ROUTES = [route for module in (*_SUBJECTS, control) for route in module.routes]


@dataclass(frozen=True)
class ServerOptions:
    listen: tuple[str, int] | None
    advertise: str | None
    store_url: str | None
    tls_files: tuple[str, str] | None
    unreachable_after_s: float
    requeue_after_s: float
    brake: bool
    keep_finished_s: float
    secrets_key_file: str


async def run_server(home: Home, options: ServerOptions) -> None:
    location = Location(home, options.store_url)
    operators = options.tls_files and tls.operators_context(*options.tls_files)
    for directory in location.locks:
        lock_state(directory, "a server")
    with (
        contextlib.closing(location.open()) as store,
        listening.listen(home, options.listen) as listener,
    ):
        if options.store_url:
            write_text(home.store_file, store.name)
        server = _Server(home, options, location, store, listener, operators)
        await first_to_end(server.run(), collector.collect_rarely())


class _Server:
    _me: ThisServer
    _context: ssl.SSLContext
    _token: LocalToken

    def __init__(
        self,
        home: Home,
        options: ServerOptions,
        location: Location,
        store: Store,
        listener: socket.socket,
        operators: ssl.SSLContext | None,
    ) -> None:
        self._home, self._location, self._store = home, location, store
        self._listener, self._operators = listener, operators
        self._settings = Settings(
            options.unreachable_after_s,
            options.brake,
            options.keep_finished_s,
            options.requeue_after_s,
        )
        bound_host, port = listener.getsockname()[:2]
        self._bound = join_address(bound_host, port)
        self._me = ThisServer(options.advertise or listening.own_host(bound_host), port, "")
        self._standby, self._connections = Standby(), Connections()
        self._key_file = KeyFile(options.secrets_key_file)
        self._is_announced = False

    async def run(self) -> None:
        if not self._store.election:
            return await self._lead(_next_leader(self._store), None)
        pause_s = 0.0
        while True:
            number, began = await self._stand_by(pause_s), time.monotonic()
            assert self._store.election
            try:
                with Renewal(self._store.election) as renewal:
                    await self._lead(number, renewal)
            except Unavailable as error:
                log.error("no longer the leader; work goes on", why=error.message)
                self._standby.lose_store(error)
            # A database may elect us and still refuse every write, as when its disk is full.
            was_brief = time.monotonic() - began < _LONGEST_PAUSE_S
            pause_s = min(max(2 * pause_s, POLL_S), _LONGEST_PAUSE_S) if was_brief else 0.0

    async def _stand_by(self, pause_s: float) -> int:
        """Answers as a standby until elected, once the cluster has its certificates."""
        number = None
        while not (number or self._me.authority):
            await asyncio.sleep(pause_s)
            number = await self._stand()

        async def stand() -> None:
            nonlocal number
            await asyncio.sleep(pause_s)
            while not (number := await self._stand()):
                pass

        if not number:
            await self._serve(self._standby.application(self._me), stand())
        assert number
        return number

    async def _stand(self) -> int | None:
        """Stands for election once, and pauses if it loses."""
        try:
            if self._standby.problem:
                self._store.close()
                self._store = await asyncio.to_thread(self._location.open)
            election = self._store.election
            assert election
            if number := await in_time(election, partial(self._stand_for, election)):
                return number
            self._standby.follow(election.leader_address, self._me.address)
        except Unavailable as error:
            self._standby.lose_store(error)
        await asyncio.sleep(POLL_S)
        return None

    def _stand_for(self, election: Election) -> int | None:
        if number := election.stand(self._me.address, _next_leader(self._store)):
            return number
        if not self._me.authority and (kept := tls.stored_certificates(self._store)):
            self._identify(tls.certificates_for(self._me.host, kept))
        if self._me.authority and self._token.introduce(self._store, election):
            self._announce()
        return None

    async def _lead(self, number: int, renewal: Renewal | None) -> None:
        loop = CommitLoop(
            self._store, self._settings, number, self._connections.handshakes.is_crowded
        )
        app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)

        async def serve() -> None:
            await loop.with_store(self._prepare)
            await loop.load()
            app[LOOP], app[THIS_SERVER], app[LOCAL_TOKEN] = loop, self._me, self._token
            app[CONNECTIONS], app[OPEN_REQUESTS] = self._connections, Counter()
            app[secrets.KEY_FILE], app[USE_HISTORY] = self._key_file, UseHistory()
            app[LOG_LINKS] = LogLinks(
                lambda name: loop.tell(
                    inputs.housekeeping(
                        inputs.OPENING_LOGS, partial(joining.ask_for_logs, name=name)
                    )
                )
            )
            app.add_routes(ROUTES)
            if renewal:
                app.middlewares.append(renewal.check)
                log.info("leading", number=number)
            await self._serve(app, first_to_end(loop.run(), self._look_after(app)))

        def introduced(words: str) -> None:
            loop.tell(introduction(words))

        with contextlib.closing(loop):
            await (first_to_end(renewal.watch(introduced), serve()) if renewal else serve())

    def _prepare(self, store: Store) -> None:
        if store.get(Table.META, "cluster_id", str) is None:
            changes = Changes()
            changes.put(Table.META, "cluster_id", os.urandom(8).hex())
            store.commit(changes)
        self._identify(tls.ensure_certificates(store, self._me.host))

    def _identify(self, certificates: Certificates) -> None:
        authority = certificates.authority
        write_text(os.path.join(self._home.server_directory, "ca.pem"), authority.strip())
        self._context = tls.server_context(
            certificates, self._operators, self._home.server_directory
        )
        if authority != self._me.authority:
            self._token = LocalToken(self._home, self._store, authority)
        self._me = self._me._replace(authority=authority)

    async def _look_after(self, app: web.Application) -> None:
        await self._token.ensure(app[LOOP])
        if self._announce():
            await _show_how_to_join(app)
        await secrets.warn_of_missing_key(app)
        await first_to_end(expiry.run(app[LOOP], self._settings), app[USE_HISTORY].run(app[LOOP]))

    def _announce(self) -> bool:
        """Tells this home's clients where the server is. True only the first time."""
        if is_news := not self._is_announced:
            home, self._is_announced = self._home, True
            write_text(home.address_file, self._bound)
            os.lockf(os.open(home.address_file, os.O_RDWR), os.F_LOCK, 0)
            log.info(
                "server ready",
                address=self._bound,
                store=self._store.name,
                token_file=home.token_file,
            )
        return is_news

    async def _serve(self, app: web.Application, work: Coroutine[Any, Any, None]) -> None:
        """Serves `app` until `work` ends. Between two apps, callers wait in the backlog."""
        runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await runner.setup()
        assert runner.server
        try:
            accept = self._connections.accept_forever(self._listener, runner.server, self._context)
            await first_to_end(work, accept)
        finally:
            await runner.cleanup()


def _next_leader(store: Store) -> int:
    last = int(store.last_key(Table.TERMS, "") or 0)
    heard_of = store.get(Table.META, "highest_leader_heard_of", int) or 0
    return leader_terms.next_leader(max(last, heard_of), time.time())


async def _show_how_to_join(app: web.Application) -> None:
    """Shows the command that joins a node, with a token only on a terminal, never in a log."""
    me = app[THIS_SERVER]
    line = f"muster agent --join {me.address} --token"
    where = "another home on this machine" if is_loopback(me.host) else "another machine"
    if sys.stderr.isatty():
        life_s = access.NODE_TOKEN_LIFE_S
        secret, act = access.plan_token(app, Role.NODE, "", own_user_name(), life_s)
        await app[LOOP].ask(inputs.housekeeping("join token", act))
        print(f"To join from {where}, within a day:\n  {line} {secret}", file=sys.stderr)
    else:
        log.info("to join", run=f"{line} TOKEN", token_from="muster token create --role node")
