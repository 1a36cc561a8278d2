"""The file in which the agent notes when the server last confirmed this node.

It holds one reading of the boot clock, which counts sleep and which nobody can set. It is written
in place, so that renewing needs no free space.
"""

import os
import time

_BYTES = 8


def clock_ms() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000


def open_for_this_boot(path: str) -> int:
    """Opens the file for good, and clears an earlier boot's reading if it is in our future."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    if not 0 < _read(descriptor) <= clock_ms():
        os.pwrite(descriptor, bytes(_BYTES), 0)
    return descriptor


def confirm(descriptor: int, confirmed_ms: int) -> None:
    os.pwrite(descriptor, confirmed_ms.to_bytes(_BYTES), 0)


class Watch:
    def __init__(self, path: str, ordered_ms: int, seconds: float, grace_s: float) -> None:
        self.grace_s = grace_s
        self._file = os.open(path, os.O_RDONLY)
        self._ordered_ms = ordered_ms
        self._seconds = seconds

    def left_by_order_s(self) -> float:
        return (self._ordered_ms - clock_ms()) / 1000 + self._seconds

    def left_s(self) -> float:
        return (max(_read(self._file), self._ordered_ms) - clock_ms()) / 1000 + self._seconds


def _read(descriptor: int) -> int:
    return int.from_bytes(os.pread(descriptor, _BYTES, 0))
