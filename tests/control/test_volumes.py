import os

import pytest

from muster.agent.providers.disk import DiskProvider
from muster.control.jobs import commands
from muster.control.jobs.requests import state_of
from muster.control.nodes import maintenance
from muster.control.resources import plans
from muster.control.users import quotas
from muster.control.users.access import Caller
from muster.errors import Forbidden, Refused
from muster.model.records import Quota


@pytest.fixture
def disks(world, tmp_path):
    """The nodes `a` and `b`, each with a disk of 100 bytes."""
    world.add_node("b")
    for name, node in world.nodes.items():
        (home := tmp_path / name).mkdir()
        node.disk = node.provide(
            lambda home=home: DiskProvider(f"{home}/root", 100, str(home), make_root=True),
            built_in=True,
        )
    world.settle()
    return tmp_path


def create(world, name, size=10, node=None):
    operation = world.operate(plans.create_volume, name, size, node)
    world.settle()
    return operation


def delete(world, name, *, force=False, **options):
    operation = world.operate(plans.delete_volume, name, force, **options)
    world.settle()
    return operation


def test_a_job_waits_for_its_volume_runs_beside_it_and_keeps_it_from_deletion(world, disks):
    world.run("job", volumes=["my-data"])
    assert world.job("job").reason == "no_volume"
    create(world, "my-data", node="b")
    (order,) = world.nodes["b"].orders.values()
    assert order.env["VOLUME_MY_DATA"] == f"{disks}/b/root/my-data"
    with pytest.raises(Refused, match="in use by job"):
        delete(world, "my-data")
    world.end(world.attempts("job")[0])
    with pytest.raises(Forbidden):
        delete(world, "my-data", by=Caller("other"))
    assert (delete(world, "my-data").state, os.listdir(disks / "b/root")) == (
        "finished",
        [".muster"],
    )


def test_each_index_has_its_own_volume_and_is_stopped_before_it_is_updated(world, disks):
    for index, node in ((1, "a"), (2, "b")):
        create(world, f"data-{index}", node=node)
    world.run("db", kind="service", count=3, volumes=["data-%i"])
    assert [(one.index, one.node) for one in world.attempts("db")] == [(1, "a"), (2, "b")]
    assert "no volume data-0" in world.instance("db", 0).message
    create(world, "data-0", node="b")
    world.make_healthy(*world.attempts("db"))
    paths = [order.env["VOLUME_DATA"] for order in world.nodes["b"].orders.values()]
    assert paths == [f"{disks}/b/root/data-2", f"{disks}/b/root/data-0"]

    world.run("db", kind="service", count=3, volumes=["data-%i"], env={"V": "2"})
    assert [one.stop_reason for one in world.attempts("db")] == ["replaced", None, None]
    world.ask(commands.scale, "db", 2)
    world.settle()
    world.end(world.attempts("db")[-1])
    assert delete(world, "data-2").state == "finished"


def test_pending_creations_count_against_the_disk(world, disks):
    world.operate(plans.create_volume, "first", 60, None)
    assert world.operate(plans.create_volume, "second", 60, None).node == "b"
    with pytest.raises(Refused, match="no disk has more than 40B free"):
        world.operate(plans.create_volume, "third", 60, None)


def test_a_stale_creation_is_dropped_and_planned_again(world, disks):
    disk = world.nodes["a"].disk
    disk.provider._size_bytes = 90  # Not even its agent knows yet.
    first = create(world, "data", node="a")
    again = world.cluster.resources.ended_operations[first.planned_again_as]
    assert (first.state, first.reason, again.state) == ("dropped", "stale", "finished")


def test_a_missing_disk_is_never_taken_for_an_empty_one(world, disks):
    node = world.nodes["a"]
    create(world, "data", node="a")
    (disks / "a/root").rename(disks / "elsewhere")
    (disks / "a/root").mkdir()
    node.restart_agent()
    world.reconnect()
    world.run("job", volumes=["data"])
    assert "is missing. Mount it" in world.job("job").message
    with pytest.raises(Refused, match="is missing"):
        create(world, "new", node="a")
    world.ask(commands.stop, "job")
    with pytest.raises(Refused, match="--force"):
        delete(world, "data")
    assert os.listdir(disks / "a/root") == []

    (disks / "elsewhere").rename(disks / "a/root")
    node.disk.start()
    node.work()
    world.settle()
    assert state_of(world.cluster.resources.volumes["data"]) == "ready"


def test_a_forgotten_node_s_volumes_fail_and_come_back_with_their_disk(world, disks):
    for name in ("kept", "dropped"):
        create(world, name, node="a")
    world.maintain(maintenance.forget, "a")
    assert state_of(world.cluster.resources.volumes["kept"]) == "failed"
    assert (delete(world, "dropped").state, list(world.cluster.resources.volumes)) == (
        "finished",
        ["kept"],
    )
    create(world, "dropped", node="b")
    home = str(disks / "b")
    world.nodes["b"].provide(lambda: DiskProvider(f"{disks}/a/root", 100, home), built_in=True)
    world.settle()
    kept = world.cluster.resources.volumes["kept"]
    assert (kept.node, state_of(kept)) == ("b", "ready")
    assert world.cluster.engine.table.free["disk"][1] == 170  # The hidden one is booked too.
    world.nodes["b"].pipes.insert(1, world.nodes["b"].pipes.pop())
    world.nodes["b"].restart_agent()
    world.reconnect("b")
    world.run("job", volumes=["dropped"])
    (order,) = world.nodes["b"].orders.values()
    assert order.env["VOLUME_DROPPED"] == f"{disks}/b/root/dropped"
    world.end(world.attempts("job")[0])
    delete(world, "dropped")
    assert world.cluster.resources.volumes["dropped"].path == f"{disks}/a/root/dropped"


def test_a_disk_that_is_moved_from_a_dead_node_is_found_once_that_is_forgotten(world, disks):
    for name in ("kept", "unwanted"):
        create(world, name, node="a")
    world.silence("a")
    assert delete(world, "unwanted", force=True).state == "finished"
    home = str(disks / "b")
    world.nodes["b"].provide(lambda: DiskProvider(f"{disks}/a/root", 100, home), built_in=True)
    world.settle()
    world.maintain(maintenance.forget, "a")
    assert (
        world.cluster.resources.volumes["kept"].node,
        state_of(world.cluster.resources.volumes["kept"]),
    ) == (
        "b",
        "ready",
    )


def test_15_an_outcome_that_comes_twice_with_its_effect_is_applied_once(world, disks):
    node = world.nodes["a"]
    create(world, "data", node="a")
    world.operate(plans.grow_volume, "data", 30)
    node.deliver_down()
    node.up.append(node.up[-1])
    world.settle()
    assert world.cluster.engine.table.free["disk"][0] == 70


def test_16_a_lost_acknowledgement_is_given_again_and_the_outcome_stands(world, disks):
    node = world.nodes["a"]
    operation = world.operate(plans.create_volume, "data", 10, "a")
    node.deliver_down()
    while node.up:
        node.deliver_up()
    world.step()
    assert (operation.state, list(node.disk.provider._journal.operations)) == (
        "finished",
        [operation.id],
    )
    node.restart_agent()
    world.reconnect()
    assert (operation.state, node.disk.provider._journal.operations) == ("finished", {})


def test_20_a_checkpoint_that_was_cut_short_leaves_the_one_before(world, disks):
    create(world, "data", node="a")
    (disks / "a/root/.muster/journal.new").write_text('{"format": 1, "vol')
    world.nodes["a"].restart_agent()
    world.reconnect()
    assert (create(world, "more", node="a").state, len(world.cluster.resources.volumes)) == (
        "finished",
        2,
    )
    (disks / "a/root/.muster/journal.json").write_text("")
    world.nodes["a"].poll(world.nodes["a"].disk)
    world.settle()
    assert "is damaged, and was left untouched" in world.cluster.resources.volumes["data"].problem


def test_a_quota_bounds_a_user_s_volumes_with_those_that_are_being_made_or_grown(world, disks):
    quotas.put(world.cluster, "*", Quota({"disk": 50}))
    create(world, "first", 20)
    world.operate(plans.grow_volume, "first", 30)
    world.operate(plans.create_volume, "second", 15, None)
    with pytest.raises(Refused, match="beyond their quota of 50"):
        world.operate(plans.create_volume, "third", 6, None)
    world.settle()
    with pytest.raises(Refused, match="beyond their quota of 50"):
        world.operate(plans.grow_volume, "second", 21, by=Caller("root", admin=True))
    world.operate(plans.create_volume, "his", 50, None, by=Caller("bob"))
    assert {one.user: one.held["disk"] for one in quotas.views(world.cluster)} == {
        "*": 0,
        "bob": 50,
        "me": 45,
    }
