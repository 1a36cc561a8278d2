"""The dashboard's files, signing in to it, and what only its pages ask for.

The internal routes ship with the pages that use them, so they may change in any release.
"""

from datetime import datetime
from types import NoneType
from typing import Annotated

from msgspec import Meta, Struct

from muster.model.api.access import Identity
from muster.model.api.base import ANYONE, READERS, Answer, Input, Route
from muster.model.api.cluster import Tile
from muster.model.api.jobs import Filters, InstanceView, JobView


class Pass(Struct):
    """A ticket to the dashboard, or a session of it."""

    token: str
    expires_at: datetime


# A time in seconds since 1970. Then for CPUs, bytes of memory and GPUs, what was used and granted.
# Last, how many of the granted GPUs had their load measured.
Point = list[float]


class SearchQuery(Filters):
    page: Annotated[int, Meta(ge=1, le=10**6)] = 1


class Found(Struct):
    items: list[JobView]
    total: int
    looked_at: int | None  # How many of the newest jobs, if there are more than that.


class AboutJobQuery(Struct):
    index: int | None = None


class AboutJob(Struct, kw_only=True):
    rerun_of: str | None
    superseded: bool
    submitted_by: str | None  # Its schedule, as OWNER/NAME.
    awaited: dict[str, str]  # For each job in `after` that is still known, what to link to.
    telling_index: int  # The one to show first.
    position: int  # Of the index that was asked about, among its instances. Otherwise 0.
    use: list[Point]


class Block(Struct):
    """Neighbouring indexes, with the state that most needs a look, and the first that has it."""

    first: int
    last: int
    state: str
    index: int


class IndexMap(Struct):
    blocks: list[Block]
    failed: list[Block]  # The first few, one index in each.
    is_whole: bool


class AboutNode(Struct):
    tile: Tile
    holders: list[InstanceView]  # Of cores and cards.


class NodeTrouble(Struct):
    node: str
    condition: str
    message: str
    evidence: list[str] = []


class Insight(Struct, kw_only=True):
    """Each list is cut off at `most`."""

    most: int
    total: dict[str, int | float]
    day: list[Point]
    users: dict[str, Point]
    idle_cards: list[InstanceView]
    faulty_cards: list[NodeTrouble]
    closed_nodes: list[NodeTrouble]
    schedules: list[JobView]


def _for_pages(path: str, takes: type[Input], gives: type[Answer]) -> Route[Input, Answer]:
    return Route(f"GET /v1/dashboard/{path}", takes, gives, "", READERS, internal=True)


SEARCH = _for_pages("jobs", SearchQuery, Found)
ABOUT_JOB = _for_pages("jobs/{job}", AboutJobQuery, AboutJob)
INDEX_MAP = _for_pages("jobs/{job}/indexes", NoneType, IndexMap)
ABOUT_NODE = _for_pages("nodes/{node}", NoneType, AboutNode)
INSIGHT = _for_pages("insight", NoneType, Insight)
PAGE = Route("GET /", NoneType, bytes, "The dashboard", ANYONE, internal=True)
FILE = Route("GET /ui/{file}", NoneType, bytes, "One of its files", ANYONE, internal=True)
NESTED_FILE = Route("GET /ui/{folder}/{file}", NoneType, bytes, "The same", ANYONE, internal=True)
TICKET = Route(
    "POST /v1/tickets", NoneType, Pass, "Make a ticket to the dashboard", READERS, status=201
)
SIGN_IN = Route(
    "POST /v1/sessions", NoneType, Pass, "Trade a ticket for a session", READERS, status=201
)
SIGN_OUT = Route("DELETE /v1/sessions", NoneType, Identity, "End this session", READERS)
