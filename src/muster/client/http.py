"""One HTTP request on one connection.

Importing `http.client` takes longer than everything else that `muster ps` does after Python has
started, because of `email` and `ssl`. httptools parses the response instead.
"""

import socket
from collections.abc import Callable, Iterator
from typing import NamedTuple

import httptools

from muster.errors import BadInput, Unavailable
from muster.home import Endpoint
from muster.model.api.base import KEY_HEADER, LEADER_HEADER
from muster.model.tokens import SERVER_NAME

_SEND_TIMEOUT_S = 30.0


class Unreachable(Unavailable):
    def __init__(self, message: str) -> None:
        super().__init__("unreachable", message)


class Silent(Unreachable):
    """Connecting timed out. The server may only be busy."""


class Dropped(Unreachable):
    """The server closed the connection unused, as it does when it changes its role."""


class AnswerLost(Unreachable):
    """The request was sent and no answer came, so it may have taken effect."""


class Request(NamedTuple):
    method: str
    target: str
    body: bytes = b""
    key: str = ""  # The server takes a second request with this key for a repeat.


class Patience(NamedTuple):
    connect_s: float
    silence_s: float  # After each such silence,
    goes_on: Callable[[int], bool] = lambda silences: False  # this says whether to wait again.


class Response:
    def __init__(self, endpoint: Endpoint, request: Request, patience: Patience) -> None:
        if not (endpoint.token.isascii() and endpoint.token.isprintable()):
            raise BadInput("the token holds characters that no token has; check where it came from")
        self.endpoint = endpoint
        self.leader: str | None = None  # Where a standby sends us.
        self._patience = patience
        method, target, body, key = request
        self._parser = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._has_head = self._complete = False
        head = (
            f"{method} {target} HTTP/1.1\r\nHost: {endpoint.address}\r\nConnection: close\r\n"
            f"Authorization: Bearer {endpoint.token}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n"
        ) + (f"{KEY_HEADER}: {key}\r\n\r\n" if key else "\r\n")
        connect = _connect_securely if endpoint.tls else _connect
        try:
            self._socket = connect(endpoint, patience.connect_s)
        except OSError as error:
            raise _kind_of(error)(endpoint.cannot_reach(error)) from None
        try:
            self._socket.settimeout(_SEND_TIMEOUT_S)
            self._socket.sendall(head.encode() + body)
        except OSError as error:
            raise self._lost(error) from None
        self._socket.settimeout(patience.silence_s)
        while not self._has_head:
            self._receive()
        self.status: int = self._parser.get_status_code()

    def chunks(self) -> Iterator[bytes]:
        with self._socket:
            while self._chunks or not self._complete:
                if not self._chunks:
                    self._receive()
                chunk, self._chunks = b"".join(self._chunks), []
                yield chunk

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == LEADER_HEADER.lower().encode():
            self.leader = value.decode(errors="replace")

    def on_headers_complete(self) -> None:
        self._has_head = True

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)

    def on_message_complete(self) -> None:
        self._complete = True

    def _receive(self) -> None:
        try:
            data = self._await_data()
            if not data:
                raise ConnectionError("it closed the connection")
            self._parser.feed_data(data)
        except (OSError, httptools.HttpParserError) as error:
            raise self._lost(error) from None

    def _await_data(self) -> bytes:
        silences = 0
        while True:
            try:
                return self._socket.recv(1024 * 1024)
            except TimeoutError:
                silences += 1
                if not self._patience.goes_on(silences):
                    raise

    def _lost(self, error: Exception) -> Unreachable:
        self._socket.close()
        return AnswerLost(f"no answer from the server at {self.endpoint.address}: {error}.")


def _kind_of(error: OSError) -> type[Unreachable]:
    """Classifies a failure to connect."""
    if isinstance(error, TimeoutError):
        return Silent
    # `ssl` is not imported unless it is used, and its errors are known by their `reason`.
    is_closed = isinstance(error, ConnectionResetError | BrokenPipeError) or hasattr(
        error, "reason"
    )
    return Dropped if is_closed else Unreachable


def _connect(endpoint: Endpoint, timeout_s: float) -> socket.socket:
    address = (endpoint.host.encode(), endpoint.port)  # Bytes spare importing the IDNA codec.
    made = socket.create_connection(address, timeout_s)  # type: ignore[arg-type]
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # The request follows the handshake.
    return made


def _connect_securely(endpoint: Endpoint, timeout_s: float) -> socket.socket:
    import ssl  # With `trust` it would add a third to a command on loopback, which needs neither.

    from muster import trust

    context = trust.context_for(trust.authority_for(endpoint, timeout_s))
    try:
        return context.wrap_socket(_connect(endpoint, timeout_s), server_hostname=SERVER_NAME)
    except ssl.SSLCertVerificationError:
        raise trust.Impostor(endpoint.address) from None
