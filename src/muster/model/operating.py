"""More of the API's JSON, for running a cluster. It is apart so that `ps` need not load it."""

from datetime import datetime

from msgspec import Struct


class TokenView(Struct, kw_only=True):
    id: str
    name: str
    role: str
    user: str
    created_at: datetime
    expires_at: datetime | None


class NewToken(TokenView, kw_only=True):
    token: str  # Shown this once.
    address: str  # Where the server says that it is reached.


class Identity(Struct):
    user: str
    role: str


class EventView(Struct, kw_only=True):
    number: int
    time: datetime
    kind: str
    cause: str
    message: str
    node: str | None
    job: str | None
    job_id: str | None
    index: int | None
    attempt_id: str | None


class Events(Struct):
    items: list[EventView]
    last: int  # Pass it as `after` for what follows.


class Roll(Struct):
    node: str
    answered: bool
    attempts: int
    orphans: int
    repairs: int  # Made during this call.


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


class VolumeView(Struct, kw_only=True):
    name: str
    node: str
    provider: str
    state: str
    size_bytes: int
    path: str | None
    owner: str
    jobs: list[str]
    message: str
    created_at: datetime


class OperationView(Struct, kw_only=True):
    id: str
    node: str
    provider: str
    kind: str
    state: str
    reason: str | None
    message: str
    parameters: dict[str, str]
    holds: dict[str, int | float]
    version: str
    planned_again_as: str | None  # The operation that took the place of this dropped one.
    owner: str
    created_at: datetime
    finished_at: datetime | None


class QuotaView(Struct, kw_only=True):
    user: str
    limits: dict[str, int | float]
    max_priority: int | None
    own: bool  # False if it is everyone's quota, or none.
    held: dict[str, int | float]
    share: float


class UsageView(Struct, kw_only=True):
    user: str
    job: str | None  # None in a user's total,
    job_id: str | None
    jobs: int  # which counts them.
    cpu_hours: float
    gpu_hours: float
    peak_memory_bytes: int | None


class UploadView(Struct):
    size_bytes: int
    piece_bytes: int
    pieces: int  # That the server has.


class Pass(Struct):
    """A ticket to the dashboard, or a session of it."""

    token: str
    expires_at: datetime


class Health(Struct):
    status: str
    version: str
    authority: str
    role: str
    leader_number: int | None
