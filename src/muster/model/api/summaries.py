"""Many jobs at once, each with what it asks for and how its instances fare.

Instances go by their position, from 0 to `count` - 1, so that a run of them is one span whatever
the job's `indexes`. Keys that are at their defaults are left out of the JSON.
"""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from muster.model.api.base import READERS, Page, PageQuery, Route, UserName

MOST_NUMBERS = 60
Span = tuple[int, int]  # Positions from the first, up to but not including the second.


class AttemptSummary(Struct, omit_defaults=True, gc=False):
    position: int
    number: int
    state: str
    node: str
    cpu: float
    started_at: datetime  # If its command has not begun, when it was placed.
    node_label: str = ""  # The value of the label that was asked for.
    reason: str | None = None
    exit_code: int | None = None
    finished_at: datetime | None = None
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None


class JobSummary(Struct, kw_only=True, omit_defaults=True, gc=False):
    """A large job has several, each for other `positions`."""

    id: str
    name: str
    owner: str
    number: int | None
    created_at: datetime
    finished_at: datetime | None = None
    final_state: str | None = None
    reason: str | None = None  # Why it failed, or why the first of `waiting` waits.
    is_behind: bool = False  # Another job of its owner's waits for the same, and comes first.
    on_hold: str = ""  # Who may release it: user or admin.
    # From its job file. Resources are for each instance.
    count: int = 1
    indexes: str = ""
    numbered: bool = False
    gang: bool = False
    requeue: bool = False
    parallel: int | None = None
    priority: int = 0
    cpu: float = 1.0
    memory_bytes: int | None = None
    gpu: float = 0.0
    time_seconds: float | None = None
    not_before: datetime | None = None
    workdir: str | None = None
    annotations: dict[str, str] = {}
    # The instances that the rest is about.
    positions: Span = (0, 1)
    attempts: tuple[AttemptSummary, ...] = ()  # By position, and then oldest first.
    waiting: tuple[Span, ...] = ()
    never_ran: tuple[Span, ...] = ()  # And never will. Only with `ended`.


class SummariesQuery(PageQuery):
    """With neither `numbers` nor `finished_since`, it is for the jobs that have not finished."""

    mine: bool = False
    user: UserName | None = None
    # Only these jobs. A later number of a `numbered` job stands for that one instance.
    numbers: (
        Annotated[
            str,
            Meta(
                pattern=rf"^[0-9]{{1,15}}(,[0-9]{{1,15}}){{0,{MOST_NUMBERS - 1}}}$",
                description=f"up to {MOST_NUMBERS} job numbers, with commas",
            ),
        ]
        | None
    ) = None
    finished_since: Annotated[int, Meta(ge=0, le=10**11)] | None = None  # Seconds since 1970.
    ended: bool = False  # Also the attempts that have ended.
    node_label: Annotated[str, Meta(max_length=400)] = ""


SUMMARIES = Route(
    "GET /v1/summaries", SummariesQuery, Page[JobSummary], "List jobs with their instances", READERS
)
