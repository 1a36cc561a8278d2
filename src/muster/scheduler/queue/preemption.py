"""Chooses lower-priority work to stop so that waiting work fits: as little as will do, or none.

Instances are placed one by one in a trial. When one does not fit, the cheapest victims on any one
node are released. Nodes are searched by a lower bound on their cost, so most are never tried.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, chain, combinations, islice
from typing import NamedTuple

from muster.model.request import Request
from muster.scheduler.engine import Engine
from muster.scheduler.queue.backfill import Occupant, Places, covers, shortage, take_room

_MOST_COMBINATIONS = 500  # On one node, after which the best so far will do.


class Victim(NamedTuple):
    """An attempt, or all those of a gang."""

    key: str
    priority: int
    started_at: float
    occupants: Sequence[Occupant]


def plan(
    engine: Engine,
    request: Request,
    how_many: range,
    avoid: Collection[str],
    leaving: Sequence[Occupant],
    victims_on: Mapping[str, Sequence[Victim]],
) -> tuple[Places, list[Victim]] | None:
    """Places as many as it can, or None if that is not in `how_many`. What is `leaving` is free."""
    places: Places = {}
    chosen: dict[str, Victim] = {}
    left, placed = {node: list(victims) for node, victims in victims_on.items()}, 0
    with engine.trial():
        _vacate(engine, leaving, -1)
        bounds = {node: _fewest(engine, node, request, victims) for node, victims in left.items()}
        while placed < how_many[-1]:
            if (node := engine.choose(request, avoid)) is None:
                if not (cheapest := _cheapest(engine, request, left, bounds)):
                    break
                node, victims = cheapest
                chosen |= {victim.key: victim for victim in victims}
                _vacate(engine, _occupants(victims), -1)
            else:
                victims = []
            take_room(engine, request, node, places)
            placed += 1
            for changed in left.keys() & {
                node,
                *(occupant.node for occupant in _occupants(victims)),
            }:
                left[changed] = [victim for victim in left[changed] if victim.key not in chosen]
                bounds[changed] = _fewest(engine, changed, request, left[changed])
    return (places, list(chosen.values())) if placed in how_many else None


def _cheapest(
    engine: Engine, request: Request, left: dict[str, list[Victim]], bounds: dict[str, int | None]
) -> tuple[str, list[Victim]] | None:
    best: tuple[tuple[int, int, float], str, list[Victim]] | None = None
    hopes = [
        (bound, min(victim.priority for victim in left[node]), node)
        for node, bound in bounds.items()
        if bound is not None
    ]
    for bound, priority, node in sorted(hopes):
        if best and best[0][:2] <= (bound, priority):
            break
        if victims := _least_on(engine, node, request, left[node]):
            best = min(filter(None, [best, (_cost(victims), node, victims)]), key=lambda b: b[0])
        else:
            bounds[node] = None
    return best[1:] if best else None


def _cost(victims: Sequence[Victim]) -> tuple[int, int, float]:
    """Ranks victims: fewest attempts first, then lowest priority, then most recently started."""
    attempts = sum(len(victim.occupants) for victim in victims)
    return attempts, max(v.priority for v in victims), -min(v.started_at for v in victims)


def _fewest(engine: Engine, node: str, request: Request, victims: Sequence[Victim]) -> int | None:
    """A lower bound on the victims needed, from amounts alone. None if all would not do."""
    freed = [[o.amounts for o in victim.occupants if o.node == node] for victim in victims]
    fewest = 1
    for name, lack in shortage(engine.table, node, request).items():
        sizes = sorted((sum(held.get(name, 0) for held in each) for each in freed), reverse=True)
        if sum(sizes) < lack:
            return None
        fewest = max(fewest, 1 + sum(total < lack for total in accumulate(sizes)))
    return fewest if victims else None


def _least_on(
    engine: Engine, node: str, request: Request, victims: Sequence[Victim]
) -> list[Victim] | None:
    short = shortage(engine.table, node, request)

    def will_do(some: Sequence[Victim]) -> bool:
        occupants = _occupants(some)
        if not covers([occupant for occupant in occupants if occupant.node == node], short):
            return False
        _vacate(engine, occupants, -1)
        fits = engine.fits_on(node, request)
        _vacate(engine, occupants, 1)
        return fits

    def size(victim: Victim) -> float:
        amounts = victim.occupants[0].amounts
        return sum(min(amounts.get(name, 0) / lack, 1) for name, lack in short.items())

    best = sorted(victims, key=lambda v: (len(v.occupants), -size(v), *_cost([v])[1:]))
    ranked = list(best)
    enough = next((n for n in range(1, len(best) + 1) if will_do(best[:n])), None)
    if enough is None:
        return None
    best = best[:enough]
    for victim in reversed(best[:-1]):  # Each that is not needed after all is spared.
        if will_do(rest := [other for other in best if other is not victim]):
            best = rest
    sizes = range(1, _cost(best)[0] + 1)
    groups = chain.from_iterable(combinations(ranked, n) for n in sizes)
    for some in islice(groups, _MOST_COMBINATIONS):
        if _cost(some) < _cost(best) and will_do(some):
            best = list(some)
    return best


def _occupants(victims: Sequence[Victim]) -> list[Occupant]:
    return [occupant for victim in victims for occupant in victim.occupants]


def _vacate(engine: Engine, occupants: Sequence[Occupant], sign: int) -> None:
    for occupant in occupants:
        engine.charge(occupant.node, occupant.request, occupant.grant, sign)
