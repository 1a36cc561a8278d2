"""What the server stores. A change here that old stores do not satisfy needs a migration."""

from bisect import bisect_right
from enum import StrEnum
from operator import itemgetter
from typing import Any, Literal

from msgspec import Raw, Struct, field
from msgspec.structs import asdict

from muster.model.defaults import Document, filled_in, of_first_release, overlaid
from muster.model.first_release import lift_quote
from muster.model.indexes import parse_indexes
from muster.model.node import Offer
from muster.model.spec import Condition, JobSpec, Kind
from muster.model.states import JobState, Reason
from muster.model.wire.attempts import Grant, Observation, Result
from muster.model.wire.supply import Provider

# In `Table.META`, before the id of an erased job: how many of its indexes may still have attempts.
PURGING = "purging/"


class Table(StrEnum):
    """The store is a set of tables from ordered keys to records."""

    # "cluster_id", "certificates", "restored", "recent_use", "has_bare_names", `PURGING`, and the
    # numbers "generation", "serial", "last_event", "last_job_id", "last_job_number",
    # "finished_instances", "rollback_found_by", "lost_commits" and "highest_leader_heard_of".
    META = "meta"
    TERMS = "terms"  # number_key of a leader -> the serial that it began with
    ANSWERS = "answers"  # A hash of a user and their key for a request -> Answer
    TOKENS = "tokens"  # SHA-256 of the token -> Token
    NODES = "nodes"  # name -> Node
    HISTORY = "history"  # history_key -> Change
    JOBS = "jobs"  # id -> Job, live or finished. Ids sort by age.
    NAMES = "names"  # name_key -> id of the job that bears it now
    NUMBERS = "numbers"  # number_key of a job -> id
    LIVE_JOBS = "live_jobs"  # id -> id, so that a start reads no finished work
    FINISHED_JOBS = "finished_jobs"  # finished_key -> id
    VERSIONS = "versions"  # version_key -> Version
    INSTANCES = "instances"  # instance_key -> Instance, unless its first attempt implies it
    ATTEMPTS = "attempts"  # attempt_key -> Attempt, until it ends
    ENDED_ATTEMPTS = "ended_attempts"  # attempt_key -> Attempt
    VOLUMES = "volumes"  # name -> Volume
    OPERATIONS = "operations"  # id -> Operation, pending or among the latest to end
    QUOTAS = "quotas"  # user -> Quota
    SECRETS = "secrets"  # OWNER/NAME -> Secret
    USAGE = "usage"  # usage_key -> DayOfUse
    UPLOADS = "uploads"  # A hash of a user and a digest -> Upload
    UPLOAD_PIECES = "upload_pieces"  # piece_key -> bytes
    EVENTS = "events"  # number_key -> Event


def history_key(node: str, number: int) -> str:
    return f"{node}/{number:012}"


def name_key(job: "Job") -> str:
    """A job from before numbers is under its bare name, since names then had no owners."""
    return f"{job.name}/{job.owner}" if job.number else job.name


def finished_key(job: "Job") -> str:
    return f"{number_key(int((job.finished_at or 0) * 1000))}/{job.id}"


def version_key(job_id: str, number: int) -> str:
    return f"{job_id}/{number:09}"


def instance_key(job_id: str, index: int) -> str:
    return f"{job_id}/{index:07}"


def attempt_key(job_id: str, index: int, number: int) -> str:
    return f"{job_id}/{index:07}/{number:09}"


def usage_key(day: int, job_id: str = "", serial: int = 0) -> str:
    return f"{day:06}/{job_id}/{serial}"


def piece_key(upload: str, number: int) -> str:
    return f"{upload}/{number:04}"


def number_key(number: int) -> str:
    return f"{number:015}"


class Role(StrEnum):
    NODE = "node"  # May join a node.
    VIEWER = "viewer"
    USER = "user"
    ADMIN = "admin"
    AGENT = "agent"  # A node's own credential. The token's name is the node's.


class Token(Struct, omit_defaults=True):
    name: str
    user: str
    role: Role
    created_at: float = 0.0
    expires_at: float | None = None
    forgotten: bool = False  # A credential that is kept only so that its node can be told.
    home: str = ""  # Of the server whose own admin token it is.
    parent: str = ""  # For a dashboard's ticket or session, the key of the token that it came from.
    is_ticket: bool = False  # It is good only to be traded, once, for a session.


class Certificates(Struct):
    """The cluster's authority and the server's certificate, with their keys, in PEM."""

    authority: str = ""
    authority_key: str = ""
    certificate: str = ""
    key: str = ""
    names: list[str] = []


class Answer(Struct):
    """The reply to a request that changed something, kept in case the request is repeated."""

    at: float
    request: str  # A digest, to tell a repeat from another use of the key.
    body: Raw


class Node(Struct, omit_defaults=True):
    name: str
    offer: Offer
    credential: str = ""  # Its key among the tokens.
    host: str = ""
    providers: list[Provider] = []
    scheduling: Literal["open", "cordoned", "draining"] = "open"
    reason: str = ""  # The operator's, for not being open.
    drain_deadline: float | None = None
    silent_since: float | None = None  # Set while it is unreachable.
    given_up: bool = False  # It is unreachable, and the brake did not keep its services there.
    failures: str = ""  # The evidence on which it is closed,
    closed_until: float | None = None  # and when it gets another chance.
    # Attempts that were requeued while it was silent. They are stopped as soon as it is heard.
    written_off: list[str] = []

    @property
    def closed_by(self) -> Literal["admin", "check", "failures"] | None:
        """Each closure is lifted by itself, and this is the first that holds."""
        if self.scheduling != "open":
            return "admin"
        return "check" if self.offer.failed_check else "failures" if self.failures else None

    @property
    def shown_scheduling(self) -> str:
        return "cordoned" if self.scheduling == "open" and self.closed_by else self.scheduling


class Version(Struct, omit_defaults=True, dict=True):
    """One spec of a job. It is apart from `Job`, which is rewritten as each instance ends."""

    job_id: str
    number: int
    given: Document = field(name="spec")  # The keys that its submitter gave.
    path: str | None = field()  # The submitter's PATH. A different one does not make a job changed.
    by_admin: bool = False
    upload: str | None = None  # Its key.
    only: list[int] = []  # The indexes that a rerun is of, if the others have succeeded already.
    defaults: Document = {}  # For the other keys, as they were when it was submitted.
    # `apply` compares only `given`, so none of these makes a job differ from its file.
    changed: Document = {}  # Keys that `update` or `rerun` has set since.
    site_defaults: Document = {}  # From its owner's quota.
    umask: int | None = None
    real_workdir: str | None = None  # See `ApplyBody`.

    def __post_init__(self) -> None:
        self.defaults = self.defaults or of_first_release(self.given)
        self.spec: JobSpec = filled_in(overlaid(self.site_defaults, self.document), self.defaults)

    @property
    def document(self) -> Document:
        """The keys that users have given it, at submission or since."""
        return overlaid(self.given, self.changed)

    def but(self, **fields: Any) -> "Version":
        """A copy with these fields changed, and a `spec` to match."""
        return Version(**asdict(self) | fields)


class Failure(Struct, frozen=True, omit_defaults=True):
    index: int
    status: int
    reason: Reason | None
    message: str
    quote: str = ""  # See `Result.quote`.

    def __post_init__(self) -> None:
        lift_quote(self, "message", "quote")

    @classmethod
    def of(cls, index: int, result: Result) -> "Failure":
        return cls(index, result.status, result.reason, result.message, result.quote)


class Proven(Struct, frozen=True):
    """A version that has served."""

    version: int
    start_s: float  # The longest that it took to get healthy.


class Rollout(Struct, omit_defaults=True):
    """An update that can still go back."""

    previous: Proven
    within_s: float  # For a new attempt to get healthy.
    crashes: list[int] = []  # Indexes, since it began or since it was completed.
    failure: str = ""  # Set for a bad version that is not to be rolled back.
    completed_at: float | None = None
    failure_quote: str = ""  # See `Result.quote`.
    excused: list[int] = []  # Indexes whose crashes do not count, since they crashed before it.

    def __post_init__(self) -> None:
        lift_quote(self, "failure", "failure_quote")


FailedOn = dict[str, bool]  # By node: whether it failed there before its command ran.


class Round(Struct, omit_defaults=True):
    """One try of a whole gang, with an attempt for each index."""

    failures: int = 0  # Of earlier rounds.
    not_before: float = 0.0
    succeeded: int = 0
    is_ending: bool = False
    has_head_succeeded: bool = False  # With `head_only`. The others then succeed however they end.
    culprit: Failure | None = None
    # Why the culprit is not to blame after all: a node failed, or the time limit came.
    excuse: Literal["", "node", "doubtful", "time"] = ""
    continued: int = 0  # How many of its `continuations` it has had.
    doubts: int = 0  # Doubtful ends in a row. See `control.jobs.excuses`.
    failed_on: FailedOn = {}


class Totals(Struct, frozen=True, array_like=True):
    """Of a job's attempts that were measured."""

    cpu_s: float = 0.0  # Used,
    granted_cpu_s: float = 0.0  # and granted,
    run_s: float = 0.0  # in this much time.
    peak_memory_bytes: int = 0  # Of any one.
    started_at: float | None = None  # The first.
    gpu_busy_s: float = 0.0  # See `GpuUse`.
    gpu_measured_s: float = 0.0
    peak_gpu_memory_bytes: int = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            round(self.cpu_s + other.cpu_s, 3),
            round(self.granted_cpu_s + other.granted_cpu_s, 3),
            round(self.run_s + other.run_s, 3),
            max(self.peak_memory_bytes, other.peak_memory_bytes),
            min(filter(None, (self.started_at, other.started_at)), default=None),
            round(self.gpu_busy_s + other.gpu_busy_s, 3),
            round(self.gpu_measured_s + other.gpu_measured_s, 3),
            max(self.peak_gpu_memory_bytes, other.peak_gpu_memory_bytes),
        )


class Run(Struct, frozen=True, omit_defaults=True):
    """What a schedule keeps of a job that it has submitted, or has tried to."""

    at: float
    id: str | None = None  # None if it was refused.
    name: str = ""
    final_state: JobState | None = None
    message: str = ""


class Runs(Struct, omit_defaults=True):
    """How far a schedule has got."""

    settled_until: float  # No time up to this one will fire, whatever becomes of the clock.
    last: Run | None = None
    last_ended: Run | None = None


MOST_LOG_NODES = 8


class Job(Struct, omit_defaults=True):
    id: str
    name: str
    kind: Kind
    owner: str
    count: int
    created_at: float
    version: int = 1
    next_index: int = 0  # Indexes from here on have never started, and have no record.
    succeeded: int = 0
    failed: int = 0
    lowest_failure: Failure | None = None
    after: list[str] = []  # The ids of the jobs that it still waits for,
    next_version: int | None = None  # or that only this version of a running service waits for.
    rerun_of: str | None = None  # The job in which the indexes that it leaves out succeeded.
    round: Round | None = None
    proven: Proven | None = None
    rollout: Rollout | None = None
    rolled_back: str = ""  # Why, until the job is next applied.
    stop_requested: bool = False
    delete_requested: bool = False
    superseded: bool = False
    # Why it may start nothing. See `control.recovery.rollback_holds`.
    restore_hold: Literal["", "restored", "rolled_back"] = field(default="", name="held")
    log_nodes: list[str] = []  # Where it has run. With `MOST_LOG_NODES` of them, anywhere.
    final_state: JobState | None = None
    finished_at: float | None = None
    rolled_back_quote: str = ""  # See `Result.quote`.
    next_count: int | None = None  # The count that comes with `next_version`.
    number: int | None = None  # Only the oldest jobs of the first release have none.
    conditions: dict[str, Condition] = {}  # By id, for those in `after` that need not succeed.
    indexes: str = ""  # As in its spec. In every record, an `index` is a position among these.
    site_defaults: dict[str, str] = {}  # Those that it got, as `JobView` shows them.
    on_hold: Literal["", "user", "admin"] = ""  # Who may lift it: an admin's needs an admin.
    called_off: list[tuple[int, int]] = []  # From `stop --index`: sorted spans, less their ends.
    stopped: int = 0  # Of those, how many ended so.
    totals: Totals = Totals()  # Of those that have ended.
    runs: Runs | None = None  # Of a schedule.
    submitted_by: str | None = None  # Its schedule's `full_name`.
    freed_at: float = 0.0  # When a hold or a dependency last stopped keeping it out of the queue.

    def __post_init__(self) -> None:
        lift_quote(self, "rolled_back", "rolled_back_quote")

    def index_at(self, position: int) -> int:
        return parse_indexes(self.indexes)[position] if self.indexes else position

    def positions_of(self, low: int, high: int) -> range:
        """Of the indexes that it has or has had, from `low` to `high`."""
        if self.indexes:
            return parse_indexes(self.indexes).positions_of(low, high)
        return range(max(self.count, self.next_index))[max(low, 0) : max(high + 1, 0)]

    def run_from(self, position: int) -> tuple[bool, int]:
        """Whether that position is called off, and the first later one that differs in this."""
        number = bisect_right(self.called_off, position, key=itemgetter(1))
        start, end = self.called_off[number] if number < len(self.called_off) else (self.count, 0)
        return (True, end) if start <= position < end else (False, start)

    @property
    def full_name(self) -> str:
        return f"{self.owner}/{self.name}"

    @property
    def latest_count(self) -> int:
        """The one that was last asked for, which may be waiting with its version."""
        return self.count if self.next_count is None else self.next_count

    @property
    def is_service(self) -> bool:
        return self.kind == "service"

    @property
    def is_gang(self) -> bool:
        return self.round is not None

    @property
    def dependency_failed(self) -> bool:
        failure = self.lowest_failure
        return failure is not None and failure.reason is Reason.DEPENDENCY_FAILED

    @property
    def size(self) -> int:
        """How many instances it counts for against the limit on finished work."""
        return max(self.next_index, 1)


class Claim(Struct, frozen=True):
    """Room that is kept for an instance's next attempt while its last one ends."""

    node: str
    version: int
    grant: Grant


# Those that say `gc=False` are many, and are in no cycle, so the collector need not visit them.


class Instance(Struct, omit_defaults=True, gc=False):
    """An index that has started and may run again."""

    job_id: str
    index: int
    version: int  # What it should run. An update moves instances on one at a time.
    attempts: int = 0
    failures: int = 0
    not_before: float | None = None
    last_failure: Result | None = None
    updating: bool = False  # It is one of the `update.parallel` that are being replaced.
    claim: Claim | None = None
    # How long its next attempt must wait, since an exclusive one on a forgotten node may still run.
    # A span and not a time, so that it is right after a restart whatever became of the clock.
    hold_s: float = 0.0
    continued: int = 0  # How many of its `continuations` it has had.
    doubts: int = 0  # Doubtful ends in a row. See `control.jobs.excuses`.
    failed_on: FailedOn = {}
    node: str = ""  # If it can run on this one only.

    def forget_failures(self) -> None:
        self.failures, self.not_before, self.last_failure, self.failed_on = 0, None, None, {}


class Attempt(Struct, omit_defaults=True, gc=False):
    id: str
    job_id: str
    index: int
    number: int
    version: int
    node: str
    grant: Grant
    generation: int  # Of the view that it was placed on.
    decision: Raw  # A `Decision`. As text it takes a third of the memory, and only `why` reads it.
    created_at: float
    checked: bool = False  # It has a health check, and is `starting` until that passes.
    lease_s: float | None = None
    fenced: bool = False  # Its lease has surely ended, though its node has not said so.
    cleared: bool = False  # Its whole gang was ready, so it may have started.
    healthy_after_s: float | None = None
    stop_reason: Reason | None = None
    stop_message: str = ""  # If there is more to say than the reason.
    stop_at: float | None = None  # It has left the endpoints, and is not signalled until then.
    seen: Observation | None = None  # None until its node has reported it.
    is_adjustable: bool = False  # Its agent, and so its keeper, can take a new time limit.
    new_time_limit_s: float | None = None  # Its node is told until it sees the same.

    @property
    def key(self) -> str:
        return attempt_key(self.job_id, self.index, self.number)

    @property
    def implied_instance(self) -> Instance:
        """Its instance, if that has no record of its own."""
        return Instance(self.job_id, self.index, self.version, attempts=1)

    @property
    def healthy(self) -> bool:
        return self.seen is not None and self.seen.healthy and not self.seen.stopping

    @property
    def result(self) -> Result | None:
        return self.seen.result if self.seen else None


class Volume(Struct, frozen=True, omit_defaults=True):
    name: str
    node: str
    provider: str
    size_bytes: int
    owner: str
    created_at: float
    made: bool = False
    deleting: bool = False
    problem: str = ""
    path: str = ""


class Operation(Struct, omit_defaults=True):
    id: str
    node: str
    provider: str
    kind: str
    version: str  # The provider's, which it was planned on.
    owner: str  # Empty for one that only its node knew of.
    created_at: float
    parameters: dict[str, str] = {}
    holds: dict[str, int] = {}  # The resources that are booked for it while it is pending.
    request: str = ""  # A digest, to tell a repeat from another use of the id.
    replans: int = 0
    was_listed: bool = False  # Its provider has had it, so it is never passed on again.
    state: str = "pending"
    reason: str | None = None
    message: str = ""
    planned_again_as: str | None = None
    finished_at: float | None = None


class Quota(Struct, frozen=True):
    limits: dict[str, int] = {}
    priority: int | None = None
    default_memory_bytes: int | None = None  # For each CPU.
    default_time_ms: int | None = None
    max_time_ms: int | None = None


class Secret(Struct, frozen=True):
    sealed: bytes  # See `server.secret_key`.
    key_id: str
    is_text: bool  # So that a variable can hold it.
    changed_at: float = 0.0


class RecentUse(Struct):
    as_of: float
    amounts: list[float]  # Of CPU, memory and GPU.


class DayOfUse(Struct):
    job: str
    user: str
    cpu_s: float
    gpu_s: float
    peak_memory_bytes: int
    used_cpu_s: float | None = None  # None if nothing of it was measured.
    used_gpu_s: float | None = None
    peak_gpu_memory_bytes: int = 0

    def include(self, other: "DayOfUse") -> None:
        if other.used_gpu_s is not None:
            self.used_gpu_s = (self.used_gpu_s or 0) + other.used_gpu_s
        self.peak_gpu_memory_bytes = max(self.peak_gpu_memory_bytes, other.peak_gpu_memory_bytes)
        if other.used_cpu_s is not None:
            self.used_cpu_s = (self.used_cpu_s or 0) + other.used_cpu_s
        self.cpu_s, self.gpu_s = self.cpu_s + other.cpu_s, self.gpu_s + other.gpu_s
        self.peak_memory_bytes = max(self.peak_memory_bytes, other.peak_memory_bytes)


class Upload(Struct):
    size_bytes: int
    used_at: float
    pieces: int = 0  # That have arrived.
    owner: str = ""  # Empty in the first release's.


class Event(Struct, omit_defaults=True):
    """Something that Muster did about a fault or for maintenance, and why."""

    at: float
    kind: str
    cause: str
    message: str
    node: str | None = None
    job: str | None = None
    job_id: str | None = None
    index: int | None = None
    attempt_id: str | None = None
    quote: str = ""  # See `Result.quote`.

    def __post_init__(self) -> None:
        lift_quote(self, "message", "quote")


class Changes:
    """What one transaction does. A later change to a key replaces an earlier one."""

    def __init__(self) -> None:
        self.records: dict[tuple[str, str], object | None] = {}  # None deletes.
        self.purges: list[tuple[str, str]] = []  # Key prefixes, deleted after `records` is applied.

    def put(self, table: str, key: str, record: object) -> None:
        self.records[table, key] = record

    def delete(self, table: str, key: str) -> None:
        self.records[table, key] = None

    def purge(self, table: str, prefix: str) -> None:
        self.purges.append((table, prefix))

    def __bool__(self) -> bool:
        return bool(self.records or self.purges)
