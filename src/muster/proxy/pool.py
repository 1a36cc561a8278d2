"""The addresses that traffic can go to, and the choice among them."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

import structlog

log = structlog.get_logger()
T = TypeVar("T")
CONNECT_TIMEOUT_S = 2.0
_SHUNNED_S = 5.0  # For so long, one that could not be reached is tried only as a last resort.
_RETRY_S = 0.05


class Unreached(Exception):
    """No connection was made, so nothing was sent, and another instance can be tried."""


class NoneUp(Exception):
    """No instance could be reached in time."""


@dataclass
class _Instance:
    address: str
    busy: int = 0  # Requests or connections that are under way.
    last_turn: int = 0
    shunned_until: float = 0.0


class Pool:
    def __init__(self, hold_s: float) -> None:
        self._hold_s = hold_s
        self._by_job: dict[str, list[str]] = {}
        self._instances: dict[str, _Instance] = {}  # By address.
        self._turns = itertools.count(1)

    def set_addresses(self, job: str, addresses: Iterable[str]) -> None:
        """What is under way at an address that has gone is left to finish."""
        self._by_job[job] = list(addresses)
        self._instances = {
            address: self._instances.get(address) or _Instance(address)
            for address in itertools.chain(*self._by_job.values())
        }
        log.info("endpoints", job=job, count=len(self._by_job[job]))

    async def use(self, work: Callable[[str], Awaitable[T]]) -> T:
        """Runs `work` with the least busy address, and with others while it raises `Unreached`."""
        deadline, tried = time.monotonic() + self._hold_s, set[str]()
        while True:
            if instance := self._choose(tried):
                instance.busy, instance.last_turn = instance.busy + 1, next(self._turns)
                try:
                    return await work(instance.address)
                except Unreached as error:
                    self._shun(instance, str(error))
                    tried.add(instance.address)
                finally:
                    instance.busy -= 1
            elif time.monotonic() < deadline:
                tried.clear()
                await asyncio.sleep(_RETRY_S)
            else:
                raise NoneUp

    def _choose(self, tried: set[str]) -> _Instance | None:
        now = time.monotonic()
        return min(
            (one for one in self._instances.values() if one.address not in tried),
            key=lambda one: (one.shunned_until > now, one.busy, one.last_turn),
            default=None,
        )

    def _shun(self, instance: _Instance, why: str) -> None:
        now = time.monotonic()
        if instance.shunned_until <= now:
            log.warning("cannot connect", address=instance.address, why=why or "timed out")
        instance.shunned_until = now + _SHUNNED_S
