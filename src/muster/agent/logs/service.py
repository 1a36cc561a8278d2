"""Answers the server's requests for logs, on the agent's second connection."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Protocol

import aiohttp
import structlog

from muster.agent.connection import messages, send_in_turn
from muster.agent.hardware import shortages
from muster.agent.logs.directory import LogDirectory
from muster.agent.logs.files import LogReader, cut_at, end_bound, span_of_last_lines
from muster.daemon.threads import Lanes
from muster.model.wire import protocol

log = structlog.get_logger()
_Credits = asyncio.Queue[int | None]  # Each allows one chunk, of so many bytes.
_SHORTAGE_PAUSE_S = 0.5
_tails = Lanes()  # By job. Finding where a tail begins may read all of a log.


class LiveOutput(Protocol):
    """What following a log needs of a running attempt."""

    @property
    def may_write(self) -> bool: ...

    async def more_output(self) -> None: ...


async def serve_logs(
    socket: aiohttp.ClientWebSocketResponse,
    logs: LogDirectory,
    attempts: Mapping[str, LiveOutput],
    pass_on: Callable[[protocol.Message], None],
) -> None:
    """Reads the connection until it closes. Messages that are not about logs go to `pass_on`."""
    readers: dict[int, tuple[asyncio.Task[None], _Credits]] = {}

    async def answer(request: protocol.OpenLog, credits: _Credits) -> None:
        directory = logs.of_attempt(request.job_id, request.attempt_id)
        attempt = attempts.get(request.attempt_id)
        try:
            while shortages.shortage_of_files():
                await asyncio.sleep(_SHORTAGE_PAUSE_S)
            await _send_log(socket, request, directory, attempt, credits)
        except OSError as error:
            if not socket.closed:
                log.warning("cannot read a log", directory=directory, error=str(error))
                chunk = protocol.LogChunk(request.reader, last=True, missing=True)
                await send_in_turn(socket, chunk)
        finally:
            del readers[request.reader]

    try:
        async for message in messages(socket):
            if isinstance(message, protocol.OpenLog):
                credits = _Credits()
                readers[message.reader] = (asyncio.create_task(answer(message, credits)), credits)
            elif isinstance(message, protocol.MoreLog) and message.reader in readers:
                readers[message.reader][1].put_nowait(message.most_bytes)
            elif isinstance(message, protocol.CloseLog) and message.reader in readers:
                readers[message.reader][0].cancel()
            else:
                pass_on(message)
    finally:
        for task, _ in readers.values():
            task.cancel()


async def _send_log(
    socket: aiohttp.ClientWebSocketResponse,
    request: protocol.OpenLog,
    directory: str,
    attempt: LiveOutput | None,
    credits: _Credits,
) -> None:
    # Without an end, reading the log of a job that writes faster than we send would never finish.
    offset, end, most_bytes = request.offset, end_bound(directory), request.most_bytes
    if request.tail_lines is not None:
        find = partial(span_of_last_lines, directory, request.tail_lines)
        offset, end = await _tails.run(request.job_id, find)
        # Says where the tail begins even if it is empty, so that a reader can resume from there.
        start = protocol.LogChunk(request.reader, [protocol.Piece(offset, "stdout", b"")])
        await send_in_turn(socket, start)
        most_bytes = await credits.get()
    with contextlib.closing(LogReader(directory, offset)) as reader:
        while True:
            pieces = reader.read(most_bytes) if request.follow or reader.offset < end else []
            if request.tail_lines is not None and not request.follow:
                pieces = cut_at(end, pieces)
            if pieces:
                await send_in_turn(socket, protocol.LogChunk(request.reader, pieces))
                pieces.clear()  # The next credit may be long in coming.
                most_bytes = await credits.get()
            elif request.follow and attempt and attempt.may_write:
                await attempt.more_output()
            else:
                missing = not os.path.isdir(directory)
                chunk = protocol.LogChunk(request.reader, last=True, missing=missing)
                return await send_in_turn(socket, chunk)
