"""Shares the server's one thread among users.

Work for a request that can be long, such as reading a large file or making a page of a list, runs
as *slices*. A user has one at a time, and after a long one, a pause in which others are served.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")
R = TypeVar("R")
USER = ContextVar("user", default="")  # Whose request this task serves.
_SLICE_S = 0.01
_LONGEST_PAUSE_S = 2.0
_lanes: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
_large_requests: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def one_large_request() -> asyncio.Lock:
    """Lets a user have one at a time, since JSON takes many times its size once it is parsed."""
    return _large_requests.setdefault(USER.get(), asyncio.Lock())


@contextlib.asynccontextmanager
async def one_slice(turn: AbstractAsyncContextManager[object] | None = None) -> AsyncIterator[None]:
    """Waits for the user's lane, and then for `turn`."""
    lane, took_s = _lanes.setdefault(USER.get(), asyncio.Lock()), 0.0
    await lane.acquire()
    try:
        async with turn or contextlib.nullcontext():
            began = time.monotonic()
            try:
                yield
            finally:
                took_s = time.monotonic() - began
    finally:
        if took_s < _SLICE_S:
            lane.release()
        else:
            pause_s = took_s * max(took_s / (3 * _SLICE_S), 1)  # The longer it is, the rarer.
            asyncio.get_running_loop().call_later(min(pause_s, _LONGEST_PAUSE_S), lane.release)


async def map_in_slices(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    left, results = list(items)[::-1], []
    while left:
        async with one_slice():
            until = time.monotonic() + _SLICE_S
            while left and time.monotonic() < until:
                results.append(work(left.pop()))
    return results
