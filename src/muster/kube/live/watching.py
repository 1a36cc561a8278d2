"""Follows one kind of object: a paged list, then a watch, and a list again if that is lost."""

import asyncio
import random
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlencode

import aiohttp
import msgspec
import structlog
from msgspec import Raw, Struct

from muster.kube.live.api import Api, ApiError, Status

log = structlog.get_logger()
PAGE = 500
# The server is asked to end a watch after one to two of these. Some kinds send nothing while they
# are quiet, not even bookmarks, so only a watch that outlasts its end shows a dead connection.
WATCH_S = 60
_FIRST_RETRY_S = 0.1
_LONGEST_RETRY_S = 2.0
_ABSENT_RETRY_S = 3.0


class Kind(NamedTuple):
    path: str
    type: type[Any]
    take: Callable[..., None]
    may_be_absent: bool = False  # A custom resource, whose definition can come and go.
    may_be_forbidden: bool = False  # It then counts as absent, unless it has been listed before.


class _Metadata(Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    more: str = msgspec.field(default="", name="continue")


class _Head(Struct, gc=False):
    metadata: _Metadata


class _Page(_Head):
    items: list[Raw] | None = None


class _Event(Struct, gc=False):
    type: str
    object: Raw


_decode_head = msgspec.json.Decoder(_Head).decode
_decode_page = msgspec.json.Decoder(_Page).decode
_decode_event = msgspec.json.Decoder(_Event).decode


class Watch:
    def __init__(
        self,
        api: Api,
        kind: Kind,
        take: Callable[[str, Raw | None], None],
        wake: Callable[[], None],
    ) -> None:
        self.kind = kind
        self.is_current = False  # Listed, and being watched.
        self.is_broken = True  # False while it only lists again because its version has expired.
        self.has_listed = asyncio.Event()
        self._api = api
        self._take = take
        self._wake = wake
        self._known: set[str] = set()
        self._version = ""

    async def run(self) -> None:
        pause_s, last_problem, was_listed = _FIRST_RETRY_S, "", False
        while True:
            try:
                if not self._version:
                    await self._list()
                    was_listed = True
                await self._watch()
                pause_s, last_problem = _FIRST_RETRY_S, ""
            except (ApiError, msgspec.DecodeError) as error:
                status, self.is_current = getattr(error, "status", 0), False
                self.is_broken = status != 410
                # Too old, or too new for a server that has been put back from a backup.
                if status in (404, 410, 504) or "oo large resource version" in str(error):
                    self._version = ""
                is_forbidden = status == 403 and self.kind.may_be_forbidden and not was_listed
                if is_forbidden and str(error) != last_problem:
                    log.warning("may not watch; apply the newest rbac.yaml", path=self.kind.path)
                    last_problem = str(error)
                if is_forbidden or (status == 404 and self.kind.may_be_absent):
                    self._replace_all(set())
                    self._set_current()
                    await asyncio.sleep(_ABSENT_RETRY_S)
                    continue
                if str(error) != last_problem and status != 410:
                    log.warning("cannot watch", path=self.kind.path, status=status, why=str(error))
                last_problem, pause_s = str(error), min(pause_s * 2, _LONGEST_RETRY_S)
            await asyncio.sleep(pause_s * random.uniform(0.5, 1))

    async def _list(self) -> None:
        listed: set[str] = set()
        query = {"limit": str(PAGE)}
        while True:
            page = _decode_page(await self._api.call("GET", f"{self.kind.path}?{urlencode(query)}"))
            self.is_current = False
            for item in page.items or ():
                listed.add(key := _key_of(_decode_head(item).metadata))
                self._known.add(key)
                self._take(key, item.copy())  # A part of it may be kept, and would keep the page.
            if not page.metadata.more:
                break
            query["continue"] = page.metadata.more
        self._replace_all(listed)
        self._version = page.metadata.resource_version
        self.has_listed.set()

    async def _watch(self) -> None:
        seconds = random.randint(WATCH_S, 2 * WATCH_S)
        query = {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": seconds}
        path = f"{self.kind.path}?{urlencode(query | {'resourceVersion': self._version})}"
        timeout = aiohttp.ClientTimeout(total=seconds + 30, sock_connect=10)
        async with self._api.open("GET", path, timeout=timeout) as response:
            self._set_current()
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    self._take_event(_decode_event(line))
                self._wake()

    def _take_event(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError(status.code, status.message)
        metadata = _decode_head(event.object).metadata
        if event.type == "DELETED":
            self._known.discard(_key_of(metadata))
            self._take(_key_of(metadata), None)
        elif event.type != "BOOKMARK":
            self._known.add(_key_of(metadata))
            self._take(_key_of(metadata), event.object)
        self._version = metadata.resource_version

    def _replace_all(self, listed: set[str]) -> None:
        for key in sorted(self._known - listed):
            self._take(key, None)
        self._known = listed

    def _set_current(self) -> None:
        self.is_current, self.is_broken = True, False
        self.has_listed.set()
        self._wake()


def _key_of(metadata: _Metadata) -> str:
    return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name


def version_in(document: bytes) -> str:
    """The resource version of an object. Empty if the document is no object."""
    try:
        return _decode_head(document).metadata.resource_version
    except msgspec.DecodeError:
        return ""
