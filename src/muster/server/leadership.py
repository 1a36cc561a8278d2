"""What a standby answers, and how the leader keeps its place, on a shared store.

The store elects a leader, which renews its claim every `POLL_S`. It stops answering once its last
renewal is `SILENT_POLLS` polls old, when another may take over. A standby only sends callers on.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

import structlog
from aiohttp import web

from muster.errors import MusterError, Unavailable
from muster.home import is_loopback, split_address
from muster.model.api.base import HEALTH_PATH, LEADER_HEADER, ErrorBody
from muster.server.http import Handler, ThisServer, answer, health_of
from muster.store.base import POLL_S, SILENT_POLLS, Election

log = structlog.get_logger()
T = TypeVar("T")
_STORE_PATIENCE_POLLS = 20


class Standby:
    def __init__(self) -> None:
        self.problem: Unavailable | None = None  # With the store, which must be opened again.
        self._leader: str | None = None

    def follow(self, leader: str | None, own_address: str) -> None:
        leader = None if leader == own_address else leader
        if leader and leader != self._leader:
            log.info("standing by", leader=leader)
        self._leader, self.problem = leader, None

    def lose_store(self, error: Unavailable) -> None:
        if error.reason != "no_leader" and error.message != getattr(self.problem, "message", ""):
            log.warning("the store is away; still trying", problem=error.message)
        self._leader, self.problem = None, error

    def application(self, me: ThisServer) -> web.Application:
        async def handle(request: web.Request) -> web.Response:
            if request.path == HEALTH_PATH:
                return health_of(me, None, has_store=not self._store_problem())
            return self._send_on(request)

        app = web.Application()
        app.router.add_route("*", "/{anything:.*}", handle)
        return app

    def _store_problem(self) -> str:
        return self.problem.message if self.problem and self.problem.reason != "no_leader" else ""

    def _send_on(self, request: web.Request) -> web.Response:
        if problem := self._store_problem():
            message = f"{problem} Work goes on, but requests fail until it is back."
            return answer(ErrorBody("store_away", message), 503)
        if self._leader is None:
            return answer(ErrorBody("no_leader", "the servers are electing a leader."), 503)
        # An agent's library would follow a redirect by itself, and drop the token.
        status = 503 if "Upgrade" in request.headers else 307
        response = answer(ErrorBody("not_leader", f"the leader is at {self._leader}"), status)
        response.headers[LEADER_HEADER] = self._leader
        is_plain = not request.secure and is_loopback(split_address(self._leader)[0])
        response.headers["Location"] = (
            f"http{'' if is_plain else 's'}://{self._leader}{request.rel_url}"
        )
        return response


class Renewal:
    """Renews the leader's claim, on a thread of its own so that a long step does not lose it."""

    def __init__(self, election: Election) -> None:
        self._election = election
        self._thread = threading.Thread(target=self._renew, name="renewal")
        self._stop = threading.Event()
        self._renewed_at = _now()
        self._introduction = ""
        self._error: MusterError | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._election.interrupt()
        self._thread.join()

    async def watch(self, introduced: Callable[[str], None]) -> None:
        """Raises `Unavailable` once we cannot be sure that we lead."""
        seen_at, polls, introduction = self._renewed_at, 0, ""
        while self._error is None:
            await asyncio.sleep(POLL_S)
            seen_at, polls = self._renewed_at, polls + 1 if seen_at == self._renewed_at else 0
            if polls > _STORE_PATIENCE_POLLS:
                raise _give_up_on(self._election)
            if introduction != self._introduction:
                introduced(introduction := self._introduction)
        raise self._error

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Refuses requests after a late renewal: a frozen leader must not answer from memory."""
        if _now() - self._renewed_at > SILENT_POLLS * POLL_S:
            raise Unavailable("no_leader", "this server is not sure that it is still the leader.")
        return await handler(request)

    def _renew(self) -> None:
        try:
            while not self._stop.is_set():
                began = _now()
                self._introduction = self._election.renew()
                self._renewed_at = began
                self._stop.wait(POLL_S)
        except MusterError as error:
            self._error = error


async def in_time(election: Election, use: Callable[[], T]) -> T:
    """Runs a standby's call to the database, and gives up if that is frozen or cut off."""
    call = asyncio.ensure_future(asyncio.to_thread(use))
    try:
        for _ in range(_STORE_PATIENCE_POLLS):
            if (await asyncio.wait([call], timeout=POLL_S))[0]:
                return call.result()
        raise _give_up_on(election)
    finally:
        if not call.done():
            election.interrupt()
            await asyncio.gather(call, return_exceptions=True)


def _give_up_on(election: Election) -> Unavailable:
    election.interrupt()
    return Unavailable("store_failed", "PostgreSQL does not answer.")


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # It counts a suspension too.
