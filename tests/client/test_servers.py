"""What a client does while the servers change places."""

import socket
import struct
import threading
from contextlib import contextmanager

import pytest

from muster.client.http import Request
from muster.client.servers import Servers
from muster.errors import Unavailable
from muster.home import Endpoint


def answer(connection):
    connection.recv(65536)
    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n42")


def close(connection):
    connection.recv(65536)


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


@contextmanager
def server(*ways, tls=False):
    """Treats one connection in each of these ways. It gives the endpoint, and the ways left."""
    left = list(ways)

    def serve():
        while left:
            with listener.accept()[0] as connection:
                left.pop(0)(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield Endpoint(*listener.getsockname(), f"muster_{'0' * 40}_{'0' * 32}", tls), left


@pytest.fixture
def dead():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield Endpoint(*bound.getsockname(), "token", tls=False)


@pytest.mark.parametrize("takeover", [close, reset])
@pytest.mark.parametrize("knows_both", [True, False])
def test_a_read_outlasts_a_standby_that_closes_on_it_to_take_over(dead, takeover, knows_both):
    with server(takeover, answer) as (standby, _):
        servers = Servers(lambda: [dead, standby] if knows_both else [standby])
        assert servers.call(Request("GET", "/"), int) == 42


@pytest.mark.parametrize("way", [close, reset])
@pytest.mark.parametrize("tls", [True, False])
def test_a_server_that_always_closes_is_tried_four_times(way, tls):
    with server(*[way] * 4, tls=tls) as (broken, left), pytest.raises(Unavailable):
        Servers(lambda: [broken]).call(Request("GET", "/"), int)
    assert not left


def test_with_no_server_there_is_one_try(dead):
    tries = []
    with pytest.raises(Unavailable, match="Connection refused"):
        Servers(lambda: tries.append(1) or [dead]).call(Request("GET", "/"), int)
    assert len(tries) == 1
