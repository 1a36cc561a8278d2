"""The JSON that the API answers with and `-o json` prints. Fields are only ever added.

States and reasons are plain strings here, so that a client can read a newer server's.
"""

from datetime import datetime
from typing import Any, Generic, TypeVar

from msgspec import Struct

T = TypeVar("T")
MAX_PAGE = 1000
MAX_BODY_BYTES = 8 * 1024 * 1024
HEALTH_PATH = "/v1/health"
KEY_HEADER = "Idempotency-Key"
LEADER_HEADER = "Muster-Leader"  # From a standby: the address to go to.


class Page(Struct, Generic[T]):
    items: list[T]
    next: str | None  # Pass it as `after` for the next page.


class ErrorBody(Struct):
    reason: str
    message: str


class JobView(Struct, kw_only=True):
    id: str
    name: str
    kind: str
    owner: str
    count: int
    state: str
    version: int
    pending: int
    running: int
    healthy: int
    succeeded: int
    failed: int
    ready: bool  # A service whose instances all run its latest version and are healthy.
    exit_code: int | None  # What `wait` exits with, once the job has finished.
    reason: str | None
    message: str
    created_at: datetime
    finished_at: datetime | None


class InstanceView(Struct, kw_only=True):
    """An instance, or one of its attempts."""

    job: str
    job_id: str
    owner: str | None = None  # None for an orphan or a pod.
    index: int
    last_index: int  # Beyond `index` only where folding was asked for.
    attempt_id: str | None = None
    attempt_number: int | None = None
    version: int | None = None
    state: str
    healthy: bool | None = None  # None for a task.
    node: str | None = None
    pid: int | None = None
    exit_code: int | None = None
    reason: str | None = None
    message: str = ""
    cpu: float | None = None
    memory_bytes: int | None = None
    cpu_ids: list[int] = []
    numa_nodes: list[int] = []
    gpus: list[dict[str, Any]] = []
    ports: dict[str, int] = {}
    custom: dict[str, int] = {}
    devices: dict[str, list[str]] = {}
    volumes: list[str] = []
    revocable: bool = False
    generation: int | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    restart_at: datetime | None = None
    peak_memory_bytes: int | None = None
    output_tail: str = ""


class NodeView(Struct, kw_only=True):
    name: str
    state: str
    connected: bool
    scheduling: str
    message: str  # Why it is unreachable, or not open.
    host: str
    labels: dict[str, str]
    taints: list[str]
    gpus: list[dict[str, Any]]
    problems: list[str]
    containers: bool
    total: dict[str, int | float]
    free: dict[str, int | float]
    revocable: dict[str, int | float]
    reserved: dict[str, dict[str, int | float]]  # By user.
    providers: list[dict[str, Any]]
    attempts: int
    orphans: int
    enforcement: dict[str, Any]
    generation: int


class Difference(Struct):
    key: str
    old: Any
    new: Any


class Landing(Struct):
    """Where the instances that would start now would go."""

    nodes: dict[str, int]
    waiting: int
    reason: str | None
    message: str


class Applied(Struct, kw_only=True):
    name: str
    id: str | None  # None for a job that a dry run would create.
    action: str  # created, updated, scaled, started or unchanged
    differences: list[Difference] = []
    landing: Landing | None = None  # Only in a dry run.
    warning: str | None = None


class LogLine(Struct, tag_field="type"):
    """One line of a log stream."""


class Output(LogLine, tag="output"):
    index: int
    attempt_id: str
    attempt_number: int
    offset: int
    stream: str
    data: bytes


class Gap(LogLine, tag="gap"):
    """Output that cannot be shown."""

    index: int
    attempt_id: str
    offset: int
    end: int | None  # None: all the rest.
    reason: str  # log_capped, log_removed or node_silent
    message: str


class Ended(LogLine, tag="ended"):
    """An attempt has ended, and all its output has been sent."""

    attempt: InstanceView


class Progress(LogLine, tag="progress"):
    job: JobView
    last: bool = False


LogEvent = Output | Gap | Ended | Progress
