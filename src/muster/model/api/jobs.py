"""Jobs, their instances and attempts, and where a service can be reached."""

from datetime import datetime
from typing import Any

from msgspec import Struct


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


class EndpointView(Struct):
    job: str
    index: int
    attempt_id: str
    node: str
    host: str
    ports: dict[str, int]
    addresses: dict[str, str]  # HOST:PORT, by the port's name.


class Endpoints(Struct):
    items: list[EndpointView]
    version: str  # Pass it as `after` to wait for a change.
