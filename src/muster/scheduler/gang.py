"""Fits a gang: instances that must all start at once, or not at all.

A gang is a sequence of *members*, one request each. They may differ, and N that are alike are
`[request] * N`. Members are placed greedily and in order, each on its best node given those before
it, so put the hardest first. `avoid` names nodes that no member may use.

A gang's *room* is how many of its members fit. A caller starts the gang if `fit` gives places, and
otherwise lets it wait, holding nothing:

    places, room = gang.fit(engine, members, avoid)
    if not places:
        wait = gang.lack_of_room(engine, members, room)
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from muster.model.request import Request
from muster.model.states import Reason
from muster.model.wire.attempts import Grant
from muster.scheduler.engine import Engine
from muster.scheduler.queue.fair_queue import Wait

Place = tuple[str, Grant]  # A node, and what a member would hold there.


class Fit(NamedTuple):
    places: list[Place]  # One for each member, or none.
    room: int


def fit(engine: Engine, members: Sequence[Request], avoid: Collection[str] = ()) -> Fit:
    """Finds places for all the members or for none, and charges nothing. It may run in a trial.

    Until the engine changes, placing the members in order chooses these same places.
    """
    if (room := _most_room(engine, members, avoid)) < len(members):
        return Fit([], room)
    with engine.trial():
        places = list(place_each(engine, members, avoid))
    return Fit(places if len(places) == len(members) else [], len(places))


def place_each(
    engine: Engine, requests: Iterable[Request], avoid: Collection[str] = ()
) -> Iterator[Place]:
    """Charges each request to its best node and yields the place, until one fits nowhere.

    The charges stay, so a dry run calls this inside its own trial.
    """
    for request in requests:
        if (node := engine.choose(request, avoid)) is None:
            return
        grant = engine.grant_on(node, request)
        assert grant
        engine.charge(node, request, grant)
        yield node, grant


def lack_of_room(engine: Engine, members: Sequence[Request], room: int) -> Wait | None:
    """Says why a gang did not fit. None if no member does, which `Engine.explain` tells better."""
    if never := never_fits(engine, members):
        return Wait(Reason.NEVER_FITS, never)
    return too_little_room(room, len(members)) if room else None


def too_little_room(room: int, count: int) -> Wait:
    words = f"there is room for {room:,} of the {count:,} that must start together"
    return Wait(Reason.NO_ROOM, words)


def never_fits(engine: Engine, members: Sequence[Request]) -> str:
    """Says so if the empty cluster could take some of the members, but not all. Otherwise empty."""
    most, count = _most_room(engine, members, if_empty=True), len(members)
    if 0 < most < count:
        return f"{count:,} must start together, and even empty the nodes have room for {most:,}"
    return ""


def _most_room(
    engine: Engine, members: Sequence[Request], avoid: Collection[str] = (), if_empty: bool = False
) -> int:
    """An upper bound on the room, without a trial: members that are alike are counted at once."""
    return sum(
        min(engine.most_of(request, avoid, if_empty=if_empty), count)
        for request, count in Counter(members).items()
    )
