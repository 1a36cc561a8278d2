"""Writes a log stream's output to our own stdout and stderr."""

import os
import time

from muster.cli.common.output import complain, write
from muster.model.api.jobs import JobView
from muster.model.api.logs import Ended, Gap, LogEvent, Output, Progress

_DESCRIPTORS = {"stdout": 1, "stderr": 2}
# A program that never ends its line must not fill our memory, or stay unseen for ever.
_LONGEST_LINE_BYTES = 1024 * 1024
_REDRAWN_LINE_S = 2.0  # How long a line is held back that its program keeps drawing again.
_ERASE_LINE = b"\r\x1b[K"
_BAR_WIDTH = 30


class JobOutput:
    """Prints output byte for byte, or with `prefixed` in lines that start with their index."""

    def __init__(self, *, prefixed: bool) -> None:
        self.prefixed = prefixed
        self._unended: dict[str, dict[str, tuple[int, bytes]]] = {}  # By attempt and stream.
        self._redrawn_since: dict[tuple[str, str], float] = {}  # Those of them with a `\r`.
        self.may_be_raw = False  # Our terminal, which then needs a `\r` after each message.
        self._bar = b""
        self._stderr_mid_line = False
        self._one_terminal = os.isatty(1) and os.isatty(2)

    def take(self, event: LogEvent) -> None:
        if isinstance(event, Output):
            self._write_output(event)
        elif isinstance(event, Ended):
            self._end_lines(str(event.attempt.attempt_id))
        elif isinstance(event, Gap):
            self.say(event.message, event.index)
        elif isinstance(event, Progress):  # A follower gets one at least each second.
            self._end_redrawn_lines()

    def say(self, message: str, index: int | None = None) -> None:
        self._hide_bar()
        if self._stderr_mid_line:
            self._write(2, b"\n")
        complain(f"index {index}: {message}" if self.prefixed and index is not None else message)
        write(2, b"\r" * self.may_be_raw)
        self._show_bar()

    def draw_progress(self, job: JobView) -> None:
        done = job.succeeded + job.failed + job.stopped
        text = f"{done}/{job.count} done, {job.running} running"
        text += f", {job.failed} failed" if job.failed else ""
        room = (os.get_terminal_size(2).columns or 80) - 1
        if (width := min(room - len(text) - 3, _BAR_WIDTH)) > 0:
            text = f"[{'#' * (width * done // job.count):{width}}] {text}"
        self._bar = text[:room].encode()
        write(2, _ERASE_LINE + self._bar)

    def finish(self) -> None:
        for attempt_id in list(self._unended):
            self._end_lines(attempt_id)
        self._hide_bar()
        self._bar = b""

    def _write_output(self, event: Output) -> None:
        if not self.prefixed:
            return self._write(_DESCRIPTORS[event.stream], event.data)
        unended = self._unended.setdefault(event.attempt_id, {})
        _, begun = unended.pop(event.stream, (0, b""))
        *lines, rest = (begun + event.data).split(b"\n")
        if lines:
            self._redrawn_since.pop((event.attempt_id, event.stream), None)
        if b"\r" in rest:
            self._redrawn_since.setdefault((event.attempt_id, event.stream), time.monotonic())
        if len(rest) >= _LONGEST_LINE_BYTES:
            lines.append(rest)
        elif rest:
            unended[event.stream] = (event.index, rest)
        self._write_lines(event.stream, event.index, lines)

    def _end_redrawn_lines(self) -> None:
        for (attempt_id, stream), since in list(self._redrawn_since.items()):
            if time.monotonic() - since >= _REDRAWN_LINE_S:
                del self._redrawn_since[attempt_id, stream]
                if held := self._unended.get(attempt_id, {}).pop(stream, None):
                    index, text = held
                    self._write_lines(
                        stream, index, [text.strip(b"\r").replace(b"\r", b"\r[%d] " % index)]
                    )

    def _end_lines(self, attempt_id: str) -> None:
        for stream, (index, rest) in self._unended.pop(attempt_id, {}).items():
            self._write_lines(stream, index, [rest])

    def _write_lines(self, stream: str, index: int, lines: list[bytes]) -> None:
        if lines:
            prefix = b"[%d] " % index
            self._hide_bar()
            self._write(_DESCRIPTORS[stream], prefix + (b"\n" + prefix).join(lines) + b"\n")
            self._show_bar()

    def _write(self, descriptor: int, data: bytes) -> None:
        write(descriptor, data)
        if descriptor == 2 or self._one_terminal:
            self._stderr_mid_line = not data.endswith(b"\n")

    def _hide_bar(self) -> None:
        if self._bar:
            write(2, _ERASE_LINE)

    def _show_bar(self) -> None:
        write(2, self._bar)
