"""Answers the server's requests for logs, on the agent's second connection."""

import asyncio
import contextlib
import os
from collections.abc import Mapping
from typing import Protocol

import aiohttp
import structlog

from muster.agent.connection import messages
from muster.agent.logs.directory import LogDirectory
from muster.agent.logs.files import LogReader, cut_at, end_bound, span_of_last_lines
from muster.model.wire import protocol

log = structlog.get_logger()


class LiveOutput(Protocol):
    """What following a log needs of a running attempt."""

    @property
    def may_write(self) -> bool: ...

    async def more_output(self) -> None: ...


async def serve_logs(
    socket: aiohttp.ClientWebSocketResponse,
    logs: LogDirectory,
    attempts: Mapping[str, LiveOutput],
) -> None:
    readers: dict[int, tuple[asyncio.Task[None], asyncio.Semaphore]] = {}

    async def answer(request: protocol.OpenLog, credit: asyncio.Semaphore) -> None:
        directory = logs.of_attempt(request.job_id, request.attempt_id)
        attempt = attempts.get(request.attempt_id)
        try:
            await _send_log(socket, request, directory, attempt, credit)
        except OSError as error:
            if not socket.closed:
                log.warning("cannot read a log", directory=directory, error=str(error))
                chunk = protocol.LogChunk(request.reader, last=True, missing=True)
                with contextlib.suppress(OSError):
                    await socket.send_bytes(protocol.encode(chunk))
        finally:
            del readers[request.reader]

    try:
        async for message in messages(socket):
            if isinstance(message, protocol.OpenLog):
                credit = asyncio.Semaphore(0)
                readers[message.reader] = (asyncio.create_task(answer(message, credit)), credit)
            elif isinstance(message, protocol.MoreLog) and message.reader in readers:
                readers[message.reader][1].release()
            elif isinstance(message, protocol.CloseLog) and message.reader in readers:
                readers[message.reader][0].cancel()
    finally:
        for task, _ in readers.values():
            task.cancel()


async def _send_log(
    socket: aiohttp.ClientWebSocketResponse,
    request: protocol.OpenLog,
    directory: str,
    attempt: LiveOutput | None,
    credit: asyncio.Semaphore,
) -> None:
    # Without an end, reading the log of a job that writes faster than we send would never finish.
    offset, end = request.offset, end_bound(directory)
    if request.tail_lines is not None:
        offset, end = await asyncio.to_thread(span_of_last_lines, directory, request.tail_lines)
        # Says where the tail begins even if it is empty, so that a reader can resume from there.
        start = protocol.LogChunk(request.reader, [protocol.Piece(offset, "stdout", b"")])
        await socket.send_bytes(protocol.encode(start))
        await credit.acquire()
    with contextlib.closing(LogReader(directory, offset)) as reader:
        while True:
            pieces = reader.read() if request.follow or reader.offset < end else []
            if request.tail_lines is not None and not request.follow:
                pieces = cut_at(end, pieces)
            if pieces:
                await socket.send_bytes(protocol.encode(protocol.LogChunk(request.reader, pieces)))
                await credit.acquire()
            elif request.follow and attempt and attempt.may_write:
                await attempt.more_output()
            else:
                missing = not os.path.isdir(directory)
                chunk = protocol.LogChunk(request.reader, last=True, missing=missing)
                return await socket.send_bytes(protocol.encode(chunk))
