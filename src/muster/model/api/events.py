"""The log of what has happened in the cluster."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from muster.model.api.base import MAX_PAGE, READERS, Route, WaitMs


class EventView(Struct, kw_only=True):
    """Something that happened in the cluster, such as a repair or a drain."""

    number: int
    """The event's number. Later events have higher numbers."""
    time: datetime
    kind: str
    """What happened, as a code such as `node_unreachable`."""
    cause: str
    """Why it happened, as a code such as `node_silent`."""
    message: str
    node: str | None
    job: str | None
    job_id: str | None
    index: int | None
    attempt_id: str | None


class Events(Struct):
    items: list[EventView]
    last: int  # Pass it as `after` for what follows.


class EventsQuery(Struct):
    after: Annotated[int, Meta(ge=0, le=10**14)] | None = None
    limit: Annotated[int, Meta(ge=0, le=MAX_PAGE)] = MAX_PAGE
    job: str | None = None
    node: str | None = None
    timeout_ms: WaitMs = 0


EVENTS = Route("GET /v1/events", EventsQuery, Events, "List events", READERS)
