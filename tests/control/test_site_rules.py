"""A quota's defaults and ceilings, and preemption within a quota."""

import pytest

from muster.control.jobs import changes
from muster.control.users import quotas
from muster.control.users.access import Caller
from muster.errors import Forbidden
from muster.model.records import Quota
from tests.support.world import ME, World

ANN, BOB = Caller("ann"), Caller("bob")
HOUR_MS = 3_600_000


def set_rules(world, **keys):
    quotas.put(world.cluster, "*", Quota(**keys))
    world.settle()


def test_a_job_gets_the_defaults_that_it_lacks_and_says_so(world):
    set_rules(world, default_memory_bytes=2**30, default_time_ms=HOUR_MS)
    world.run("bare", resources={"cpu": 2})
    world.run("own", time="5m", resources={"memory": "10Mi"})
    world.run("web", kind="service")
    found = [(one.grant.memory_bytes, one.time_limit_s) for one in world.nodes["a"].orders.values()]
    assert found == [(2**31, 3600), (10 * 2**20, 300), (103 * 2**20, None)]
    assert [sorted(world.job(name).defaults) for name in ("bare", "own")] == [
        ["memory", "time"],
        [],
    ]


def test_default_memory_counts_against_the_quota(world):
    set_rules(world, limits={"memory": 2**31}, default_memory_bytes=2**30)
    world.run("sweep", count=3)
    assert (len(world.attempts("sweep")), world.job("sweep").reason) == (2, "quota")


def test_new_defaults_make_no_job_differ_from_its_file(world):
    world.run("done")
    world.end(*world.attempts("done"))
    world.run("web", kind="service")
    for size in (2**30, 2**29):
        set_rules(world, default_memory_bytes=size, default_time_ms=HOUR_MS)
        world.run("later")
        actions = [world.run("done"), world.run("web", kind="service"), world.run("later")]
        assert [one.action for one in actions] == ["unchanged"] * 3


def test_the_maximum_time_binds_submission_update_and_a_job_that_gives_none(world):
    set_rules(world, max_time_ms=2 * HOUR_MS)
    with pytest.raises(Forbidden, match="at most 2h"):
        world.run("long", time="3h")
    world.run("bare")
    assert world.job("bare").defaults == {"time": "2h"}
    with pytest.raises(Forbidden, match="at most 2h"):
        world.ask(changes.update, "bare", ME, {"time": "3h"})


def test_urgent_work_preempts_just_enough_of_its_owners_own_within_the_quota():
    world = World()
    world.add_node(cpu=16, gpus=8)
    set_rules(world, limits={"gpu": 3000})
    card = {"resources": {"gpu": 1}}
    world.run("hers", by=ANN, count=3, preemptible=True, **card)
    world.run("his", by=BOB, count=3, preemptible=True, **card)
    world.run("urgent", by=ANN, priority=9, **card)
    (victim,) = [a for a in world.attempts("hers") + world.attempts("his") if a.stop_reason]
    world.end(victim)
    assert [len(world.attempts(name)) for name in ("urgent", "hers", "his")] == [1, 2, 3]
    world.end(*world.attempts("urgent"))
    assert len(world.attempts("hers")) == 3


def test_nothing_is_preempted_for_a_job_that_would_still_be_over_the_quota(world):
    set_rules(world, limits={"cpu": 3000})
    world.run("firm", resources={"cpu": 2})
    world.run("soft", preemptible=True)
    world.run("urgent", priority=9, resources={"cpu": 2})
    assert (world.job("urgent").reason, world.attempts("soft")[0].stop_reason) == ("quota", None)
