"""One port, for TLS and for the plain HTTP that loopback may use."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable

import psutil
import structlog

from muster.daemon.sockets import bind
from muster.errors import MusterError
from muster.home import ANY_HOSTS, Home, read_text, split_address

log = structlog.get_logger()
_TLS_HANDSHAKE = b"\x16"
_GREETING_TIMEOUT_S = 30.0
_ACCEPT_RETRY_S = 0.1


def listen(home: Home, address: tuple[str, int] | None) -> socket.socket:
    """Binds the port, by default the last one used, so that agents find a restarted server."""
    if address:
        return bind(*address)
    if last := read_text(home.address_file):
        try:
            return bind(*split_address(last))
        except MusterError as error:
            log.warning("moving to another port, on loopback", why=error.message)
    return bind("127.0.0.1", 0)


def own_host(bound: str) -> str:
    """Guesses where other machines reach this one."""
    if bound not in ANY_HOSTS:
        return bound

    states = psutil.net_if_stats()
    for name, addresses in psutil.net_if_addrs().items():
        for entry in addresses:
            is_up = name in states and states[name].isup
            if is_up and entry.family == socket.AF_INET and not entry.address.startswith("127."):
                return entry.address
    return "127.0.0.1"


async def accept_forever(
    listener: socket.socket, serve: Callable[[], asyncio.Protocol], context: ssl.SSLContext
) -> None:
    loop = asyncio.get_running_loop()
    greeting: set[asyncio.Task[None]] = set()
    listener.setblocking(False)
    try:
        while True:
            try:
                connection, _ = await loop.sock_accept(listener)
            except OSError as error:  # Such as too many open files, which passes.
                log.warning("cannot accept a connection", error=str(error))
                await asyncio.sleep(_ACCEPT_RETRY_S)
            else:
                task = asyncio.create_task(_greet(connection, serve, context))
                greeting.add(task)
                task.add_done_callback(greeting.discard)
    finally:
        for task in greeting:
            task.cancel()


async def _greet(
    connection: socket.socket, serve: Callable[[], asyncio.Protocol], context: ssl.SSLContext
) -> None:
    loop, has_spoken = asyncio.get_running_loop(), asyncio.Event()
    with contextlib.ExitStack() as unless_served, contextlib.suppress(OSError):
        unless_served.callback(connection.close)
        loop.add_reader(connection.fileno(), has_spoken.set)
        try:
            await asyncio.wait_for(has_spoken.wait(), _GREETING_TIMEOUT_S)
        finally:
            loop.remove_reader(connection.fileno())
        is_tls = connection.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
        await loop.connect_accepted_socket(serve, connection, ssl=context if is_tls else None)
        unless_served.pop_all()
