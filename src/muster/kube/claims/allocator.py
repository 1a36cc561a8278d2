"""Chooses devices on one node for a pod's resource claims.

A claim has requests, and a request has one *choice* or, with `firstAvailable`, several in order of
preference. The search fixes a choice for each request and a value for each `matchAttribute`, and
then looks for a matching of requests to devices. It works on devices' positions, so its result is
cached across all nodes that are alike.
"""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from muster.kube.claims.slices import Device, DeviceId, NodeDevices
from muster.model.spec import MAX_COUNT
from muster.model.wording import counted

MOST_DEVICES = 32  # In one claim's allocation. The API server refuses more.
_MOST_TRIES = 2000
_NO_MATCH = "free devices that do not meet all of its requests and constraints at once"
_GAVE_UP = f"too many combinations of devices to search (Muster tries {_MOST_TRIES:,})"


class Choice(NamedTuple):
    name: str  # `REQUEST`, or `REQUEST/CHOICE`.
    class_name: str
    selectors: tuple[str, ...]  # The class's, and then its own.
    how_many: int  # 0 for all that match.
    is_admin: bool  # It may have devices that are in use, and keeps them from nobody.


class Constraint(NamedTuple):
    attribute: str
    requests: tuple[str, ...]  # Empty for all.

    def covers(self, choice: Choice) -> bool:
        names = (choice.name, choice.name.partition("/")[0])
        return not self.requests or any(name in self.requests for name in names)


class Wanted(NamedTuple):
    """The devices that an unallocated claim asks for."""

    requests: tuple[tuple[Choice, ...], ...]
    constraints: tuple[Constraint, ...]
    shared_name: str = ""


class Pick(NamedTuple):
    choice: Choice
    device: Device


class Found(NamedTuple):
    picks: list[list[Pick]]  # For each claim.
    room: int  # An upper bound on how many such pods the node could serve.
    left: int  # Devices that it could have used, and leaves free.
    later_choices: int  # How far down its `firstAvailable` lists it had to go.


class Lack(NamedTuple):
    words: str
    shortfall: float = 1.0


class _Ask(NamedTuple):
    """A choice on one node."""

    choice: Choice
    number: int
    candidates: tuple[int, ...]


class _Claim(NamedTuple):
    requests: tuple[tuple[_Ask, ...], ...]
    constraints: tuple[tuple[Constraint, tuple[int, ...]], ...]  # With each device's value, or -1.


_Slot = tuple[int, _Ask]  # One device that the claim of this number needs.


def allocate(
    claims: Sequence[Wanted], devices: NodeDevices, taken: Container[DeviceId]
) -> Found | Lack:
    problem, room = [], MAX_COUNT
    for claim in claims:
        requests = []
        for choices in claim.requests:
            asks = [_ask(choice, devices, taken) for choice in choices]
            if not (possible := tuple(ask for ask in asks if isinstance(ask, _Ask))):
                return next(ask for ask in asks if isinstance(ask, Lack))
            requests.append(possible)
            if not (claim.shared_name or possible[0].choice.is_admin):
                room = min(room, sum(len(ask.candidates) // ask.number for ask in possible))
        values = ((each, _values(each.attribute, devices.usable)) for each in claim.constraints)
        problem.append(_Claim(tuple(requests), tuple(values)))
    solution = _solve(tuple(problem))
    if isinstance(solution, str):
        return Lack(solution)
    picks: list[list[Pick]] = [[] for _ in claims]
    for (number, ask), position in solution:
        picks[number].append(Pick(ask.choice, devices.usable[position]))
    chosen = {slot for slot, _ in solution}
    could_use = {position for _, ask in chosen for position in ask.candidates}
    later = sum(
        choices.index(ask.choice)
        for number, ask in chosen
        for choices in claims[number].requests
        if ask.choice in choices
    )
    return Found(picks, room, max(len(could_use) - len(solution), 0), later)


def _ask(choice: Choice, devices: NodeDevices, taken: Container[DeviceId]) -> _Ask | Lack:
    verdicts = [device.is_selected_by(choice.selectors) for device in devices.usable]
    matching = [position for position, verdict in enumerate(verdicts) if verdict is True]
    free = tuple(p for p in matching if choice.is_admin or devices.usable[p].id not in taken)
    count, request = choice.how_many or len(matching), f"its request {choice.name}"
    if error := next((verdict for verdict in verdicts if isinstance(verdict, str)), ""):
        return Lack(f"a device on which a selector of {request} fails ({error})")
    if not choice.how_many and devices.unsure_pool:
        return Lack(f"a pool that is not completely published, and {request} is for all devices")
    if 0 < count <= len(free):
        return _Ask(choice, count, free)
    for device in devices.unsupported:
        if device.is_selected_by(choice.selectors) is True:
            return Lack(f"devices with {device.unsupported}, which Muster does not implement")
    if not matching:
        return Lack(f"no device of the class {choice.class_name} that suits {request}")
    where = "free" if len(matching) >= count else "in all"
    needs = counted(count, "device") if choice.how_many else "all of them"
    return Lack(f"too few devices {where} for {request} (needs {needs})", 1 - len(free) / count)


def _values(attribute: str, devices: list[Device]) -> tuple[int, ...]:
    codes: dict[object, int] = {None: -1}
    return tuple([codes.setdefault(each.attribute(attribute), len(codes)) for each in devices])


@lru_cache(maxsize=4096)
def _solve(claims: tuple[_Claim, ...]) -> tuple[tuple[_Slot, int], ...] | str:
    """A device for each slot, with the earliest choices that work. Or why there is none."""
    tries = 0

    def search(number: int, slots: list[_Slot]) -> list[tuple[_Slot, int]] | None:
        nonlocal tries
        if (matching := _match(slots)) is None or number == len(claims):
            return matching
        for asks in _ways(claims[number]):
            if (tries := tries + 1) > _MOST_TRIES:
                break
            if sum(ask.number for ask in asks) <= MOST_DEVICES:
                more = [(number, ask) for ask in asks for _ in range(ask.number)]
                if (found := search(number + 1, slots + more)) is not None:
                    return found
        return None

    if (found := search(0, [])) is not None:
        return tuple(found)
    return _GAVE_UP if tries > _MOST_TRIES else _NO_MATCH


def _ways(claim: _Claim) -> Iterator[list[_Ask]]:
    """Each way to fix the claim's choices and its constraints' values."""
    for asks in product(*claim.requests):
        covered = [[each.covers(ask.choice) for ask in asks] for each, _ in claim.constraints]
        possible = []
        for covers, (_, values) in zip(covered, claim.constraints, strict=True):
            first = asks[covers.index(True)].candidates if any(covers) else ()
            # The value with the fewest devices is tried first, which keeps large groups whole.
            counts = Counter(values[position] for position in first if values[position] >= 0)
            possible.append(sorted(counts, key=counts.__getitem__) or [-2])
        for fixed in product(*possible):
            narrowed = list(asks)
            for covers, (_, values), value in zip(covered, claim.constraints, fixed, strict=True):
                for number, ask in enumerate(narrowed):
                    if covers[number]:
                        same = tuple(p for p in ask.candidates if values[p] == value)
                        narrowed[number] = ask._replace(candidates=same)
            yield narrowed


def _match(slots: list[_Slot]) -> list[tuple[_Slot, int]] | None:
    """Gives each slot a device of its own, by augmenting paths."""
    has_plain = {number for number, ask in slots if not ask.choice.is_admin}
    # As in kube-scheduler, a claim only for admin access may overlap the claims before it.
    last_plain = max(has_plain, default=-1)
    holders: dict[tuple[int, int], int] = {}

    def serve(slot: int, seen: set[tuple[int, int]]) -> bool:
        number, ask = slots[slot]
        places = [(number if number > last_plain else -1, p) for p in ask.candidates]
        for place in sorted(places, key=holders.__contains__):
            if place not in seen:
                seen.add(place)
                if place not in holders or serve(holders[place], seen):
                    holders[place] = slot
                    return True
        return False

    if not all(serve(slot, set()) for slot in range(len(slots))):
        return None
    by_slot = {slot: position for (_, position), slot in holders.items()}
    return [(slots[slot], by_slot[slot]) for slot in range(len(slots))]
