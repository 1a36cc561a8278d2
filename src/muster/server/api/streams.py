"""Relays a stream between a client's WebSocket and the node of one of a job's attempts.

The server keeps nothing of it but a count of the frames under way, by which it holds a client to
its window. Streams travel on the node's second connection, so none can hold up a heartbeat.
"""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial

import msgspec
from aiohttp import WSMsgType, web

from muster.control.jobs import streams
from muster.control.state.cluster import Cluster
from muster.control.views import jobs as job_views
from muster.daemon.running import first_to_end
from muster.errors import BadInput, MusterError, Refused, Unavailable
from muster.model.api.streams import STREAM, StreamQuery
from muster.model.records import Attempt, Job
from muster.model.wire import protocol
from muster.model.wire import streams as wire
from muster.model.wire.attempts import MAX_WORDS
from muster.server.api import listing
from muster.server.http import LOOP, RouteTable, ask, caller_of, identify
from muster.server.links.readers import LOG_LINKS, LinkLost, NodeStream

routes = RouteTable()
MOST_STREAMS = 64  # Of one user, apart from those of steps.
MOST_STEP_STREAMS = 1024  # A step has one for each instance but its launcher's own.
_NODE_PATIENCE_S = 10.0
_TOKEN_CHECK_S = 1.0
_RESIZE_PAUSE_S = 0.02
# A browser opens many connections through one `muster forward`. They make one event in this time.
_SAME_EVENT_S = 600.0
_streams_of = Counter[tuple[str, bool]]()  # By user, and whether they are for steps.
_noted_at: dict[tuple[str, str, str], float] = {}  # By user, attempt and port. Oldest first.


@routes.handles(STREAM)
async def stream(request: web.Request, query: StreamQuery) -> web.StreamResponse:
    socket = web.WebSocketResponse(max_msg_size=wire.MAX_FRAME_BYTES, compress=False, timeout=1)
    if not socket.can_prepare(request):
        async with request.app[LOOP].committed() as cluster:
            await _own_job(request, cluster)
        raise BadInput("this route takes only a WebSocket")
    await socket.prepare(request)
    relay = _Relay(request, socket, query)
    with contextlib.suppress(ConnectionError, TimeoutError):
        try:
            with _counted(caller_of(request).user, query.step):
                await first_to_end(relay.run(), relay.watch_token())
        except LinkLost:
            await relay.end(wire.LINK_LOST, "the connection to its node was lost")
        except MusterError as error:
            await relay.end(error.reason, error.message)
    await socket.close(drain=False)
    return socket


class _Relay:
    def __init__(
        self, request: web.Request, socket: web.WebSocketResponse, query: StreamQuery
    ) -> None:
        self._request, self._socket, self._index = request, socket, query.index
        self._is_step, self._is_silent = query.step, False
        self._untaken_by_node = self._untaken_by_client = 0

    async def run(self) -> None:
        if not isinstance(opening := await self._from_client(), wire.Opening):
            raise BadInput("a stream begins with a frame that says what it is for")
        if isinstance(opening, wire.Step) != self._is_step:
            raise BadInput("a step's stream, and no other, is opened with `step=true`")
        await first_to_end(self._open(opening), self._keep_alive())

    async def watch_token(self) -> None:
        while identify(self._request):
            await asyncio.sleep(_TOKEN_CHECK_S)
        raise MusterError("unauthorized", "your token was revoked, or has expired")

    async def end(self, reason: str, message: str) -> None:
        async with asyncio.timeout(_TOKEN_CHECK_S):
            await self._to_client(wire.Ended(None, reason, message[:MAX_WORDS]))

    async def _open(self, opening: wire.Opening) -> None:
        attempt, host = await self._find_attempt(opening)
        link = await self._request.app[LOG_LINKS].link_to(attempt.node, _NODE_PATIENCE_S)
        if link is None:
            raise Unavailable(wire.LINK_LOST, f"its node, {attempt.node}, is not connected")
        if not (isinstance(opening, wire.Step) and opening.resume):
            await self._leave_event(attempt, opening)
        async with link.stream(protocol.OpenStream(0, attempt.id, opening, host)) as node:
            try:
                await first_to_end(self._pass_to_node(node), self._pass_to_client(node))
            finally:
                if self._is_step and not self._is_silent:  # A silent launcher may well be alive.
                    with contextlib.suppress(LinkLost):
                        await node.send(wire.Ended())

    async def _find_attempt(self, opening: wire.Opening) -> tuple[Attempt, str]:
        """Waits for an attempt that is about to start. Input also waits for a queued job."""
        request, loop = self._request, self._request.app[LOOP]
        async with loop.committed() as cluster:
            record = await _own_job(request, cluster)
        position = listing.position_of(record, self._index)
        with loop.watch(record.id) as watcher:
            while True:
                async with loop.committed() as cluster:
                    job = cluster.jobs.get(record.id)
                    if job is None:
                        raise Refused("attempt_ended", f"{record.name} has finished")
                    attempt = streams.attempt_for(job, position)
                    if attempt and streams.can_take(attempt, opening):
                        streams.check(cluster, job, attempt, opening)
                        return attempt, cluster.nodes[attempt.node].record.host
                    if not (attempt or isinstance(opening, wire.Attach)):
                        raise Refused("not_running", _why_not(cluster, job.record, self._index))
                await watcher.wait(_TOKEN_CHECK_S)

    async def _leave_event(self, attempt: Attempt, opening: wire.Opening) -> None:
        user, now = caller_of(self._request).user, time.monotonic()
        while _noted_at and now - _noted_at[oldest := next(iter(_noted_at))] > _SAME_EVENT_S:
            del _noted_at[oldest]
        key = user, attempt.id, opening.port if isinstance(opening, wire.Forward) else ""
        is_routine = isinstance(opening, wire.Attach | wire.Forward)
        if not is_routine or key not in _noted_at:
            note = partial(streams.note, attempt=attempt, opening=opening, user=user)
            if is_routine:
                _noted_at[key] = now
            try:
                await ask(self._request, note)
            except MusterError:
                _noted_at.pop(key, None)
                raise

    async def _pass_to_node(self, node: NodeStream) -> None:
        while True:
            frame = await self._from_client()
            if isinstance(frame, wire.Data):
                self._untaken_by_node += 1
                if self._is_step and len(frame.data) > wire.STEP_DATA_BYTES:
                    raise BadInput("a frame is too large for a step's stream")
            elif isinstance(frame, wire.Taken) and frame.frames:
                self._untaken_by_client -= frame.frames
            elif not isinstance(frame, wire.Size):
                raise BadInput("after its first frame, a client sends Data, Size and Taken")
            if self._untaken_by_node > wire.WINDOW or self._untaken_by_client < 0:
                raise BadInput("the client has not kept to its window")
            await node.send(frame)
            # Frames that have arrived together are read without a pause, unless we make one.
            await asyncio.sleep(_RESIZE_PAUSE_S if isinstance(frame, wire.Size) else 0)

    async def _pass_to_client(self, node: NodeStream) -> None:
        while frame := await node.receive():
            if isinstance(frame, wire.Data):
                self._untaken_by_client += 1
            elif isinstance(frame, wire.Taken):
                self._untaken_by_node -= frame.frames
            await self._to_client(frame)
            if isinstance(frame, wire.Ended):
                return
        raise LinkLost

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(wire.KEEP_ALIVE_S)
            await self._to_client(wire.Taken(0))

    async def _from_client(self) -> wire.Frame:
        try:
            message = await self._socket.receive(wire.SILENCE_S)
        except TimeoutError:
            self._is_silent = True
            raise
        if message.type is not WSMsgType.BINARY:
            raise ConnectionResetError
        try:
            frame: wire.Frame = wire.decode(message.data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadInput(f"a frame is malformed: {error}") from None
        return frame

    async def _to_client(self, frame: wire.Frame) -> None:
        await self._socket.send_bytes(wire.encode(frame))


async def _own_job(request: web.Request, cluster: Cluster) -> Job:
    record = await listing.find_job(request, cluster)
    caller_of(request).check_owns(record, "enter it")
    return record


def _why_not(cluster: Cluster, record: Job, index: int | None) -> str:
    if index is not None:
        return f"index {index} of {record.name} is not running; see `muster ps {record.name}`"
    message = job_views.job_view(cluster, record).message
    return f"{record.name} is not running" + (message and f": {message}")


@contextlib.contextmanager
def _counted(user: str, is_step: bool) -> Iterator[None]:
    most = MOST_STEP_STREAMS if is_step else MOST_STREAMS
    if _streams_of[user, is_step] >= most:
        what = "streams of steps" if is_step else "shells, commands and forwarded connections"
        raise Unavailable("too_many_requests", f"{user} already has {most} {what} open")
    _streams_of[user, is_step] += 1
    try:
        yield
    finally:
        _streams_of[user, is_step] -= 1
