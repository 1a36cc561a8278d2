"""The way into a live attempt. `model.wire.streams` has what travels on the WebSocket."""

from msgspec import Struct

from muster.model.api.base import USERS, Route


class StreamQuery(Struct):
    index: int | None = None  # By default, the lowest that runs.
    step: bool = False  # It is for a step, and counts against the limit for those.


STREAM = Route(
    "GET /v1/jobs/{job}/stream",
    StreamQuery,
    bytes,
    "Input, a command or a port inside a job",
    USERS,
    status=101,
    internal=True,
)
