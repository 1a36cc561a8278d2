"""The patterns in the names of output files, such as `%x-%4a.out`."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

NO_ARRAY_INDEX = 4_294_967_294  # What Slurm puts for `%a` outside an array.
_NUMBERS = "AajJnt"


class Field(NamedTuple):
    letter: str
    width: int  # A number is padded with zeros to this.


def parts_of(pattern: str) -> Iterator[str | Field]:
    """A backslash anywhere turns all patterns off."""
    if "\\" in pattern:
        yield pattern.replace("\\", "")
        return
    for found in re.finditer(r"%%|%([0-9]{0,9})([AajJnNstux])|.", pattern, re.DOTALL):
        if letter := found[2]:
            yield Field(letter, min(int(found[1] or 0), 10) if letter in _NUMBERS else 0)
        else:
            yield found[0][0]


def fill(pattern: str, values: Mapping[str, object]) -> str:
    return "".join(
        part if isinstance(part, str) else str(values[part.letter]).zfill(part.width)
        for part in parts_of(pattern)
    )
