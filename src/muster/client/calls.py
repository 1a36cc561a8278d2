"""Calls to the API: their routes, pages and streams, and sitting out a server's absence."""

import os
import re
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec

from muster.client.http import Request
from muster.client.servers import Servers
from muster.errors import BadInput, Unavailable
from muster.home import Endpoint
from muster.model.api.base import MAX_BODY_BYTES, Page
from muster.model.api.jobs import JobView
from muster.model.api.logs import Ended, Gap, LogEvent, Progress

T = TypeVar("T")
_RETRY_S = 0.2
_OUTAGE_PATIENCE_S = 600.0


class Calls:
    def __init__(self, find_servers: Callable[[], list[Endpoint]]) -> None:
        self.servers = Servers(find_servers)
        self.on_outage: Callable[[], None] = lambda: None
        self._answered_at: float | None = None
        self._in_outage = False

    def call(self, method: str, target: str, kind: type[T], body: object = None) -> T:
        try:
            data = b"" if body is None else msgspec.json.encode(body)
        except UnicodeEncodeError:
            raise BadInput("an argument holds bytes that are not UTF-8") from None
        if len(data) > MAX_BODY_BYTES:
            raise BadInput(f"over {MAX_BODY_BYTES // 2**20} MiB of jobs; send fewer at once")
        key = "" if method == "GET" else os.urandom(16).hex()
        answer = self.servers.call(Request(method, target, data, key), kind)
        self._note_answer()
        return answer

    def pages(self, path: str, kind: type[T], **query: object) -> Iterator[list[T]]:
        page_kind = Page[kind]  # type: ignore[valid-type]
        after = None
        while True:
            page = self.call("GET", path + query_of(after=after, **query), page_kind)
            yield page.items
            if (after := page.next) is None:
                return

    def poll(self, job_id: str, until: str, timeout_s: float) -> JobView | None:
        """The job as it is when the condition holds or the time is up. None in an outage."""
        target = job_route(job_id, "/wait") + query_of(
            until=until, timeout_ms=round(timeout_s * 1000)
        )
        try:
            return self.call("GET", target, JobView)
        except Unavailable as error:
            self.sit_out(error)
            return None

    def log_events(self, job: str, **query: object) -> Iterator[LogEvent]:
        """Rides through outages of the server, and gives each byte once."""
        sent: dict[str, int] = {}
        ended: set[str] = set()
        while True:
            try:
                for event in self._events(job_route(job, "/logs") + query_of(**query)):
                    if isinstance(event, Progress):
                        job = event.job.id
                    if _is_new(event, sent, ended):
                        yield event
                    if isinstance(event, Progress) and event.last:
                        return
                time.sleep(_RETRY_S)  # The job may be gone: asking again will tell.
            except Unavailable as error:
                if not query.get("follow"):
                    raise
                self.sit_out(error)
            if sent:
                query["tail"] = None  # It would skip what was written meanwhile.

    def sit_out(self, error: Unavailable) -> None:
        """Only a server that has answered before is waited for."""
        if self._answered_at is None or time.monotonic() - self._answered_at > _OUTAGE_PATIENCE_S:
            raise error
        if not self._in_outage:
            self._in_outage = True
            self.on_outage()
        time.sleep(_RETRY_S)

    def _events(self, target: str) -> Iterator[LogEvent]:
        decoder: msgspec.json.Decoder[LogEvent] = msgspec.json.Decoder(LogEvent)
        unfinished = b""
        for chunk in self.servers.open(Request("GET", target)).chunks():
            self._note_answer()
            lines, _, unfinished = (unfinished + chunk).rpartition(b"\n")
            yield from decoder.decode_lines(lines)

    def _note_answer(self) -> None:
        self._answered_at, self._in_outage = time.monotonic(), False


def _is_new(event: LogEvent, sent: dict[str, int], ended: set[str]) -> bool:
    """Also trims from output what was given before a reconnection."""
    if isinstance(event, Progress):
        return True
    attempt_id = str(event.attempt.attempt_id) if isinstance(event, Ended) else event.attempt_id
    if attempt_id in ended:
        return False
    if isinstance(event, Ended):
        ended.add(attempt_id)
        sent.pop(attempt_id, None)
        return True
    given = sent.get(attempt_id, 0)
    if isinstance(event, Gap):
        return event.end is None or event.end > given
    sent[attempt_id] = max(given, event.offset + len(event.data))
    if given > event.offset:
        event.data, event.offset = event.data[given - event.offset :], given
    return bool(event.data)


def job_route(job: str, rest: str = "") -> str:
    if not job:
        raise BadInput("expected a job's name or id, got nothing")
    return f"/v1/jobs/{quoted(job)}{rest}"


def node_route(node: str, rest: str = "") -> str:
    return f"/v1/nodes/{quoted(node or ' ')}{rest}"


def query_of(**values: object) -> str:
    given = [f"{name}={quoted(value)}" for name, value in values.items() if value is not None]
    return "?" + "&".join(given)


def quoted(value: object) -> str:
    text = str(value)
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text):
        return text
    from urllib.parse import quote  # Slow to import, and names never need it.

    return quote(text[:1000], safe="", errors="replace").replace(".", "%2E")
