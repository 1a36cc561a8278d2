"""Predicts the kubelet's topology manager, which picks a pod's NUMA zones after it is bound.

It admits a container, or in pod scope the whole pod, only on a set of zones that is as small as an
empty machine would need for every resource, and has enough of each now. Of those it takes the
lowest. Under `single-numa-node` the set must be one zone.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate, combinations, islice
from statistics import fmean, pvariance
from typing import NamedTuple

from msgspec.structs import replace

from muster.model.node import MEMORY, amount_in_words
from muster.model.zones import Aligned, Amounts, Part, Stock, Zones, ZoneScore

Free = dict[str, list[int]]
Mask = tuple[int, ...]  # Positions among the zones.
_MOST_MASKS = 2000  # Beyond these the answer is "no", which is the safe one.
_MOST_GUESSES = 5000
NOT_IN_ONE_ZONE = "enough in total, but not within one NUMA node"
FRAGMENTED = "enough in total, but split over more NUMA nodes than its kubelet allows"
NOT_YET_REPORTED = "NUMA room that pods which it has not yet reported may have taken"


class Admission(NamedTuple):
    masks: list[Mask]
    free: Free  # Afterwards.


@lru_cache(maxsize=65536)
def refusal(zones: Zones, needs: Aligned) -> str:
    """Empty only if the pod is sure to be admitted, and to cost no other pod its admission."""
    if zones.doubt:
        return zones.doubt
    if not (zones.can_refuse and _asked(zones, needs.whole)):
        return ""
    if isinstance(outcome := admit(zones, needs), str):
        return outcome
    if not zones.charges:
        return ""
    others = [charge.needs for charge in zones.charges]
    if not _is_sure(zones, needs, others):
        return NOT_YET_REPORTED
    for number, charge in enumerate(zones.charges):  # The kubelet may take this pod first.
        rest = others[:number] + others[number + 1 :]
        is_at_risk = not (charge.admitted or _is_sure(zones, charge.needs, [*rest, needs]))
        if is_at_risk and _is_sure(zones, charge.needs, rest):
            return NOT_YET_REPORTED
    return ""


def admit(zones: Zones, needs: Aligned) -> Admission | str:
    """Exactly what the kubelet would do if the report were all there is."""
    free, masks = _free_of(zones), []
    reusable: dict[str, tuple[Mask, int]] = {}  # What init containers hold, and where.
    for part in (Part(needs.whole, True),) if zones.pod_scope else needs.parts:
        if not (asked := _asked(zones, part.amounts)):
            continue
        forced = {zone for name in asked for zone in reusable.get(name, ((), 0))[0]}
        mask = next((m for m in _masks(zones, asked, free) if forced <= set(m)), None)
        if mask is None:
            return _why_not(zones, asked, free, bool(forced))
        masks.append(mask)
        for name, amount in asked.items():
            where, held = reusable.pop(name, ((), 0))
            if part.lasting:
                _take(free[name], mask, amount)
                if held > amount:
                    reusable[name] = (where, held - amount)
            elif not _is_memory(name):  # CPUs and devices must be used again where they are.
                reusable[name] = (mask, max(held, amount))
    for name, (where, held) in reusable.items():
        _take(free[name], where, held)
    return Admission(masks, free)


def after(zones: Zones, admission: Admission) -> Zones:
    stocks = (replace(one, available=tuple(admission.free[one.name])) for one in zones.stocks)
    return replace(zones, stocks=tuple(stocks))


@lru_cache(maxsize=65536)
def score(zones: Zones, needs: Aligned, strategy: ZoneScore) -> float:
    """From 0 to 1. It ranks nodes, and cannot steer the kubelet's choice of zone."""
    free = _least_free(zones, [charge.needs for charge in zones.charges])
    parts = (Part(needs.whole, True),) if zones.pod_scope else needs.parts
    each = [asked for part in parts if (asked := _asked(zones, part.amounts))]
    if not each:
        return 0.0
    if strategy == "fewest-nodes":
        return min(_by_fewest(zones, asked, free) for asked in each)
    return fmean(_by_allocation(zones, asked, free, strategy) for asked in each)


def is_sure_without(
    zones: Zones, needs: Aligned, staying: list[Aligned], going: list[Aligned]
) -> bool:
    """For preemption. No report says whose a zone's use is, so every way it could be is tried."""
    if not (zones.can_refuse and _asked(zones, needs.whole)):
        return True
    if zones.doubt or zones.charges:
        return False  # The next report will tell.
    ways = list(islice(_ways_to_free(zones, staying, going), _MOST_GUESSES))
    if not ways or None in ways or len(ways) == _MOST_GUESSES:
        # At worst, all that stays is in whichever zone is wanted.
        held = {
            one.name: sum(dict(pod.whole).get(one.name, 0) for pod in staying)
            for one in zones.stocks
        }
        worst = {
            one.name: [
                max(now, most - held[one.name])
                for now, most in zip(one.available, one.allocatable, strict=True)
            ]
            for one in zones.stocks
        }
        ways = [worst]
    return all(
        way and not isinstance(admit(after(zones, Admission([], way)), needs), str) for way in ways
    )


def _ways_to_free(
    zones: Zones, staying: list[Aligned], going: list[Aligned]
) -> Iterator[Free | None]:
    """What would be free, for each way of putting every pod in one zone that the report allows."""
    if zones.policy != "single-numa-node":
        return
    pods = [(_asked(zones, pod.whole), False) for pod in going]
    pods += [(_asked(zones, pod.whole), True) for pod in staying]
    if not zones.pod_scope and any(len(pod.parts) > 1 for pod in (*staying, *going)):
        return
    used = {
        s.name: [most - now for most, now in zip(s.allocatable, s.available, strict=True)]
        for s in zones.stocks
    }
    free, steps = _free_of(zones), 0

    def place(number: int) -> Iterator[Free | None]:
        nonlocal steps
        if (steps := steps + 1) > _MOST_GUESSES:
            yield None
        elif number == len(pods):
            yield {name: amounts.copy() for name, amounts in free.items()}
        else:
            asked, stays = pods[number]
            for zone in range(len(zones.ids) if asked else 1):
                if steps <= _MOST_GUESSES and all(
                    used[name][zone] >= n for name, n in asked.items()
                ):
                    for sign in (1, -1):
                        for name, amount in asked.items():
                            used[name][zone] -= sign * amount
                            free[name][zone] += sign * amount * (not stays)
                        if sign > 0:
                            yield from place(number + 1)
            if steps > _MOST_GUESSES:
                yield None

    yield from place(0)


def _is_sure(zones: Zones, needs: Aligned, others: list[Aligned]) -> bool:
    """Whichever zones the others take."""
    least, whole = _least_free(zones, others), _asked(zones, needs.whole)
    if not whole:
        return True
    safe = set(_masks(zones, whole, least))
    if zones.pod_scope or len(needs.parts) == 1:
        return bool(safe)
    # Its containers can each fall back on zones that hold them all, unless an init container has
    # tied them to others first.
    reported = _free_of(zones)
    for part in needs.parts:
        asked = _asked(zones, part.amounts)
        if asked and not safe & set(_masks(zones, asked, least)):
            return False
        if asked and not part.lasting:
            for mask in _masks(zones, asked, reported):
                if mask not in safe:
                    return False
                if _holds(mask, asked, least):
                    break
    return True


def _least_free(zones: Zones, others: list[Aligned]) -> Free:
    """Each of the others is charged to every zone that it might take."""
    free, reported = _free_of(zones), _free_of(zones)
    for needs in others:
        parts = [needs.whole] if zones.pod_scope else [part.amounts for part in needs.parts]
        might = set(range(len(zones.ids)))
        if zones.policy == "single-numa-node":
            each = [asked for amounts in parts if (asked := _asked(zones, amounts))]
            # One that seems to fit nowhere may have found room that was freed since the report.
            might = {z for z in might if any(_holds((z,), one, reported) for one in each)} or might
        for name, amount in _asked(zones, needs.whole).items():
            for zone in might:
                free[name][zone] = max(free[name][zone] - amount, 0)
    return free


def _masks(zones: Zones, asked: Mapping[str, int], free: Free) -> list[Mask]:
    """Those that the kubelet would admit on, in its order of preference."""
    stocks = [stock for stock in zones.stocks if stock.name in asked]
    widths = {_width(stock, asked[stock.name]) for stock in stocks}
    if len(widths) > 1 or (zones.policy == "single-numa-node" and widths != {1}):
        return []
    return _holding(zones, asked, free, widths.pop())


def _holding(zones: Zones, asked: Mapping[str, int], free: Free, width: int) -> list[Mask]:
    """A machine may have dozens of zones with nothing in them that is asked for."""
    stocks = [stock for stock in zones.stocks if stock.name in asked]
    useful = [zone for zone in range(len(zones.ids)) if any(s.capacity[zone] for s in stocks)]
    masks = islice(combinations(useful, width), _MOST_MASKS)
    return sorted((mask for mask in masks if _holds(mask, asked, free)), key=lambda m: m[::-1])


def _width(stock: Stock, amount: int) -> int:
    sizes = sorted(stock.allocatable if _is_memory(stock.name) else stock.capacity, reverse=True)
    return next((n for n, held in enumerate(accumulate(sizes), 1) if held >= amount), len(sizes))


def _why_not(zones: Zones, asked: Mapping[str, int], free: Free, after_init: bool) -> str:
    for name, amount in asked.items():
        if sum(free[name]) < amount:
            return (
                f"too little {name} free in its NUMA nodes (needs {amount_in_words(name, amount)})"
            )
    if after_init and _masks(zones, asked, free):
        return "too little left in the NUMA node that its init container would take"
    if zones.policy == "single-numa-node":
        needs = ", ".join(f"{amount_in_words(name, n)} {name}" for name, n in asked.items())
        return f"{NOT_IN_ONE_ZONE} (needs {needs})"
    if len({_width(s, asked[s.name]) for s in zones.stocks if s.name in asked}) > 1:
        return "resources that need different numbers of NUMA nodes, which its kubelet refuses"
    return FRAGMENTED


def _by_fewest(zones: Zones, asked: Mapping[str, int], free: Free) -> float:
    def spread_of(mask: Mask) -> int:
        return sum(zones.distances[one][other] for one in mask for other in mask)

    for width in range(1, len(zones.ids) + 1):
        if masks := _holding(zones, asked, free, width):
            closest = min(map(spread_of, _holding(zones, dict.fromkeys(asked, 0), free, width)))
            bonus = 0.5 * (min(map(spread_of, masks)) == closest)
            return max(1 - (width - bonus) / zones.most_zones, 0.0)
    return 0.0


def _by_allocation(
    zones: Zones, asked: Mapping[str, int], free: Free, strategy: ZoneScore
) -> float:
    """That of the worst zone which would do."""
    scores = []
    for (zone,) in _holding(zones, asked, free, 1):
        parts = [amount / free[name][zone] for name, amount in asked.items()]
        if strategy == "balanced":
            scores.append(1 - pvariance(parts))
        else:
            scores.append(fmean(parts) if strategy == "most-allocated" else 1 - fmean(parts))
    return min(scores, default=0.0)


def _asked(zones: Zones, amounts: Amounts) -> dict[str, int]:
    """What no zone lists, the kubelet does not align."""
    listed = {stock.name for stock in zones.stocks}
    return {name: amount for name, amount in amounts if name in listed}


def _free_of(zones: Zones) -> Free:
    return {stock.name: list(stock.available) for stock in zones.stocks}


def _holds(mask: Mask, asked: Mapping[str, int], free: Free) -> bool:
    return all(sum([free[name][zone] for zone in mask]) >= n for name, n in asked.items())


def _take(free: list[int], mask: Mask, amount: int) -> None:
    for zone in mask:
        taken = min(free[zone], amount)
        free[zone], amount = free[zone] - taken, amount - taken


def _is_memory(name: str) -> bool:
    return name == MEMORY or name.startswith("hugepages-")
