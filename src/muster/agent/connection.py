"""The agent's connections to its server: finding it, trusting it, and staying connected.

A session is one control connection: `Hello`, `Welcome`, and then orders and heartbeats until it
breaks. The *authority* is the cluster's CA certificate, which the join token pins and the agent
then keeps. The *credential* is the node's own secret, which replaces that token once it has joined.
"""

import asyncio
import contextlib
import itertools
import random
import secrets
import socket as sockets
import ssl
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
import structlog

from muster import trust
from muster.agent.keeper.lease import clock_ms
from muster.agent.state import AgentState
from muster.daemon.running import first_to_end
from muster.errors import MusterError, Unavailable
from muster.home import Endpoint, Home, split_address
from muster.ledger.ledger import Ledger
from muster.model.api.base import HEALTH_PATH, LEADER_HEADER
from muster.model.tokens import SERVER_NAME, pin_in, pin_of
from muster.model.wire import protocol
from muster.model.wire.attempts import Sample

log = structlog.get_logger()
Socket = aiohttp.ClientWebSocketResponse

_AUTHORITY_TIMEOUT_S = 5.0
_WELCOME_TIMEOUT_S = 30.0
_FIRST_PROBE_PAUSE_S, _LONGEST_PROBE_PAUSE_S = 2.0, 8.0
_LOGS_PING_S = 120.0  # Keeps a firewall from dropping the idle connection.
_UNANSWERED_BEATS = 4
_FIRST_RETRY_S = 0.05
_LONGEST_RETRY_S = 2.0
_LEASE_RETRY_S = 0.5  # The longest, while a lease is running out.
# Longer than the server takes by default to give up on a silent earlier holder of this name.
_NAME_PATIENCE_S = 20.0


class Rejected(MusterError):
    """The server will not have this agent."""


class _LeaderElsewhere(Unavailable):
    def __init__(self, address: str) -> None:
        super().__init__("not_leader", f"the leader is at {address}")
        self.address = address


@dataclass(frozen=True)
class Joining:
    home: Home
    addresses: tuple[str, ...]  # With none, those that it last joined at, or the home's own.
    token: str | None  # Needed until the server knows the node's own credential.
    host: str | None


class Uplink:
    def __init__(
        self,
        name: str,
        joining: Joining,
        state: AgentState,
        ledger: Ledger,
        work_due: asyncio.Event,
        serve_logs: Callable[[Socket], Coroutine[Any, Any, None]],
        measure: Callable[[], tuple[int, int] | None],
        new_sampler: Callable[[], Callable[[], Coroutine[Any, Any, dict[str, Sample]]]],
    ) -> None:
        self._measure, self._new_sampler = measure, new_sampler
        self.socket: Socket | None = None
        self._name = name
        self._joining = joining
        self._state = state
        self._ledger = ledger
        self._work_due = work_due
        self._serve_logs = serve_logs
        self._run_id = secrets.token_hex(8)
        self._was_welcomed = False
        self._unanswered = 0
        self._addresses = joining.addresses or state.addresses
        self._server: tuple[Endpoint, str | None] | None = None  # And its authority.
        self._logs_wanted = asyncio.Event()
        self._problems: set[str] = set()  # Logged since it was last connected.

    @property
    def server_addresses(self) -> str:
        """Every server that it knows of, with commas, and first the last one that it followed."""
        last = [self._server[0].address] if self._server else []
        return ",".join(dict.fromkeys([*last, *self._addresses]))

    async def run(self) -> None:
        """Keeps connecting. Most rejections end it only if it has never been welcomed."""
        pause_s, name_refused_since = _FIRST_RETRY_S, 0.0
        for address in itertools.cycle(self._addresses or [None]):
            began = time.monotonic()
            try:
                await self._connect_to_leader(self._joining.home.locate(address))
                problem, name_refused_since = "the connection was closed", 0.0
            except (Unavailable, aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
                problem = str(error) or type(error).__name__
            except MusterError as error:
                if error.reason == protocol.NAME_BUSY:
                    name_refused_since = name_refused_since or began
                    if began - name_refused_since > _NAME_PATIENCE_S:
                        raise
                elif error.reason == protocol.FORGOTTEN or not (
                    self._was_welcomed or error.reason == protocol.OLD_LEADER
                ):
                    raise
                problem = error.message
            if time.monotonic() - began > _LONGEST_RETRY_S:
                pause_s = _FIRST_RETRY_S
            if problem not in self._problems:
                self._problems.add(problem)
                log.warning("not connected; work goes on", problem=problem)
            await asyncio.sleep(pause_s * random.uniform(0.5, 1))
            longest_s = _LEASE_RETRY_S if self._ledger.holds_lease else _LONGEST_RETRY_S
            pause_s = min(pause_s * 1.5, longest_s)

    async def fetch(self, path: str) -> AsyncIterator[bytes]:
        """Downloads `path` from the connected server. Any failure is a ConnectionError."""
        if self.socket is None or self._server is None:
            raise ConnectionError("the agent is not connected to the server")
        server, authority = self._server
        timeout = aiohttp.ClientTimeout(
            sock_connect=_WELCOME_TIMEOUT_S, sock_read=_WELCOME_TIMEOUT_S
        )
        try:
            async with (
                aiohttp.ClientSession(timeout=timeout) as session,
                session.get(
                    f"{'https' if authority else 'http'}://{server.address}{path}",
                    headers={"Authorization": f"Bearer {server.token}"},
                    ssl=trust.context_for(authority) if authority else True,
                    server_hostname=authority and SERVER_NAME,
                    allow_redirects=False,
                ) as response,
            ):
                if response.status == 409:
                    raise ConnectionError((await response.json())["message"])
                if response.status != 200:
                    raise ConnectionError(f"the server answered with status {response.status}")
                async for chunk in response.content.iter_any():
                    yield chunk
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ConnectionError(str(error) or "the server does not answer") from None

    async def _connect_to_leader(self, server: Endpoint) -> None:
        try:
            await self._follow(server)
        except _LeaderElsewhere as moved:
            await self._follow(Endpoint(*split_address(moved.address), server.token))

    async def _follow(self, server: Endpoint) -> None:
        others = [address for address in self._addresses if address != server.address]
        await first_to_end(self._run_session(server), *map(self._look_for_successor, others))

    async def _run_session(self, server: Endpoint) -> None:
        state, token = self._state, self._joining.token or server.token
        authority = await self._authority(server._replace(token=token)) if server.tls else None
        as_node = server._replace(token=state.credential)
        # A store that was put back from a backup may not know the credential any more.
        tokens = [*([as_node.token] if state.cluster_id else []), *([token] if token else [])]
        tls = self._control_context(authority) if authority else None
        async with _connect(server, tokens, tls, protocol.CONTROL_PATH) as socket:
            hello = protocol.Hello(
                name=self._name,
                credential=state.credential,
                run_id=self._run_id,
                cluster_id=state.cluster_id,
                offer=self._ledger.offer,
                clock_ms=clock_ms(),
                host=self._joining.host,
                mark=self._ledger.mark,
            )
            await socket.send_bytes(protocol.encode(hello))
            incoming = messages(socket)
            welcome = await asyncio.wait_for(anext(incoming, None), _WELCOME_TIMEOUT_S)
            if not isinstance(welcome, protocol.Welcome):
                return
            if not self._ledger.follow(welcome):
                raise Rejected(
                    protocol.OLD_LEADER, f"the server at {server.address} is no longer the leader"
                )
            addresses = self._joining.addresses if authority else ()
            await state.join(welcome.cluster_id, authority, addresses, welcome.mark)
            log.info("joined", server=server.address, connection=welcome.connection)
            self.socket, self._was_welcomed, self._unanswered = socket, True, 0
            self._problems.clear()
            self._server = as_node, authority

            async def serve_logs() -> None:
                path = f"{protocol.LOGS_PATH}?connection={welcome.connection}"
                credential = [state.credential]
                usual = trust.context_for(authority) if authority else None
                while await self._logs_wanted.wait():
                    async with _connect(server, credential, usual, path, _LOGS_PING_S) as logs:
                        self._logs_wanted.clear()
                        await self._serve_logs(logs)

            try:
                await first_to_end(
                    self._take_orders(incoming),
                    self._beat(welcome.heartbeat_s),
                    serve_logs(),
                )
            finally:
                self.socket = None
                self._ledger.disconnect()

    async def _authority(self, endpoint: Endpoint) -> str:
        stored = self._state.authority
        if stored and endpoint.token and pin_in(endpoint.token) != pin_of(stored):
            raise Rejected(
                "other_cluster",
                f"the state of agent {self._name} belongs to another cluster than this token. Join "
                "that one, or use another MUSTER_HOME or --name.",
            )
        if not (stored or endpoint.token):
            raise Rejected(
                "unauthorized",
                f"no token for {endpoint.address}, and no node named {self._name} has joined from "
                "this home. Give --token, from `muster token create --role node` on the server.",
            )
        try:
            return stored or await asyncio.to_thread(
                trust.authority_for, endpoint, _AUTHORITY_TIMEOUT_S
            )
        except OSError as error:
            raise Unavailable("unreachable", endpoint.cannot_reach(error)) from None

    async def _take_orders(self, incoming: AsyncIterator[protocol.Message]) -> None:
        async for message in incoming:
            self._unanswered = 0
            if isinstance(message, protocol.Assign):
                self._ledger.assign(message)
                if message.open_logs:
                    self._logs_wanted.set()
            elif isinstance(message, protocol.Echo):
                self._ledger.confirm(message)
            self._work_due.set()

    async def _beat(self, interval_s: float) -> None:
        """Sends heartbeats until too many go unanswered. Counted, so our own pause is harmless."""
        sample, sampling = self._new_sampler(), None
        while self._unanswered < _UNANSWERED_BEATS:
            await asyncio.sleep(interval_s * 0.95)
            sampling = sampling or asyncio.create_task(sample())
            await asyncio.sleep(interval_s * 0.05)
            if sampling.done():  # Otherwise a later beat has them.
                self._ledger.note_samples(sampling.result())
                sampling = None
            self._unanswered += 1
            self._ledger.heartbeat(self._measure())
            self._work_due.set()
        raise ConnectionError("the server has stopped answering")

    async def _look_for_successor(self, address: str) -> None:
        """Asks another server whether it leads, whenever the one that we follow is silent.

        A frozen leader closes nothing, and waiting it out would cost us our leases. With no lease
        at stake we ask less and less often, since every agent is asking at once.
        """
        was_silent, pause_s = False, _FIRST_PROBE_PAUSE_S
        while True:
            await asyncio.sleep(pause_s)
            is_silent = self.socket is None or self._unanswered > 0
            if was_silent and is_silent and (authority := self._state.authority):
                number = await _leader_number(address, self._control_context(authority))
                if number > self._ledger.mark.leader or (number and self.socket is None):
                    raise _LeaderElsewhere(address)
            can_wait = was_silent and is_silent and not self._ledger.holds_lease
            pause_s = min(2 * pause_s, _LONGEST_PROBE_PAUSE_S) if can_wait else _FIRST_PROBE_PAUSE_S
            was_silent = is_silent

    def _control_context(self, authority: str) -> ssl.SSLContext:
        return trust.control_context_for(authority, holds_lease=self._ledger.holds_lease)


async def _leader_number(address: str, tls: ssl.SSLContext) -> int:
    """Asks a server for its number as leader. Zero if it does not lead, or does not answer."""
    url = f"https://{address}{HEALTH_PATH}"
    try:
        async with (
            _patient_client() as client,
            client.get(url, ssl=tls, server_hostname=SERVER_NAME) as response,
        ):
            return int((await response.json()).get("leader_number") or 0)
    except (aiohttp.ClientError, OSError):
        return 0


def _patient_client() -> aiohttp.ClientSession:
    """After a restart or a failover thousands are in line, and to give up is to join its end."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(socket_factory=_new_socket),
        headers={protocol.VERSION_HEADER: str(protocol.VERSION)},
        timeout=aiohttp.ClientTimeout(total=_WELCOME_TIMEOUT_S),
    )


@contextlib.asynccontextmanager
async def _connect(
    server: Endpoint,
    tokens: list[str],
    tls: ssl.SSLContext | None,
    path: str,
    ping_s: float | None = None,
) -> AsyncIterator[Socket]:
    """Opens a WebSocket with the first of `tokens` that the server knows."""
    async with _patient_client() as session:
        for token in tokens:
            try:
                socket = await session.ws_connect(
                    f"{'https' if tls else 'http'}://{server.address}{path}",
                    headers={"Authorization": f"Bearer {token}"},
                    ssl=tls or True,
                    server_hostname=SERVER_NAME if tls else None,
                    max_msg_size=protocol.MAX_SERVER_MESSAGE_BYTES,
                    heartbeat=ping_s,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1.0),
                )
            except aiohttp.ClientConnectorCertificateError:
                message = f"the server at {server.address} belongs to a different cluster"
                raise Rejected("other_cluster", message) from None
            except aiohttp.ClientConnectorError as error:
                raise Unavailable("unreachable", server.cannot_reach(error.os_error)) from None
            except aiohttp.WSServerHandshakeError as error:
                if error.status == 403:
                    message = "this token cannot join a node; use `muster token create --role node`"
                    raise Rejected("forbidden", message) from None
                if error.headers and LEADER_HEADER in error.headers:
                    raise _LeaderElsewhere(error.headers[LEADER_HEADER]) from None
                if error.status == 503:
                    raise Unavailable("no_leader", f"{server.address} knows of no leader") from None
                if error.status != 401:
                    raise
            else:
                async with socket:
                    yield socket
                return
    raise Rejected("unauthorized", server.refuses_token())


def _new_socket(address: aiohttp.AddrInfoType) -> sockets.socket:
    """Makes a socket that gives up within seconds on a machine that does not answer at all."""
    made = sockets.socket(*address[:3])
    made.setsockopt(sockets.IPPROTO_TCP, sockets.TCP_SYNCNT, 2)
    return made


async def send_in_turn(socket: Socket, message: protocol.Message) -> None:
    """Sends on a connection that tasks share. If that has closed, its reader finds out.

    Senders that wait for room share one future, so to cancel one would cancel them all.
    """

    async def send(data: bytes) -> None:
        with contextlib.suppress(ConnectionError):
            await socket.send_bytes(data)

    await asyncio.shield(send(protocol.encode(message)))


async def messages(socket: Socket) -> AsyncIterator[protocol.Message]:
    async for frame in socket:
        if frame.type is not aiohttp.WSMsgType.BINARY:
            raise ConnectionError(str(frame.data)[:200])
        message = protocol.decode_from_server(frame.data)
        if isinstance(message, protocol.Rejection):
            raise Rejected(message.reason, message.message)
        yield message
