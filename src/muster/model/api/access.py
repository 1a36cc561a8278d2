"""Tokens, and signing in to the dashboard."""

from datetime import datetime

from msgspec import Struct


class TokenView(Struct, kw_only=True):
    id: str
    name: str
    role: str
    user: str
    created_at: datetime
    expires_at: datetime | None


class NewToken(TokenView, kw_only=True):
    token: str  # Shown this once.
    address: str  # Where the server says that it is reached.


class Identity(Struct):
    user: str
    role: str


class Pass(Struct):
    """A ticket to the dashboard, or a session of it."""

    token: str
    expires_at: datetime
