"""The cluster as a whole: its health, overview, queue, metrics and backups."""

from msgspec import Struct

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
    cpu: int | None  # Percent granted, or None if it has none.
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


class Queued(Struct):
    position: int
    priority: int
    share: float
    job: JobView
