"""Tokens, and whom they identify."""

from datetime import datetime
from types import NoneType
from typing import Literal

from msgspec import Struct

from muster.model.api.base import READERS, Route, UserName
from muster.model.spec import Name


class TokenView(Struct, kw_only=True):
    """A token, without its secret."""

    id: str
    name: str
    role: str
    """`node`, `viewer`, `user` or `admin`."""
    user: str
    """The user who owns the jobs that the token submits."""
    created_at: datetime
    expires_at: datetime | None
    """Null if the token never expires."""


class NewToken(TokenView, kw_only=True):
    """A token that has just been created."""

    token: str
    """The token itself, which is shown only this once."""
    address: str
    """The address at which the server says that it is reached."""


class Identity(Struct):
    user: str
    role: str


TokenRole = Literal["node", "viewer", "user", "admin"]


class TokenBody(Struct):
    role: TokenRole
    name: Name | None = None
    user: UserName | None = None
    expires: str | None = None  # A duration, or "never".


CREATE_TOKEN = Route("POST /v1/tokens", TokenBody, NewToken, "Make a token", status=201)
TOKENS = Route("GET /v1/tokens", NoneType, list[TokenView], "List tokens")
REVOKE_TOKEN = Route("DELETE /v1/tokens/{token}", NoneType, TokenView, "Revoke a token")
WHOAMI = Route("GET /v1/whoami", NoneType, Identity, "This token's user and role", READERS)
