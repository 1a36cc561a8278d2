"""Writes the cores' notes to the log. A line costs as much as a placement, so a burst is cut."""

import logging
import time

import structlog

log = structlog.get_logger()
_LINES_A_SECOND = 50
_MOST_AT_ONCE = 500


class NoteLog:
    def __init__(self) -> None:
        self._room, self._as_of = float(_MOST_AT_ONCE), time.monotonic()

    def write(self, notes: list[tuple[str, str, dict[str, object]]]) -> None:
        now, left_out = time.monotonic(), 0
        self._room = min(self._room + (now - self._as_of) * _LINES_A_SECOND, _MOST_AT_ONCE)
        self._as_of, wants_all = now, log.is_enabled_for(logging.DEBUG)
        for level, event, fields in notes:
            if level == "info" and not wants_all:
                if self._room < 1:
                    left_out += 1
                    continue
                self._room -= 1
            getattr(log, level)(event, **fields)
        if left_out:
            log.info("lines left out; --log-level debug shows all", lines=left_out)
