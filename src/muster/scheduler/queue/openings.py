"""When room will come free, by amounts and time limits alone. It needs no trial, so it is quick."""

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple

from muster.scheduler.queue.fair_queue import NO_LIMIT

Amounts = Sequence[tuple[str, int]]
Ending = tuple[float, Mapping[str, int]]  # By when, and what it frees.
Opening = tuple[float, int]  # From when, and for how many more instances.
ALREADY = -NO_LIMIT


class Slot(NamedTuple):
    start_at: float
    counts: dict[str, int]  # Of instances, by node.


def openings(
    free: Sequence[int], endings: Iterable[Ending], asked: Amounts, most: int
) -> list[Opening]:
    """One node's, for up to `most` instances. `free` follows `asked`, and `endings` are sorted."""
    found, fitted, left = [], 0, list(free)
    for at, freed in ((ALREADY, None), *endings):
        fits = most
        for n, (name, amount) in enumerate(asked):
            left[n] += freed.get(name, 0) if freed else 0
            fits = min(fits, left[n] // amount)
        if fits > fitted:
            found.append((at, fits - fitted))
            if (fitted := fits) == most:
                break
    return found


def earliest(by_node: Mapping[str, Sequence[Opening]], count: int, now: float) -> Slot | None:
    """The first time at which `count` instances fit, and where. Of equals, earlier nodes win.

    Of the room that is free by then, it takes what comes free last. What is free already is thus
    left for other work, as far as it can be.
    """
    all_of_them = [(at, node, n) for node, each in by_node.items() for at, n in each]
    all_of_them.sort(key=itemgetter(0))
    left = count
    for start_at, _, n in all_of_them:  # noqa: B007
        if (left := left - n) <= 0:
            break
    else:
        return None
    if start_at < NO_LIMIT:
        in_time = [one for one in all_of_them if one[0] <= start_at]
        all_of_them = sorted(in_time, key=itemgetter(0), reverse=True)
    counts, left = dict[str, int](), count
    for _, node, n in all_of_them:
        counts[node] = counts.get(node, 0) + min(n, left)
        if (left := left - n) <= 0:
            break
    return Slot(max(start_at, now), counts)
