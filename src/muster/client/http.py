"""One HTTP request on one connection.

Importing `http.client` takes longer than everything else that `muster ps` does after Python has
started, because of `email` and `ssl`. httptools parses the response instead.
"""

import socket
from collections.abc import Iterator

import httptools

from muster.errors import BadInput, Unavailable
from muster.home import Endpoint


class Unreachable(Unavailable):
    def __init__(self, message: str) -> None:
        super().__init__("unreachable", message)


class AnswerLost(Unreachable):
    """The request may have arrived."""


class Response:
    def __init__(
        self, endpoint: Endpoint, method: str, target: str, body: bytes, timeout_s: float
    ) -> None:
        if not (endpoint.token.isascii() and endpoint.token.isprintable()):
            raise BadInput("the token holds characters that no token has; check where it came from")
        self._address = endpoint.address
        self._changes_things = method != "GET"
        self._parser = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._has_head = self._complete = False
        head = (
            f"{method} {target} HTTP/1.1\r\nHost: {endpoint.address}\r\nConnection: close\r\n"
            f"Authorization: Bearer {endpoint.token}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n"
        )
        try:
            self._socket = (_connect_securely if endpoint.tls else _connect)(endpoint, timeout_s)
        except OSError as error:
            raise Unreachable(endpoint.cannot_reach(error)) from None
        try:
            self._socket.sendall(head.encode() + body)
        except OSError as error:
            raise self._lost(error) from None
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

    def on_headers_complete(self) -> None:
        self._has_head = True

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)

    def on_message_complete(self) -> None:
        self._complete = True

    def _receive(self) -> None:
        try:
            data = self._socket.recv(1024 * 1024)
            if not data:
                raise ConnectionError("it closed the connection")
            self._parser.feed_data(data)
        except (OSError, httptools.HttpParserError) as error:
            raise self._lost(error) from None

    def _lost(self, error: Exception) -> Unreachable:
        self._socket.close()
        message = f"no answer from the server at {self._address}: {error}."
        if self._changes_things:
            message += " The request may have taken effect; `muster jobs` will show."
        return AnswerLost(message)


def _connect(endpoint: Endpoint, timeout_s: float) -> socket.socket:
    address = (endpoint.host.encode(), endpoint.port)  # Bytes spare importing the IDNA codec.
    return socket.create_connection(address, timeout_s)  # type: ignore[arg-type]


def _connect_securely(endpoint: Endpoint, timeout_s: float) -> socket.socket:
    import ssl

    from muster import trust
    from muster.model.tokens import SERVER_NAME

    context = trust.context_for(trust.authority_for(endpoint))
    try:
        return context.wrap_socket(_connect(endpoint, timeout_s), server_hostname=SERVER_NAME)
    except ssl.SSLCertVerificationError:
        raise trust.Impostor(endpoint.address) from None
