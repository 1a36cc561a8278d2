"""A job's output, as a stream of JSON lines."""

from typing import Annotated

from msgspec import Meta, Struct

from muster.model.api.base import USERS, Route
from muster.model.api.jobs import InstanceView, JobView


class LogLine(Struct, tag_field="type"):
    """One line of a log stream."""


class Output(LogLine, tag="output"):
    index: int
    attempt_id: str
    attempt_number: int
    offset: int
    stream: str
    data: bytes


class Gap(LogLine, tag="gap"):
    """Output that cannot be shown."""

    index: int
    attempt_id: str
    offset: int
    end: int | None  # None: all the rest.
    reason: str  # log_capped, log_removed or node_silent
    message: str


class Ended(LogLine, tag="ended"):
    """An attempt has ended, and all its output has been sent."""

    attempt: InstanceView


class Progress(LogLine, tag="progress"):
    job: JobView
    last: bool = False


LogEvent = Output | Gap | Ended | Progress


class LogQuery(Struct):
    follow: bool = False
    index: Annotated[int, Meta(ge=0, lt=10**9)] | None = None
    attempt: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    all: bool = False  # Every attempt, not only each instance's latest.
    tail: Annotated[int, Meta(ge=0, le=10**9)] | None = None
    # With `index` and `attempt`: from this byte, as an earlier answer counted them.
    offset: Annotated[int, Meta(ge=0, le=2**53)] = 0


LOGS = Route(
    "GET /v1/jobs/{job}/logs",
    LogQuery,
    bytes,
    "A job's output",
    USERS,
    media_type="application/x-ndjson",
)
