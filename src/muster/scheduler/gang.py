"""Fits a gang: instances that must all start at once, or not at all.

A gang is a sequence of *members*, one request each. They may differ, and N that are alike are
`[request] * N`. Members are placed greedily and in order, each on its best node given those before
it, so put the hardest first. `avoid` names nodes that no member may use.

A gang's *room* is how many of its members fit. A caller starts the gang if `fit` gives places, and
otherwise lets it wait, holding nothing:

    fit = gang.fit(engine, members, avoid)
    if not fit.places:
        wait = gang.lack_of_room(engine, members, fit.room)
"""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from muster.model.decisions import Decision, NearMiss
from muster.model.request import Request
from muster.model.states import Reason
from muster.model.wire.attempts import Grant
from muster.scheduler import domains
from muster.scheduler.engine import Engine
from muster.scheduler.queue.fair_queue import Wait

Place = tuple[str, Grant]  # A node, and what a member would hold there.


class Fit(NamedTuple):
    places: list[Place]  # One for each member, or none.
    room: int
    avoid: Collection[str] = ()  # With these, which may be more than it was given.
    decisions: Sequence[Decision] = ()  # For each member, if they came at no extra cost.


def fit(engine: Engine, members: Sequence[Request], avoid: Collection[str] = ()) -> Fit:
    """Finds places for all the members or for none, and charges nothing. It may run in a trial.

    Until the engine changes, placing them in order with `Fit.avoid` chooses these same places.
    """
    if (room := most_room(engine, members, avoid)) < len(members):
        return Fit([], room)
    first, count = members[0], len(members)
    if members.count(first) == count and (decided := engine.decide_at_once(first, count, avoid)):
        if len(decided) < count:
            return Fit([], len(decided))
        nodes = (decision.candidates[0].node for decision in decided)
        places = [(node, grant) for node in nodes if (grant := engine.grant_on(node, first))]
        return Fit(places, count, avoid, decided)
    room = 0
    for closed in domain_choices(engine, members, avoid):
        with engine.trial():
            places = list(place_each(engine, members, closed))
        if len(places) == len(members):
            return Fit(places, len(places), closed)
        room = max(room, len(places))
    return Fit([], room)


def domain_choices(
    engine: Engine, members: Sequence[Request], avoid: Collection[str]
) -> Iterable[Collection[str]]:
    """The sets of nodes to avoid that are worth trying, by the terms that all members share."""
    first, affinities = members[0], {member.affinity for member in members}
    shared = replace(
        first.affinity,
        near=tuple(t for t in first.affinity.near if all(t in each.near for each in affinities)),
        preferred=tuple(
            t for t in first.affinity.preferred if all(t in each.preferred for each in affinities)
        ),
    )
    if not (shared.near or shared.preferred):
        return [avoid]
    counts = Counter(member.shape for member in members)
    alike, rows = counts.pop(first.shape), engine.table.rows
    others = [(engine.room_by_row(Request(shape), avoid), n) for shape, n in counts.items()]

    def suits_the_others(nodes: list[str]) -> bool:
        return all(room[[rows[name] for name in nodes]].sum() >= n for room, n in others)

    return domains.choices(engine, Request(first.shape, shared), alike, avoid, suits_the_others)


def kinds_of(engine: Engine, members: Sequence[Request]) -> Counter[Request]:
    """Counts the members that need the same room. Pods often differ only in a label."""
    first: dict[Hashable, Request] = {}
    kinds: Counter[Request] = Counter()
    for member, count in Counter(members).items():
        terms = (*member.affinity.near, *member.affinity.apart)
        is_own_peer = (engine.topology_counts.is_peer(member.affinity, t.peers) for t in terms)
        kinds[first.setdefault((member.shape, terms, tuple(is_own_peer)), member)] += count
    return kinds


def place_each(
    engine: Engine, requests: Iterable[Request], avoid: Collection[str] = ()
) -> Iterator[Place]:
    """Charges each request to its best node and yields the place, until one fits nowhere.

    The charges stay, so a dry run calls this inside its own trial.
    """
    for request in requests:
        if (node := engine.choose(request, avoid)) is None:
            return
        yield node, engine.take(node, request)


def lack_of_room(engine: Engine, members: Sequence[Request], room: int) -> Wait | None:
    """Says why a gang did not fit. None if no member does, which `Engine.explain` tells better."""
    if never := never_fits(engine, members):
        return Wait(Reason.NEVER_FITS, never)
    return too_little_room(room, len(members)) if room else None


def in_the_way(
    engine: Engine, members: Sequence[Request], nearest_to: Callable[[Request], list[NearMiss]]
) -> list[NearMiss]:
    """Places the members that fit, in a trial, and says whose work keeps out the next one."""
    with engine.trial():
        placed = sum(1 for _ in place_each(engine, members))
        nearest = nearest_to(members[placed]) if placed < len(members) else []
    return [near for near in nearest if any(miss.holders for miss in near.misses)]


def too_little_room(room: int, count: int) -> Wait:
    words = f"there is room for {room:,} of the {count:,} that must start together"
    return Wait(Reason.NO_ROOM, words)


def never_fits(engine: Engine, members: Sequence[Request]) -> str:
    """Says so if the empty cluster could take some of the members, but not all. Otherwise empty."""
    most, count = most_room(engine, members, if_empty=True), len(members)
    if 0 < most < count:
        return f"{count:,} must start together, but only {most:,} would fit even on empty nodes"
    return ""


def most_room(
    engine: Engine, members: Sequence[Request], avoid: Collection[str] = (), if_empty: bool = False
) -> int:
    """An upper bound on the room, without a trial: members that are alike are counted at once."""
    return sum(
        min(room_for(engine, request, avoid, if_empty=if_empty), count)
        for request, count in kinds_of(engine, members).items()
    )


def room_for(
    engine: Engine, request: Request, avoid: Collection[str] = (), *, if_empty: bool = False
) -> int:
    """An upper bound on how many such members fit, in one domain if they must."""
    if (found := domains.required(engine, request, avoid, if_empty=if_empty)) is None:
        return engine.most_of(request, avoid, if_empty=if_empty)
    return found[-1].room if found else 0
