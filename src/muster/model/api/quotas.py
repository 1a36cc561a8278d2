"""Users' quotas and usage."""

from types import NoneType
from typing import Annotated, Literal

from msgspec import Meta, Struct

from muster.model.api.base import READERS, Route
from muster.model.spec import MAX_PRIORITY


class QuotaView(Struct, kw_only=True):
    user: str
    limits: dict[str, int | float]
    max_priority: int | None
    own: bool  # False if it is everyone's quota, or none.
    held: dict[str, int | float]
    share: float
    default_memory_bytes: int | None = None  # For each CPU.
    default_time_seconds: float | None = None
    max_time_seconds: float | None = None


class UsageView(Struct, kw_only=True):
    user: str
    job: str | None  # None in a user's total,
    job_id: str | None
    jobs: int  # which counts them.
    cpu_hours: float
    gpu_hours: float
    peak_memory_bytes: int | None
    used_cpu_hours: float | None = None  # Of `cpu_hours`, which were granted.
    used_gpu_hours: float | None = None  # `gpu_hours` times their load.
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
