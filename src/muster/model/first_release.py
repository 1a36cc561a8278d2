"""Reads what only the first release wrote. Its stores, agents and servers live on for years."""

import re

from msgspec import Struct
from msgspec.structs import force_setattr

_QUOTING = re.compile(r"(.*?exited with code \d+(?:; [^:]*)?): (.*)", re.DOTALL)


def lift_quote(record: Struct, message: str, quote: str) -> None:
    """Moves a job's output from the field `message` to the field `quote`, where it is private.

    That release wrote output into its messages, always right after the words above.
    """
    if (text := getattr(record, message)) and (match := _QUOTING.match(text)):
        force_setattr(record, message, match[1])
        force_setattr(record, quote, "; ".join(filter(None, [match[2], getattr(record, quote)])))
