"""Predicts the kubelet's topology manager, which picks a pod's NUMA zones after it is bound.

It admits a container, or in pod scope the whole pod, only on a set of zones that is as small as an
empty machine would need for every resource, and has enough of each now. Of those it takes the
lowest. Under `single-numa-node` the set must be one zone. With two zones of 8 CPUs and 3 free in
each, 4 CPUs are refused: an empty machine would need only one zone.

A *mask* is a set of zones. A *charge* is a pod that is bound but not yet in the node's report.
"""

from collections import Counter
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
_MOST_ORDERS = 200
NOT_IN_ONE_ZONE = "enough in total, but not within one NUMA node"
FRAGMENTED = "enough in total, but split over more NUMA nodes than its kubelet allows"
NOT_YET_REPORTED = "a NUMA report that lacks its newest pods, which may have taken the room"
NOT_ALL_MEMBERS = "no NUMA node that is sure to hold it beside the rest of its gang"


class Admission(NamedTuple):
    masks: list[Mask]
    free: Free  # Afterwards.


@lru_cache(maxsize=65536)
def refusal(zones: Zones, aligned: Aligned) -> str:
    """Why the pod may be refused, or get another refused. Empty only if sure that neither is."""
    if zones.doubt:
        return zones.doubt
    if not (zones.can_refuse and _asked(zones, aligned.whole)):
        return ""
    if isinstance(outcome := admit(zones, aligned), str):
        return outcome
    if not zones.charges:
        return ""
    others = [charge.aligned for charge in zones.charges]
    if all(charge.together for charge in zones.charges):
        # A gang cannot wait for a report between two members, so each order is played through.
        return "" if _is_admitted_in_any_order(zones, [*others, aligned]) else NOT_ALL_MEMBERS
    if not _is_sure(zones, aligned, others):
        return NOT_YET_REPORTED
    for number, charge in enumerate(zones.charges):  # The kubelet may take this pod first.
        rest = others[:number] + others[number + 1 :]
        is_at_risk = not (charge.admitted or _is_sure(zones, charge.aligned, [*rest, aligned]))
        if is_at_risk and _is_sure(zones, charge.aligned, rest):
            return NOT_YET_REPORTED
    return ""


def admit(zones: Zones, aligned: Aligned) -> Admission | str:
    """Does what the kubelet would if the report were complete. Returns a refusal as text."""
    free, masks = _free_of(zones), []
    reusable: dict[str, tuple[Mask, int]] = {}  # What init containers hold, and where.
    for part in (Part(aligned.whole, True),) if zones.pod_scope else aligned.parts:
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
    stocks = (replace(stock, available=tuple(admission.free[stock.name])) for stock in zones.stocks)
    return replace(zones, stocks=tuple(stocks))


@lru_cache(maxsize=65536)
def score(zones: Zones, aligned: Aligned, strategy: ZoneScore) -> float:
    """Scores a node from 0 to 1. This cannot steer the kubelet's choice of zone."""
    free = _least_free(zones, [charge.aligned for charge in zones.charges])
    parts = (Part(aligned.whole, True),) if zones.pod_scope else aligned.parts
    each = [asked for part in parts if (asked := _asked(zones, part.amounts))]
    if not each:
        return 0.0
    if strategy == "fewest-nodes":
        return min(_by_fewest(zones, asked, free) for asked in each)
    return fmean(_by_allocation(zones, asked, free, strategy) for asked in each)


def is_sure_without(
    zones: Zones, aligned: Aligned, staying: list[Aligned], going: list[Aligned]
) -> bool:
    """Whether the pod is sure to be admitted once `going` is evicted, whichever zones they hold."""
    if not (zones.can_refuse and _asked(zones, aligned.whole)):
        return True
    if zones.doubt or not all(charge.together for charge in zones.charges):
        return False  # The next report will tell.
    ways = list(islice(_ways_to_free(zones, staying, going), _MOST_GUESSES))
    if not ways or None in ways or len(ways) == _MOST_GUESSES:
        ways = [_free_at_worst(zones, staying)]
    return all(way and not refusal(after(zones, Admission([], way)), aligned) for way in ways)


def with_only(zones: Zones, staying: list[Aligned]) -> Zones:
    """The zones at worst, once every other pod has ended and a report has shown it."""
    settled = replace(zones, charges=(), doubt="")
    return after(settled, Admission([], _free_at_worst(zones, staying)))


def _free_at_worst(zones: Zones, staying: list[Aligned]) -> Free:
    """As if all that stays were in whichever zone is wanted."""
    worst: Free = {}
    for stock in zones.stocks:
        held = sum(dict(pod.whole).get(stock.name, 0) for pod in staying)
        pairs = zip(stock.available, stock.allocatable, strict=True)
        worst[stock.name] = [max(now, most - held) for now, most in pairs]
    return worst


def _is_admitted_in_any_order(zones: Zones, pods: list[Aligned]) -> bool:
    kinds = Counter(pods)
    states = {(zones, tuple(kinds.values()))}  # What is free, and how many of each kind are left.
    for _ in pods:
        following = set()
        for state, left in states:
            for number, kind in enumerate(kinds):
                if left[number]:
                    if isinstance(outcome := admit(state, kind), str):
                        return False
                    fewer = tuple(n - (other == number) for other, n in enumerate(left))
                    following.add((after(state, outcome), fewer))
        if len(states := following) > _MOST_ORDERS:
            return False
    return True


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


def _is_sure(zones: Zones, aligned: Aligned, others: list[Aligned]) -> bool:
    """Whether the pod is admitted whichever zones the others take."""
    least, whole = _least_free(zones, others), _asked(zones, aligned.whole)
    if not whole:
        return True
    safe = set(_masks(zones, whole, least))
    if zones.pod_scope or len(aligned.parts) == 1:
        return bool(safe)
    # Its containers can each fall back on zones that hold them all, unless an init container has
    # pinned them to others first.
    reported = _free_of(zones)
    for part in aligned.parts:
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
    """What is free at worst, with each of the others charged to every zone that it might take."""
    free, reported = _free_of(zones), _free_of(zones)
    for aligned in others:
        parts = [aligned.whole] if zones.pod_scope else [part.amounts for part in aligned.parts]
        might = set(range(len(zones.ids)))
        if zones.policy == "single-numa-node":
            each = [asked for amounts in parts if (asked := _asked(zones, amounts))]
            # One that seems to fit nowhere may have found room that was freed since the report.
            might = {z for z in might if any(_holds((z,), a, reported) for a in each)} or might
        for name, amount in _asked(zones, aligned.whole).items():
            for zone in might:
                free[name][zone] = max(free[name][zone] - amount, 0)
    return free


def _masks(zones: Zones, asked: Mapping[str, int], free: Free) -> list[Mask]:
    """The masks on which the kubelet would admit it, in its order of preference."""
    stocks = [stock for stock in zones.stocks if stock.name in asked]
    widths = {_width(stock, asked[stock.name]) for stock in stocks}
    if len(widths) > 1 or (zones.policy == "single-numa-node" and widths != {1}):
        return []
    return _holding(zones, asked, free, widths.pop())


def _holding(zones: Zones, asked: Mapping[str, int], free: Free, width: int) -> list[Mask]:
    """The masks of this width with enough free. It skips zones that have nothing asked for."""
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
            words = amount_in_words(name, amount)
            return f"too little {name} free in its NUMA nodes (needs {words})"
    if after_init and _masks(zones, asked, free):
        return "too little left in the NUMA node that its init container would take"
    if zones.policy == "single-numa-node":
        wanted = ", ".join(f"{amount_in_words(name, n)} {name}" for name, n in asked.items())
        return f"{NOT_IN_ONE_ZONE} (needs {wanted})"
    if len({_width(s, asked[s.name]) for s in zones.stocks if s.name in asked}) > 1:
        return "resources that need different numbers of NUMA nodes, which its kubelet refuses"
    return FRAGMENTED


def _by_fewest(zones: Zones, asked: Mapping[str, int], free: Free) -> float:
    def spread_of(mask: Mask) -> int:
        return sum(zones.distances[zone][other] for zone in mask for other in mask)

    for width in range(1, len(zones.ids) + 1):
        if masks := _holding(zones, asked, free, width):
            closest = min(map(spread_of, _holding(zones, dict.fromkeys(asked, 0), free, width)))
            bonus = 0.5 * (min(map(spread_of, masks)) == closest)
            return max(1 - (width - bonus) / zones.most_zones, 0.0)
    return 0.0


def _by_allocation(
    zones: Zones, asked: Mapping[str, int], free: Free, strategy: ZoneScore
) -> float:
    """Scores the worst single zone that would do."""
    scores = []
    for (zone,) in _holding(zones, asked, free, 1):
        parts = [amount / free[name][zone] for name, amount in asked.items()]
        if strategy == "balanced":
            scores.append(1 - pvariance(parts))
        else:
            scores.append(fmean(parts) if strategy == "most-allocated" else 1 - fmean(parts))
    return min(scores, default=0.0)


def _asked(zones: Zones, amounts: Amounts) -> dict[str, int]:
    """Those of the amounts that some zone lists. The kubelet aligns no others."""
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
