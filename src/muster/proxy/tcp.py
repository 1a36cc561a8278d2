"""Passes each connection's bytes to one instance, and back."""

import asyncio
import contextlib
import socket
from asyncio import StreamReader, StreamWriter
from functools import partial

from muster.home import split_address
from muster.proxy.pool import CONNECT_TIMEOUT_S, NoneUp, Pool, Unreached

_CHUNK_BYTES = 256 * 1024
_Connection = tuple[StreamReader, StreamWriter]


async def serve(listener: socket.socket, pool: Pool) -> None:
    """Once cancelled, it takes no new connection, and returns when the open ones have ended."""
    relays: set[asyncio.Task[None]] = set()

    def accept(reader: StreamReader, writer: StreamWriter) -> None:
        relays.add(task := asyncio.create_task(_serve_one(pool, (reader, writer))))
        task.add_done_callback(relays.discard)

    server = await asyncio.start_server(accept, sock=listener, backlog=socket.SOMAXCONN)
    try:
        await asyncio.Future()
    finally:
        server.close()
        await asyncio.gather(*relays)


async def _serve_one(pool: Pool, client: _Connection) -> None:
    with contextlib.closing(client[1]), contextlib.suppress(NoneUp):
        await pool.use(partial(_relay, client))


async def _relay(client: _Connection, address: str) -> None:
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            instance = await asyncio.open_connection(*split_address(address))
    except OSError as error:
        raise Unreached(error) from None
    with contextlib.closing(instance[1]):
        try:
            async with asyncio.TaskGroup() as group:
                for (reader, own), (_, other) in ((client, instance), (instance, client)):
                    # So that a peer whose machine has died does not hold the other for ever.
                    own.get_extra_info("socket").setsockopt(
                        socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1
                    )
                    group.create_task(_copy(reader, other))
        except* (OSError, RuntimeError):  # uvloop raises the second for a write after a close.
            pass


async def _copy(reader: StreamReader, writer: StreamWriter) -> None:
    """The end of one direction is passed on, and leaves the other open."""
    while data := await reader.read(_CHUNK_BYTES):
        writer.write(data)
        await writer.drain()
    writer.write_eof()
