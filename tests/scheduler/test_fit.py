from collections import Counter
from itertools import combinations
from random import Random

import pytest

from muster.documents.job import read_job
from muster.model.hardware import Core, Gpu, Hardware, NumaNode
from muster.model.node import hardware_total
from muster.model.placement import request_of
from muster.model.wire.attempts import GpuShare, Grant
from muster.scheduler.engine import Engine
from muster.scheduler.table import NodeTraits

GIB = 2**30


def node(hardware, name="n"):
    memory = sum(zone.memory_bytes for zone in hardware.numa_nodes)
    total = {"cpu": 1000 * len(hardware.cpu_ids), "memory": memory} | hardware_total(hardware)
    return NodeTraits(name, total, hardware=hardware)


def asking(**resources):
    return request_of(read_job({"name": "job", "command": "x", "resources": resources}))


def engine_of(*nodes):
    engine = Engine()
    for traits in nodes:
        engine.set_node(traits)
    return engine


def place(engine, **resources):
    request = asking(**resources)
    if name := engine.choose(request):
        grant = engine.grant_on(name, request)
        engine.charge(name, request, grant)
        return grant
    return engine.explain(request)


def two_sockets(cards=4):
    """8 cores a socket in two L3 groups, with siblings 16 apart. NVLink pairs the cards."""
    cores = tuple(Core((n, n + 16), n // 8, n // 4 * 4) for n in range(16))
    each = cards // 2
    gpus = [
        Gpu(n, f"u{n}", "A100", 0, n // each, (n ^ 3,) if each == 4 else ()) for n in range(cards)
    ]
    return Hardware((NumaNode(0, 32 * GIB), NumaNode(1, 32 * GIB)), cores, tuple(gpus))


@pytest.fixture
def engine():
    return engine_of(node(two_sockets()))


def test_cores_come_with_their_siblings_in_the_fewest_l3_groups(engine):
    assert place(engine, cores=2).cpu_ids == (0, 1, 16, 17)
    assert place(engine, cores=3).cpu_ids == (4, 5, 6, 20, 21, 22)
    assert place(engine, cores=1).cpu_ids == (7, 23)


def test_cores_and_memory_are_beside_the_card(engine):
    place(engine, gpu=2)
    grant = place(engine, cores=4, gpu=1, memory="16G")
    assert (grant.gpus[0].index, grant.numa_nodes, grant.cpu_ids[:4]) == (2, (1,), (8, 9, 10, 11))


def test_cards_on_two_sockets_get_cores_and_memory_on_both(engine):
    grant = place(engine, cores=4, gpu=4, memory="8G")
    assert (grant.cpu_ids[:4], grant.numa_memory) == ((0, 1, 8, 9), ((0, 4 * GIB), (1, 4 * GIB)))


def test_nvlink_neighbours_go_together_and_a_single_card_breaks_no_pair():
    engine = engine_of(node(two_sockets(8)))
    cards = [[share.index for share in place(engine, gpu=n, cpu=1).gpus] for n in (2, 1, 1, 2)]
    assert cards == [[0, 3], [1], [2], [4, 7]]


def test_single_waits_where_prefer_spans(engine):
    place(engine, cores=5)
    place(engine, cores=5)
    refusal = place(engine, cores=4, numa="single")
    assert (refusal.never, refusal.message) == (
        False,
        "1 node with enough in total, but not within one NUMA node (see `numa: single`)",
    )
    assert place(engine, cores=4).numa_nodes == (0, 1)


def test_what_no_numa_node_could_hold_is_never(engine):
    refusal = place(engine, cores=1, memory="40G", numa="single")
    assert (refusal.never, "not within one NUMA node" in refusal.message) == (True, True)
    assert place(engine, cores=1, memory="40G").numa_nodes == (0, 1)


def test_cores_with_no_memory_of_their_own_keep_out_of_a_node_whose_memory_is_reserved(engine):
    place(engine, cores=1, memory="32G")
    assert place(engine, cores=4).numa_nodes == (1,)


def test_a_job_that_spans_nodes_still_gets_the_card_beside_its_cores(engine):
    place(engine, cores=8)
    grant = place(engine, cores=4, gpu=1, memory="40G")
    assert (grant.cpu_ids[0], grant.gpus[0].index) == (8, 2)


def test_single_never_takes_cores_whose_memory_is_elsewhere():
    cores = tuple(Core((n,), n // 2, 0) for n in range(4))
    engine = engine_of(node(Hardware((NumaNode(1, GIB),), cores)))
    assert place(engine, cores=2, numa="single").cpu_ids == (2, 3)
    assert "not within one NUMA node" in place(engine, cores=2, numa="single").message
    assert place(engine, cores=2).numa_nodes == (1,)


def test_a_fraction_comes_from_one_card(engine):
    assert [place(engine, gpu=0.6).gpus[0].index for _ in range(4)] == [0, 1, 2, 3]
    assert "not on any one GPU" in place(engine, gpu=0.5).message
    assert place(engine, gpu=0.4).gpus[0].milli == 400


def test_cores_are_refused_if_the_running_shares_would_no_longer_fit(engine):
    place(engine, cpu=29)
    assert "without taking `cpu`" in place(engine, cores=2).message
    assert place(engine, cores=1).cpu_milli == 2000


@pytest.mark.parametrize(
    ("model", "fits"), [("a100", True), (["H100", "A100"], True), ("A10", False)]
)
def test_a_model_is_matched_by_whole_words(engine, model, fits):
    assert bool(engine.choose(asking(gpu=1, gpu_model=model))) == fits


@pytest.mark.parametrize("seen", [0, 5])
def test_cpu_work_keeps_off_what_idle_cards_need(seen):
    plain = Hardware((NumaNode(0, 512 * GIB),), tuple(Core((n,), 0, 0) for n in range(256)))
    engine = engine_of(node(two_sockets(), "cards"), node(plain, "plain"))
    engine.add_to_mix(asking(gpu=1, cpu=8), seen)
    assert engine.choose(asking(cpu=16)) == "plain"


def test_the_mix_that_is_learnt_decides_which_card_a_fraction_goes_to():
    def card_after_seeing(usual):
        engine = engine_of(node(two_sockets(2)))
        place(engine, gpu=0.5, cpu=0.1)
        place(engine, gpu=0.7, cpu=0.1)
        engine.add_to_mix(asking(gpu=usual, cpu=0.1), 50)
        return place(engine, gpu=0.2, cpu=0.1).gpus[0].index

    assert (card_after_seeing(0.5), card_after_seeing(0.3)) == (1, 0)


def random_hardware(rng):
    zones = rng.sample([0, 1, 8, 73], rng.randint(1, 3))
    cores, cpu = [], 0
    for _ in range(rng.randint(2, 7)):
        width = rng.choice([1, 2, 2])
        cores.append(
            Core(
                tuple(range(cpu, cpu + width)),
                rng.choice(zones),
                rng.randrange(2),
                rng.random() < 0.9,
            )
        )
        cpu += width
    cards = [
        Gpu(n, f"u{n}", rng.choice("ab"), 0, rng.choice([*zones, None]))
        for n in range(rng.randint(0, 4))
    ]
    return Hardware(
        tuple(NumaNode(zone, rng.choice([0, 4, 8]) * GIB + GIB) for zone in zones),
        tuple(cores),
        tuple(cards),
    )


def random_resources(rng):
    resources = rng.choice(
        [{"cores": rng.randint(1, 4)}, {"cores": 1}, {"cpu": rng.choice([0.5, 1.5])}]
    )
    resources |= rng.choice([{}, {"memory": f"{rng.randint(1, 6)}G"}])
    resources |= rng.choice([{}, {}, {"gpu": 0.4}, {"gpu": 2}, {"gpu": 1, "gpu_model": "a"}])
    return resources | {"numa": rng.choice(["prefer", "single", "any"])}


def is_sound(hardware, grants):
    """No core twice, and no card, NUMA node or total over-committed."""
    threads = Counter(cpu for grant in grants for cpu in grant.cpu_ids)
    cards, memory, milli = Counter(), Counter(), Counter()
    for grant in grants:
        cards.update({share.uuid: share.milli for share in grant.gpus})
        memory.update(dict(grant.numa_memory))
        milli[grant.share_in] += grant.cpu_milli
    total = node(hardware).total
    return (
        max(threads.values(), default=0) <= 1
        and max(cards.values(), default=0) <= 1000
        and milli.total() <= total["cpu"]
        and sum(grant.memory_bytes for grant in grants) <= total["memory"]
        and all(
            memory[zone.id] <= zone.memory_bytes
            and milli[zone.id] <= 1000 * len(set(hardware.cpu_ids_of([zone.id])) - set(threads))
            for zone in hardware.numa_nodes
        )
    )


def brute_force_finds_one(hardware, grants, shape):
    amounts = dict(shape.amounts)
    memory = amounts.get("memory", 0)
    for zone in [numa.id for numa in hardware.numa_nodes] if shape.numa == "single" else [None]:
        cores = [core for core in hardware.cores if core.whole and zone in (None, core.numa_node)]
        cards = [
            gpu
            for gpu in hardware.gpus
            if (zone is None or gpu.numa_node in (None, zone))
            and gpu.model in (shape.gpu_models or "ab")
        ]
        for some_cores in combinations(cores, shape.cores):
            for some_cards in combinations(cards, shape.gpus):
                cpu_ids = tuple(cpu for core in some_cores for cpu in core.cpu_ids)
                grant = Grant(
                    1000 * len(cpu_ids) or amounts["cpu"],
                    memory,
                    cpu_ids=cpu_ids,
                    share_in=None if cpu_ids else zone,
                    numa_memory=() if zone is None else ((zone, memory),),
                    gpus=tuple(
                        GpuShare(gpu.index, gpu.uuid, shape.gpu_milli) for gpu in some_cards
                    ),
                )
                if is_sound(hardware, [*grants, grant]):
                    return True
    return False


@pytest.mark.parametrize("seed", range(10))
def test_nothing_is_granted_twice_and_a_fit_is_found_whenever_brute_force_finds_one(seed):
    rng = Random(seed)
    for _ in range(25):
        hardware, held = random_hardware(rng), []
        engine = engine_of(node(hardware))
        for _ in range(20):
            if held and rng.random() < 0.3:
                engine.release(*held.pop(rng.randrange(len(held))))
            request = asking(**random_resources(rng))
            shape, grants = request.shape, [grant for _, _, grant in held]
            assert bool(engine.choose(request)) == brute_force_finds_one(hardware, grants, shape)
            assert engine.explain(request).never == (not brute_force_finds_one(hardware, [], shape))
            if engine.choose(request):
                grant = engine.grant_on("n", request)
                held.append(("n", request, grant))
                engine.charge(*held[-1])
                assert is_sound(hardware, [*grants, grant])
                cores = [core for core in hardware.cores if set(core.cpu_ids) <= set(grant.cpu_ids)]
                assert (len(cores), len(grant.gpus)) == (shape.cores, shape.gpus)
                assert sum(amount for _, amount in grant.numa_memory) in (0, grant.memory_bytes)
                if shape.numa == "single":
                    assert {core.numa_node for core in cores} <= set(grant.numa_nodes)
                    assert len(grant.numa_nodes) == 1
        engine.check(held)


def test_on_many_numa_nodes_the_greedy_search_takes_few_and_near_ones():
    zones = range(34)
    nodes = tuple(NumaNode(a, GIB, tuple((b, 10 + abs(a - b)) for b in zones)) for a in zones)
    engine = engine_of(node(Hardware(nodes, tuple(Core((n,), n // 4, 0) for n in range(136)))))
    assert place(engine, cores=18).numa_nodes == (0, 1, 2, 3, 4)
    assert len(place(engine, cores=1, memory="7G").numa_nodes) == 7
    assert len(place(engine, cores=117, memory="27G").cpu_ids) == 117
