"""Users' quotas and usage."""

from types import NoneType
from typing import Annotated, Literal

from msgspec import Meta, Struct

from muster.model.api.base import READERS, Route
from muster.model.spec import MAX_PRIORITY


class QuotaView(Struct, kw_only=True):
    """A user's quota, and what they hold."""

    user: str
    """The user, or `*` for everyone's quota."""
    limits: dict[str, int | float]
    """The most `cpu`, `memory`, `gpu` and `disk` that the user may hold. A resource with no limit
    is left out."""
    max_priority: int | None
    own: bool
    """Whether the user has a quota of their own. It is false if only everyone's applies, or
    none."""
    held: dict[str, int | float]
    """The `cpu`, `memory`, `gpu` and `disk` that the user holds now."""
    share: float
    """The user's fair-share figure. Within one priority, the lowest share goes first."""
    default_memory_bytes: int | None = None
    """The memory for each CPU of a job that asks for no memory."""
    default_time_seconds: float | None = None
    """The time limit of a task that gives none."""
    max_time_seconds: float | None = None


class UsageView(Struct, kw_only=True):
    """What one user or one job was granted and used."""

    user: str
    job: str | None
    """The job's name, or null in a user's total."""
    job_id: str | None
    """The job's id, or null in a user's total."""
    jobs: int
    """How many jobs the row covers."""
    cpu_hours: float
    """CPU threads granted, times the hours that they were held."""
    gpu_hours: float
    """GPUs granted, times the hours that they were held."""
    peak_memory_bytes: int | None
    """The peak of the largest attempt."""
    used_cpu_hours: float | None = None
    """How many of the `cpu_hours` were really spent."""
    used_gpu_hours: float | None = None
    """`gpu_hours` times the load of those GPUs."""
    peak_gpu_memory_bytes: int | None = None


Priority = Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)]
Grouping = Literal["user", "job"]


class QuotaBody(Struct):
    """A user's limits. Amounts are text, since zero is a quota though no job can ask for it."""

    cpu: str | None = None
    memory: str | None = None
    gpu: str | None = None
    max_priority: Priority | None = None
    disk: str | None = None
    default_memory: str | None = None
    default_time: str | None = None
    max_time: str | None = None


class UsageQuery(Struct):
    by: Grouping = "user"
    user: str | None = None
    since: str | None = None
    until: str | None = None


QUOTAS = Route("GET /v1/quotas", NoneType, list[QuotaView], "List quotas and shares", READERS)
SET_QUOTA = Route("PUT /v1/quotas/{user}", QuotaBody, QuotaView, "Set a quota")
REMOVE_QUOTA = Route("DELETE /v1/quotas/{user}", NoneType, QuotaView, "Remove a quota")
USAGE = Route("GET /v1/usage", UsageQuery, list[UsageView], "Report usage", READERS)
