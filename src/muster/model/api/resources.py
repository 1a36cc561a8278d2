"""Volumes, reservations, and the operations that change them."""

from datetime import datetime
from types import NoneType
from typing import Annotated, TypeVar

from msgspec import Meta, Struct

from muster.model.api.base import (
    ADMINS,
    READERS,
    USERS,
    Page,
    PageQuery,
    Roles,
    Route,
    UserName,
    WaitMs,
)
from muster.model.quantities import Cpu, Size
from muster.model.spec import MAX_CARDS, Custom, Name

Body = TypeVar("Body", bound="OperationBody")
WholeCards = Annotated[int, Meta(ge=0, le=MAX_CARDS)]


class VolumeView(Struct, kw_only=True):
    """A volume."""

    name: str
    node: str
    provider: str
    """The disk or plug-in that holds the volume."""
    state: str
    """`creating`, `ready`, `deleting` or `failed`."""
    size_bytes: int
    path: str | None
    """The volume's directory on its node."""
    owner: str
    jobs: list[str]
    """The live jobs that use the volume."""
    message: str
    created_at: datetime


class OperationView(Struct, kw_only=True):
    """A change that was asked of a provider, such as creating a volume."""

    id: str
    node: str
    provider: str
    kind: str
    """What was asked for, such as `create_volume`."""
    state: str
    """`pending`, `finished`, `failed`, `dropped` or `gone`."""
    reason: str | None
    message: str
    parameters: dict[str, str]
    holds: dict[str, int | float]
    """The resources that are kept from jobs until the operation ends."""
    version: str
    """The version of the provider's state that the operation was planned against."""
    planned_again_as: str | None
    """The id of the operation that took this one's place after it was dropped."""
    owner: str
    created_at: datetime
    finished_at: datetime | None


class OperationBody(Struct, kw_only=True):
    id: Name | None = None  # Given, it makes a repeat harmless.


class GrowBody(OperationBody, kw_only=True):
    size: Size


class CreateBody(GrowBody, kw_only=True):
    name: Name
    node: str | None = None


class DeleteBody(OperationBody, kw_only=True):
    force: bool = False


class UnreserveBody(OperationBody, kw_only=True):
    user: UserName


class ReserveBody(UnreserveBody, kw_only=True):
    cpu: Cpu | None = None
    memory: Size | None = None
    gpu: WholeCards = 0
    custom: Custom = {}


class OperateBody(OperationBody, kw_only=True):
    node: str
    provider: Name
    kind: Name
    parameters: Annotated[
        dict[Name, Annotated[str, Meta(max_length=500)]], Meta(max_length=16)
    ] = {}
    holds: Custom = {}


class OperationQuery(Struct):
    timeout_ms: WaitMs = 0


def _operation(
    line: str, takes: type[Body], summary: str, roles: Roles = ADMINS
) -> Route[Body, OperationView]:
    """Declares a route that begins an operation, and answers with it at once."""
    return Route(line, takes, OperationView, summary, roles, status=202)


VOLUMES = Route("GET /v1/volumes", PageQuery, Page[VolumeView], "List volumes", READERS)
CREATE_VOLUME = _operation("POST /v1/volumes", CreateBody, "Make a volume", USERS)
GROW_VOLUME = _operation("POST /v1/volumes/{volume}/grow", GrowBody, "Grow a volume", USERS)
DELETE_VOLUME = _operation("DELETE /v1/volumes/{volume}", DeleteBody, "Delete a volume", USERS)
RESERVE = _operation("POST /v1/nodes/{node}/reserve", ReserveBody, "Keep resources for a user")
UNRESERVE = _operation("POST /v1/nodes/{node}/unreserve", UnreserveBody, "Give them back")
OPERATE = _operation("POST /v1/operations", OperateBody, "Ask a plug-in")
OPERATIONS = Route("GET /v1/operations", PageQuery, Page[OperationView], "List operations", READERS)
OPERATION = Route(
    "GET /v1/operations/{operation}", OperationQuery, OperationView, "One operation", READERS
)
ABANDON = Route(
    "DELETE /v1/operations/{operation}", NoneType, OperationView, "Abandon an operation"
)
