"""Keeps one provider subscribed. Whatever goes wrong with it costs only its own resources."""

import asyncio
from collections.abc import Callable
from typing import Protocol

import msgspec
import structlog

from muster.ledger.providers import Providers
from muster.model.wire.providers import FromProvider, State, Subscribe, ToProvider

log = structlog.get_logger()

POLL_S = 5.0
_PATIENCE_POLLS = 3  # Counted, since a clock would run on while the agent is paused.
_FIRST_RETRY_S = 0.1
_LONGEST_RETRY_S = 10.0


class Fault(Exception):
    """What is wrong with a provider, in words for `muster nodes`."""


class Channel(Protocol):
    name: str
    built_in: bool

    async def open(self) -> None: ...

    def send(self, message: ToProvider) -> None: ...

    async def receive(self) -> FromProvider: ...

    async def close(self) -> None:
        """Ends the session. What was sent takes effect before the next one starts, or never."""


class Supervisor:
    def __init__(self, channel: Channel, providers: Providers, wake: Callable[[], None]) -> None:
        self.channel = channel
        self.has_tried = asyncio.Event()
        self._providers = providers
        self._wake = wake
        self._number = providers.declare(channel.name, built_in=channel.built_in)
        self._heard = False
        self._problem = ""

    async def look_again(self) -> None:
        """Polls the provider, and returns once it has answered, or is lost."""
        self._providers.poll(self._number)
        self._wake()
        while self._providers.is_behind(self._number):
            await asyncio.sleep(_FIRST_RETRY_S / 5)

    async def run(self) -> None:
        loop, pause_s = asyncio.get_running_loop(), _FIRST_RETRY_S
        while True:
            began = loop.time()
            try:
                await self.channel.open()
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._listen())
                    tasks.create_task(self._watchdog())
            except* (Fault, ValueError, msgspec.DecodeError) as faults:
                self._lose(str(faults.exceptions[0]))
            finally:
                await self.channel.close()
            if loop.time() - began > _LONGEST_RETRY_S:
                pause_s = _FIRST_RETRY_S
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 1.5, _LONGEST_RETRY_S)

    async def _listen(self) -> None:
        first = await self.channel.receive()
        if not isinstance(first, Subscribe):
            raise Fault("its first line is not a subscribe")
        self._providers.subscribe(self._number, first)
        while isinstance(state := await self.channel.receive(), State):
            self._providers.update(self._number, state)
            self._heard, self._problem = True, ""
            self.has_tried.set()
            self._wake()
            await asyncio.sleep(0)  # One that never stops talking must not hold up the agent.
        raise Fault("it subscribed twice")

    async def _watchdog(self) -> None:
        """Polls the provider, and raises `Fault` if it stays silent or behind on its messages."""
        silent, late, awaited = 0, 0, 0
        while silent < _PATIENCE_POLLS and late < _PATIENCE_POLLS:
            self._heard = False
            await asyncio.sleep(POLL_S)
            unanswered = self._providers.unanswered(self._number)
            silent = 0 if self._heard else silent + 1
            late = late + 1 if awaited in unanswered else 0
            awaited = unanswered.start
            # A plug-in that speaks by itself need never read. A built-in one looks when asked.
            if silent or self.channel.built_in:
                self._providers.poll(self._number)
                self._wake()
        raise Fault(f"it has not answered for {_PATIENCE_POLLS * POLL_S:.0f}s")

    def _lose(self, problem: str) -> None:
        problem = problem.encode(errors="replace").decode()[:900]
        if problem != self._problem:
            log.warning("provider lost", provider=self.channel.name, why=problem)
        self._problem = problem
        self._providers.lose(self._number, problem)
        self.has_tried.set()
        self._wake()
