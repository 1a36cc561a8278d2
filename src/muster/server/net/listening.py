"""One port, for TLS and for the plain HTTP that loopback may use."""

import socket

import psutil
import structlog

from muster.daemon.sockets import bind
from muster.errors import MusterError
from muster.home import ANY_HOSTS, Home, read_text, split_address

log = structlog.get_logger()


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
