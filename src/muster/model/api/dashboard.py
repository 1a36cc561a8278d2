"""The dashboard's files, and signing in to it."""

from datetime import datetime
from types import NoneType

from msgspec import Struct

from muster.model.api.access import Identity
from muster.model.api.base import ANYONE, READERS, Route


class Pass(Struct):
    """A ticket to the dashboard, or a session of it."""

    token: str
    expires_at: datetime


PAGE = Route("GET /", NoneType, bytes, "The dashboard", ANYONE, internal=True)
FILE = Route("GET /ui/{file}", NoneType, bytes, "One of its files", ANYONE, internal=True)
TICKET = Route(
    "POST /v1/tickets", NoneType, Pass, "Make a ticket to the dashboard", READERS, status=201
)
SIGN_IN = Route(
    "POST /v1/sessions", NoneType, Pass, "Trade a ticket for a session", READERS, status=201
)
SIGN_OUT = Route("DELETE /v1/sessions", NoneType, Identity, "End this session", READERS)
