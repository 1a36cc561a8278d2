"""Keeps Python's cycle collector from stalling a process that holds millions of objects."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """For building much that will stay, which it would otherwise go through again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
