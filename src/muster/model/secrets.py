"""What servers, agents and clients must agree on about secrets."""

import re
from typing import NamedTuple

MAX_SECRET_BYTES = 64 * 1024
# Muster sets these, or podman must be given their values on its command line, for all to see.
RESERVED_VARIABLES = (
    r"HOME|PATH|USER|TMPDIR|LD_(PRELOAD|LIBRARY_PATH)|XDG_\w+|STORAGE_(DRIVER|OPTS)"
    r"|CONTAINER_(HOST|CONNECTION)|CONTAINERS_\w+|(CUDA|ROCR)_VISIBLE_DEVICES"
    r"|MUSTER_(?!TOKEN$|ADDRESS$)\w+"
)


class SecretUse(NamedTuple):
    name: str
    is_file: bool

    @classmethod
    def of(cls, source: str) -> "SecretUse":
        return cls(source.removeprefix("file:"), source.startswith("file:"))

    @property
    def default_variable(self) -> str:
        return re.sub("[^A-Z0-9]", "_", self.name.upper())


def as_variable(value: bytes) -> str | None:
    """The value without the line end or spaces that `echo` or pasting adds. None unless text."""
    try:
        return None if b"\0" in value else value.decode("utf-8-sig").rstrip(" \t\r\n")
    except UnicodeDecodeError:
        return None
