"""Changes to a live job: `update`, `hold`, and stopping some of its indexes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from muster.control.jobs import changes, commands
from muster.control.recovery import rollback_holds
from muster.control.users import quotas
from muster.control.users.access import Caller
from muster.control.views import queue
from muster.errors import Forbidden, NotFound, Refused
from muster.model.indexes import parse_indexes
from muster.model.quantities import Moment
from muster.model.records import Quota
from tests.support.world import ME, World

ADMIN = Caller("root", admin=True)


def update(world, name, by=ME, **keys):
    world.ask(changes.update, name, by, keys)
    world.settle()


def stop(world, name, indexes):
    world.ask(changes.stop_indexes, name, parse_indexes(indexes))
    world.settle()


def release(world, name, by=ME, *, on_hold):
    world.ask(rollback_holds.release, name, by, False, on_hold)
    world.settle()


def limits_of_keepers(world):
    return [world.nodes["a"].keepers[key].time_limit_s for key in world.nodes["a"].alive()]


def test_a_new_limit_reaches_a_keeper_that_was_out_of_touch_when_the_server_restarted(world):
    world.run("train", time="1h")
    world.nodes["a"].disconnect()
    update(world, "train", time="3h")
    world.restart_server()
    world.nodes["a"].restart_agent()
    world.reconnect()
    assert limits_of_keepers(world) == [3 * 3600]
    assert world.instance("train").time_left_seconds == 3 * 3600


def test_a_limit_that_was_changed_and_changed_back_while_out_of_touch_ends_as_the_last(world):
    world.run("train", time="1h")
    update(world, "train", time="3h")
    world.nodes["a"].disconnect()
    update(world, "train", time="1h")
    world.reconnect()
    assert limits_of_keepers(world) == [3600]


def test_later_instances_get_the_new_limit_and_neither_file_differs(world):
    world.run("sweep", time="1h", count=5)
    update(world, "sweep", time="2h")
    world.end(world.attempts("sweep")[0])
    assert world.nodes["a"].orders[world.attempts("sweep")[-1].id].time_limit_s == 7200
    assert [world.run("sweep", time=t, count=5).action for t in ("1h", "2h")] == ["unchanged"] * 2


def test_a_longer_limit_cannot_take_room_that_is_reserved_unless_an_admin_asks(world):
    world.run("running", time="1h", grace="0s", resources={"cpu": 2})
    world.run("large", resources={"cpu": 4})
    world.run("short", time="10m", grace="0s")
    update(world, "short", time="55m")
    with pytest.raises(Refused, match="at most 60m"):
        update(world, "short", time="2h")
    with pytest.raises(Refused, match="at most 60m"):
        update(world, "short", time="2h", priority=1)
    update(world, "short", ADMIN, time="2h")
    assert limits_of_keepers(world) == [None, 7200]


def test_a_priority_moves_a_job_in_the_queue_within_the_ceiling(world):
    quotas.put(world.cluster, "*", Quota(priority=5))
    for name in ("filler", "first", "second"):
        world.run(name, resources={"cpu": 4})
    with pytest.raises(Forbidden, match="at most 5"):
        update(world, "second", priority=6)
    update(world, "second", priority=5)
    in_line = [(position, job.record.name) for position, job in queue.waiting_jobs(world.cluster)]
    assert in_line == [(1, "second"), (2, "first")]
    world.end(*world.attempts("filler"))
    assert world.job("second").state == "running"


def test_resources_are_for_what_has_yet_to_start(world):
    world.run("sweep", count=3, resources={"cpu": 3, "memory": "1Gi"})
    with pytest.raises(Refused) as refused:
        update(world, "sweep", resources={"cpu": 5})
    assert refused.value.reason == "never_fits"
    update(world, "sweep", resources={"cpu": 0.5})
    grants = [(one.grant.cpu_milli, one.grant.memory_bytes) for one in world.attempts("sweep")]
    assert grants == [(3000, 2**30), (500, 2**30), (500, 2**30)]
    with pytest.raises(Refused, match="has its resources already"):
        update(world, "sweep", resources={"cpu": 1})


def test_a_hold_starts_nothing_more_and_outlasts_a_restart(world):
    world.run("sweep", count=5)
    world.ask(changes.hold, "sweep", ME)
    world.restart_server()
    world.reconnect()
    world.end(world.attempts("sweep")[0])
    assert (len(world.attempts("sweep")), world.job("sweep").reason) == (3, "on_hold")
    ((position, job),) = queue.waiting_jobs(world.cluster)
    entry = queue.entry_of(world.cluster, position, job)
    assert (entry.position, entry.waiting, entry.reason) == (None, 1, "on_hold")
    release(world, "sweep", on_hold=True)
    assert len(world.attempts("sweep")) == 4


def test_only_an_admin_lifts_an_admins_hold(world):
    world.run("sweep", count=5)
    world.ask(changes.hold, "sweep", ADMIN)
    world.ask(changes.hold, "sweep", ME)
    with pytest.raises(Forbidden):
        release(world, "sweep", on_hold=True)
    release(world, "sweep", ADMIN, on_hold=True)
    assert not world.job("sweep").on_hold


@pytest.mark.parametrize("first", [True, False])
def test_each_hold_is_lifted_by_itself(world, first):
    world.run("filler", resources={"cpu": 4})
    world.run("train")
    world.ask(changes.hold, "train", ME)
    backup = world.back_up()
    release(world, "train", on_hold=True)
    world.end(*world.attempts("filler"))
    world.end(*world.attempts("train"))
    world.put_back(backup)
    world.reconnect()
    release(world, "train", on_hold=first)
    assert world.job("train").reason == ("held" if first else "on_hold")
    assert not world.attempts("train")


def test_indexes_are_those_that_the_user_gave(world):
    world.run("sweep", indexes="1-7:2,100,200")
    orders = world.nodes["a"].orders.values()
    assert [order.env["MUSTER_INDEX"] for order in orders] == ["1", "3", "5", "7"]
    with pytest.raises(NotFound, match="no index 2"):
        stop(world, "sweep", "2")
    stop(world, "sweep", "3,100")
    while attempts := world.attempts("sweep"):
        world.end(attempts[0])
    job = world.job("sweep")
    assert ([index for _, index in world.starts], job.succeeded, job.stopped) == (
        [1, 3, 5, 7, 200],
        4,
        2,
    )


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(0, 11), st.integers(0, 3)) | st.sampled_from([0, 1, "restart"]),
        max_size=12,
    )
)
def test_whenever_indexes_are_stopped_none_starts_afterwards_and_all_are_counted(moves):
    world = World()
    world.add_node()
    world.run("sweep", count=12, retries=1, parallel=3)
    starts_when_stopped, job_id = {}, world.record("sweep").id
    for move in moves:
        if move == "restart":
            world.restart_server()
            world.reconnect()
        elif isinstance(move, tuple):
            for index in range(move[0], last := min(sum(move), 11) + 1):
                starts_when_stopped.setdefault(index, world.starts[job_id, index])
            stop(world, "sweep", f"{move[0]}-{last - 1}")
        elif attempts := world.attempts("sweep"):
            world.end(attempts[0], move)
    while attempts := world.attempts("sweep"):
        world.end(attempts[0])
    job = world.job("sweep")
    assert (bool(job.finished_at), job.succeeded + job.failed + job.stopped) == (True, 12)
    assert starts_when_stopped == {i: world.starts[job_id, i] for i in starts_when_stopped}
    assert all(world.starts[job_id, index] for index in {*range(12)} - {*starts_when_stopped})


def test_a_rerun_has_the_new_resources_and_keeps_the_rest(world):
    world.run("sweep", count=2, resources={"cpu": 2, "memory": "1Gi"})
    for attempt, code in zip(world.attempts("sweep"), (0, 137), strict=True):
        world.end(attempt, code)
    world.ask(commands.rerun, "sweep", ME, [1], {"resources": {"memory": "2Gi"}})
    world.settle()
    (again,) = world.attempts("sweep")
    assert (again.index, again.grant.cpu_milli, again.grant.memory_bytes) == (1, 2000, 2**31)


def requeue(world, name, indexes=None):
    world.ask(changes.requeue, name, ME, indexes and parse_indexes(indexes))


def let_go(world, name):
    world.settle()
    for attempt in [one for one in world.attempts(name) if one.stop_reason]:
        world.end(attempt)


@pytest.mark.parametrize("ends_first_with", [None, 0, 1])
@pytest.mark.parametrize("gang", [False, True])
def test_a_requeued_task_runs_again_however_its_attempt_ends(world, gang, ends_first_with):
    world.run("train", count=2, gang=gang)
    first = world.attempts("train")[0]
    if ends_first_with is not None:  # Its node has yet to say so.
        world.nodes["a"].end(first.id, ends_first_with)
    requeue(world, "train")
    let_go(world, "train")
    assert [one.number for one in world.attempts("train")] == [2, 2]
    for attempt in world.attempts("train"):
        world.end(attempt)
    assert world.job("train").state == "succeeded"


def test_only_the_indexes_that_are_named_are_requeued(world):
    world.run("sweep", indexes="10-16:2")
    requeue(world, "sweep", "12,16")
    let_go(world, "sweep")
    assert [one.number for one in world.attempts("sweep")] == [1, 2, 1, 2]


def test_a_stop_beats_a_requeue_and_what_does_not_run_cannot_be_requeued(world):
    world.run("train")
    world.run("waits", resources={"cpu": 99})
    world.run("web", kind="service")
    for name in ("waits", "web"):
        with pytest.raises(Refused):
            requeue(world, name)
    requeue(world, "train")
    world.ask(commands.stop, "train")
    let_go(world, "train")
    assert world.job("train").state == "stopped"


def test_a_task_starts_at_its_time_across_a_restart_and_that_can_be_moved(world):
    def in_s(seconds):
        return str(Moment((world.cluster.now + seconds) * 1000))

    for name in ("waits", "moved"):
        world.run(name, not_before=in_s(100))
    world.restart_server()
    world.reconnect()
    update(world, "moved", not_before=in_s(20))
    world.let_pass(90)
    assert (world.job("waits").reason, world.job("moved").state) == ("not_before", "running")
    world.let_pass(15)
    assert world.job("waits").state == "running"


def test_more_run_at_a_time_after_an_update_and_annotations_change_one_by_one(world):
    world.run("sweep", count=9, parallel=1, annotations={"a": "1", "b": "2"})
    update(world, "sweep", parallel=3, annotations={"b": "3"})
    assert len(world.attempts("sweep")) == 3
    assert world.cluster.jobs.find("sweep").spec.annotations == {"a": "1", "b": "3"}
