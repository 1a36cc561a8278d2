"""Users' secrets. No route that a user can call gives a value back."""

from datetime import datetime
from types import NoneType

from msgspec import Struct

from muster.model.api.base import USERS, Page, PageQuery, Route


class SecretView(Struct):
    """A secret, without its value."""

    name: str
    owner: str
    changed_at: datetime
    readable: bool
    """Whether this server has the key that the secret was encrypted with."""


SET_SECRET = Route("PUT /v1/secrets/{secret}", bytes, SecretView, "Set a secret", USERS)
SECRETS = Route("GET /v1/secrets", PageQuery, Page[SecretView], "List secrets", USERS)
DELETE_SECRET = Route("DELETE /v1/secrets/{secret}", NoneType, SecretView, "Delete a secret", USERS)
