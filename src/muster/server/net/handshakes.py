"""Admits TLS handshakes as fast as the server finishes them, and no faster.

One costs as much as dozens of heartbeats, and after a restart every node wants one at once. Only a
few run at a time, so those that are connected are served in between. The newest in line goes first:
it is surely still waiting, where the oldest may give up just as it is served. Agents that hold
a lease go before all others, since their services stop if they wait for long.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

_MOST_AT_ONCE = 16
_LONGEST_TURN_S = 0.25  # A slower peer goes on, but holds up no other.
_LONGEST_IN_LINE_S = 20.0  # An agent gives up after 30, and then its handshake would be wasted.
_CROWDED_S = 0.5


class Handshakes:
    def __init__(self) -> None:
        self._line: dict[asyncio.Future[None], float] = {}  # With since when, oldest first.
        self._urgent: dict[asyncio.Future[None], None] = {}  # Some of those.
        self._under_way: set[asyncio.Future[None]] = set()

    def is_crowded(self) -> bool:
        """Whether any has had to wait."""
        return time.monotonic() - next(iter(self._line.values()), float("inf")) > _CROWDED_S

    @contextlib.asynccontextmanager
    async def turn(self, *, is_urgent: bool = False) -> AsyncIterator[None]:
        """Raises TimeoutError if the wait is too long."""
        loop = asyncio.get_running_loop()
        ticket: asyncio.Future[None] = loop.create_future()
        self._line[ticket] = time.monotonic()
        if is_urgent:
            self._urgent[ticket] = None
        self._admit()
        with contextlib.ExitStack() as stack:
            stack.callback(self._leave, ticket)
            async with asyncio.timeout(_LONGEST_IN_LINE_S):
                await ticket
            stack.callback(loop.call_later(_LONGEST_TURN_S, self._leave, ticket).cancel)
            yield

    def _leave(self, ticket: asyncio.Future[None]) -> None:
        self._line.pop(ticket, None)
        self._urgent.pop(ticket, None)
        self._under_way.discard(ticket)
        self._admit()

    def _admit(self) -> None:
        while self._line and len(self._under_way) < _MOST_AT_ONCE:
            ticket = self._urgent.popitem()[0] if self._urgent else self._line.popitem()[0]
            self._line.pop(ticket, None)
            if not ticket.cancelled():
                self._under_way.add(ticket)
                ticket.set_result(None)
