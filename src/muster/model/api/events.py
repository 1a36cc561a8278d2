"""The log of what has happened in the cluster."""

from datetime import datetime

from msgspec import Struct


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
