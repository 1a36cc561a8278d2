"""The most memory that an attempt has used, leaving out the cache of files.

A cgroup's own peak counts that cache, so writing a large file would look like needing its size.
The kernel keeps no peak without it, so the cgroup is sampled, often at first and then less.
"""

import os
import time

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 10.0
# As `memory.stat` names them under cgroup v2, and under v1.
_OWN = (b"anon", b"shmem", b"total_rss", b"total_shmem")
_MAPPED = (b"file_mapped", b"total_mapped_file")


class Peak:
    def __init__(self, stat_file: str | None) -> None:
        self._stat_file, self._began = stat_file, time.monotonic()
        self.sample_at = self._began + _SHORTEST_PAUSE_S if stat_file else float("inf")
        self._own_bytes = self._mapped_bytes = self._told_bytes = 0

    def sample(self) -> int:
        """Looks at the cgroup. Returns the peak if it has grown enough to record, and else 0."""
        now = time.monotonic()
        self.sample_at = now + min(
            max((now - self._began) / 2, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S
        )
        try:
            with open(self._stat_file or "", "rb", buffering=0) as file:
                own_bytes, mapped_bytes = own_and_mapped(os.read(file.fileno(), 8192))
        except OSError:
            return 0
        self._own_bytes = max(self._own_bytes, own_bytes)
        self._mapped_bytes = max(self._mapped_bytes, mapped_bytes)
        if own_bytes <= self._told_bytes * 1.05:
            return 0
        self._told_bytes = own_bytes
        return own_bytes

    def at_end(self, largest_bytes: int) -> int:
        """The largest sample, or the peak of the largest process if that came between two."""
        return max(self._own_bytes, largest_bytes - self._mapped_bytes)


def own_and_mapped(memory_stat: bytes) -> tuple[int, int]:
    """The bytes of a cgroup's own memory, and of the files that it has mapped."""
    words = memory_stat.split()
    if b"total_rss" in words:  # v1 has the same again without what is below it.
        words = words[words.index(b"total_rss") :]
    return _sum_of(words, _OWN), _sum_of(words, _MAPPED)


def _sum_of(words: list[bytes], names: tuple[bytes, ...]) -> int:
    return sum([int(words[words.index(name) + 1]) for name in names if name in words])
