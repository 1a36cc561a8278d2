"""Chooses the racks, pools or zones for a gang whose members are to be near each other.

A *domain* is the nodes that have the same value for a label. Placed one by one, the first member
would choose the domain for all, whether or not the rest fit there. So the domain is chosen first,
and the members are kept inside it by a set of nodes to avoid.
"""

from collections.abc import Callable, Collection, Container, Iterable, Iterator
from typing import NamedTuple

from muster.model.request import AffinityTerm, Request
from muster.model.selectors import NODE_NAME
from muster.scheduler.engine import Engine

MOST_PLANNED_FOR = 16


class Domain(NamedTuple):
    room: int  # An upper bound on the members that fit.
    nodes: list[str]


def required(
    engine: Engine, request: Request, avoid: Collection[str] = (), *, if_empty: bool = False
) -> list[Domain] | None:
    """Those that it could be kept within, tightest first. None if it need not be in one."""
    keys = _keys_about_itself(engine, request, request.affinity.near)
    return _domains(engine, request, keys, avoid, if_empty) if keys else None


def choices(
    engine: Engine,
    request: Request,
    count: int,
    avoid: Collection[str],
    suits: Callable[[list[str]], bool] = bool,
) -> Iterator[Collection[str]]:
    """The sets of nodes to avoid with which so many members might fit, best first.

    Each costs the caller a trial, so of many domains it gives the tightest and then the roomiest.
    """
    within: Iterable[Collection[str]] = [avoid]
    if (domains := required(engine, request, avoid)) is not None:
        large = [domain for domain in domains if domain.room >= count and suits(domain.nodes)]
        del large[MOST_PLANNED_FOR:-MOST_PLANNED_FOR]
        within = (outside(engine, domain.nodes) for domain in large)
    preferred = (term for weight, term in request.affinity.preferred if weight > 0)
    keys = _keys_about_itself(engine, request, preferred)
    for closed in within:
        if keys and (fewest := _fewest(engine, request, keys, count, closed)):
            yield outside(engine, fewest)
        yield closed


def ways_to_bar(
    engine: Engine, request: Request, count: int, barred: set[str], hopeful: Container[str] = ()
) -> list[set[str]]:
    """The nodes that a plan for later may not use: one set, or one for each domain to try.

    The domains are those with most room now, or `hopeful` nodes where some could be made.
    """
    found = required(engine, request, barred, if_empty=True) if count > 1 else None
    if found is None:
        return [barred]
    free, rows = engine.room_by_row(request), engine.table.rows
    emptiest = sorted(
        (domain.nodes for domain in found if domain.room >= count),
        key=lambda nodes: -sum(max(free[rows[name]], name in hopeful) for name in nodes),
    )
    return [outside(engine, nodes) for nodes in emptiest[:MOST_PLANNED_FOR]]


def outside(engine: Engine, nodes: Iterable[str]) -> set[str]:
    return engine.table.rows.keys() - nodes


def _fewest(
    engine: Engine, request: Request, keys: list[str], count: int, avoid: Collection[str]
) -> list[str]:
    """The nodes of as few domains as have room: the largest, and the tightest for what is left."""
    nodes: list[str] = []
    # Of nested labels, such as a zone and a rack, that with the fewest domains is chosen first.
    for key in sorted(keys, key=lambda key: len(_domains(engine, request, [key], avoid, False))):
        domains, chosen, left = _domains(engine, request, [key], avoid, False), list[str](), count
        while domains and left > 0:
            domain = next((d for d in domains if d.room >= left), domains[-1])
            domains.remove(domain)
            chosen, left = chosen + domain.nodes, left - domain.room
        if left <= 0:
            nodes, avoid = chosen, outside(engine, chosen)
    return nodes


def _keys_about_itself(
    engine: Engine, request: Request, terms: Iterable[AffinityTerm]
) -> list[str]:
    return [t.key for t in terms if engine.topology_counts.is_peer(request.affinity, t.peers)]


def _domains(
    engine: Engine, request: Request, keys: list[str], avoid: Collection[str], if_empty: bool
) -> list[Domain]:
    if not engine.table.count:
        return []
    room = engine.room_by_row(request, avoid, if_empty=if_empty)
    rooms: dict[tuple[str, ...], dict[str, int]] = {}
    for row in room.nonzero()[0].tolist():
        node = engine.table.nodes[row]
        labels = {**node.labels, NODE_NAME: node.name}
        if all(key in labels for key in keys):
            rooms.setdefault(tuple(labels[key] for key in keys), {})[node.name] = int(room[row])
    return sorted(Domain(sum(each.values()), list(each)) for each in rooms.values())
