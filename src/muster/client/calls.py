"""Calls the routes that `model.api` declares, follows pages and streams, and sits out outages.

Each method takes a route, then its query or body if it has one, and then the parts of its path by
name: `calls.call(jobs.SCALE, jobs.ScaleBody(3), job="web")`.
"""

import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, overload

import msgspec
from msgspec.structs import asdict, fields, replace

from muster.client.http import Request, Response
from muster.client.servers import Servers
from muster.errors import BadInput, Unavailable
from muster.home import Endpoint
from muster.model.api.base import MAX_BODY_BYTES, Answer, Input, Page, PageQuery, Route
from muster.model.api.jobs import WAIT, JobView, Until, WaitQuery
from muster.model.api.logs import LOGS, Ended, Gap, LogEvent, LogQuery, Progress

T = TypeVar("T")
Query = TypeVar("Query", bound=PageQuery)
_RETRY_S = 0.2
# Keys that are sent unasked, and that a request can do without if its server is older.
_DISPENSABLE = ("umask", "finished")
_OUTAGE_PATIENCE_S = 600.0


class Calls:
    def __init__(self, find_servers: Callable[[], list[Endpoint]]) -> None:
        self.servers = Servers(find_servers)
        self.on_outage: Callable[[], None] = lambda: None
        self._answered_at: float | None = None
        self._in_outage = False

    @overload
    def call(self, route: Route[None, Answer], /, **path: str) -> Answer: ...
    @overload
    def call(self, route: Route[Input, Answer], given: Input, /, **path: str) -> Answer: ...
    def call(self, route: Route[Any, Answer], given: Any = None, /, **path: str) -> Answer:
        try:
            answer = self.servers.call(request_for(route, given, **path), route.gives)
        except BadInput as error:
            key = error.message.partition(": unknown key")[0]
            if key not in _DISPENSABLE or key not in _keys_to_send(given):
                raise
            rest = {name: value for name, value in asdict(given).items() if name != key}
            return self.call(route, type(given)(**rest), **path)
        self._note_answer()
        return answer

    def insist(self, route: Route[Input, Answer], given: Input, /, **path: str) -> Answer:
        """Calls a route, sitting out any outage."""
        while True:
            try:
                return self.call(route, given, **path)
            except Unavailable as error:
                self.sit_out(error)

    def open(self, route: Route[Input, Any], given: Input, /, **path: str) -> Response:
        """Returns once the answer has begun, for the caller to read it as a stream."""
        return self.servers.open(request_for(route, given, **path))

    def pages(
        self, route: Route[Query, Page[T]], query: Query, /, **path: str
    ) -> Iterator[list[T]]:
        while True:
            page = self.call(route, query, **path)
            yield page.items
            if page.next is None:
                return
            query = replace(query, after=page.next)

    def poll(self, job_id: str, until: Until, timeout_s: float) -> JobView | None:
        """Returns the job once `until` holds or the time is up, or None in an outage."""
        try:
            return self.call(WAIT, WaitQuery(until, round(timeout_s * 1000)), job=job_id)
        except Unavailable as error:
            self.sit_out(error)
            return None

    def log_events(self, job: str, query: LogQuery) -> Iterator[LogEvent]:
        """Yields a job's log stream, each byte once. A follower reconnects after an outage."""
        sent: dict[str, int] = {}
        ended: set[str] = set()
        while True:
            try:
                for event in self._events(job, query):
                    if isinstance(event, Progress):
                        job = event.job.id
                    if _is_new(event, sent, ended):
                        yield event
                    if isinstance(event, Progress) and event.last:
                        return
                time.sleep(_RETRY_S)  # The job may be gone: asking again will tell.
            except Unavailable as error:
                if not query.follow:
                    raise
                self.sit_out(error)
            if sent:
                query = replace(query, tail=None)  # It would skip what was written meanwhile.

    def sit_out(self, error: Unavailable) -> None:
        """Pauses before a retry. It raises unless the server has answered within 10 minutes."""
        if self._answered_at is None or time.monotonic() - self._answered_at > _OUTAGE_PATIENCE_S:
            raise error
        if not self._in_outage:
            self._in_outage = True
            self.on_outage()
        time.sleep(_RETRY_S)

    def _events(self, job: str, query: LogQuery) -> Iterator[LogEvent]:
        decoder: msgspec.json.Decoder[LogEvent] = msgspec.json.Decoder(LogEvent)
        unfinished = b""
        for chunk in self.open(LOGS, query, job=job).chunks():
            self._note_answer()
            lines, _, unfinished = (unfinished + chunk).rpartition(b"\n")
            yield from decoder.decode_lines(lines)

    def _note_answer(self) -> None:
        self._answered_at, self._in_outage = time.monotonic(), False


def _is_new(event: LogEvent, sent: dict[str, int], ended: set[str]) -> bool:
    """Says whether an event is new after a reconnection, and trims output already given."""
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


def request_for(route: Route[Input, Any], given: Input, /, **path: str) -> Request:
    """Fills in a route's path, and encodes its query or body."""
    if "job" in path and not path["job"]:
        raise BadInput("expected a job's name or id, got nothing")
    # Any other empty name becomes one that is not found, so that the route stays the same.
    target = route.path.format_map({name: _quoted(part or " ") for name, part in path.items()})
    keys = _keys_to_send(given) if isinstance(given, msgspec.Struct) else {}
    if route.method == "GET":
        query = "&".join(f"{key}={_quoted(value)}" for key, value in keys.items())
        return Request("GET", f"{target}?{query}".removesuffix("?"))
    try:  # A quantity, or a number of numpy's, goes as its text.
        body = given if isinstance(given, bytes) else msgspec.json.encode(keys, enc_hook=str)
    except UnicodeEncodeError:
        raise BadInput("an argument holds bytes that are not UTF-8") from None
    if len(body) > MAX_BODY_BYTES:
        raise BadInput(f"over {MAX_BODY_BYTES // 2**20} MiB of jobs; send fewer at once")
    return Request(route.method, target, body, os.urandom(16).hex())


def _keys_to_send(given: msgspec.Struct) -> dict[str, object]:
    """Leaves out what is at its default, since an older server refuses a key that it lacks."""
    keys = {}
    for field in fields(given):
        make = field.default_factory
        default = field.default if make is msgspec.NODEFAULT else make()
        if (value := getattr(given, field.name)) != default:
            keys[field.encode_name] = value
    return keys


def _quoted(value: object) -> str:
    """Percent-encodes text for a URL, a leading dot too, so that `..` stays a name."""
    data = str(value)[:1000].encode(errors="replace")
    return re.sub(rb"^\.|[^\w.-]", lambda found: b"%%%02X" % found[0][0], data).decode()
