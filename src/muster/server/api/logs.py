"""Streams the output of a job's attempts in one response, from whichever nodes have it.

The server keeps no logs: it reads each attempt's over its node's `LogLink`. Attempts that have
ended go first, in order of index. For a follower, each live attempt then gets a reader task, which
goes on from its offset if the link is lost. Only a stream that is complete ends with `last`.

A stream has a fixed *budget* of bytes, which its readers share, so a client that stops reading
holds no more than that. Live attempts beyond what it has readers for are *polled* in turn.
"""

import asyncio
import contextlib
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Coroutine, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

from aiohttp import web

from muster.control.views import jobs as job_views
from muster.errors import BadInput, MusterError, Unavailable
from muster.model.api.jobs import JobView
from muster.model.api.logs import LOGS, Ended, Gap, LogLine, LogQuery, Output, Progress
from muster.model.codec import encode
from muster.model.records import Attempt, Job
from muster.model.states import State
from muster.model.wire import protocol
from muster.model.wording import about_size
from muster.server.api import listing, outcomes
from muster.server.commit_loop import Watcher
from muster.server.http import LOOP, RouteTable, caller_of, identify
from muster.server.links.readers import LOG_LINKS, LinkLost, LogLink

routes = RouteTable()
KEEP_ALIVE_S = 5.0
_PROGRESS_INTERVAL_S = 0.1
_NODE_PATIENCE_S = 3.0
_FOLLOWER_NODE_PATIENCE_S = 15.0
_STREAM_BUDGET_BYTES = 2**20
_USER_BUDGET_BYTES = 16 * 2**20  # For all of their streams.
_SMALLEST_CHUNK_BYTES = 4096
_POLL_ROUND_S = 1.0
_POLL_S = 0.001
_MOST_ATTEMPTS = 200_000  # Live ones, in all of a user's streams.
_streams_of, _attempts_of = Counter[str](), Counter[str]()  # By user.
_INDEXES_A_READ = 500
_index_of = attrgetter("index")


@routes.handles(LOGS)
async def stream_logs(request: web.Request, query: LogQuery) -> web.StreamResponse:
    if query.offset and (None in (query.index, query.attempt) or query.tail is not None):
        raise BadInput("an offset needs an index and an attempt, and no tail")
    loop = request.app[LOOP]
    response = web.StreamResponse(headers={"Content-Type": LOGS.media_type})
    with contextlib.ExitStack() as stack:
        async with loop.committed() as cluster:
            record = await listing.find_job(request, cluster)
            caller_of(request).check_owns(record, "read its logs")
            watcher = stack.enter_context(loop.watch(record.id, attempts=True))
            job = cluster.jobs.get(record.id)
            live = [attempt for attempt in job.all_attempts() if attempt.seen] if job else []
            view = job_views.job_view(cluster, record, caller_of(request))
        query.index = listing.position_of(record, query.index)
        live = [attempt for attempt in live if query.index in (None, attempt.index)]
        stack.enter_context(_counted(caller_of(request).user, len(live)))
        stream = _LogStream(request, response, record, query, watcher)
        await response.prepare(request)
        try:
            await stream.run(view, live)
        except* (ConnectionError, MusterError):
            pass  # The client, its token, the job or our lead has gone. The stream lacks its end.
    return response


@contextlib.contextmanager
def _counted(user: str, attempts: int) -> Iterator[None]:
    """Counts a stream against its user. It must remember how far it has read each live attempt."""
    if _attempts_of[user] and _attempts_of[user] + attempts > _MOST_ATTEMPTS:
        words = f"{user} is already reading the logs of {_attempts_of[user]:,} live instances"
        raise Unavailable("too_many_requests", f"{words}. End one of those, or give --index.")
    _streams_of[user], _attempts_of[user] = _streams_of[user] + 1, _attempts_of[user] + attempts
    try:
        yield
    finally:
        _streams_of[user], _attempts_of[user] = _streams_of[user] - 1, _attempts_of[user] - attempts


def _request(attempt: Attempt, tail_lines: int | None, offset: int = 0) -> protocol.OpenLog:
    return protocol.OpenLog(0, attempt.job_id, attempt.id, offset, tail_lines)


class _LogStream:
    def __init__(
        self,
        request: web.Request,
        response: web.StreamResponse,
        record: Job,
        query: LogQuery,
        watcher: Watcher,
    ) -> None:
        self._loop = request.app[LOOP]
        self._links = request.app[LOG_LINKS]
        self._response = response
        self._record = record
        self._request, self._caller = request, caller_of(request)
        self._query = query
        self._watcher = watcher
        self._absent_nodes: set[str] = set()
        self._ended_ids: set[str] = set()  # Of attempts that are being followed.
        self._last_in_line: dict[object, asyncio.Task[None]] = {}
        self._readers: set[asyncio.Task[None]] = set()
        self._reader_left = asyncio.Event()
        self._followed: set[str] = set()  # Live attempts, by id, that have a reader throughout.
        self._polled: dict[str, tuple[Attempt, protocol.OpenLog]] = {}  # The others, and how far.

    async def run(self, view: JobView, live: list[Attempt]) -> None:
        await self._send(Progress(view))
        async with asyncio.TaskGroup() as self._tasks:
            keep_alive = self._tasks.create_task(self._keep_alive())
            await self._send_past(live)
            if self._query.follow:
                await self._follow([a for a in live if self._selected(a)])
            keep_alive.cancel()
        await self._send(Progress(await self._view(), last=True))

    async def _send_past(self, live: list[Attempt]) -> None:
        """Sends what is already written, by index. A follower gets live attempts afterwards."""
        query, record = self._query, self._record
        first, end = (
            (0, record.next_index) if query.index is None else (query.index, query.index + 1)
        )
        live = sorted(live, key=_index_of)
        for start in range(first, end, _INDEXES_A_READ):
            span = range(start, min(start + _INDEXES_A_READ, end))
            read = partial(outcomes.ended_attempts, job_id=record.id, start=start, end=span.stop)
            async with self._loop.committed():
                ended = await self._loop.with_store(read)
                low, high = (bisect_left(live, at, key=_index_of) for at in (start, span.stop))
                here = live[low:high]
                current = {a.id: a for a in [*here, *self._watcher.begun] if a.index in span}
            merged = ({a.id: a for a in ended} | current).values()
            chosen = sorted(filter(self._selected, merged), key=lambda a: (a.index, a.number))
            if not (query.all or query.attempt):
                latest = {a.index: a for a in chosen}
                # After an update is undone, the attempt that runs is not the last one made.
                latest |= {a.index: a for a in reversed(chosen) if a.id in current}
                chosen = list(latest.values())
                if query.index is None and record.count:  # Leave out what was scaled away.
                    chosen = [a for a in chosen if a.index < record.count]
            for attempt in chosen:
                if attempt.id not in current:
                    await self._send_output(attempt, _request(attempt, query.tail, query.offset))
                    await self._send_ending(attempt)
                elif not query.follow:
                    await self._send_output(attempt, _request(attempt, query.tail, query.offset))

    async def _follow(self, live: list[Attempt]) -> None:
        watcher, told_at, finished = self._watcher, 0.0, False
        for attempt in live:
            self._take_up(attempt, _request(attempt, self._query.tail, self._query.offset))
        polling = self._tasks.create_task(self._poll())
        while not finished:
            async with self._loop.committed() as cluster:
                if not watcher.wants_attempts:
                    raise ConnectionAbortedError("the client must connect again to catch up")
                finished = self._record.id not in cluster.jobs
                begun = list(filter(self._selected, watcher.begun))
                ended = {a.id: a for a in watcher.ended if self._selected(a)}
                watcher.begun, watcher.ended = [], []
            self._ended_ids.update(ended)
            new = {attempt.id for attempt in begun}
            for attempt in [*(a for a in ended.values() if a.id not in new), *begun]:
                await self._room_for_a_reader()
                if attempt.id in new:
                    self._take_up(attempt, _request(attempt, None))
                if attempt.id in ended:
                    self._followed.discard(attempt.id)
                    if polled := self._polled.pop(attempt.id, None):
                        self._line_up(attempt, self._send_output(*polled, follow=True))
                    self._line_up(attempt, self._send_ending(attempt))
            if not finished:
                if due := time.monotonic() - told_at >= _PROGRESS_INTERVAL_S:
                    told_at = time.monotonic()
                    await self._send(Progress(await self._view()))
                await watcher.wait(1.0 if due else _PROGRESS_INTERVAL_S)
        polling.cancel()
        if self._readers:
            await asyncio.wait(self._readers)

    def _take_up(self, attempt: Attempt, request: protocol.OpenLog) -> None:
        if len(self._followed) < self._budget_bytes() // _SMALLEST_CHUNK_BYTES:
            self._followed.add(attempt.id)
            self._line_up(attempt, self._send_output(attempt, request, follow=True))
        else:
            self._polled[attempt.id] = attempt, request

    async def _poll(self) -> None:
        while True:
            for attempt_id in list(self._polled):
                await asyncio.sleep(_POLL_S)
                await self._room_for_a_reader()
                if polled := self._polled.pop(attempt_id, None):
                    self._take_up(*polled)
                    if (
                        attempt_id in self._polled
                        and self._line_of(polled[0]) not in self._last_in_line
                    ):
                        self._line_up(polled[0], self._send_what_is_new(*polled))
            await asyncio.sleep(_POLL_ROUND_S)

    async def _room_for_a_reader(self) -> None:
        """Waits while there are too many besides those that follow live attempts."""
        while (
            len(self._readers) > len(self._followed) + self._budget_bytes() // _SMALLEST_CHUNK_BYTES
        ):
            self._reader_left.clear()
            await self._reader_left.wait()

    def _budget_bytes(self) -> int:
        return min(_STREAM_BUDGET_BYTES, _USER_BUDGET_BYTES // _streams_of[self._caller.user])

    def _chunk_bytes(self) -> int:
        return max(self._budget_bytes() // (len(self._readers) + 1), _SMALLEST_CHUNK_BYTES)

    def _line_of(self, attempt: Attempt) -> object:
        return attempt.index if self._record.kind == "task" else attempt.id

    def _line_up(self, attempt: Attempt, work: Coroutine[Any, Any, None]) -> None:
        """Starts `work` after that on the same task's index. A service's attempts run at once."""
        line = self._line_of(attempt)
        ahead = self._last_in_line.get(line)

        async def in_turn() -> None:
            with contextlib.closing(work):
                if ahead:
                    await ahead
                await work

        def leave(task: asyncio.Task[None]) -> None:
            self._readers.discard(task)
            self._reader_left.set()
            if self._last_in_line.get(line) is task:
                del self._last_in_line[line]

        task = self._last_in_line[line] = self._tasks.create_task(in_turn())
        self._readers.add(task)
        task.add_done_callback(leave)

    async def _send_output(
        self, attempt: Attempt, request: protocol.OpenLog, *, follow: bool = False
    ) -> None:
        if attempt.result and attempt.result.output_bytes == 0:
            return None
        request.follow = follow
        patience_s = _FOLLOWER_NODE_PATIENCE_S if self._query.follow else _NODE_PATIENCE_S
        while True:
            absent = attempt.node in self._absent_nodes and not follow
            if not absent and (link := await self._links.link_to(attempt.node, patience_s)):
                with contextlib.suppress(LinkLost):
                    return await self._read(link, attempt, request)
                if follow:
                    await asyncio.sleep(0.05)  # The link that failed may still be registered.
                    continue
            if not follow or attempt.id in self._ended_ids:
                self._absent_nodes.add(attempt.node)
                message = f"its log is on {attempt.node}, which is not connected or does not answer"
                return await self._send_gap(attempt, request.offset, "node_silent", message)

    async def _send_what_is_new(self, attempt: Attempt, request: protocol.OpenLog) -> None:
        """Polls an attempt. If its node is away, a later poll makes up for that."""
        if link := await self._links.link_to(attempt.node, _POLL_ROUND_S):
            with contextlib.suppress(LinkLost):
                await self._read(link, attempt, request)

    async def _read(self, link: LogLink, attempt: Attempt, request: protocol.OpenLog) -> None:
        async with contextlib.aclosing(link.read(request, self._chunk_bytes)) as chunks:
            async for chunk in chunks:
                await self._pass_on(attempt, request, chunk)

    async def _pass_on(
        self, attempt: Attempt, request: protocol.OpenLog, chunk: protocol.LogChunk
    ) -> None:
        """Sends a chunk on, and moves `request` to where to resume if the link is lost."""
        events, index, number = (
            list[LogLine](),
            self._record.index_at(attempt.index),
            attempt.number,
        )
        for piece in chunk.pieces:
            if piece.offset > request.offset and request.tail_lines is None:
                message = f"{about_size(piece.offset - request.offset)} of output was not kept"
                gap = Gap(index, attempt.id, request.offset, piece.offset, "log_capped", message)
                events.append(gap)
            events.append(Output(index, attempt.id, number, piece.offset, piece.stream, piece.data))
            request.offset, request.tail_lines = piece.offset + len(piece.data), None
        await self._send(*events)
        if chunk.missing and attempt.result and (attempt.result.output_bytes or 0) > request.offset:
            message = f"its log is no longer on {attempt.node}"
            await self._send_gap(attempt, request.offset, "log_removed", message)

    async def _send_gap(self, attempt: Attempt, offset: int, reason: str, message: str) -> None:
        index = self._record.index_at(attempt.index)
        await self._send(Gap(index, attempt.id, offset, None, reason, message))

    async def _send_ending(self, attempt: Attempt) -> None:
        self._ended_ids.discard(attempt.id)
        result = attempt.result
        if result and (
            result.state is not State.SUCCEEDED or result.output_bytes or result.message
        ):
            async with self._loop.committed() as cluster:
                view = job_views.attempt_view(cluster, self._record, attempt, self._caller)
            await self._send(Ended(view))

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_S)
            if identify(self._request) is None:
                raise ConnectionAbortedError("your token was revoked, or has expired")
            await self._response.write(b"\n")

    async def _view(self) -> JobView:
        async with self._loop.committed() as cluster:
            record = await listing.find_job(self._request, cluster, self._record.id)
            return job_views.job_view(cluster, record, self._caller)

    async def _send(self, *events: LogLine) -> None:
        if events:
            await self._response.write(b"".join([encode(event) + b"\n" for event in events]))

    def _selected(self, attempt: Attempt) -> bool:
        query = self._query
        return query.index in (None, attempt.index) and query.attempt in (None, attempt.number)
