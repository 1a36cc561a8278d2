"""What `why` and `history` answer. Apart from `api`, which every command must import."""

from datetime import datetime

from msgspec import Struct

from muster.model.api import InstanceView
from muster.model.decisions import Decision, NearMiss, Refusal


class Why(Struct, kw_only=True):
    job: str
    index: int
    state: str
    reason: str | None
    message: str
    node: str | None
    refusal: Refusal | None = None  # While no node will take it.
    nearest: list[NearMiss] = []
    decision: Decision | None  # Of the attempt that `ps` shows.
    attempts: list[InstanceView]


class ChangeView(Struct):
    generation: int
    time: datetime
    cause: str
    message: str
    free: dict[str, int | float]
