"""From a seed: commands, exits, lost messages and crashes in any order, and then a calm."""

import contextlib

import pytest

from muster.control import commands
from muster.errors import MusterError
from muster.model.records import Job, Table
from tests.support.world import World

NAMES = ["p", "q", "r", "s"]


def random_job(rng):
    job = {
        "name": rng.choice(NAMES),
        "count": rng.randint(1, 5),
        "resources": {"cpu": rng.choice([0.5, 1, 2]), "memory": rng.choice(["1G", "2G"])},
        "placement": rng.choice([{}, {}, {"spread": "node within 9"}, {"prefer": {"near": "p"}}]),
        "ports": rng.choice([[], ["http"]]),
    }
    if job["name"] in "pq":
        return job | {"kind": "service"}
    return job | {"parallel": rng.randint(1, 5), "retries": 2 if job["name"] == "r" else 0}


def act_as_a_user(world, rng):
    name = rng.choice(NAMES)
    with contextlib.suppress(MusterError):
        match rng.randrange(10):
            case 0:
                world.ask(commands.stop, name)
            case 1:
                world.ask(commands.scale, name, rng.randint(0, 5))
            case 2:
                world.ask(commands.rerun, name, "me")
            case 3:
                world.apply(random_job(rng), dry_run=True)
            case _:
                world.apply(random_job(rng))


def act_as_a_node(node, rng):
    roll = rng.random()
    if roll < 0.03:
        node.restart_agent()
    elif roll < 0.06 or not node.connection:
        node.connect()
    elif roll < 0.3 and node.alive():
        rng.choice([node.pass_check, node.end])(rng.choice(node.alive()))
    elif roll < 0.35 and node.alive():
        node.end(rng.choice(node.alive()), 1)
    elif roll < 0.7 and node.up:
        node.deliver_up()
    elif node.down:
        node.deliver_down()


def calm_down(world):
    for _ in range(40):
        for node in world.nodes.values():
            if not node.connection:
                node.connect()
            for attempt_id in node.alive():
                serving = (
                    node.accepted[attempt_id].service and not node.keepers[attempt_id].stopping
                )
                (node.pass_check if serving else node.end)(attempt_id)
        world.let_pass(3)


@pytest.mark.parametrize("seed", range(40))
def test_the_record_comes_true_and_nothing_runs_twice(seed):
    world = World(seed)
    rng = world.rng
    for name in "abc"[: rng.randint(1, 3)]:
        world.add_node(name, cpu=rng.choice([24, 32]), memory_gib=32)
    finals = {}
    for _ in range(500):
        roll = rng.random()
        if roll < 0.1:
            act_as_a_user(world, rng)
        elif roll < 0.11:
            world.restart_server()
        elif roll < 0.3:
            world.cluster.now += rng.choice([0, 0, 0.1, 0.5, 4])
            world.step()
            for _, job in world.store.scan(Table.JOBS, Job):
                assert finals.get(job.id) in (None, job.final_state)
                finals[job.id] = job.final_state
        else:
            act_as_a_node(rng.choice(list(world.nodes.values())), rng)
    calm_down(world)

    for name, node in world.nodes.items():
        assert (
            sorted(world.cluster.nodes[name].attempts)
            == sorted(node.keepers)
            == sorted(node.alive())
        )
    assert world.starts
    for (job_id, _), times in world.starts.items():
        job = world.store.require(Table.JOBS, job_id, Job)
        assert times <= {"r": 3, "s": 1}.get(job.name, times)
    for name, job in world.cluster.names.items():
        assert (job.record.kind, world.job(name).ready) == ("service", True)
    assert not any(b'"lost"' in body for body in world.store.tables[Table.ENDED_ATTEMPTS].values())
