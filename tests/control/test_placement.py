"""The `placement` keys, the answers to why, and the history of the view."""

import pytest

from muster.control.state.node_sync import KEPT_CHANGES
from muster.control.views import why
from muster.model.decisions import Change
from muster.model.records import Table
from tests.support.world import ME, World


@pytest.fixture
def world():
    world = World()
    world.add_node("a1", cpu=8, labels={"zone": "a", "disk": "ssd"})
    world.add_node("a2", labels={"zone": "a"})
    world.add_node("b1", labels={"zone": "b"})
    world.add_node("gpu", cpu=16, labels={"zone": "c"}, taints=["team=ml"])
    return world


def nodes(world, name, count=1, cpu=1, **keys):
    world.run(name, count=count, resources={"cpu": cpu}, **keys)
    return [attempt.node for attempt in world.attempts(name)]


def ask_why(world, name, index=0):
    ended = [attempt for attempt in world.ended(name) if attempt.index == index]
    return why.why(world.cluster, ME, world.record(name), index, ended)


def history(world, node):
    rows = world.store.scan(Table.HISTORY, Change, f"{node}/", f"{node}/~")
    return sorted((change for _, change in rows), key=lambda change: change.generation)


def test_by_default_tasks_pack_and_services_spread(world):
    assert nodes(world, "batch", 3) == ["a2"] * 3
    assert sorted(nodes(world, "web", 3, kind="service")) == ["a1", "a2", "b1"]


@pytest.mark.parametrize(
    ("placement", "expected"),
    [
        ({"nodes": "zone=b"}, ["b1"] * 4),
        ({"nodes": "zone=a, !disk"}, ["a2"] * 4),
        ({"nodes": ["node=b1", "disk=hdd"]}, ["b1"] * 4),
        ({"nodes": "zone=c"}, []),
        ({"nodes": "zone=c", "tolerate": "team"}, ["gpu"] * 5),
        ({"prefer": "zone=b"}, ["a2"] + ["b1"] * 4),
        ({"spread": "zone"}, ["a2"] * 3 + ["b1"] * 2),
        ({"spread": "zone within 3"}, ["a2"] * 4 + ["b1"]),
        ({"apart_from": "self"}, ["a1", "a2", "b1"]),
        ({"apart_from": "self by zone"}, ["a2", "b1"]),
        ({"near": "self"}, ["a2"] * 4),
        ({"prefer": {"apart_from": "self"}}, ["a1", "a2", "a2", "b1", "b1"]),
        ({"strategy": "spread"}, ["a1", "a1", "a2", "a2", "b1"]),
    ],
    ids=str,
)
def test_placement_keys(world, placement, expected):
    assert sorted(nodes(world, "job", 5, placement=placement)) == expected


def test_apart_from_holds_in_both_directions_until_the_other_ends(world):
    assert nodes(world, "loner", placement={"apart_from": "tier=noisy by zone"}) == ["a2"]
    assert nodes(world, "noise", labels={"tier": "noisy"}, placement={"nodes": "disk=ssd"}) == []
    (holder,) = ask_why(world, "noise").nearest[0].misses[0].holders
    assert holder.job == "loner"
    world.end(world.attempts("loner")[0])
    assert world.instance("noise").node == "a1"


def test_work_that_waits_for_company_is_woken_by_its_placement(world):
    assert nodes(world, "sidecar", placement={"near": "db"}) == []
    assert nodes(world, "db", placement={"nodes": "zone=b"}) == ["b1"]
    assert world.instance("sidecar").node == "b1"


def test_a_fixed_port_has_one_holder_on_a_node(world):
    assert sorted(nodes(world, "web", 4, ports={"http": 8080, "admin": None})) == ["a1", "a2", "b1"]
    assert {attempt.grant.ports["http"] for attempt in world.attempts("web")} == {8080}
    assert "3 nodes with port 8080/TCP in use (see `ports`)" in world.instance("web", 3).message


def test_a_service_with_one_instance_on_every_node_can_still_be_updated(world):
    keys = {"kind": "service", "count": 3, "placement": {"apart_from": "self"}}
    world.run("web", **keys)
    world.make_healthy(*world.attempts("web"))
    world.run("web", env={"V": "2"}, **keys)
    world.end(world.attempts("web")[0])
    assert [attempt.version for attempt in world.attempts("web")] == [2, 1, 1]


def test_why_not_yet_counts_each_rule_and_names_the_nearest_misses_and_their_holders(world):
    nodes(world, "hog", 2, cpu=3, placement={"nodes": "node=a1"})
    nodes(world, "small", cpu=1.5, placement={"nodes": "node=a2"})
    assert nodes(world, "job", cpu=3, placement={"nodes": "zone!=b"}) == []
    answer = ask_why(world, "job")
    assert (answer.reason, answer.refusal.never) == ("no_room", False)
    counts = [(rule.rule, rule.nodes, rule.never) for rule in answer.refusal.rules]
    assert counts == [("node_labels", 1, True), ("taint", 1, True), ("resources", 2, False)]
    assert [near.node for near in answer.nearest[:2]] == ["a2", "a1"]
    (miss,) = answer.nearest[1].misses
    assert (miss.resource, miss.need, miss.free) == ("cpu", 3, 2)
    assert [(h.job, h.owner, h.instances, h.amount) for h in miss.holders] == [("hog", "me", 2, 6)]
    assert world.instance("job").message == answer.refusal.message


def test_never_is_about_the_nodes_and_not_about_their_load_or_their_agents(world):
    nodes(world, "vast", cpu=12)
    assert (
        "3 nodes with too little cpu in total (needs 12, the best has 8)"
        in world.job("vast").message
    )
    assert (world.job("vast").reason, ask_why(world, "vast").nearest[0].node) == (
        "never_fits",
        "a1",
    )
    world.nodes["a1"].disconnect()
    nodes(world, "large", cpu=8)
    assert world.job("large").reason == "no_room"
    assert "1 node with no agent connected" in world.job("large").message


def test_a_decision_leads_back_to_the_report_behind_it_and_outlives_the_attempt(world):
    nodes(world, "job", placement={"prefer": "disk=ssd"})
    world.end(world.attempts("job")[0])
    decision = ask_why(world, "job").decision
    assert ([one.node for one in decision.candidates], decision.feasible) == (["a1", "a2", "b1"], 3)
    assert decision.candidates[0].parts[0].message == "matches the preferred disk=ssd"
    joined, placed, released = history(world, "a1")
    assert (joined.cause, joined.generation) == ("joined", decision.report_generation)
    assert (placed.generation, placed.free["cpu"]) == (decision.generation + 1, 7000)
    assert (released.message, released.free["cpu"]) == ("job[0] attempt 1 succeeded", 8000)
    logged = {(event, facts.get("generation")) for _, event, facts in world.notes}
    assert {("placed", decision.generation), ("view updated", joined.generation)} <= logged


def test_history_is_bounded_and_goes_on_across_a_restart(world):
    world.run("many", count=KEPT_CHANGES, placement={"nodes": "node=b1"})
    while attempts := world.attempts("many"):
        world.end(attempts[0])
    before = history(world, "b1")
    world.restart_server()
    world.nodes["b1"].connect()
    world.settle()
    after = history(world, "b1")
    assert KEPT_CHANGES <= len(before) <= KEPT_CHANGES + 100
    assert after[:-2] == before
    assert [change.cause for change in after[-2:]] == ["restored", "connected"]


def roll(world, name):
    while not world.job(name).ready:
        before = [(one.id, one.healthy) for one in world.attempts(name)]
        for attempt in world.attempts(name):
            world.end(attempt) if attempt.stop_reason else world.make_healthy(attempt)
        assert before != [(one.id, one.healthy) for one in world.attempts(name)], "it is stuck"
    return sorted(attempt.node for attempt in world.attempts(name))


def test_an_update_ends_as_evenly_spread_as_it_began(world):
    for word in "xyz":
        nodes(world, "web", 3, kind="service", env={"V": word}, placement={"spread": "node"})
        assert roll(world, "web") == ["a1", "a2", "b1"]


def test_a_service_that_keeps_together_can_move(world):
    for node in ("a2", "b1"):
        nodes(world, "web", 2, kind="service", placement={"near": "self", "nodes": f"node={node}"})
        assert roll(world, "web") == [node] * 2


def test_the_room_that_an_update_makes_goes_to_its_replacement(world):
    there = {"cpu": 3, "placement": {"nodes": "node=b1"}}
    nodes(world, "web", kind="service", **there)
    roll(world, "web")
    nodes(world, "urgent", priority=5, **there)
    nodes(world, "web", kind="service", env={"V": "2"}, **there)
    assert (roll(world, "web"), world.job("urgent").state) == (["b1"], "pending")


def test_a_misspelt_domain_fits_nowhere_rather_than_anywhere(world):
    assert nodes(world, "job", 2, placement={"apart_from": "self by zoen"}) == []
    assert world.job("job").message == "4 nodes with no zoen label"
