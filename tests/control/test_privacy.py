"""What a job printed is for its owner and admins, even where a message quotes it."""

import pytest
from msgspec.structs import replace

from muster.control.users.access import NOBODY, Caller
from muster.control.views import jobs, why
from muster.control.views.events import event_view
from muster.model.codec import encode
from muster.model.states import Reason, State
from muster.model.wire import protocol
from muster.model.wire.attempts import Observation, Result
from tests.support.world import ME

SECRET = "password: hunter2"


def everything(world, name, reader):
    cluster, record = world.cluster, world.record(name)
    views = [
        jobs.job_view(cluster, record, reader),
        why.why(cluster, reader, record, 0, world.ended(name)),
    ]
    return encode(views).decode()


def fail(world, attempt, by_first_release):
    """The first release's agents put the quote in the message, as they always will."""
    result = Result(State.FAILED, Reason.EXITED, "exited with code 125", 125, output_tail=SECRET)
    frame = protocol.encode(protocol.Report(0, {attempt.id: Observation(1, 1, result=result)}))
    report = protocol.msgpack.decode(frame)
    fields = report["changes"][attempt.id]["result"]
    fields |= {"message": f"{result.message}: {SECRET}"} if by_first_release else {"quote": SECRET}
    seen = protocol.decode_from_agent(protocol.encode(report)).changes[attempt.id]
    world.nodes["a"].see(attempt.id, seen)
    world.nodes["a"].work()
    world.settle()


@pytest.mark.parametrize("by_first_release", [False, True])
@pytest.mark.parametrize("keys", [{}, {"retries": 9}, {"gang": True}])
def test_a_failures_output_is_its_owners(world, keys, by_first_release):
    world.run("job", **keys)
    for _ in range(2):
        for attempt in world.attempts("job"):
            fail(world, attempt, by_first_release)
    assert f"exited with code 125: {SECRET}" in world.job("job").message
    assert SECRET in everything(world, "job", Caller("root", admin=True))
    for reader in (NOBODY, Caller("other")):
        seen = everything(world, "job", reader)
        assert ("exited with code 125" in seen, "hunter2" in seen) == (True, False)


@pytest.mark.parametrize("rollback", [True, False])
def test_so_is_that_of_a_failed_update(world, rollback):
    world.run("web", kind="service")
    world.make_healthy(*world.attempts("web"))
    world.run("web", kind="service", env={"NEW": "1"}, update={"rollback": rollback})
    for _ in range(2):
        fail(world, world.attempts("web")[-1], by_first_release=False)
    assert world.job("web").message.endswith(SECRET)
    assert "hunter2" not in everything(world, "web", Caller("other"))
    event = world.events()[-1]
    assert event_view(1, event, Caller("root", admin=True)).message.endswith(SECRET)
    assert "hunter2" not in event_view(1, event).message


def test_so_is_that_of_a_health_check(world):
    world.run("web", kind="service", health={"command": "true"})
    (attempt,), node = world.attempts("web"), world.nodes["a"]
    node.see(attempt.id, replace(attempt.seen, check_message="it failed", check_quote=SECRET))
    node.work()
    world.settle()
    assert f"it failed: {SECRET}" in everything(world, "web", ME)
    assert "hunter2" not in everything(world, "web", Caller("other"))
