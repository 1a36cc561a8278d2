"""The handler that lists jobs with their instances, for clients that poll for all of them.

A page is made in many short slices, so it is not of one moment. Live jobs come first, and finished
ones then in the order of their ends. A job that finishes meanwhile may so come twice, but is never
missed. The cursor is an entry's key and the position at which to go on.
"""

import asyncio
import contextlib
import re
import time
from collections import deque
from collections.abc import AsyncIterator
from typing import NamedTuple

from aiohttp import web

from muster.control.state.cluster import Cluster
from muster.control.views.summaries import Part, Reasons, summary_of
from muster.errors import BadInput
from muster.model.api.base import Page
from muster.model.api.summaries import SUMMARIES, JobSummary, SummariesQuery
from muster.model.codec import decode
from muster.model.records import Job, Table, Version, number_key, version_key
from muster.server.api.outcomes import ended_attempts
from muster.server.commit_loop import CommitLoop
from muster.server.http import LOOP, RouteTable, caller_of
from muster.store.base import LAST_KEY, Store

routes = RouteTable()
_SLICE_S = 0.002
_REST = 2  # While there are several listings, a pause of so many times its length follows a slice.
_POSITIONS_A_PART = 200
_ATTEMPTS_A_PAGE = 5000
# An entry's key begins with one of these, which sort as the entries are listed.
_LIVE, _NUMBERED, _FINISHED = "a", "b", "c"


class _Entry(NamedTuple):
    """A job that is yet to be listed, from this position on."""

    key: str
    job_id: str
    start: int = 0
    number: int = 0  # If it was asked for by one.


class _Throttle:
    """Spaces out the slices of all listings, so that together they take a third of the time.

    Users' lanes do not: with fifty users polling, each step would wait behind fifty slices.
    """

    def __init__(self) -> None:
        self.listings = 0
        self._line = asyncio.Lock()
        self._free_at = 0.0

    @contextlib.asynccontextmanager
    async def turn(self, loop: CommitLoop) -> AsyncIterator[Cluster]:
        async with self._line:
            await asyncio.sleep(max(self._free_at - time.monotonic(), 0))
            self._free_at = time.monotonic() + (1 + _REST) * _SLICE_S  # In case it must wait.
        async with loop.committed() as cluster:
            began = time.monotonic()
            yield cluster
            now = time.monotonic()
            self._free_at = now + _REST * min(now - began, 10 * _SLICE_S) * (self.listings > 1)


_throttle = _Throttle()


@routes.handles(SUMMARIES)
async def summaries(request: web.Request, query: SummariesQuery) -> Page[JobSummary]:
    owners = {*[caller_of(request).user] * query.mine, *filter(None, [query.user])}
    _throttle.listings += 1
    try:
        return await _Listing(request.app[LOOP], query, owners).page()
    finally:
        _throttle.listings -= 1


class _Listing:
    def __init__(self, loop: CommitLoop, query: SummariesQuery, owners: set[str]) -> None:
        self._loop, self._query, self._owners = loop, query, owners
        self._entries: deque[_Entry] = deque()
        self._items: list[JobSummary] = []
        self._attempts = 0

    async def page(self) -> Page[JobSummary]:
        async with _throttle.turn(self._loop) as cluster:
            self._entries.extend(await self._find_entries(cluster))
            beyond = self._entries.pop() if len(self._entries) > self._query.limit else None
        while self._has_more():
            async with _throttle.turn(self._loop) as cluster:
                await self._take_slice(cluster)
        following = self._entries[0] if self._entries else beyond
        return Page(self._items, following and f"{following.key}:{following.start}")

    def _has_more(self) -> bool:
        has_room = len(self._items) < self._query.limit and self._attempts < _ATTEMPTS_A_PAGE
        return has_room and bool(self._entries)

    async def _find_entries(self, cluster: Cluster) -> list[_Entry]:
        """Those from the cursor on: a page of them, and one more if there is one."""
        query, (after, start) = self._query, _read_cursor(self._query.after)
        most = query.limit + 1
        if query.numbers:
            numbers = sorted({int(number) for number in query.numbers.split(",")})
            entries = await self._loop.with_store(lambda store: _numbered(store, numbers))
            entries = [entry for entry in entries if entry.key >= after][:most]
        else:
            entries = self._live(cluster, after, most) if after < _NUMBERED else []
            if query.finished_since is not None and (room := most - len(entries)):
                first = max(_FINISHED + number_key(query.finished_since * 1000), after)
                entries += await self._loop.with_store(lambda store: _finished(store, first, room))
        if start and not (entries and entries[0].key == after) and after < _NUMBERED:
            entries.insert(0, _Entry(after, after[1:]))  # It finished between two of its parts.
        return [one._replace(start=start) if one.key == after else one for one in entries[:most]]

    def _live(self, cluster: Cluster, after: str, most: int) -> list[_Entry]:
        first, owners = after[1:], self._owners
        if owners:
            jobs = cluster.jobs.items()
            ids = [key for key, job in jobs if job.record.owner in owners and key >= first]
        else:
            ids = [key for key in cluster.jobs if key >= first]
        return [_Entry(_LIVE + job_id, job_id) for job_id in sorted(ids)[:most]]

    async def _take_slice(self, cluster: Cluster) -> None:
        until, known = time.monotonic() + _SLICE_S, Reasons()
        while self._has_more() and time.monotonic() < until:
            entry = self._entries[0]
            job = cluster.jobs.get(entry.job_id)
            if job and not (self._query.ended and job.record.next_index):
                # Without ended attempts, only the instances that are under way cost anything.
                is_whole = len(job.instances) <= _POSITIONS_A_PART
                positions = self._advance(job.record, job.spec.numbered, is_whole=is_whole)
                ended = () if self._query.ended else None
                parts = [Part(job.record, job.versions[job.record.version], positions, ended)]
            else:
                parts = await self._loop.with_store(self._read_parts)
            for part in parts:
                if part.positions and self._owners <= {part.record.owner}:
                    self._items.append(summary_of(cluster, part, self._query.node_label, known))
                    self._attempts += len(self._items[-1].attempts)

    def _read_parts(self, store: Store) -> list[Part]:
        """Reads for one slice, on the store's thread. A live job's record is the same there."""
        parts: list[Part] = []
        until, room = time.monotonic() + _SLICE_S, self._query.limit - len(self._items)
        while self._entries and len(parts) < room and (not parts or time.monotonic() < until):
            record = store.get(Table.JOBS, self._entries[0].job_id, Job)
            if record is None or not self._owners <= {record.owner}:
                self._entries.popleft()
                if time.monotonic() >= until:
                    break
                continue
            version = store.require(Table.VERSIONS, version_key(record.id, record.version), Version)
            is_whole = bool(record.final_state) and not self._query.ended
            positions = self._advance(record, version.spec.numbered, is_whole=is_whole)
            ended = None
            if self._query.ended:
                ended = ended_attempts(store, record.id, positions.start, positions.stop)
            parts.append(Part(record, version, positions, ended))
        return parts

    def _advance(self, record: Job, is_numbered: bool, *, is_whole: bool) -> range:
        """Takes the next part off the first entry. It is empty if a number is not the job's."""
        entry = self._entries.popleft()
        if position := entry.number and entry.number - (record.number or 0):
            return range(position, position + (is_numbered and position < record.count))
        end = entry.start + _POSITIONS_A_PART
        if is_whole or record.is_gang or end >= min(record.next_index, record.count):
            return range(entry.start, record.count)
        self._entries.appendleft(entry._replace(start=end))
        return range(entry.start, end)


def _numbered(store: Store, numbers: list[int]) -> list[_Entry]:
    """For each number, the job with the nearest one that is no higher."""
    return [
        _Entry(_NUMBERED + number_key(number), job_id, number=number)
        for number in numbers
        for job_id in store.latest(Table.NUMBERS, str, f"{number_key(number)}~", 1)
    ]


def _finished(store: Store, first: str, most: int) -> list[_Entry]:
    rows = store.rows(Table.FINISHED_JOBS, first.removeprefix(_FINISHED), LAST_KEY, most)
    return [_Entry(_FINISHED + key, decode(job_id, str)) for key, job_id in rows]


def _read_cursor(after: str) -> tuple[str, int]:
    if not after:
        return "", 0
    if found := re.fullmatch(r"([abc][0-9a-f/]{1,40}):([0-9]{1,7})", after):
        return found[1], int(found[2])
    raise BadInput("after: expected the 'next' of an earlier page")
