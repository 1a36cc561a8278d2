"""Jobs, their instances and attempts, and where a service can be reached."""

from datetime import datetime
from types import NoneType
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from muster.model.api.base import READERS, USERS, Page, PageQuery, Route, WaitMs
from muster.model.spec import Count
from muster.model.uploads import Digest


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
    number: int | None = None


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


MAX_JOBS_APPLIED = 5000
Until = Literal["ready", "finished"]
SearchPath = Annotated[str, Meta(max_length=32_000)]


class SubmitBody(Struct):
    job: Any
    path: SearchPath | None = None
    must_fit: bool = False
    upload: Digest | None = None


class ApplyBody(Struct):
    jobs: Annotated[tuple[Any, ...], Meta(max_length=MAX_JOBS_APPLIED)]
    path: SearchPath | None = None
    dry_run: bool = False


class ScaleBody(Struct):
    count: Count


class RerunBody(Struct):
    failed: bool = False


class ReleaseBody(Struct):
    force: bool = False


class JobsQuery(PageQuery):
    all: bool = False
    live: bool = False
    newest: bool = False


class AttemptsQuery(PageQuery):
    job: str | None = None


class InstancesQuery(AttemptsQuery):
    node: str | None = None
    fold: bool = False


class WaitQuery(Struct):
    until: Until = "ready"
    timeout_ms: WaitMs = 30_000


class EndpointsQuery(Struct):
    after: str = ""
    timeout_ms: WaitMs = 30_000


SUBMIT = Route("POST /v1/jobs", SubmitBody, JobView, "Submit a job", USERS, status=201)
APPLY = Route("POST /v1/apply", ApplyBody, list[Applied], "Create or update jobs", USERS)
SCALE = Route("POST /v1/jobs/{job}/scale", ScaleBody, JobView, "Scale a service", USERS)
STOP = Route("POST /v1/jobs/{job}/stop", NoneType, JobView, "Begin to stop a job", USERS)
RERUN = Route("POST /v1/jobs/{job}/rerun", RerunBody, JobView, "Submit a finished job again", USERS)
RELEASE = Route("POST /v1/jobs/{job}/release", ReleaseBody, JobView, "Release a held job", USERS)
DELETE = Route("DELETE /v1/jobs/{job}", NoneType, JobView, "Stop a job and remove it", USERS)
JOBS = Route("GET /v1/jobs", JobsQuery, Page[JobView], "List jobs", READERS)
JOB = Route("GET /v1/jobs/{job}", NoneType, JobView, "One job", READERS)
WAIT = Route("GET /v1/jobs/{job}/wait", WaitQuery, JobView, "Wait for a job", READERS)
ENDPOINTS = Route(
    "GET /v1/jobs/{job}/endpoints", EndpointsQuery, Endpoints, "Where a service is", READERS
)
INSTANCES = Route(
    "GET /v1/instances", InstancesQuery, Page[InstanceView], "List instances", READERS
)
ATTEMPTS = Route("GET /v1/attempts", AttemptsQuery, Page[InstanceView], "List attempts", READERS)
