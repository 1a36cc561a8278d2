"""What agent and server say to each other, as MessagePack over WebSockets that the agent opens.

The server alone writes wishes (`Assign`), the agent alone facts (`Report`). A connection is
ordered, and revisions count its `Assign` messages from 1. Nothing is assumed to have arrived
across a reconnection: the first report's digest shows whether the two sides still agree.

Within one `VERSION`, a field may be added if it has a default. Unknown fields are ignored.
"""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Literal

from msgspec import Struct, msgpack

from muster.model.attempts import Id, Observation, Order
from muster.model.node import Offer
from muster.model.spec import Name

VERSION = 1
VERSION_HEADER = "Muster-Protocol"
CONTROL_PATH = "/v1/agent/control"
LOGS_PATH = "/v1/agent/logs"
MAX_MESSAGE_BYTES = 32 * 1024 * 1024
MAX_CHANGES_REPORTED = 1000  # In one message. Each may hold the tail of a failure.
HEARTBEAT_S = 3.0


class Message(Struct, tag=True, tag_field="t", omit_defaults=True):
    pass


class Hello(Message):
    """The agent's first message."""

    name: Name
    node_id: Id  # Made with the agent's state and lost with it.
    run_id: Id  # New at each start of the agent, which tells a reconnection from a clone.
    cluster_id: str | None
    offer: Offer


class Welcome(Message):
    cluster_id: str
    connection: int  # Voids the node's older connections.


NAME_BUSY = "name_busy"  # The one rejection that may pass: the earlier holder may prove dead.


class Rejection(Message):
    """The server will not take this agent. Every version can read this message."""

    reason: str
    message: str


class Assign(Message):
    revision: int
    run: list[Order] = []
    stop: list[Id] = []
    forget: list[Id] = []  # Their results are committed.
    deleted_jobs: list[Id] = []  # Their logs can go.
    list_all: bool = False


class Report(Message):
    """With no changes, this is the heartbeat."""

    revision: int  # The last `Assign` applied. It tells "absent" from "not arrived yet".
    changes: dict[Id, Observation] = {}
    digest: int | None = None  # Of every attempt held, these changes included.
    offer: Offer | None = None  # When it has changed since the `Hello`.
    held: list[Id] | None = None  # Answers `list_all`, after their states have been sent.


def digest(attempts: Iterable[tuple[str, Observation]]) -> int:
    """The same for the same attempts in the same states, in any order."""
    total = 0
    for attempt_id, seen in attempts:
        facts = (attempt_id, seen.pid, seen.healthy, seen.stopping, seen.result is not None)
        total ^= int.from_bytes(blake2b(msgpack.encode(facts), digest_size=8).digest())
    return total


# The second connection carries logs, so that a chatty job cannot delay a heartbeat. The agent
# answers `OpenLog` and each `MoreLog` with one `LogChunk`, so a slow reader queues nothing.


class OpenLog(Message):
    reader: int
    job_id: Id
    attempt_id: Id
    offset: int = 0
    tail_lines: int | None = None
    follow: bool = False


class MoreLog(Message):
    reader: int


class CloseLog(Message):
    reader: int


class Piece(Struct, array_like=True):
    """Output as it was written. Offsets count the bytes of both streams together."""

    offset: int
    stream: Literal["stdout", "stderr"]
    data: bytes


class LogChunk(Message):
    reader: int
    pieces: list[Piece] = []
    last: bool = False
    missing: bool = False  # The node has no log of this attempt.


encode = msgpack.Encoder().encode
decode_from_agent = msgpack.Decoder(Hello | Report | LogChunk).decode
decode_from_server = msgpack.Decoder(
    Welcome | Rejection | Assign | OpenLog | MoreLog | CloseLog
).decode
