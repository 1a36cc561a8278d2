"""What agent and server say to each other, as MessagePack over WebSockets that the agent opens.

The server alone writes wishes (`Assign`), the agent alone facts (`Report`). A connection is
ordered, and revisions count its `Assign` messages from 1. Nothing is assumed to have arrived
across a reconnection: the first `Beat` shows whether the two sides still agree.

A server speaks every `VERSION` up to its own. Within one, a field may be added if it has a default,
since unknown fields are ignored. Anything else that is new, such as a message or a value of a
`Literal`, may be sent only to a side that has stated that it knows it: an agent in its `features`,
and a server in its `Welcome`.
"""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Annotated, Literal

from msgspec import Meta, Struct, msgpack
from msgspec.structs import replace

from muster.model.node import Offer, check_offer
from muster.model.spec import Name
from muster.model.states import FINAL_STATES, Reason, State
from muster.model.wire.attempts import Amount, Holding, Id, Observation, Order, Sample, Words
from muster.model.wire.streams import Opening, Passing
from muster.model.wire.supply import OperationOrder, Supply

VERSION = 1
VERSION_HEADER = "Muster-Protocol"
CONTROL_PATH = "/v1/agent/control"
LOGS_PATH = "/v1/agent/logs"
MAX_SERVER_MESSAGE_BYTES = 32 * 1024 * 1024
SAMPLES_A_BEAT = 16
MAX_AGENT_MESSAGE_BYTES = 4 * 1024 * 1024
MAX_CHANGES_REPORTED = 200  # In one message. Each may hold the tail of a failure.
HEARTBEAT_S = 3.0

Host = Annotated[
    str,
    Meta(
        pattern=r"^([A-Za-z0-9][A-Za-z0-9._-]{0,252}|([0-9A-Fa-f]{0,4}:){2,7}[0-9A-Fa-f.]{1,15})$",
        description="a host name or IP address, with no port",
    ),
]


class Message(Struct, tag=True, tag_field="t", omit_defaults=True):
    pass


class Mark(Struct, frozen=True, array_like=True):
    """A point in the record's history. A node that knows a later one proves a rollback."""

    leader: Amount = 0  # Each has a higher number than any before it.
    serial: Amount = 0  # Counts the commits that changed a job or an attempt.


class Hello(Message):
    """The agent's first message."""

    name: Name
    # The agent makes its own, so that a lost `Welcome` cannot lock it out. It is the node's
    # identity, and is lost with the agent's state.
    credential: Annotated[str, Meta(min_length=32, max_length=200)]
    run_id: Id  # New at each start of the agent, which tells a reconnection from a clone.
    cluster_id: str | None
    offer: Offer
    clock_ms: Amount  # See `Lease`.
    host: Host | None = None  # Where its services are reached, if not where it connects from.
    mark: Mark = Mark()  # The latest that it was told of.

    def __post_init__(self) -> None:
        check_offer(self.offer)
        if not (self.name + (self.host or "")).isprintable():  # `$` lets a newline through.
            raise ValueError("a name ends in a newline")


class Welcome(Message):
    cluster_id: str
    connection: int  # Voids the node's older connections.
    heartbeat_s: float
    mark: Mark
    takes_any_reason: bool = False  # The first release's server takes only `FIRST_REASONS`.


# The reasons that the first release's agents report.
FIRST_REASONS = frozenset(
    {
        *("port_in_use", "node_full", "node_error", "volume_not_ready", "bad_workdir", "bad_user"),
        *("bad_image", "bad_upload", "command_not_found", "cannot_execute", "exited", "signalled"),
        *("out_of_memory", "time_limit", "unhealthy", "stopped", "evicted", "lease_ended"),
        *("node_rebooted", "vanished"),
    }
)


def with_first_reason(seen: Observation) -> Observation:
    """Replaces a newer reason with the most general old one. The message still tells the cause."""
    result = seen.result
    if result is None or result.reason is None or result.reason in FIRST_REASONS:
        return seen
    general = {State.STOPPED: Reason.STOPPED, State.LOST: Reason.VANISHED}
    otherwise = Reason.NODE_ERROR if result.exit_code is None else Reason.EXITED
    return replace(seen, result=replace(result, reason=general.get(result.state, otherwise)))


# Two rejections may pass: the earlier holder may prove dead, and another server may be the leader.
NAME_BUSY = "name_busy"
OLD_LEADER = "old_leader"
WRONG_PROTOCOL = "wrong_protocol"
FORGOTTEN = "forgotten"  # The one that is also an order, to stop everything.


class Rejection(Message):
    """The server will not take this agent. Every version can read this message."""

    reason: str
    message: str


class Assign(Message):
    revision: int
    run: list[Order] = []
    go: list[Id] = []  # Their whole gangs are ready.
    stop: list[Id] = []
    forget: list[Id] = []  # Their results are committed.
    deleted_jobs: list[Id] = []  # Their logs can go.
    describe: list[Id] = []  # The record does not know these.
    operations: list[OperationOrder] = []
    acknowledge: list[str] = []  # Operations whose outcomes are committed.
    beat_now: bool = False
    list_all: bool = False
    open_logs: bool = False  # The second connection is wanted.
    serial: int = 0
    time_limits: dict[Id, float] = {}  # New ones, in seconds from each attempt's start.


class Report(Message):
    revision: Amount  # The last `Assign` applied. It tells "absent" from "not arrived yet".
    changes: Annotated[dict[Id, Observation], Meta(max_length=MAX_CHANGES_REPORTED)] = {}
    described: Annotated[dict[Id, Holding], Meta(max_length=MAX_CHANGES_REPORTED)] = {}
    supply: Supply | None = None  # First on each connection, and then whenever it differs.
    revocable_milli: Amount | None = None  # Likewise.
    held: list[Id] | None = None  # Answers `list_all`, after their states have been sent.
    # What is wrong with the node, such as a full disk. All of them, whenever they differ.
    problems: Annotated[list[Words], Meta(max_length=16)] | None = None

    def __post_init__(self) -> None:
        for seen in self.changes.values():
            if seen.result.state not in FINAL_STATES if seen.result else seen.refused:
                raise ValueError("an attempt has ended with no final state")


# These two are all that an idle node exchanges, so their names on the wire are short.


class Beat(
    Message,
    tag="b",
    rename={"revision": "r", "digest": "d", "clock_ms": "c", "used": "u", "samples": "s"},
):
    revision: Amount
    digest: int  # Of every attempt that has not ended, as last reported.
    clock_ms: Amount
    used: tuple[Amount, Amount] | None = None  # By the whole machine: thousandths of a thread, MiB.
    samples: Annotated[dict[Id, Sample], Meta(max_length=MAX_CHANGES_REPORTED)] = {}  # If changed.


class Echo(Message, tag="e", rename={"clock_ms": "c", "serial": "s"}):
    clock_ms: int
    serial: int = 0  # If it has moved.


_NOT_STARTED = Observation()


def digest(attempts: Iterable[tuple[str, Observation]]) -> int:
    """Sums up attempts and their states in one number, whatever their order."""
    total = 0
    for attempt_id, seen in attempts:
        total ^= digest_of(attempt_id, seen)
    return total


def digest_of(attempt_id: str, seen: Observation | None) -> int:
    seen = seen or _NOT_STARTED
    encoded = encode((attempt_id, seen.pid, seen.healthy, seen.ready, seen.stopping))
    return int.from_bytes(blake2b(encoded, digest_size=8).digest())


# The second connection carries logs, so that a chatty job cannot delay a heartbeat. It is opened
# when the server asks, which closes it when it has lain idle. The agent answers `OpenLog` and each
# `MoreLog` with one `LogChunk`, so a slow reader queues nothing.


class OpenLog(Message):
    reader: int
    job_id: Id
    attempt_id: Id
    offset: int = 0
    tail_lines: int | None = None
    follow: bool = False
    most_bytes: int | None = None  # Of output in the answer. The first release's agents ignore it.


class MoreLog(Message):
    reader: int
    most_bytes: int | None = None


class CloseLog(Message):
    reader: int


class Piece(Struct, array_like=True):
    """Output as it was written. Offsets count the bytes of both streams together."""

    offset: Amount
    stream: Literal["stdout", "stderr"]
    data: bytes


class LogChunk(Message):
    reader: int
    pieces: list[Piece] = []
    last: bool = False
    missing: bool = False  # The node has no log of this attempt.


# It also carries `streams`, to an agent that has stated that feature.


class OpenStream(Message):
    stream: int
    attempt_id: Id
    opening: Opening
    host: str = ""  # The address in its endpoints, where it may listen instead of on loopback.


class InStream(Message):
    stream: int
    frame: Passing


class CloseStream(Message):
    stream: int


encode = msgpack.Encoder().encode
decode_from_agent = msgpack.Decoder(Hello | Report | Beat | LogChunk | InStream).decode
decode_from_server = msgpack.Decoder(
    Welcome
    | Rejection
    | Assign
    | Echo
    | OpenLog
    | MoreLog
    | CloseLog
    | OpenStream
    | InStream
    | CloseStream
).decode
