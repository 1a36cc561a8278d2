"""Keeps Python's cycle collector from stalling a process that holds millions of objects."""

import asyncio
import contextlib
import gc
from collections.abc import Iterator

_FULL_PASS_INTERVAL_S = 600.0


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Turns the collector off while much is built to stay, which it would scan again and again."""
    gc.collect()  # What it replaces.
    gc.disable()
    try:
        yield
    finally:
        gc.collect(1)
        gc.enable()


async def collect_rarely() -> None:
    """Makes a full pass every ten minutes, and not whenever the heap has grown by a quarter."""
    gc.set_threshold(5000, 10, 10**9)
    while True:
        await asyncio.sleep(_FULL_PASS_INTERVAL_S)
        gc.collect()
