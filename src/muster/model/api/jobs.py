"""Jobs, their instances and attempts, and where a service can be reached."""

from datetime import datetime
from types import NoneType
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from muster.model.api.base import READERS, USERS, Page, PageQuery, Route, UserName, WaitMs
from muster.model.spec import Count, IndexList
from muster.model.uploads import Digest


class RunView(Struct):
    """One run of a schedule."""

    id: str | None
    """The run's job id, or null if the run was refused."""
    name: str
    submitted_at: datetime
    state: str
    """The run's state, as for any job."""
    message: str


class ScheduleView(Struct):
    """A schedule's next time and its latest runs."""

    next_at: datetime | None
    """When the next run is due, or null once the schedule has been stopped."""
    last_run: RunView | None
    """The last run that was submitted."""
    last_result: RunView | None
    """The last run that ended."""


class JobView(Struct, kw_only=True):
    """One submission of a job, with counts of its instances."""

    id: str
    """The submission's id, which never changes."""
    name: str
    kind: str
    """`task` or `service`."""
    owner: str
    count: int
    """The number of instances."""
    state: str
    """`pending`, `running`, `succeeded`, `failed` or `stopped`."""
    version: int
    """The version of the job's settings. It starts at 1, and an update may raise it."""
    pending: int
    """How many instances wait to start."""
    running: int
    """How many instances have an attempt on a node."""
    healthy: int
    """How many of a service's instances are healthy. It is 0 for a task."""
    succeeded: int
    """How many instances have succeeded."""
    failed: int
    """How many instances have failed."""
    ready: bool
    """Whether this is a service whose instances all run its latest version and are healthy."""
    exit_code: int | None
    """What `muster wait` exits with, once the job has finished."""
    reason: str | None
    """Why the job waits or did not succeed. A schedule has the reason `scheduled`."""
    message: str
    created_at: datetime
    finished_at: datetime | None
    number: int | None = None
    """The job's short number, which commands accept in place of its name."""
    stopped: int = 0
    """How many instances were stopped by `muster stop --index`."""
    on_hold: bool = False
    """Whether `muster hold` keeps more of the job from starting."""
    defaults: dict[str, str] = {}
    """The job keys that the site's quota filled in, with their values."""
    schedule: ScheduleView | None = None
    """Null unless the job is a schedule."""


class InstanceView(Struct, kw_only=True):
    """An instance, or one of its attempts."""

    job: str
    """The job's name."""
    job_id: str
    owner: str | None = None
    """Null for an orphan or a Kubernetes pod."""
    index: int
    last_index: int
    """The same as `index`, unless the API was asked with `fold` to give a range of indexes that
    have not started as one entry."""
    attempt_id: str | None = None
    """Null while the instance has no attempt."""
    attempt_number: int | None = None
    """Which of the instance's attempts this is, counting from 1."""
    version: int | None = None
    """The version of the job's settings that it runs."""
    state: str
    """`pending`, `starting`, `running`, `stopping`, `unreachable`, `succeeded`, `failed`, `stopped`
    or `lost`."""
    healthy: bool | None = None
    """Whether a service's instance is healthy. Null for a task."""
    node: str | None = None
    pid: int | None = None
    exit_code: int | None = None
    reason: str | None = None
    """Why it waits, has ended or needs a look."""
    message: str = ""
    cpu: float | None = None
    """The CPU threads that it was granted."""
    memory_bytes: int | None = None
    """The memory that it was granted."""
    cpu_ids: list[int] = []
    """The ids of the threads of its `cores`."""
    numa_nodes: list[int] = []
    """The NUMA nodes that its memory is bound to."""
    gpus: list[dict[str, Any]] = []
    """Its GPUs, each with `index`, `uuid` and the `fraction` of the GPU that it holds."""
    ports: dict[str, int] = {}
    """Its port numbers, by name."""
    custom: dict[str, int] = {}
    """The amounts of plug-ins' resources that it holds, by name."""
    devices: dict[str, list[str]] = {}
    """The ids of the plug-ins' devices that it holds, by resource."""
    volumes: list[str] = []
    """The names of its volumes."""
    revocable: bool = False
    """Whether it runs on spare CPU."""
    generation: int | None = None
    """The generation of the scheduler's view in which it was placed."""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    restart_at: datetime | None = None
    """When an instance that is backing off may start again."""
    peak_memory_bytes: int | None = None
    output_tail: str = ""
    """The last 2 KiB of a failed attempt's output."""
    time_left_seconds: float | None = None
    """The time until it reaches its time limit."""
    item: str | None = None
    """Its item of `each`, up to 4,096 characters of it. Null if the job is another user's."""


class Used(Struct, kw_only=True):
    """What a job has really used. Each field is null until it has been measured."""

    cpu_seconds: float | None = None
    """The CPU time of all the job's attempts together."""
    cpu: float | None = None
    """How many CPU threads an instance kept busy, on average."""
    memory_bytes: int | None = None
    """The memory in use now, by the instance that uses most."""
    peak_memory_bytes: int | None = None
    """The most memory that any one attempt has used."""
    gpu_load: float | None = None
    """The average load of the job's GPUs, from 0 to 1."""
    gpu_memory_bytes: int | None = None
    """The GPU memory in use now, by the instance that uses most."""
    peak_gpu_memory_bytes: int | None = None
    """The most GPU memory that any one attempt has used."""


class Granted(Struct, kw_only=True):
    """What a job was given, to compare with what it used."""

    cpu_seconds: float | None
    """The CPU time granted to the attempts that `used` counts."""
    cpu: float
    """CPU threads for each instance."""
    memory_bytes: int | None
    """Memory for each instance, or null if the job has no limit."""
    gpu: float
    """GPUs for each instance."""


class JobDetails(JobView, kw_only=True):
    """A job with its settings, its attempts and its use of resources."""

    spec: dict[str, Any]
    """The keys of the job's file, with any changes since it was submitted."""
    hidden: list[str] = []
    """The keys that are left out of `spec` because the job is another user's."""
    started_at: datetime | None = None
    nodes: list[str] = []
    """The nodes that the job runs or ran on."""
    attempts: list[InstanceView] = []
    """The attempts of the job's first 100 indexes."""
    log_file: str | None = None
    """The path of the job's log file, with `{index}` and `{node}` left in if they vary."""
    used: Used = field(default_factory=Used)
    granted: Granted
    hints: list[str] = []
    """Sentences that compare what the job used with what it was granted."""
    old_secrets: dict[str, list[int]] = {}
    """For each secret that has changed, the indexes that still run with its old value."""


class QueueEntry(Struct, kw_only=True):
    """A job with instances that wait."""

    position: int | None
    """The job's place in the queue, from 1. It is null if the job is not in line, because it waits
    for something other than its turn or room."""
    job: str
    """The job's name."""
    job_id: str
    number: int | None
    """The job's number."""
    owner: str
    priority: int
    waiting: int
    """How many instances wait."""
    resources: dict[str, Any]
    """What each instance asks for, written as in a job file."""
    reason: str
    message: str
    created_at: datetime


class Difference(Struct):
    """A job key that `muster apply` changes."""

    key: str
    old: Any
    """The value before, or null if the key is new."""
    new: Any
    """The value after, or null if the key is removed."""


class Landing(Struct):
    """Where a dry run would place the instances that could start now."""

    nodes: dict[str, int]
    """How many instances would start on each node."""
    waiting: int
    """How many instances would wait."""
    reason: str | None
    """Why they would wait."""
    message: str


class Applied(Struct, kw_only=True):
    """What `muster apply` did with one job."""

    name: str
    id: str | None
    """Null for a job that a dry run would create."""
    action: str
    """`created`, `updated`, `scaled`, `started` or `unchanged`."""
    differences: list[Difference] = []
    landing: Landing | None = None
    """Null except in a dry run."""
    warning: str | None = None
    """Says why the job cannot start as things stand, such as that no node could ever fit it."""


class EndpointView(Struct):
    """Where one instance's ports are reached."""

    job: str
    index: int
    attempt_id: str
    node: str
    host: str
    """The host name or address of the instance's node."""
    ports: dict[str, int]
    """Port numbers, by name."""
    addresses: dict[str, str]
    """`HOST:PORT`, by the port's name."""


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
