"""A user's files, sent to the server in pieces."""

from typing import Annotated

from msgspec import Meta, Struct

from muster.model.api.base import USERS, Route
from muster.model.uploads import MAX_BYTES


class UploadView(Struct):
    size_bytes: int
    piece_bytes: int
    pieces: int  # That the server has.


class OfferBody(Struct):
    size_bytes: Annotated[int, Meta(ge=1, le=MAX_BYTES)]


OFFER = Route("PUT /v1/uploads/{digest}", OfferBody, UploadView, "Begin an upload", USERS)
ADD_PIECE = Route("PUT /v1/uploads/{digest}/{piece}", bytes, UploadView, "Add to an upload", USERS)
