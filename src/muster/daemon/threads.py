"""Threads for work that users cause, which may be slow or hang for good on a dead mount.

A shared pool would let one user's work hold up everyone's, and its threads would hold up the exit.
"""

import asyncio
import errno
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Starts `work` in a thread of its own. Raises OSError if the system allows no more."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, daemon=True).start()
    except RuntimeError:
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)) from None
    return asyncio.wrap_future(outcome)


class Lanes:
    """Gives each key, such as a user, one thread at a time, in the order of asking."""

    def __init__(self) -> None:
        self._lanes: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(self, key: str, work: Callable[[], T]) -> T:
        """If this is cancelled once `work` has begun, that goes on, and keeps the lane."""
        lane = self._lanes.setdefault(key, asyncio.Lock())
        await lane.acquire()
        try:
            running = in_thread(work)
        except OSError:
            lane.release()
            raise
        running.add_done_callback(lambda _: lane.release())
        # If the caller has gone by then, asyncio would log the error as one that nobody saw.
        running.add_done_callback(asyncio.Future.exception)
        return await asyncio.shield(running)
