from random import Random

import pytest

from muster.model.decisions import Holder
from muster.model.request import Request, Shape
from muster.scheduler import gang
from muster.scheduler.engine import Engine
from muster.scheduler.explain import Resident
from muster.scheduler.table import NodeTraits
from tests.scheduler.test_cache import Cluster


def engine_with(**cpus):
    engine = Engine()
    for name, cpu in cpus.items():
        engine.set_node(NodeTraits(name, {"cpu": cpu * 1000}))
    return engine


def asking(cpu):
    return Request(Shape((("cpu", cpu * 1000),)))


def test_members_that_differ_are_placed_in_order():
    places, room, *_ = gang.fit(engine_with(a=4, b=8), [asking(6), asking(2), asking(2), asking(2)])
    assert ([node for node, _ in places], room) == (["b", "b", "a", "a"], 4)


def test_members_that_each_fit_but_not_together_get_no_places():
    engine, members = engine_with(a=8), [asking(6), asking(2), asking(2)]
    assert gang.fit(engine, members) == gang.Fit([], 2)
    assert gang.lack_of_room(engine, members, 2) == (
        "no_room",
        "there is room for 2 of the 3 that must start together",
    )


def test_a_gang_that_is_too_large_is_counted_and_not_tried(monkeypatch):
    engine, members = engine_with(a=4, b=4), [asking(2)] * 5
    monkeypatch.delattr(Engine, "trial")
    assert gang.fit(engine, members) == gang.Fit([], 4)
    assert gang.fit(engine, members, avoid=["a"]) == gang.Fit([], 2)
    assert gang.lack_of_room(engine, members, 4) == (
        "never_fits",
        "5 must start together, but only 4 would fit even on empty nodes",
    )
    assert gang.lack_of_room(engine, [asking(5)] * 2, 0) is None


@pytest.mark.parametrize("seed", range(30))
def test_fit_agrees_with_placing_one_by_one_and_charges_nothing(seed):
    rng = Random(seed)
    cluster = Cluster(rng)
    for _ in range(8):
        for _ in range(8):
            cluster.change()
        members = rng.choices(rng.sample(cluster.requests, rng.randint(1, 2)), k=rng.randint(1, 4))
        with cluster.engine.trial():
            places, room, *_ = gang.fit(cluster.engine, members)
            one_by_one = list(gang.place_each(cluster.engine, members))
        assert places == (one_by_one if len(one_by_one) == len(members) else [])
        assert len(one_by_one) <= room
        cluster.engine.check(cluster.placed)


def test_a_near_miss_names_the_jobs_that_hold_most_of_what_is_lacking():
    engine = engine_with(a=8)
    residents = [Resident("web", "ann", asking(2), None)] * 2 + [
        Resident("db", "bob", asking(3), None)
    ]
    for resident in residents:
        engine.charge("a", resident.request)
    (near,) = engine.nearest(asking(2), {"a": residents}.__getitem__)
    assert near.misses[0].holders == [Holder("web", "ann", 2, 4), Holder("db", "bob", 1, 3)]


@pytest.mark.parametrize("seed", range(10))
def test_whole_nodes_decided_at_once_get_what_they_would_one_by_one(seed):
    rng = Random(seed)
    engine = engine_with(**{f"n{number}": rng.randint(3, 7) for number in range(12)})
    avoid = {f"n{rng.randrange(12)}"}
    at_once = engine.decide_at_once(asking(4), 5, avoid)
    for decision in at_once:
        alone = engine.decide(asking(4), avoid)
        assert (decision.candidates, decision.feasible) == (alone.candidates, alone.feasible)
        engine.charge(alone.candidates[0].node, asking(4))
    assert len(at_once) == 5 or engine.decide(asking(4), avoid) is None
    assert engine_with(a=8).decide_at_once(asking(4), 2) is None
