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
            # As bytes, which spares importing the IDNA codec.
            address = (endpoint.host.encode(), endpoint.port)
            self._socket = socket.create_connection(address, timeout_s)  # type: ignore[arg-type]
        except OSError as error:
            raise Unreachable(
                f"cannot reach the server at {self._address}: {error.strerror or error}. Check "
                "that it is running."
            ) from None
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
        return Unreachable(message)
