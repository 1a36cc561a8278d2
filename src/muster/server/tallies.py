"""What the commit loop counts for metrics. A server that is never asked never loads the library."""

from bisect import bisect_left
from collections import Counter

from muster.control.state.batch import Batch
from muster.model.states import Reason

_STEP_BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
_WAIT_BOUNDS_S = (0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, 6 * 3600.0, 86_400.0, 7 * 86_400.0)


class Buckets:
    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds, self.counts, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def add(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.total += value


class Tallies:
    def __init__(self) -> None:
        self.placed = 0
        self.placing, self.commits = Buckets(_STEP_BOUNDS_S), Buckets(_STEP_BOUNDS_S)
        self.waits = Buckets(_WAIT_BOUNDS_S)
        self.events: Counter[tuple[str, str]] = Counter()

    def count(self, batch: Batch, deciding_s: float, committing_s: float) -> None:
        if batch.placed:
            self.placed += batch.placed
            self.placing.add(deciding_s)
        if batch.changes:
            self.commits.add(committing_s)
        for wait_s in batch.waits_s:
            self.waits.add(max(wait_s, 0))
        for kind, cause in batch.events:
            self.events[kind, _label_for(kind, cause)] += 1


def _label_for(kind: str, cause: str) -> str:
    """One of a fixed few, though a plug-in or a newer agent may give any reason that it likes."""
    if kind.startswith("operation_"):
        return "operation"
    is_newer = isinstance(cause, Reason) and cause.name not in Reason.__members__
    return "other" if is_newer else str(cause)
