"""Users' quotas and usage."""

from msgspec import Struct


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
