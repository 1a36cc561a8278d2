"""What every subject shares: the declaration of a route, limits, headers, pages and errors."""

from typing import Annotated, Generic, Literal, TypeVar

from msgspec import Meta, Struct

T = TypeVar("T")
Input = TypeVar("Input")
Answer = TypeVar("Answer")
MAX_PAGE = 1000
MAX_BODY_BYTES = 8 * 1024 * 1024
HEALTH_PATH = "/v1/health"
KEY_HEADER = "Idempotency-Key"
LEADER_HEADER = "Muster-Leader"  # From a standby: the address to go to.
JSON = "application/json"
WaitMs = Annotated[int, Meta(ge=0, le=300_000)]
UserName = Annotated[
    str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._@-]{0,63}$", description="a Unix user's name")
]
Roles = tuple[Literal["node", "agent", "viewer", "user", "admin"], ...]
ANYONE: Roles = ()  # No token is needed.
READERS: Roles = ("viewer", "user", "admin")
USERS: Roles = ("user", "admin")
ADMINS: Roles = ("admin",)


class Route(Generic[Input, Answer]):
    """A route's one declaration, for the server, the client and the OpenAPI document.

    `takes` is the query of a GET and otherwise the body: a Struct, raw `bytes`, or `NoneType`.
    `gives` is the type of the JSON answer. A stream gives `bytes` and names its `media_type`, or
    has the status 101 if it is a WebSocket. A route is for admins unless `roles` says otherwise.
    """

    def __init__(
        self,
        line: str,
        takes: type[Input],
        gives: type[Answer],
        summary: str,
        roles: Roles = ADMINS,
        *,
        status: int = 200,
        media_type: str = JSON,
        internal: bool = False,  # Left out of the OpenAPI document.
    ) -> None:
        self.method, self.path = line.split()  # As in "GET /v1/jobs/{job}".
        self.takes, self.gives, self.summary, self.roles = takes, gives, summary, roles
        self.status, self.media_type, self.internal = status, media_type, internal


class PageQuery(Struct):
    after: str = ""
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE)] = MAX_PAGE


class Page(Struct, Generic[T]):
    items: list[T]
    next: str | None  # Pass it as `after` for the next page.


class ErrorBody(Struct):
    reason: str
    message: str
