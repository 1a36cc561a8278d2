import itertools

from msgspec.structs import replace

from muster.ledger.ledger import Ledger
from muster.model.hardware import Core, Gpu, Hardware
from muster.model.node import Enforcement, Offer
from muster.model.states import State
from muster.model.wire import protocol, providers
from muster.model.wire.attempts import GpuShare, Grant, Observation, Order, Result
from muster.model.wire.protocol import Assign
from tests.support.fake_provider import counts

REVISIONS = itertools.count(1)
A, B = "a" * 16, "b" * 16
DONE = Observation(result=Result(State.SUCCEEDED, exit_code=0))


def state(cpu_milli, *gpus):
    hardware = Hardware(cores=(Core((0, 1), 0, 0),), gpus=gpus)
    return providers.State(resources=counts(cpu=cpu_milli), hardware=hardware)


def ledger_of(host, accepted=()):
    ledger = Ledger(Offer({}, {}, Enforcement("none", False, False)), accepted)
    number = ledger.providers.declare("host", built_in=True)
    ledger.providers.subscribe(number, providers.Subscribe(providers.PROTOCOL, "host"))
    ledger.providers.update(number, host)
    return ledger


def order(attempt_id, cpu_milli=1000, **grant):
    return Order(attempt_id, "0" * 16, ("true",), {}, Grant(cpu_milli, **grant), grace_s=1)


def tell(ledger, **wishes):
    ledger.assign(Assign(next(REVISIONS), **wishes))
    ledger.check()
    return ledger.take_effects(0)


def test_an_id_is_started_once_even_after_it_has_ended():
    ledger = ledger_of(state(2000))
    assert len(tell(ledger, run=[order(A), order(A)]).start) == 1
    ledger.observe(A, DONE)
    assert tell(ledger, run=[order(A)]).start == []


def test_the_node_has_the_last_word_on_room_and_ports():
    ledger = ledger_of(state(1500), [order(A, ports={"http": 20_000})])
    refused = tell(ledger, run=[order(B)]).reports[0].changes[B]
    assert (refused.refused, refused.result.reason) == (True, "node_full")
    effects = tell(ledger, forget=[B], run=[order(B, 100, ports={"x": 20_000})])
    assert (effects.start, effects.reports[0].changes[B].result.reason) == ([], "port_in_use")


def test_room_is_freed_by_the_end_and_not_by_the_stop():
    ledger = ledger_of(state(1000), [order(A)])
    assert tell(ledger, stop=[A], run=[order(B)]).start == []
    ledger.observe(A, DONE)
    assert tell(ledger, forget=[B], run=[order(B)]).start == [order(B)]


def test_live_work_cannot_be_forgotten():
    ledger = ledger_of(state(1000), [order(A)])
    effects = tell(ledger, forget=[A], list_all=True)
    assert (effects.forget, list(effects.reports[0].changes)) == ([], [A])


def test_while_the_disk_is_busy_heartbeats_and_stops_go_on_and_starts_wait():
    first, second, third = (order(f"{n:016x}") for n in range(3))
    ledger = ledger_of(state(4000), [order(A)])
    assert tell(ledger, run=[first]).start == [first]
    stops = [A, first.attempt_id, third.attempt_id]
    ledger.assign(Assign(next(REVISIONS), run=[second, third], stop=stops, beat_now=True))
    meanwhile = ledger.take_effects(0, is_storing=True)
    report, beat = meanwhile.reports
    assert (meanwhile.start, meanwhile.stop, type(beat)) == ([], [A], protocol.Beat)
    assert report.changes[third.attempt_id].refused
    afterwards = ledger.take_effects(0)
    assert (afterwards.start, afterwards.stop) == ([second], [first.attempt_id])


def test_a_small_job_does_not_wait_for_the_whole_of_an_array():
    array, small = [order(f"{n:016x}", 1) for n in range(500)], replace(order(A), job_id=B)
    ledger = ledger_of(state(4000))
    started = tell(ledger, run=[*array, small]).start
    assert small in started[:2]
    while more := ledger.take_effects(0).start:
        started += more
    assert [one for one in started if one != small] == array


def test_a_result_never_changes():
    ledger = ledger_of(state(1000), [order(A)])
    ledger.observe(A, DONE)
    ledger.observe(A, Observation(pid=1))
    assert tell(ledger).reports[0].changes == {A: DONE}


def test_nothing_is_reported_before_the_connection_s_first_orders():
    ledger = ledger_of(state(1000), [order(A)])
    tell(ledger)
    ledger.disconnect()
    ledger.observe(A, DONE)
    assert ledger.take_effects(0).reports == []


def test_a_long_list_goes_in_several_reports_and_only_the_last_says_that_it_is_whole():
    ledger = ledger_of(state(10_000), [order(f"{n:016x}", 1) for n in range(500)])
    reports = tell(ledger, list_all=True).reports
    assert [len(report.changes) for report in reports] == [200, 200, 100]
    assert [len(report.held or ()) for report in reports] == [0, 0, 500]


def test_the_node_has_the_last_word_on_cores_and_cards():
    def admits(**grant):
        effects = tell(ledger, run=[order(B, 1, **grant)])
        ledger.observe(B, DONE)
        tell(ledger, forget=[B])
        return bool(effects.start)

    ledger = ledger_of(
        state(9000, Gpu(0, "x", "")), [order(A, cpu_ids=(0,), gpus=(GpuShare(0, "x", 600),))]
    )
    assert [admits(cpu_ids=(cpu,)) for cpu in (0, 1, 2)] == [False, True, False]
    assert [admits(gpus=(GpuShare(0, "x", milli),)) for milli in (400, 401)] == [True, False]
    ledger.providers.update(0, state(9000, Gpu(0, "x", "", problem="lost")))
    assert ledger.take_effects(0).reports[0].supply.offer.total["gpu"] == 0
    assert not admits(gpus=(GpuShare(0, "x", 1),))


def test_a_message_of_any_length_is_cut_to_what_the_server_takes():
    ledger = ledger_of(state(1000), [order(A)])
    message = "x" * 200_000 + ": command not found"
    ledger.observe(
        A, Observation(check_message=message, result=Result(State.FAILED, None, message))
    )
    report = protocol.decode_from_agent(protocol.encode(*tell(ledger).reports))
    assert report.changes[A].result.message.endswith("x: command not found")
