"""Jobs, their instances and attempts, and where a service can be reached."""

from datetime import datetime
from types import NoneType
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from muster.model.api.base import READERS, USERS, Page, PageQuery, Route, UserName, WaitMs
from muster.model.spec import Count, IndexList
from muster.model.uploads import Digest


class RunView(Struct):
    id: str | None  # None if it was refused.
    name: str
    submitted_at: datetime
    state: str
    message: str


class ScheduleView(Struct):
    next_at: datetime | None  # None once it has been stopped.
    last_run: RunView | None
    last_result: RunView | None  # The last run to end.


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
    stopped: int = 0  # By `stop --index`.
    on_hold: bool = False
    defaults: dict[str, str] = {}  # Those that it got from its owner's quota.
    schedule: ScheduleView | None = None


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
    time_left_seconds: float | None = None


class Used(Struct, kw_only=True):
    """What a job has really used. Each is None until it has been measured."""

    cpu_seconds: float | None = None  # By all of its attempts.
    cpu: float | None = None  # How many CPUs an instance kept busy, on average.
    memory_bytes: int | None = None  # Now, by the instance that uses most.
    peak_memory_bytes: int | None = None  # Of any one attempt.
    gpu_load: float | None = None  # Its cards' average, from 0 to 1.
    gpu_memory_bytes: int | None = None  # These two are as the two for memory.
    peak_gpu_memory_bytes: int | None = None


class Granted(Struct, kw_only=True):
    cpu_seconds: float | None  # To the attempts that `Used` counts.
    cpu: float  # This and the rest are for each instance.
    memory_bytes: int | None
    gpu: float


class JobDetails(JobView, kw_only=True):
    spec: dict[str, Any]  # The keys of its job file, with any changes since.
    hidden: list[str] = []  # Keys that are left out of `spec`, since the job is another's.
    started_at: datetime | None = None
    nodes: list[str] = []
    attempts: list[InstanceView] = []  # Of its lowest indexes. `ATTEMPTS` lists all.
    log_file: str | None = None  # A path, with `{index}` and `{node}` left in if they vary.
    used: Used = field(default_factory=Used)
    granted: Granted
    hints: list[str] = []
    old_secrets: dict[str, list[int]] = {}  # By name, the indexes that started before its change.


class QueueEntry(Struct, kw_only=True):
    """A job with instances that wait."""

    position: int | None  # None if something other than its turn or room keeps it back.
    job: str
    job_id: str
    number: int | None
    owner: str
    priority: int
    waiting: int
    resources: dict[str, Any]  # As in its job file.
    reason: str
    message: str
    created_at: datetime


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
Umask = Annotated[int, Meta(ge=0, le=0o777)]


class SubmitBody(Struct):
    job: Any
    path: SearchPath | None = None
    must_fit: bool = False
    upload: Digest | None = None
    umask: Umask = 0o022
    on_hold: bool = False


class ApplyBody(Struct):
    jobs: Annotated[tuple[Any, ...], Meta(max_length=MAX_JOBS_APPLIED)]
    path: SearchPath | None = None
    dry_run: bool = False
    umask: Umask = 0o022
    # For a `workdir` with links in it, its other name. A job that has either has not changed.
    real_workdirs: Annotated[dict[SearchPath, SearchPath], Meta(max_length=MAX_JOBS_APPLIED)] = {}


class ScaleBody(Struct):
    count: Count


class RerunBody(Struct):
    failed: bool = False
    time: str | None = None
    priority: int | None = None
    resources: Any = None


class UpdateBody(Struct):
    """As in a job file. Resources and annotations that are left out stay as they are."""

    time: str | None = None
    priority: int | None = None
    resources: Any = None
    parallel: int | None = None
    not_before: str | None = None
    annotations: Any = None


class StopBody(Struct):
    indexes: IndexList | None = None


class RequeueBody(Struct):
    indexes: IndexList | None = None


class ReleaseBody(Struct):
    force: bool = False
    on_hold: bool = False  # Lift only what `hold` did, and never a hold after a restore.


class Filters(PageQuery):
    mine: bool = False
    user: UserName | None = None
    state: Annotated[str, Meta(max_length=100)] | None = None  # Or several, with commas.
    label: Annotated[str, Meta(max_length=400)] | None = None  # A selector of the job's labels.
    name: Annotated[str, Meta(max_length=100)] | None = None  # It may have `*` and `?`.


class JobsQuery(Filters):
    all: bool = False
    live: bool = False
    newest: bool = False
    finished: bool = False  # Only those, from the last to finish.


class AttemptsQuery(Filters):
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
STOP = Route("POST /v1/jobs/{job}/stop", StopBody, JobView, "Begin to stop a job", USERS)
RERUN = Route("POST /v1/jobs/{job}/rerun", RerunBody, JobView, "Submit a finished job again", USERS)
UPDATE = Route("POST /v1/jobs/{job}/update", UpdateBody, JobView, "Change a live job", USERS)
REQUEUE = Route("POST /v1/jobs/{job}/requeue", RequeueBody, JobView, "Start a task afresh", USERS)
RESTART = Route("POST /v1/jobs/{job}/restart", NoneType, JobView, "Restart a service", USERS)
TRIGGER = Route("POST /v1/jobs/{job}/trigger", NoneType, JobView, "Run a schedule now", USERS)
HOLD = Route("POST /v1/jobs/{job}/hold", NoneType, JobView, "Start no more of a job", USERS)
RELEASE = Route("POST /v1/jobs/{job}/release", ReleaseBody, JobView, "Release a held job", USERS)
DELETE = Route("DELETE /v1/jobs/{job}", NoneType, JobView, "Stop a job and remove it", USERS)
JOBS = Route("GET /v1/jobs", JobsQuery, Page[JobView], "List jobs", READERS)
JOB = Route("GET /v1/jobs/{job}", NoneType, JobView, "One job", READERS)
DETAILS = Route(
    "GET /v1/jobs/{job}/details", NoneType, JobDetails, "What a job runs and uses", READERS
)
WAITING = Route("GET /v1/waiting", Filters, Page[QueueEntry], "List all that waits", READERS)
WAIT = Route("GET /v1/jobs/{job}/wait", WaitQuery, JobView, "Wait for a job", READERS)
ENDPOINTS = Route(
    "GET /v1/jobs/{job}/endpoints", EndpointsQuery, Endpoints, "Where a service is", READERS
)
INSTANCES = Route(
    "GET /v1/instances", InstancesQuery, Page[InstanceView], "List instances", READERS
)
ATTEMPTS = Route("GET /v1/attempts", AttemptsQuery, Page[InstanceView], "List attempts", READERS)
