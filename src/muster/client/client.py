"""A method for each route."""

import os
import re
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

import msgspec

from muster.client.http import Request
from muster.client.servers import Servers
from muster.errors import BadInput, Unavailable
from muster.home import Endpoint
from muster.model import api

if TYPE_CHECKING:  # Few commands need these, and each type costs the others time.
    from muster.model.explanations import ChangeView, Why
    from muster.model.operating import (
        Endpoints,
        Events,
        EventView,
        Identity,
        NewToken,
        OperationView,
        QuotaView,
        Roll,
        TokenView,
        UploadView,
        UsageView,
        VolumeView,
    )

T = TypeVar("T")
_RETRY_S = 0.2
_WATCH_MS = 20_000


class Client:
    def __init__(self, find_servers: Callable[[], list[Endpoint]]) -> None:
        self.servers = Servers(find_servers)
        self.on_outage: Callable[[Unavailable], None] = lambda error: None
        self.outage_patience_s = 600.0
        self._answered_at: float | None = None
        self._in_outage = False

    def submit(
        self, job: object, path: str | None, *, must_fit: bool, upload: str | None = None
    ) -> api.JobView:
        body = {"job": job, "path": path, "must_fit": must_fit, "upload": upload}
        return self._call("POST", "/v1/jobs", api.JobView, body)

    def apply(self, jobs: list[object], path: str | None, *, dry_run: bool) -> list[api.Applied]:
        body = {"jobs": jobs, "path": path, "dry_run": dry_run}
        return self._call("POST", "/v1/apply", list[api.Applied], body)

    def scale(self, job: str, count: int) -> api.JobView:
        return self._call("POST", _route(job, "/scale"), api.JobView, {"count": count})

    def stop(self, job: str) -> api.JobView:
        return self._call("POST", _route(job, "/stop"), api.JobView)

    def rerun(self, job: str, *, failed: bool = False) -> api.JobView:
        return self._call("POST", _route(job, "/rerun"), api.JobView, {"failed": failed})

    def release(self, job: str, *, force: bool) -> api.JobView:
        return self._call("POST", _route(job, "/release"), api.JobView, {"force": force})

    def backup(self) -> Iterator[bytes]:
        return self.servers.open(Request("GET", "/v1/backup")).chunks()

    def delete(self, job: str) -> api.JobView:
        return self._call("DELETE", _route(job), api.JobView)

    def job(self, job: str) -> api.JobView:
        return self._call("GET", _route(job), api.JobView)

    def jobs(self, *, superseded: bool = False) -> Iterator[list[api.JobView]]:
        return self._pages("/v1/jobs", api.JobView, all=superseded)

    def instances(
        self, job: str | None, *, fold: bool, node: str | None = None
    ) -> Iterator[list[api.InstanceView]]:
        return self._pages("/v1/instances", api.InstanceView, job=job, node=node, fold=fold)

    def attempts(self, job: str | None) -> Iterator[list[api.InstanceView]]:
        return self._pages("/v1/attempts", api.InstanceView, job=job)

    def nodes(self) -> Iterator[list[api.NodeView]]:
        return self._pages("/v1/nodes", api.NodeView)

    def why(self, job: str, index: int | None) -> "list[Why]":
        from muster.model.explanations import Why

        return self._call("GET", _route(job, "/why") + _query(index=index), list[Why])

    def history(self, node: str) -> "Iterator[list[ChangeView]]":
        from muster.model.explanations import ChangeView

        return self._pages(_node_route(node, "/history"), ChangeView)

    def node(self, node: str) -> api.NodeView:
        return self._call("GET", _node_route(node), api.NodeView)

    def maintain(self, node: str, deed: str, **body: object) -> api.NodeView:
        """`deed` is cordon, uncordon or drain."""
        return self._call("POST", _node_route(node, f"/{deed}"), api.NodeView, body)

    def forget(self, node: str, *, force: bool) -> api.NodeView:
        return self._call("DELETE", _node_route(node), api.NodeView, {"force": force})

    def roll_call(self, nodes: tuple[str, ...], *, stop_orphans: bool) -> "list[Roll]":
        from muster.model.operating import Roll

        body = {"nodes": nodes, "stop_orphans": stop_orphans}
        return self._call("POST", "/v1/roll-call", list[Roll], body)

    def endpoints(self, job: str, after: str, timeout_s: float) -> "Endpoints":
        from muster.model.operating import Endpoints

        query = _query(after=after, timeout_ms=round(timeout_s * 1000))
        return self._call("GET", _route(job, "/endpoints") + query, Endpoints)

    def events(self, **query: object) -> "Events":
        from muster.model.operating import Events

        return self._call("GET", "/v1/events" + _query(**query), Events)

    def follow_events(self, after: int, **query: object) -> "Iterator[list[EventView]]":
        while True:
            try:
                page = self.events(after=after, timeout_ms=_WATCH_MS, **query)
            except Unavailable as error:
                self.sit_out(error)
            else:
                after = page.last
                yield page.items

    def volumes(self) -> "Iterator[list[VolumeView]]":
        from muster.model.operating import VolumeView

        return self._pages("/v1/volumes", VolumeView)

    def operations(self) -> "Iterator[list[OperationView]]":
        from muster.model.operating import OperationView

        return self._pages("/v1/operations", OperationView)

    def operation(self, operation_id: str, timeout_s: float) -> "OperationView":
        from muster.model.operating import OperationView

        query = _query(timeout_ms=round(timeout_s * 1000))
        return self._call(
            "GET", f"/v1/operations/{_quote(operation_id or ' ')}{query}", OperationView
        )

    def operate(self, method: str, route: list[str], body: dict[str, object]) -> "OperationView":
        from muster.model.operating import OperationView

        target = "/v1/" + "/".join(_quote(part or " ") for part in route)
        return self._call(method, target, OperationView, body)

    def create_token(
        self, role: str, user: str | None, name: str | None, expires: str | None
    ) -> "NewToken":
        from muster.model.operating import NewToken

        body = {"role": role, "user": user, "name": name, "expires": expires}
        return self._call("POST", "/v1/tokens", NewToken, body)

    def tokens(self) -> "list[TokenView]":
        from muster.model.operating import TokenView

        return self._call("GET", "/v1/tokens", list[TokenView])

    def revoke_token(self, reference: str) -> "TokenView":
        from muster.model.operating import TokenView

        return self._call("DELETE", f"/v1/tokens/{_quote(reference or ' ')}", TokenView)

    def quotas(self) -> "list[QuotaView]":
        from muster.model.operating import QuotaView

        return self._call("GET", "/v1/quotas", list[QuotaView])

    def set_quota(self, user: str, **limits: object) -> "QuotaView":
        from muster.model.operating import QuotaView

        return self._call("PUT", f"/v1/quotas/{_quote(user)}", QuotaView, limits)

    def remove_quota(self, user: str) -> "QuotaView":
        from muster.model.operating import QuotaView

        return self._call("DELETE", f"/v1/quotas/{_quote(user)}", QuotaView)

    def usage(self, **query: object) -> "list[UsageView]":
        from muster.model.operating import UsageView

        return self._call("GET", "/v1/usage" + _query(**query), list[UsageView])

    def offer_upload(self, digest: str, size_bytes: int) -> "UploadView":
        from muster.model.operating import UploadView

        return self._call("PUT", f"/v1/uploads/{digest}", UploadView, {"size_bytes": size_bytes})

    def add_to_upload(self, digest: str, number: int, piece: bytes) -> "UploadView":
        from muster.model.operating import UploadView

        return self._call("PUT", f"/v1/uploads/{digest}/{number}", UploadView, msgspec.Raw(piece))

    def whoami(self) -> "Identity":
        from muster.model.operating import Identity

        return self._call("GET", "/v1/whoami", Identity)

    def wait(self, job_id: str, until: str, timeout_s: float) -> api.JobView | None:
        """The job as it is when the condition holds or the time is up. None in an outage."""
        target = _route(job_id, "/wait") + _query(until=until, timeout_ms=round(timeout_s * 1000))
        try:
            return self._call("GET", target, api.JobView)
        except Unavailable as error:
            self.sit_out(error)
            return None

    def logs(self, job: str, **query: object) -> Iterator[api.LogEvent]:
        """Rides through outages of the server, and gives each byte once."""
        sent: dict[str, int] = {}
        ended: set[str] = set()
        while True:
            try:
                for event in self._events(_route(job, "/logs") + _query(**query)):
                    if isinstance(event, api.Progress):
                        job = event.job.id
                    if _is_new(event, sent, ended):
                        yield event
                    if isinstance(event, api.Progress) and event.last:
                        return
                time.sleep(_RETRY_S)  # The job may be gone: asking again will tell.
            except Unavailable as error:
                if not query.get("follow"):
                    raise
                self.sit_out(error)
            if sent:
                query["tail"] = None  # It would skip what was written meanwhile.

    def _events(self, target: str) -> Iterator[api.LogEvent]:
        decoder: msgspec.json.Decoder[api.LogEvent] = msgspec.json.Decoder(api.LogEvent)
        unfinished = b""
        for chunk in self.servers.open(Request("GET", target)).chunks():
            self._note_answer()
            lines, _, unfinished = (unfinished + chunk).rpartition(b"\n")
            yield from decoder.decode_lines(lines)

    def sit_out(self, error: Unavailable) -> None:
        """Only a server that has answered before is waited for."""
        if (
            self._answered_at is None
            or time.monotonic() - self._answered_at > self.outage_patience_s
        ):
            raise error
        if not self._in_outage:
            self._in_outage = True
            self.on_outage(error)
        time.sleep(_RETRY_S)

    def _pages(self, path: str, kind: type[T], **query: object) -> Iterator[list[T]]:
        page_kind = api.Page[kind]  # type: ignore[valid-type]
        after = None
        while True:
            page = self._call("GET", path + _query(after=after, **query), page_kind)
            yield page.items
            if (after := page.next) is None:
                return

    def _call(self, method: str, target: str, kind: type[T], body: object = None) -> T:
        try:
            data = b"" if body is None else msgspec.json.encode(body)
        except UnicodeEncodeError:
            raise BadInput("an argument holds bytes that are not UTF-8") from None
        if len(data) > api.MAX_BODY_BYTES:
            raise BadInput(f"over {api.MAX_BODY_BYTES // 2**20} MiB of jobs; send fewer at once")
        key = "" if method == "GET" else os.urandom(16).hex()
        answer = self.servers.call(Request(method, target, data, key), kind)
        self._note_answer()
        return answer

    def _note_answer(self) -> None:
        self._answered_at, self._in_outage = time.monotonic(), False


def _is_new(event: api.LogEvent, sent: dict[str, int], ended: set[str]) -> bool:
    """Also trims from output what was given before a reconnection."""
    if isinstance(event, api.Progress):
        return True
    attempt_id = str(event.attempt.attempt_id) if isinstance(event, api.Ended) else event.attempt_id
    if attempt_id in ended:
        return False
    if isinstance(event, api.Ended):
        ended.add(attempt_id)
        sent.pop(attempt_id, None)
        return True
    given = sent.get(attempt_id, 0)
    if isinstance(event, api.Gap):
        return event.end is None or event.end > given
    sent[attempt_id] = max(given, event.offset + len(event.data))
    if given > event.offset:
        event.data, event.offset = event.data[given - event.offset :], given
    return bool(event.data)


def _route(job: str, rest: str = "") -> str:
    if not job:
        raise BadInput("expected a job's name or id, got nothing")
    return f"/v1/jobs/{_quote(job)}{rest}"


def _node_route(node: str, rest: str = "") -> str:
    return f"/v1/nodes/{_quote(node or ' ')}{rest}"


def _query(**values: object) -> str:
    given = [f"{name}={_quote(value)}" for name, value in values.items() if value is not None]
    return "?" + "&".join(given)


def _quote(value: object) -> str:
    text = str(value)
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text):
        return text
    from urllib.parse import quote  # Slow to import, and names never need it.

    return quote(text[:1000], safe="", errors="replace").replace(".", "%2E")
