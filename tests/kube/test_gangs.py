import pytest

from muster.kube.core import explaining
from muster.kube.core.actions import Announce, Report
from muster.kube.core.binding import bind_failed
from muster.kube.groups import PLUGINS, VOLCANO
from tests.support.kube_objects import member_of
from tests.support.kube_world import KubeWorld


@pytest.fixture
def world():
    world = KubeWorld()
    for name in "ab":
        world.node(name, 4)
    return world


def refuse(world, name):
    bind_failed(world.view, world.view.pods[f"default/{name}"], "no")


@pytest.mark.parametrize("api", [PLUGINS, VOLCANO])
def test_all_of_the_minimum_is_bound_or_none(world, api):
    world.group("g", 3, api)
    for number in range(3):
        world.pod(f"g-{number}", 4, **member_of("g", api))
    assert world.settle() == {}
    reason, message = world.told("g-2")
    assert reason == "Unschedulable"
    assert message.endswith("3 must start together, but only 2 would fit even on empty nodes")
    world.node("c", 4)
    assert sorted(world.let_pass(2).values()) == ["a", "b", "c"]


def test_members_wait_for_their_group_and_each_other_and_no_autoscaler_is_called(world):
    world.pod("first", **member_of("g"))
    world.let_pass(10)
    assert world.told("first") == (
        "SchedulerError",
        f"its PodGroup g does not exist in {PLUGINS}, or may not be read",
    )
    world.group("g", 2)
    world.let_pass(10)
    words = "its PodGroup g needs 1 more member with the schedulerName muster before any can start"
    assert world.told("first") == ("SchedulerError", words)
    assert explaining.why(world.view, "first").reason == "gang_not_ready"
    world.pod("second", schedulingGates=[{"name": "quota"}], **member_of("g"))
    assert world.let_pass(10) == {}
    assert "waits for second: held by the scheduling gate quota" in world.told("first")[1]
    world.change("second", spec={"schedulingGates": []})
    assert sorted(world.settle()) == ["first", "second"]


@pytest.mark.parametrize(
    "marks",
    [
        {"annotations": {"pod-group-name": "g"}},
        {"annotations": {"gang.scheduling.koordinator.sh/name": "g"}},
        {"labels": {"pod-group.scheduling.sigs.k8s.io": "g"}},
        {"schedulingGroup": {"podGroupName": "g"}},
    ],
)
def test_a_member_of_another_kind_of_group_stays_pending_and_says_so(world, marks):
    world.pod("p", **marks)
    assert world.settle() == {}
    reason, message = world.told("p")
    assert (reason, "which Muster does not implement" in message) == ("SchedulerError", True)


def test_members_beyond_the_minimum_start_one_by_one_as_there_is_room(world):
    world.group("g", 2)
    for number in range(5):
        world.pod(f"g-{number}", 2, **member_of("g"))
    assert sorted(world.settle()) == ["g-0", "g-1", "g-2", "g-3"]
    assert "too little cpu" in world.told("g-4")[1]


def test_a_head_that_has_one_node_to_choose_from_is_not_crowded_out_by_its_workers(world):
    world.node("c", 4)
    world.group("g", 3)
    for name in ("w1", "w2"):
        world.pod(name, 4, **member_of("g"))
    world.pod("head", 1, nodeSelector={"kubernetes.io/hostname": "a"}, **member_of("g"))
    assert world.settle() == {"head": "a", "w1": "b", "w2": "c"}


def test_each_task_has_its_own_minimum(world):
    world.group("g", 2, VOLCANO, minTaskMember={"head": 1})
    for name in ("w1", "w2"):
        world.pod(name, 4, **member_of("g", VOLCANO, "worker"))
    assert world.settle() == {}
    world.pod("x-head", 4, **member_of("g", VOLCANO, "head"))
    assert sorted(world.settle()) == ["w1", "x-head"]


def test_a_topology_key_keeps_a_gang_and_its_replacements_in_one_domain():
    world = KubeWorld()
    for name in ("x1", "y1", "y2", "z1"):
        world.node(name, 4, labels={"rack": name[0]})
    world.group("g", 2, topology_key="rack")
    for name in "pq":
        world.pod(name, 4, **member_of("g"))
    assert sorted(world.settle().values()) == ["y1", "y2"]
    world.pod("squatter", 4, nodeName=world.pods["q"]["spec"]["nodeName"])
    world.delete("q")
    world.pod("r", 4, **member_of("g"))
    assert world.let_pass(5) == {}


@pytest.mark.parametrize("cache", ["over-reserve", "discard-reserved", "passthrough"])
def test_numa_zones_are_judged_for_the_whole_gang(cache):
    """Each zone of 8 holds two pods of 3, though the node has room for five."""
    world = KubeWorld(topology_cache=cache)
    world.node("n", 16)
    world.report("n", [8, 8], [])
    world.gang("five", 5, 3, pinned=True, controller="StatefulSet")
    assert world.settle() == {}
    world.gang("four", 4, 3, pinned=True)
    assert sorted(world.settle()) == [f"four-{number}" for number in range(4)]


def test_preemption_is_for_the_whole_gang_or_not_at_all(world):
    world.pod("low", 4, nodeName="a")
    world.pod("equal", 4, nodeName="b", priority=1)
    world.gang("g", 2, 4, priority=1)
    assert (world.let_pass(30), world.evicted()) == ({}, [])
    world.delete("equal")
    world.pod("also-low", 4, nodeName="b")
    world.let_pass(30)
    assert world.evicted() == ["also-low", "low"]
    world.delete("low")
    world.pod("thief", 4, priority=1)
    assert world.let_pass(120) == {}
    world.delete("also-low")
    assert sorted(world.settle()) == ["g-0", "g-1"]


def test_preemption_for_a_gang_stays_in_the_cheapest_domain():
    world = KubeWorld()
    for name, priority in (("x1", 0), ("x2", 9), ("y1", 2), ("y2", 2), ("z1", 1), ("z2", 1)):
        world.node(name, 4, labels={"rack": name[0]})
        world.pod(f"on-{name}", 4, nodeName=name, priority=priority)
    world.group("g", 2, topology_key="rack")
    for name in "pq":
        world.pod(name, 4, priority=5, **member_of("g"))
    world.settle()
    assert world.evicted() == ["on-z1", "on-z2"]


def test_a_victim_s_gang_goes_whole_and_a_lone_pod_is_preferred(world):
    world.node("c", 4)
    world.gang("g", 2, 4)
    world.settle()
    world.pod("lone", 4)
    world.settle()
    world.pod("first", 4, priority=1)
    world.settle()
    assert world.evicted() == ["lone"]
    world.pod("second", 4, priority=1)
    world.settle()
    assert world.evicted() == ["g-0", "g-1", "lone"]


def test_a_gang_with_one_member_that_is_too_high_is_no_victim(world):
    world.group("g", 2)
    world.pod("low", 4, nodeName="a", **member_of("g"))
    world.pod("high", 4, nodeName="b", priority=9, **member_of("g"))
    world.pod("urgent", 4, priority=5)
    assert (world.let_pass(20), world.evicted()) == ({}, [])


def test_a_group_whose_minimum_is_one_loses_only_the_pod_that_is_in_the_way(world):
    world.group("g", 1, VOLCANO)
    for name in "ab":
        world.pod(name, 4, nodeName=name, **member_of("g", VOLCANO))
    world.pod("urgent", 4, priority=5)
    world.settle()
    assert len(world.evicted()) == 1


def test_an_eviction_that_the_last_leader_began_is_finished(world):
    world.group("g", 2, phase="Running")
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    world.pod("left", 4, nodeName="a", conditions=[mark], **member_of("g"))
    world.settle()
    assert world.evicted() == ["left"]


def test_a_refused_member_keeps_its_room_and_is_tried_again(world):
    world.gang("g", 2, 4)
    binds = world.settle(confirm=False)
    world.change("g-0", spec={"nodeName": binds["g-0"]})
    world.pod("thief", 4)
    refuse(world, "g-1")
    assert world.settle() == {}
    assert explaining.why(world.view, "g-1").message.endswith("failed: no")
    assert world.let_pass(1) == {"g-1": binds["g-1"]}


def test_a_gang_whose_binds_are_all_refused_holds_no_room(world):
    world.gang("g", 2, 4)
    for name in world.settle(confirm=False):
        refuse(world, name)
    for name in "pq":
        world.pod(name, 4)
    assert sorted(world.settle()) == ["p", "q"]


def test_a_half_bound_gang_is_completed_before_pods_of_higher_priority_start(world):
    world.group("g", 2)
    world.pod("bound", 4, nodeName="a", **member_of("g"))
    world.pod("left", 4, **member_of("g"))
    world.pod("high", 4, priority=9, preemptionPolicy="Never")
    assert world.settle() == {"left": "b"}


def test_at_its_timeout_a_half_bound_gang_loses_the_members_that_have_a_controller(world):
    world.group("g", 3, scheduleTimeoutSeconds=100)
    world.pod("owned", 4, nodeName="a", controller="Job", **member_of("g"))
    world.pod("bare", 4, nodeName="b", **member_of("g"))
    world.pod("left", 4, **member_of("g"))
    world.let_pass(99)
    assert world.evicted() == []
    world.let_pass(450)
    assert world.evicted() == ["owned"]
    events = [each for each in world.of_kind(Announce) if each.reason == "GangHalfBound"]
    assert [event.about.name for event in events] == ["bare"]


@pytest.mark.parametrize(
    ("was_seen", "phase"), [(True, ""), (False, "Running"), (False, "Pending")]
)
def test_a_gang_that_was_whole_and_lost_a_member_is_left_alone(world, was_seen, phase):
    world.group("g", 2, phase=phase)
    world.pod("stays", 4, nodeName="a", controller="Job", **member_of("g"))
    if was_seen:
        world.pod("lost", 4, nodeName="b", controller="Job", **member_of("g"))
        world.settle()
        world.delete("lost")
    world.let_pass(200)
    assert (world.evicted(), world.phases("g")[-1]) == ([], "Unknown")


@pytest.mark.parametrize(
    ("api", "phases"),
    [
        (PLUGINS, ["Pending", "Scheduling", "Running", "Finished"]),
        (VOLCANO, ["Inqueue", "Running", "Completed"]),
    ],
)
def test_the_group_s_status_follows_its_members(world, api, phases):
    world.group("g", 2, api)
    for name in "pq":
        world.pod(name, **member_of("g", api))
        world.let_pass(1)
    for phase in ("Running", "Succeeded"):
        for name in "pq":
            world.change(name, status={"phase": phase})
            world.settle()
    assert world.phases("g") == phases
    written = len(world.of_kind(Report))
    world.group("g", 2, api, phase="Pending")  # As another controller might write.
    world.let_pass(60)
    assert len(world.of_kind(Report)) == written


def test_only_groups_that_no_other_scheduler_serves_are_written_to(world):
    world.group("theirs", 1, VOLCANO)
    world.pod("p", nodeName="a", schedulerName="volcano", **member_of("theirs", VOLCANO))
    world.group("answered", 1, VOLCANO, phase="Inqueue")
    world.group("no-pods-yet", 1, VOLCANO, phase="Pending")
    world.let_pass(12)
    reports = [(each.gang.source.name, each.status.phase) for each in world.of_kind(Report)]
    assert reports == [("no-pods-yet", "Inqueue")]


def test_pods_left_from_an_earlier_run_do_not_count_toward_the_next(world):
    world.gang("g", 2, 4, controller="Job/monday")
    world.settle()
    for name in ("g-0", "g-1"):
        world.change(name, status={"phase": "Succeeded"})
    world.pod("other", 4)
    world.settle()
    for name in "pq":
        world.pod(name, 4, controller="Job/tuesday", **member_of("g"))
    assert world.let_pass(5) == {}


def test_a_member_that_fits_nowhere_does_not_keep_the_minimum_from_starting(world):
    world.group("g", 2)
    for name, cpu in (("huge", 8), ("small", 1), ("smaller", 1)):
        world.pod(name, cpu, **member_of("g"))
    assert sorted(world.settle()) == ["small", "smaller"]


def test_members_that_would_be_spread_are_packed_if_only_that_fits(world):
    world.node("a", 6)
    world.group("g", 3)
    for name, cpu in (("p", 4), ("q", 3), ("r", 3)):
        world.pod(name, cpu, **member_of("g"))
    assert world.settle() == {"p": "b", "q": "a", "r": "a"}


def test_a_domain_is_chosen_for_all_though_the_members_terms_differ():
    world = KubeWorld()
    for name in ("x1", "x2", "y1", "y2", "y3"):
        world.node(name, 4, labels={"rack": name[0]})
    world.group("g", 3, topology_key="rack")
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"app": "other"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    for name, affinity in (("head", {}), ("w1", apart), ("w2", apart)):
        world.pod(name, 4, affinity=affinity, **member_of("g"))
    assert sorted(world.settle().values()) == ["y1", "y2", "y3"]


def test_a_lone_pod_is_spared_if_the_gang_that_must_go_leaves_enough(world):
    world.node("c", 4)
    world.pod("lone", 4)
    world.gang("low", 2, 4)
    world.settle()
    world.gang("high", 2, 4, priority=1)
    world.settle()
    assert world.evicted() == ["low-0", "low-1"]


def test_a_victim_that_never_goes_does_not_keep_the_other_nodes_idle(world):
    for name in "ab":
        world.pod(f"on-{name}", 4, nodeName=name)
    world.gang("g", 2, 4, priority=1)
    world.settle()
    world.delete("on-b")
    world.change("on-a", metadata={"deletionTimestamp": "1970-01-01T00:17:10Z"})
    world.pod("small", 1)
    assert (world.let_pass(300), world.let_pass(100)) == ({}, {"small": "b"})


def test_a_victim_whose_bind_is_then_refused_is_not_placed_again(world):
    world.gang("g", 2, 4)
    world.settle(confirm=False)
    world.pod("urgent", 4, priority=1)
    world.settle(confirm=False)
    for name in world.evicted():
        refuse(world, name)
    world.node("c", 8)
    assert list(world.let_pass(5)) == ["urgent"]
