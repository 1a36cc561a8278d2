"""What the server asks of a node for one attempt, and what the node sees of it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from muster.model.first_release import lift_quote
from muster.model.states import EXIT_NOT_THE_JOB, EXIT_TIME_LIMIT, Reason, State

# Ids become directory and cgroup names, so nothing else may pass for one.
ID_PATTERN = r"^[0-9a-f]{16}\Z"
Id = Annotated[str, Meta(pattern=ID_PATTERN)]
# What a node reports is shown to everyone, so each value has bounds.
MAX_WORDS = 1000
Words = Annotated[str, Meta(max_length=MAX_WORDS)]
Timestamp = Annotated[float, Meta(ge=0, le=2**35)]
Amount = Annotated[int, Meta(ge=0, le=2**53)]


class GpuShare(Struct, frozen=True):
    index: int
    uuid: str
    milli: Annotated[int, Meta(ge=0, le=1000)]

    def for_json(self) -> dict[str, object]:
        return {"index": self.index, "uuid": self.uuid, "fraction": self.milli / 1000}


class Grant(Struct, frozen=True, omit_defaults=True, gc=False):
    """Exactly what an attempt holds on its node."""

    cpu_milli: Amount
    memory_bytes: Amount = 0  # Zero: neither reserved nor limited.
    ports: Annotated[dict[str, Annotated[int, Meta(ge=1, le=65535)]], Meta(max_length=32)] = {}
    cpu_ids: tuple[int, ...] = ()  # Whole cores, on which nothing else runs.
    share_in: int | None = None  # The NUMA node that a share of CPU is confined to.
    numa_nodes: tuple[int, ...] = ()  # Where its memory comes from, if not from anywhere,
    numa_memory: tuple[tuple[int, Amount], ...] = ()  # and how much is counted against each.
    gpus: tuple[GpuShare, ...] = ()
    revocable_milli: Amount = 0  # Instead of `cpu_milli`.
    custom: Annotated[dict[Words, Amount], Meta(max_length=16)] = {}
    devices: tuple[tuple[str, str], ...] = ()  # Which units of those: a resource and an id.
    volumes: Annotated[dict[Words, Words], Meta(max_length=16)] = {}  # Names, by their variables.
    volume_providers: Annotated[dict[Words, Words], Meta(max_length=16)] = {}  # By those names.


class Check(Struct, frozen=True):
    """A health check, with its port resolved."""

    kind: Literal["http", "tcp", "command"]
    interval_s: float
    timeout_s: float
    failures: int
    start_within_s: float
    port: int = 0
    path: str = ""
    argv: tuple[str, ...] = ()
    host: str = ""  # The address in its endpoints, where it may listen instead of on 127.0.0.1.


class Lease(Struct, frozen=True):
    """An exclusive attempt may run for `seconds` after the server last confirmed its node.

    Times are the node's own, which the server only echoes, so no two clocks need agree. A node
    reads its clock before it sends, and so its lease never starts later than the server's wait.
    """

    confirmed_ms: int
    seconds: float

    @property
    def grace_s(self) -> float:
        """The most that may then pass before SIGKILL."""
        return self.seconds / 3


def fence_s(lease_s: float) -> float:
    """How long the server waits to replace an exclusive attempt: the lease, and twice its grace."""
    return lease_s * 5 / 3


class Input(Struct, frozen=True):
    """The command's standard input comes from a client, and it starts once that is there."""

    tty: bool
    reconnect_s: float  # With no client for this long, and more input to come, it is stopped.


class Order(Struct, frozen=True, omit_defaults=True):
    """All that a node needs to run one attempt."""

    attempt_id: Id
    job_id: Id
    argv: tuple[str, ...]
    env: dict[str, str]
    grant: Grant
    grace_s: float
    workdir: str | None = None
    time_limit_s: float | None = None
    service: bool = False
    check: Check | None = None
    lease: Lease | None = None
    user: str = ""  # Whom an agent that is root runs it as.
    by_admin: bool = False  # Only then may that be root.
    own_volumes: tuple[str, ...] = ()  # The variables of the volumes that this user owns.
    image: str | None = None
    upload: str | None = None  # Its key. It is unpacked for a working directory.
    hosts: tuple[str, ...] = ()  # Of its gang, by index. With any, it waits for `Assign.go`.
    job: str = ""  # Its job's name,
    index: int = 0  # and which instance it is.
    umask: int | None = None
    own_variables: tuple[str, ...] | None = None  # Of `env`. Muster gave it the rest.
    script: str | None = None  # It is run, and `argv` are its arguments.
    log_file: str | None = None
    input: Input | None = None
    warning: tuple[str, float] | None = None  # A signal's name, and how long before the limit.
    requeue: bool = False  # If it fails, its node is examined before that is reported.
    see_all_gpus: bool = False
    token: str | None = None  # For the command to reach the server with.
    wrapper: tuple[str, ...] = ()  # It is run instead, with the command as further arguments.
    # By variable, whether it is a file. Orders are stored, so the node fetches the values apart.
    secrets: dict[str, bool] = {}

    @property
    def program(self) -> str:
        """What it runs, for messages."""
        if self.wrapper:
            return self.wrapper[0]
        return self.argv[0] if self.script is None else "its script"

    @property
    def holding(self) -> "Holding":
        if self.job:
            return Holding(self.job, self.job_id, self.index, self.grant)
        # The first release's orders have these only as variables.
        job, index = self.env.get("MUSTER_JOB", ""), int(self.env.get("MUSTER_INDEX", 0))
        return Holding(job, self.job_id, index, self.grant)


class Holding(Struct, frozen=True):
    """What a node can say of an attempt that the record does not know."""

    job: Words
    job_id: Id
    index: Amount
    grant: Grant


class GpuUse(Struct, frozen=True, array_like=True, gc=False):
    """What an attempt has used of its cards. A load is their average, and a shared card's whole."""

    busy_s: Timestamp = 0  # Its load times the time,
    measured_s: Timestamp = 0  # over this long.
    idle_s: Timestamp = 0  # Since they last had any load.
    load: Annotated[float, Meta(ge=0, le=1)] = 0  # At the last look, as is the next.
    memory_bytes: Amount = 0
    peak_memory_bytes: Amount = 0


class Result(Struct, frozen=True, omit_defaults=True):
    """How an attempt ended. None of its processes is left."""

    state: State
    reason: Reason | None = None
    message: Words = ""
    exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None
    finished_at: Timestamp | None = None
    peak_memory_bytes: Amount | None = None
    output_bytes: Amount | None = None
    output_tail: Annotated[str, Meta(max_length=4096)] = ""
    quote: Words = ""  # Output that explains the message. Like the tail, it is private.
    cpu_s: Timestamp | None = None  # That its processes used.
    gpu: GpuUse | None = None

    def __post_init__(self) -> None:
        lift_quote(self, "message", "quote")

    @property
    def status(self) -> int:
        """What `muster run` exits with."""
        if self.reason is Reason.TIME_LIMIT:
            return EXIT_TIME_LIMIT
        if self.state in (State.STOPPED, State.LOST) or self.exit_code is None:
            return EXIT_NOT_THE_JOB
        return self.exit_code


class Sample(Struct, frozen=True, array_like=True, gc=False):
    """What a live attempt has used so far. Samples are never stored."""

    cpu_ms: Amount
    memory_bytes: Amount
    peak_memory_bytes: Amount
    gpu: GpuUse | None = None


class Observation(Struct, frozen=True, omit_defaults=True, gc=False):
    """The latest state of an attempt, not an event: a repeat is harmless and a backlog merges."""

    pid: Amount | None = None
    started_at: Timestamp | None = None
    healthy: bool = False
    check_message: Words = ""
    ready: bool = False  # To start with the rest of its gang.
    stopping: bool = False
    result: Result | None = None
    refused: bool = False  # With `result`, which says why: proof that nothing ran.
    check_quote: Words = ""  # What a health check's command printed, which is private.
    time_limit_s: float | None = None  # If its keeper has taken another than the order's.

    def __post_init__(self) -> None:
        if self.check_message:
            lift_quote(self, "check_message", "check_quote")

    @property
    def awaits_gang(self) -> bool:
        return self.ready and self.pid is None
