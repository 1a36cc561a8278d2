"""The cluster as a whole: its health, overview, queue, metrics and backups."""

from types import NoneType
from typing import Annotated

from msgspec import Meta, Struct

from muster.model.api.base import ANYONE, HEALTH_PATH, MAX_PAGE, READERS, Route
from muster.model.api.jobs import JobView


class Health(Struct):
    status: str
    version: str
    authority: str
    role: str
    leader_number: int | None


class Tile(Struct, array_like=True):
    """A node in few bytes."""

    name: str
    condition: str  # ready, cordoned, draining, disconnected or unreachable
    cpu: int | None  # Percent that is granted or reserved, rounded up. None if it has none.
    memory: int | None
    gpu: int | None


class Overview(Struct, kw_only=True):
    generation: int
    total: dict[str, int | float]
    granted: dict[str, int | float]
    used: dict[str, int | float]
    attempts: int
    live_jobs: int
    queued_jobs: int
    queued_instances: int
    nodes: list[Tile]
    reserved: dict[str, int | float] = {}  # For users, and not granted to their jobs.
    percent: dict[str, int | None] = {}  # As in a tile.
    faulty: list[str] = []  # The nodes that have a faulty card.


class Queued(Struct):
    position: int
    priority: int
    share: float
    job: JobView


class QueueQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = 100


HEALTH = Route(f"GET {HEALTH_PATH}", NoneType, Health, "Whether it answers, and leads", ANYONE)
OVERVIEW = Route("GET /v1/overview", NoneType, Overview, "The cluster at a glance", READERS)
QUEUE = Route("GET /v1/queue", QueueQuery, list[Queued], "The queue", READERS)
METRICS = Route(
    "GET /metrics", NoneType, bytes, "Prometheus metrics", READERS, media_type="text/plain"
)
BACKUP = Route("GET /v1/backup", NoneType, bytes, "Take a backup", media_type="application/gzip")
