"""An upload is a gzipped tar file, named by its SHA-256, that travels in pieces."""

from typing import Annotated

from msgspec import Meta

from muster.model.tokens import hash_of

MAX_BYTES = 100 * 2**20
MAX_UNPACKED_BYTES = 2**30
MAX_FILES = 100_000
MAX_DEPTH = 199
PIECE_BYTES = 2**20
AGENT_PATH = "/v1/agent/uploads"
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z", description="a SHA-256, in hexadecimal")]


def key_of(user: str, digest: str) -> str:
    """The name that an upload is kept by. It covers the user, so a digest alone gives no access."""
    return hash_of(f"{user} {digest}")[:32]


def pieces_in(size_bytes: int) -> int:
    return -(-size_bytes // PIECE_BYTES)
