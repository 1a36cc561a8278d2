import copy

import pytest
from msgspec.structs import replace

from muster.control.nodes import maintenance
from muster.control.resources import operations, plans
from muster.control.views.nodes import node_view
from muster.errors import Refused
from muster.model.hardware import Core, Hardware, NumaNode
from muster.model.wire import protocol
from muster.model.wire.providers import Device, Kind, OperationState, Resource, State, Subscribe
from tests.support.fake_provider import Scripted, counts


@pytest.fixture
def node(world):
    return world.nodes["a"]


@pytest.fixture
def plug_in(world, node):
    plug_in = Scripted("tokens", State(version="1", resources=counts(token=4)), ("mint",))
    plug_in.pipe = node.provide(lambda: plug_in)
    world.settle()
    return plug_in


def say(world, plug_in, **changes):
    plug_in.state = replace(plug_in.state, **changes)
    world.nodes["a"].poll(plug_in.pipe)


def mint(world, holds=None, **options):
    return world.operate(plans.operate, "a", "tokens", "mint", {}, holds or {}, **options)


def view(world):
    return node_view(world.cluster, world.cluster.nodes["a"])


def tracked(node):
    return [one.id for share in node.ledger.providers.supply().shares for one in share.operations]


def test_a_thousand_identical_updates_cause_no_message_and_no_generation(world, node, plug_in):
    before = view(world).generation
    for _ in range(1000):
        say(world, plug_in)
    assert not node.up
    say(world, plug_in, version="2")
    assert len(node.up) == 1
    world.settle()
    assert (view(world).generation, view(world).providers[1]["version"]) == (before, "2")


def test_updates_are_held_while_unregistered_and_the_latest_is_always_sent(world, node, plug_in):
    for amount in (4, 7):
        node.disconnect()
        say(world, plug_in, resources=counts(token=9))
        say(world, plug_in, resources=counts(token=amount))
        node.connect()
        node.deliver_up()
        world.step()
        while node.down:
            node.deliver_down()
        sent = [one.supply for one in node.up if isinstance(one, protocol.Report)]
        assert [supply.offer.total["token"] for supply in sent] == [amount]
    assert (
        str(sent[0])
        == "cpu 4, memory 8Gi, cores 0, gpu 0, token 7; from host@ tokens@1; 0 operations"
    )


def test_a_total_that_shrinks_below_what_is_in_use_kills_nothing_and_admits_nothing(
    world, node, plug_in
):
    world.run("holder", resources={"custom": {"token": 3}})
    say(world, plug_in, resources=counts(token=1))
    world.settle()
    world.run("next", resources={"custom": {"token": 1}})
    assert (view(world).free["token"], world.job("next").reason) == (-2, "no_room")
    plug_in.pipe.crash("it exited with code 1")
    node.work()
    world.settle()
    assert (view(world).problems, view(world).total["cpu"]) == (
        ["provider tokens: it exited with code 1"],
        4,
    )
    assert [seen.stopping for seen in node.keepers.values()] == [False]


def test_each_job_gets_devices_of_its_own_with_their_environment(world, node, plug_in):
    devices = tuple(Device(name, env={"PORTS": f"/dev/{name}"}) for name in "xyz")
    say(world, plug_in, resources=(Resource("serial", devices=devices, env={"BAUD": "9600"}),))
    for name, count in (("two", 2), ("one", 1), ("none-left", 1)):
        world.run(name, resources={"custom": {"serial": count}})
    given = [[o.env[k] for k in ("RESOURCE_SERIAL", "PORTS", "BAUD")] for o in node.orders.values()]
    assert given == [["x,y", "/dev/x,/dev/y", "9600"], ["z", "/dev/z", "9600"]]
    world.end(world.attempts("one")[0])
    assert world.instance("none-left").devices == {"serial": ["z"]}


def test_a_job_s_cores_lie_beside_its_device(world, node, plug_in):
    cores = tuple(Core((n,), n // 2, 0) for n in range(4))
    host = node.pipes[0]
    two_zones = Hardware((NumaNode(0, 2**32), NumaNode(1, 2**32)), cores)
    host.provider.state = replace(host.provider.state, hardware=two_zones)
    node.poll(host)
    say(
        world, plug_in, resources=(Resource("nic", 1, numa_node=1), Resource("nic", 1, numa_node=0))
    )
    world.run("both", resources={"cores": 1, "custom": {"nic": 2}, "numa": "single"})
    assert world.job("both").reason == "never_fits"
    say(world, plug_in, resources=(Resource("nic", devices=(Device("ib0", 1),)),))
    world.settle()
    world.run("one", resources={"cores": 1, "custom": {"nic": 1}})
    assert (world.instance("one").cpu_ids, world.instance("one").devices) == ([2], {"nic": ["ib0"]})


@pytest.mark.parametrize(
    ("state", "complaint"),
    [
        (State(resources=counts(cpu=1)), "cannot offer cpu"),
        (State(hardware=Hardware()), "cannot report hardware"),
        (State(revision=99), "never sent"),
        (State(resources=(Resource("d", devices=(Device("x"), Device("x"))),)), "same id"),
        (State(resources=(Resource("d", 1), Resource("d", devices=(Device("x"),)))), "both as"),
        (State(resources=(Resource("d", 2**53), Resource("d", 1))), "above 2"),
    ],
)
def test_a_state_that_makes_no_sense_is_refused_whole(node, plug_in, state, complaint):
    before = node.ledger.providers.supply()
    with pytest.raises(ValueError, match=complaint):
        node.ledger.providers.update(plug_in.pipe.number, state)
    assert node.ledger.providers.supply() == before


def test_a_provider_s_name_is_its_own_and_lasts(node, plug_in):
    providers = node.ledger.providers
    with pytest.raises(ValueError, match="another name"):
        providers.subscribe(plug_in.pipe.number, Subscribe(1, "renamed"))
    with pytest.raises(ValueError, match="another provider is named"):
        providers.subscribe(providers.declare("second", built_in=False), Subscribe(1, "tokens"))


def test_a_pending_operation_counts_against_what_is_free(world, node, plug_in):
    operation = mint(world, {"token": 3})
    world.run("job", resources={"custom": {"token": 2}})
    assert (view(world).free["token"], world.job("job").reason) == (1, "no_room")
    plug_in.end(operation.id)
    say(world, plug_in)
    world.settle()
    assert (operation.state, world.job("job").state) == ("finished", "running")
    assert (tracked(node), plug_in.operations) == ([], {})


def test_a_repeated_request_is_the_same_operation_even_after_a_restart(world, plug_in):
    mint(world, id="mine")
    world.settle()
    plug_in.end("mine")
    world.restart_server()
    say(world, plug_in)
    world.reconnect()
    assert (mint(world, id="mine").state, plug_in.applied) == ("finished", ["mine"])
    with pytest.raises(Refused, match="another request"):
        mint(world, {"token": 1}, id="mine")


def test_a_stale_operation_of_a_plug_in_s_own_kind_is_dropped_untouched(world, plug_in):
    say(world, plug_in, version="2")
    operation = mint(world)
    world.settle()
    assert (operation.state, operation.reason, operation.planned_again_as) == (
        "dropped",
        "stale",
        None,
    )
    assert plug_in.applied == []


def test_one_that_its_provider_no_longer_lists_is_dropped_and_its_requester_learns_so(
    world, node, plug_in
):
    operation = mint(world)
    world.settle()
    node.disconnect()
    plug_in.operations.clear()
    say(world, plug_in)
    world.reconnect()
    assert (operation.state, operation.reason, tracked(node)) == ("dropped", "not_listed", [])


def test_a_list_that_was_made_before_an_operation_arrived_drops_nothing(world, node, plug_in):
    node.pipes_flow = False
    operation = mint(world)
    world.settle()
    node.ledger.providers.update(plug_in.pipe.number, plug_in.state)
    node.work()
    world.settle()
    assert operation.state == "pending"


def test_one_that_neither_agent_nor_server_knows_is_tracked_again(world, node, plug_in):
    earlier = copy.deepcopy(world.store.tables)
    mint(world, {"token": 1}, id="old")
    world.settle()
    world.store.tables = earlier
    world.restart_server()
    node.restart_agent()
    world.reconnect()
    assert (list(world.cluster.resources.operations), view(world).free["token"]) == (["old"], 3)
    plug_in.end("old")
    say(world, plug_in)
    world.settle()
    assert (plug_in.applied, plug_in.operations, view(world).free["token"]) == (["old"], {}, 4)


def test_an_operation_waits_for_a_provider_that_is_away_and_is_gone_with_its_node(
    world, node, plug_in
):
    operation = mint(world)
    node.pipes.pop()
    node.restart_agent()
    world.reconnect()
    world.let_pass(60)
    assert operation.state == "pending"
    world.maintain(maintenance.forget, "a")
    assert (operation.state, operation.reason) == ("gone", "node_forgotten")


def test_an_operation_whose_plug_in_is_gone_for_good_can_be_abandoned(world, node, plug_in):
    operation = mint(world)
    with pytest.raises(Refused, match="still working"):
        operations.abandon(world.cluster, operation.id, "me")
    node.pipes.pop()
    node.restart_agent()
    world.reconnect()
    operations.abandon(world.cluster, operation.id, "me")
    world.settle()
    assert (operation.state, tracked(node)) == ("gone", [])


def test_what_a_provider_has_had_is_not_applied_again_after_the_agent_restarts(
    world, node, plug_in
):
    operation = mint(world)
    world.settle()
    plug_in.operations.clear()
    node.restart_agent()
    world.reconnect()
    assert (operation.state, plug_in.applied) == ("dropped", [operation.id])


@pytest.mark.parametrize("state", ["pending", "finished", "dropped"])
@pytest.mark.parametrize("kind", list(Kind))
def test_a_plug_in_s_made_up_operations_cost_others_nothing(world, node, plug_in, kind, state):
    other = Scripted("other", State(version="1"), ("mint",))
    node.provide(lambda: other)
    world.settle()
    theirs = world.operate(plans.operate, "a", "other", "mint", {}, {})
    for key in ("made-up", theirs.id):
        plug_in.operations[key] = OperationState(key, state, "", "stale", kind, {}, {"cpu": 4000})
    say(world, plug_in)
    world.settle()
    plug_in.operations.clear()
    node.restart_agent()
    world.reconnect()
    world.run("job", resources={"cpu": 4})
    assert (world.job("job").state, theirs.state, plug_in.applied) == ("running", "pending", [])


def test_a_plug_in_cannot_pile_up_more_than_a_report_can_hold(world, node, plug_in):
    node.disconnect()

    def list_more(first):
        listed = tuple(OperationState(f"op{first + n}", "finished") for n in range(400))
        node.ledger.providers.update(plug_in.pipe.number, State(operations=listed))

    list_more(0)
    with pytest.raises(ValueError, match="too many operations"):
        list_more(400)


@pytest.mark.parametrize("name", ["thread", "card", "device"])
def test_a_resource_can_have_any_name(world, plug_in, name):
    say(world, plug_in, resources=counts(**{name: 1}))
    world.settle()
    world.run("job", resources={"custom": {name: 1}})
    assert world.instance("job").state == "running"
