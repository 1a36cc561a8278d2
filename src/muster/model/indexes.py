"""Lists of indexes as people write them, such as `1-96:2,100`.

The server counts a job's instances from 0, and calls that their *position* where it matters. Only
users and the job itself see the indexes that were asked for.
"""

import re
from bisect import bisect_left, bisect_right
from functools import lru_cache
from itertools import accumulate, pairwise

_PART = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?")
MOST_LISTED = 10_000  # Where indexes must be taken one by one.


class Indexes:
    """In rising order, each once. `indexes[position]` is an index."""

    def __init__(self, ranges: list[range]) -> None:
        self.ranges = sorted(ranges, key=lambda each: each.start)
        if any(low[-1] >= high.start for low, high in pairwise(self.ranges)):
            if sum(map(len, ranges)) > MOST_LISTED:
                raise ValueError("ranges that do not overlap")
            self.ranges = [range(index, index + 1) for index in sorted(set().union(*ranges))]
        self._firsts = [0, *accumulate(map(len, self.ranges))]  # The position of each range.

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, position: int) -> int:
        number = bisect_right(self._firsts, position) - 1
        return self.ranges[number][position - self._firsts[number]]

    def positions_of(self, low: int, high: int) -> range:
        """Of the indexes from `low` to `high`, both included."""
        return range(bisect_left(self, low), bisect_right(self, high))


@lru_cache(maxsize=256)
def parse_indexes(text: str) -> Indexes:
    """Raises ValueError with what was expected."""
    ranges = []
    for part in text.split(","):
        match = _PART.fullmatch(part.strip())
        first, last, step = (
            (int(match[1]), int(match[2] or match[1]), int(match[3] or 1)) if match else (1, 0, 0)
        )
        if first > last or not step:
            raise ValueError("indexes and rising ranges, such as 3-5,9 or with a step 1-96:2")
        ranges.append(range(first, last + 1, step))
    return Indexes(ranges)
