"""A job's output, as a stream of JSON lines."""

from msgspec import Struct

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
