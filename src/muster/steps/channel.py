"""Messages between a launcher and a runner. Each arrives once and in order, over any number of
connections.

A message is its number in eight bytes, its kind in one, a rank in four, a length in four, and the
data. Each end keeps what it has sent until that is acknowledged, and begins a new connection by
sending it all again. The two ends may be of different releases, so kinds are only ever added, and
an unknown one is passed over.
"""

_ACKNOWLEDGED = 0  # Its number is how many messages have arrived.
# To the runner.
VARIABLES = 1  # For all ranks: `NAME=VALUE` words, joined by NUL.
START = 2  # An encoded `rank.Order`.
ALL_STARTED = 3
SIGNAL = 4  # Its name.
STOP = 5
INPUT = 6  # Empty at its end. The next is sent only after `INPUT_TAKEN`.
# To the launcher.
INPUT_TAKEN = 7
STDOUT, STDERR = 8, 9  # Empty at its end.
EXITED = 10  # The code as text, negative for a signal.
FINISHED = 11  # No process is left, and nothing follows.
# Both ways.
PMI = 12  # Bytes from or for the rank's `PMI_FD`.

_HEADER_BYTES = 17
Message = tuple[int, int, bytes]  # Kind, rank and data.


class Channel:
    """One end. Its owner moves the bytes: from `outgoing`, and into `receive`."""

    def __init__(self) -> None:
        self.outgoing = bytearray()
        self.unacknowledged_bytes = 0
        self._kept: list[bytes] = []
        self._sent = self._received = 0
        self._incoming = bytearray()

    def send(self, kind: int, rank: int = 0, data: bytes = b"") -> None:
        message = _encode(self._sent, kind, rank, data)
        self._sent += 1
        self._kept.append(message)
        self.unacknowledged_bytes += len(message)
        self.outgoing += message

    def begin_connection(self) -> None:
        self._incoming.clear()
        self.outgoing = bytearray().join([_encode(self._received, _ACKNOWLEDGED), *self._kept])

    def receive(self, data: bytes) -> list[Message]:
        """The messages that these bytes complete, but for those that have come before."""
        incoming, messages = self._incoming, []
        incoming += data
        while len(incoming) >= (end := _HEADER_BYTES + int.from_bytes(incoming[13:17])):
            number, kind = int.from_bytes(incoming[:8]), incoming[8]
            if kind == _ACKNOWLEDGED:
                self._forget_before(number)
            elif number == self._received:
                self._received += 1
                rank = int.from_bytes(incoming[9:13])
                messages.append((kind, rank, bytes(incoming[_HEADER_BYTES:end])))
            del incoming[:end]
        if messages:
            self.outgoing += _encode(self._received, _ACKNOWLEDGED)
        return messages

    def _forget_before(self, number: int) -> None:
        count = max(len(self._kept) - (self._sent - number), 0)
        self.unacknowledged_bytes -= sum(map(len, self._kept[:count]))
        del self._kept[:count]


def _encode(number: int, kind: int, rank: int = 0, data: bytes = b"") -> bytes:
    return (((number << 8 | kind) << 32 | rank) << 32 | len(data)).to_bytes(_HEADER_BYTES) + data
