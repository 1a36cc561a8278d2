"""The cache and the topology counts change no decision, whatever happens between two placements."""

from random import Random

import pytest
from msgspec.structs import replace

from muster.model.hardware import Core, Gpu, Hardware, NumaNode
from muster.model.node import hardware_total
from muster.model.request import (
    Affinity,
    AffinityTerm,
    HostPort,
    PeerSelector,
    Request,
    Shape,
    Spread,
)
from muster.model.selectors import NODE_NAME, Requirement, Taint, Toleration
from muster.scheduler.engine import Engine
from muster.scheduler.rules.base import Policy
from muster.scheduler.table import NodeTable, NodeTraits

NAMESPACES = ["red", "blue"]


def some(rng, chance, make):
    return (make(),) if rng.random() < chance else ()


def selector(rng, key):
    return (Requirement(key, rng.choice(["In", "In", "NotIn"]), (rng.choice("ab"),)),)


def random_node(rng, name):
    cards = [
        Gpu(n, f"u{n}", "ab"[n % 2], 0, n % 2, problem=rng.choice(["", "", "lost"]))
        for n in range(3)
    ]
    cores = tuple(Core((n,), n % 2, 0) for n in range(4))
    hardware = Hardware(
        (NumaNode(0, 1), NumaNode(1, 1)), cores, tuple(cards[: rng.choice([0, 2, 3])])
    )
    total = {
        "cpu": rng.choice([2000, 4000]),
        "memory": rng.choice([4, 8]),
        "fpga": rng.randrange(2),
    }
    return NodeTraits(
        name,
        total | hardware_total(hardware),
        {key: rng.choice("abc") for key in ("zone", "disk") if rng.random() < 0.9},
        some(rng, 0.3, lambda: Taint("t", "", rng.choice(["NoSchedule", "PreferNoSchedule"]))),
        cordoned=rng.random() < 0.1,
        connected=rng.random() < 0.9,
        hardware=hardware,
        withdrawn=rng.random() < 0.05,
        booked=dict(some(rng, 0.1, lambda: ("fpga", 1))),
        kept=dict(some(rng, 0.1, lambda: ((rng.choice("ab"), "cpu"), 1000))),
        lacks=some(rng, 0.2, lambda: "gang"),
    )


def random_request(rng):
    def term():
        elsewhere = selector(rng, "team") if rng.random() < 0.4 else None
        peers = PeerSelector(selector(rng, "app"), (rng.choice(NAMESPACES),), elsewhere)
        return AffinityTerm(peers, rng.choice(["zone", NODE_NAME]))

    def spread():
        return Spread(
            term(), rng.random() < 0.7, 1, rng.choice([1, 3]), *rng.choices([True, False], k=2)
        )

    cpu, pinned, milli = (
        rng.randint(1, 2),
        rng.random() < 0.3,
        rng.choice([0, 0, 0, 300, 600, 1000]),
    )
    amounts = {
        "cores": cpu * pinned,
        "cpu": cpu * 1000,
        "fpga": int(rng.random() < 0.2),
        "gpu": milli,
    }
    shape = Shape(
        (*(item for item in amounts.items() if item[1]), ("memory", rng.randint(1, 3))),
        cores=cpu * pinned,
        gpus=int(milli > 0),
        gpu_milli=milli,
        gpu_models=some(rng, 0.3 if milli else 0, lambda: "a"),
        numa=rng.choice(["prefer", "prefer", "single", "any"]),
        strategy=rng.choice(["pack", "spread"]),
        nodes=some(rng, 0.3, lambda: selector(rng, "disk")) or ((),),
        preferred_nodes=some(rng, 0.3, lambda: (10, selector(rng, "zone"))),
        tolerations=some(rng, 0.4, lambda: Toleration("t", any_value=True)),
        host_ports=some(rng, 0.2, lambda: HostPort(80, "TCP", rng.choice(["0.0.0.0", "::1"]))),
        features=some(rng, 0.2, lambda: "gang"),
    )
    affinity = Affinity(
        rng.choice(NAMESPACES),
        (("app", rng.choice("ab")),),
        near=some(rng, 0.15, term),
        apart=some(rng, 0.15, term),
        preferred=some(rng, 0.15, lambda: (rng.choice([-5, 5]), term())),
        spreads=some(rng, 0.3, spread),
    )
    return Request(shape, affinity)


class Cluster:
    """Primary facts, and one engine that has lived through every change to them."""

    def __init__(self, rng):
        self.rng = rng
        self.engine = Engine(cache_bytes=rng.choice([10_000, 10**6]))
        self.nodes, self.namespaces, self.placed = {}, {}, []
        self.requests = [random_request(rng) for _ in range(8)]

    def from_scratch(self):
        engine = Engine(cache_bytes=0)
        for node in self.nodes.values():
            engine.set_node(node)
        for name, labels in self.namespaces.items():
            engine.set_namespace(name, labels)
        for placement in self.placed:
            engine.charge(*placement)
        engine.cache.configure(self.engine.cache.policy)
        return engine

    def change(self):
        rng, engine, roll = self.rng, self.engine, self.rng.random()
        if roll < 0.2 or not self.nodes:
            name = f"n{rng.randrange(12)}"
            node = random_node(rng, name)
            if name in self.nodes:
                fields = rng.choice(["total hardware", "labels", "taints", "cordoned", "connected"])
                node = replace(self.nodes[name], **{f: getattr(node, f) for f in fields.split()})
            engine.set_node(node)
            self.nodes[name] = node
        elif roll < 0.25:
            name = rng.choice(NAMESPACES)
            self.namespaces[name] = {"team": rng.choice("ab")}
            engine.set_namespace(name, self.namespaces[name])
        elif roll < 0.27:
            packed = rng.choice([("cpu",), ("cpu", "memory")])
            engine.cache.configure(replace(engine.cache.policy, packed_resources=packed))
        elif roll < 0.32:
            with engine.trial():
                for placement in self.placed[::2]:
                    engine.release(*placement)
                engine.choose(rng.choice(self.requests))
        elif roll < 0.55 and self.placed:
            engine.release(*self.placed.pop(rng.randrange(len(self.placed))))
        elif node := engine.choose(request := rng.choice(self.requests)):
            engine.add_to_mix(request)
            self.placed.append((node, request, engine.grant_on(node, request)))
            engine.charge(*self.placed[-1])


def compare_with_an_engine_built_from_scratch(seed):
    cluster = Cluster(Random(seed))
    engine, asleep = cluster.engine, []
    for _ in range(60):
        before = engine.table.generation
        for _ in range(cluster.rng.choice([1, 1, 1, 3, 20])):
            cluster.change()
        reference = cluster.from_scratch()
        helped = engine.helped_since(before)
        assert [helped(r) for r in asleep] == [reference.choose(r) is not None for r in asleep]
        asleep = []
        for request in cluster.rng.sample(cluster.requests, 3):
            assert engine.choose(request) == reference.choose(request)
            assert engine.feasible(request) == reference.feasible(request)
            assert engine.explain(request).rules == reference.explain(request).rules
            assert bool(engine.explain(request).feasible) == bool(engine.feasible(request))
            if decision := engine.decide(request):
                assert decision.candidates == reference.decide(request).candidates
                for candidate in decision.candidates:
                    parts = sum(part.points for part in candidate.parts)
                    assert parts == pytest.approx(candidate.score, abs=0.001)
            else:
                asleep.append(request)
    engine.check(cluster.placed)
    assert engine.cache.size_bytes <= engine.cache.limit_bytes


@pytest.mark.parametrize("seed", range(30))
def test_cached_and_uncached_decisions_are_identical(seed):
    compare_with_an_engine_built_from_scratch(seed)


@pytest.mark.parametrize("method", ["charge", "set_node"])
def test_the_comparison_fails_when_a_stamp_is_left_out(method, monkeypatch):
    real = getattr(NodeTable, method)

    def with_the_wrong_row_stamped(table, *arguments):
        generation = table.generation
        result = real(table, *arguments)
        if table.generation > generation:
            table._journal[-1] = 0
        return result

    monkeypatch.setattr(NodeTable, method, with_the_wrong_row_stamped)
    with pytest.raises(AssertionError):
        compare_with_an_engine_built_from_scratch(0)


def engine_with_nodes(**options):
    engine = Engine(**options)
    for number in range(40):
        engine.set_node(NodeTraits(f"n{number}", {"cpu": 4}))
    return engine


def asking(cpu, **labels):
    return Request(Shape((("cpu", cpu),)), Affinity(labels=tuple(labels.items())))


def test_a_class_is_shared_across_jobs_and_repaired_one_node_at_a_time():
    engine = engine_with_nodes()
    for job in "abc":
        engine.charge(engine.choose(asking(3, job=job)), asking(3, job=job))
    counts = engine.cache.counts
    assert (counts.misses, counts.hits, counts.repairs) == (1, 2, 2)


def test_fits_nowhere_is_remembered_with_its_reasons_until_something_changes():
    engine = engine_with_nodes()
    assert engine.choose(asking(5)) is None
    assert engine.explain(asking(5)) is engine.explain(asking(5, job="other"))
    engine.set_node(NodeTraits("n7", {"cpu": 8}))
    assert engine.choose(asking(5)) == "n7"


def test_the_least_recently_used_class_makes_way_for_one_that_is_asked_for_twice():
    size = engine_with_nodes().cache.entry(asking(1).shape).size_bytes
    engine = engine_with_nodes(cache_bytes=2 * size)
    for cpu in (1, 2, 1, 4, 3, 3, 1, 3):
        engine.choose(asking(cpu))
    counts = engine.cache.counts
    assert (counts.misses, counts.hits, counts.evictions, len(engine.cache)) == (5, 3, 1, 2)


def test_a_change_of_policy_drops_the_whole_cache():
    engine = engine_with_nodes()
    engine.choose(asking(1))
    engine.cache.configure(Policy())
    assert len(engine.cache) == 1
    engine.cache.configure(Policy(("cpu",)))
    assert len(engine.cache) == 0


def test_waiting_work_is_not_even_looked_at_after_changes_that_cannot_help():
    engine = engine_with_nodes()
    for number in range(40):
        engine.charge(f"n{number}", asking(2))
    asleep_since = engine.table.generation
    engine.charge("n0", asking(1))
    engine.charge("n1", asking(2))
    engine.release("n0", asking(1))
    assert not engine.helped_since(asleep_since)(asking(3))
    assert engine.cache.counts.misses == 0
