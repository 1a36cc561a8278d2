"""Host lists, such as `n[01-03,7],login`. The order of the names is kept."""

import re
import sys
from collections.abc import Iterable
from itertools import groupby

from muster.errors import BadInput

MOST_HOSTS = 65_536
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")


def expand(hostlist: str) -> list[str]:
    hosts: list[str] = []
    entries = re.findall(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+|[\[\]]", hostlist)
    for entry in entries:
        if entry in "[]":
            raise BadInput(f"Invalid hostlist: {hostlist[:80]}")
        names = [""]
        for position, part in enumerate(re.split(r"[\[\]]", entry)):
            choices = _numbers_in(part, hostlist) if position % 2 else [part]
            if len(hosts) + len(names) * len(choices) > MOST_HOSTS:
                raise _too_many()
            names = [name + choice for name in names for choice in choices]
        hosts += names
    return hosts


def compress(hosts: Iterable[str]) -> str:
    entries = []
    split = (re.fullmatch(r"(.*?)([0-9]{0,18})", host, re.DOTALL) for host in hosts)
    pairs = [(found[1], found[2]) for found in split if found]
    for (stem, is_numbered), run in groupby(pairs, key=lambda pair: (pair[0], bool(pair[1]))):
        numbers = [number for _, number in run]
        if is_numbered and len(numbers) > 1:
            entries.append(f"{stem}[{ranges_of(numbers)}]")
        else:
            entries += [stem + number for number in numbers]
    return ",".join(entries)


def ranges_of(numbers: Iterable[str]) -> str:
    """Writes 01, 02, 03, 7 as `01-03,7`."""
    spans: list[list[str]] = []
    for number in numbers:
        if spans and number == str(int(spans[-1][1]) + 1).zfill(len(spans[-1][0])):
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in spans)


def _numbers_in(ranges: str, hostlist: str) -> list[str]:
    numbers: list[str] = []
    for text in ranges.split(","):
        found = _RANGE.fullmatch(text)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise BadInput(f"Invalid hostlist: {hostlist[:80]}")
        if len(numbers) + len(span) > MOST_HOSTS:
            raise _too_many()
        numbers += (str(number).zfill(len(found[1])) for number in span)
    return numbers


def _too_many() -> BadInput:
    return BadInput(f"a host list can have at most {MOST_HOSTS:,} names")


if __name__ == "__main__":  # For a job's prologue.
    print(compress(expand(sys.argv[1])))
