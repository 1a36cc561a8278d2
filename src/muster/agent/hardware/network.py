"""Which of this machine's interfaces its gang reaches it on."""

import contextlib
import socket
from collections.abc import Iterable

import psutil


def interface_for(own_host: str, peers: Iterable[str]) -> str | None:
    """The one with our own address or, behind NAT or a name, the one that leads to a peer.

    It may wait for a name server.
    """
    owners = {
        entry.address.partition("%")[0]: name
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
    }
    if own_host in owners:
        return owners[own_host]
    with contextlib.suppress(OSError):
        peer = next((host for host in peers if host != own_host), own_host)
        family, kind, _, _, address = socket.getaddrinfo(peer, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # That chooses a route, and sends nothing.
            return owners.get(probe.getsockname()[0])
    return None
