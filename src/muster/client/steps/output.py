"""Hands the ranks' output to the caller, in whole lines if it wants them."""

from collections.abc import Callable

OnOutput = Callable[[int, int, bytes], None]  # A rank, 1 for stdout or 2 for stderr, and the data.
LONGEST_LINE_BYTES = 65536


class Output:
    def __init__(self, on_output: OnOutput, *, whole_lines: bool) -> None:
        self._on_output, self._whole_lines = on_output, whole_lines
        self._unfinished: dict[tuple[int, int], bytes] = {}

    def take(self, rank: int, descriptor: int, data: bytes) -> None:
        """No data means the end. An overlong line is cut, and a last one gets its newline."""
        if self._whole_lines:
            is_end = not data
            data = self._unfinished.pop((rank, descriptor), b"") + data
            rest = data.rpartition(b"\n")[2]
            if rest and (is_end or len(rest) > LONGEST_LINE_BYTES):
                data += b"\n"
            elif rest:
                data, self._unfinished[rank, descriptor] = data[: -len(rest)], rest
        if data:
            self._on_output(rank, descriptor, data)

    def finish(self) -> None:
        for rank, descriptor in list(self._unfinished):
            self.take(rank, descriptor, b"")
