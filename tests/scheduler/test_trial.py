"""A trial leaves no trace, however deep it is nested and however it ends."""

import contextlib
from random import Random

import pytest

from tests.scheduler.test_cache import Cluster


class Abandoned(Exception):
    pass


def assert_matches_the_placements(cluster):
    engine, reference = cluster.engine, cluster.from_scratch()
    engine.check(cluster.placed)
    for request in cluster.requests:
        assert engine.choose(request) == reference.choose(request)


def run_a_trial(cluster, depth):
    rng, engine, table = cluster.rng, cluster.engine, cluster.engine.table
    placed, before = cluster.placed.copy(), (table.generation, table.stamps.copy())
    with contextlib.suppress(Abandoned), engine.trial():
        for _ in range(rng.randrange(8)):
            roll = rng.random()
            if roll < 0.3 and depth < 3:
                run_a_trial(cluster, depth + 1)
            elif roll < 0.35:
                raise Abandoned
            elif roll < 0.6 and cluster.placed:
                engine.release(*cluster.placed.pop(rng.randrange(len(cluster.placed))))
            elif node := engine.choose(request := rng.choice(cluster.requests)):
                cluster.placed.append((node, request, engine.grant_on(node, request)))
                engine.charge(*cluster.placed[-1])
    cluster.placed = placed
    assert (table.generation, table.stamps) == before
    assert_matches_the_placements(cluster)


@pytest.mark.parametrize("seed", range(20))
def test_each_trial_undoes_its_own_charges_and_no_others(seed):
    cluster = Cluster(Random(seed))
    for _ in range(4):
        for _ in range(15):
            cluster.change()
        run_a_trial(cluster, depth=1)
