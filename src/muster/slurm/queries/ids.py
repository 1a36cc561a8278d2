"""Job ids as people type them: `12`, `12_3`, `12_[3-5,9]` and `12.batch`."""

import re
from typing import NamedTuple

from muster.errors import BadInput
from muster.model.indexes import MOST_LISTED, parse_indexes

# What `squeue` prints can be given back, so a limit such as `%2` is passed over.
_ID = re.compile(
    r"([0-9]{1,15})(?:_(?:([0-9]{1,9})|\[([-0-9,:]+)(?:%[0-9]+)?\]|\*))?(?:\.([0-9]+|batch|extern))?"
)


class JobId(NamedTuple):
    text: str
    number: int
    indexes: tuple[tuple[int, int], ...] = ()  # Each from one index to another, both included.
    step: str = ""


def parse_ids(*texts: str) -> list[JobId]:
    """Each text may have several, with commas or blanks."""
    words = re.findall(r"(?:\[[^\]]*\]|[^,\s])+", " ".join(texts))
    return [_parse(word) for word in dict.fromkeys(words)]


def _parse(text: str) -> JobId:
    try:
        if (found := _ID.fullmatch(text)) and int(found[1]):
            return JobId(text, int(found[1]), _bounds(found[2] or found[3]), found[4] or "")
    except ValueError:
        pass
    raise BadInput(f"Invalid job id: {text[:80]}")


def _bounds(indexes: str | None) -> tuple[tuple[int, int], ...]:
    bounds: list[tuple[int, int]] = []
    for part in parse_indexes(indexes).ranges if indexes else ():
        if part.step > 1 and len(part) > MOST_LISTED:
            raise ValueError("too many indexes")
        bounds += [(part[0], part[-1])] if part.step == 1 else zip(part, part, strict=True)
    return tuple(bounds)
