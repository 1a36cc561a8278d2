"""A listening socket, or an error that says why not."""

import socket

from muster.errors import MusterError
from muster.model.wording import join_address


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=4096, dualstack_ipv6=host == "::"
        )
    except (OSError, ValueError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        message = f"cannot listen on {join_address(host, port)}: {cause}. Choose another --listen."
        raise MusterError("cannot_listen", message) from None
