"""Estimates how much of the CPU that jobs have reserved they are not using."""

from collections import deque

SAMPLE_S = 1.0
_WINDOW = 5  # Samples. The busiest counts, so an estimate falls at once and rises slowly.
_HEADROOM = 0.1  # Of each reservation, never lent.


class IdleCpu:
    def __init__(self) -> None:
        self._readings: dict[str, deque[tuple[float, float]]] = {}
        self._rounds = 0

    def estimate(self, now: float, jobs: dict[str, tuple[int, float]]) -> dict[str, int] | None:
        """Each attempt's idle thousandths of a thread, or None until there are enough samples.

        `jobs` has each one's reserved thousandths and its CPU seconds so far. One that uses more
        than its share comes out negative, to count against the others. A new one lends nothing.
        """
        self._readings = {key: self._readings.get(key, deque(maxlen=_WINDOW + 1)) for key in jobs}
        idle = {}
        for key, (reserved_milli, used_s) in jobs.items():
            readings = self._readings[key]
            readings.append((now, used_s))
            if len(readings) > _WINDOW:
                pairs = zip(readings, list(readings)[1:], strict=False)
                busiest = max((b[1] - a[1]) / (b[0] - a[0]) for a, b in pairs)
                idle[key] = int(reserved_milli * (1 - _HEADROOM) - 1000 * busiest)
        self._rounds += 1
        return idle if self._rounds > _WINDOW else None
