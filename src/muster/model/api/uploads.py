"""A user's files, sent to the server in pieces."""

from msgspec import Struct


class UploadView(Struct):
    size_bytes: int
    piece_bytes: int
    pieces: int  # That the server has.
