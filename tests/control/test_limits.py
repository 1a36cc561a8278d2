"""What one user can hold is bounded, and large work goes a slice at a time."""

import pytest

from muster.control.jobs import commands
from muster.control.state import jobs
from muster.control.users import limits, uploads
from muster.control.users.access import Caller
from muster.errors import Refused

BOB = Caller("bob", "/bin")


@pytest.mark.parametrize("kind", ["task", "service"])
def test_a_large_job_is_stopped_over_several_steps_and_starts_nothing_more(
    world, monkeypatch, kind
):
    monkeypatch.setattr(jobs, "_STOPS_AT_ONCE", 4)
    monkeypatch.setattr(jobs, "_STOPS_A_STEP", 2)
    monkeypatch.setattr(jobs, "MOST_ROWS_AT_ONCE", 2)
    world.run("large", kind=kind, count=30, resources={"cpu": 0.2})
    world.ask(commands.stop, "large")
    assert sum(bool(one.stop_reason) for one in world.attempts("large")) == 6
    world.settle()
    assert all(one.seen.stopping for one in world.attempts("large"))
    for attempt in world.attempts("large"):
        world.end(attempt)
    assert (world.job("large").state, world.starts.total()) == ("stopped", 20)


def test_a_service_that_is_scaled_back_up_meanwhile_keeps_what_still_runs(world, monkeypatch):
    monkeypatch.setattr(jobs, "_STOPS_AT_ONCE", 4)
    monkeypatch.setattr(jobs, "_STOPS_A_STEP", 1)
    world.run("web", kind="service", count=20)
    world.ask(commands.scale, "web", 0)
    world.ask(commands.scale, "web", 20)
    world.settle()
    assert sum(bool(one.stop_reason) for one in world.attempts("web")) == 5


@pytest.mark.parametrize(("limit", "most"), [("MOST_JOBS", 2), ("MOST_JOB_BYTES", 2500)])
def test_a_user_s_unfinished_jobs_are_bounded_and_nobody_else_s(world, monkeypatch, limit, most):
    monkeypatch.setattr(limits, limit, most)
    a, b, c = ({"name": name, "env": {"V": "x" * 1000}} for name in "abc")
    world.apply(a)
    with pytest.raises(Refused, match="me may have at most"):
        world.apply(b, c)
    world.apply(b)
    world.restart_server()
    with pytest.raises(Refused, match="me may have at most"):
        world.apply(c)
    world.apply(c | {"name": "his"}, by=BOB)
    world.reconnect()
    world.end(*world.attempts("a"))
    assert world.apply(c)[0].action == "created"


def send(world, user, key, pieces):
    """Offers 100 MiB, and sends so many of its pieces."""
    uploads.offer(world.cluster, user, key, 100 * 2**20)
    for number in range(pieces):
        uploads.add_piece(world.cluster, key, number, b"")
    world.step()


def test_offers_with_no_bytes_keep_out_nobody_and_are_bounded(world):
    send(world, "me", "begun", 1)
    for number in range(100):
        send(world, "me", f"empty-{number}", 0)
    send(world, "bob", "his", 100)
    assert len(world.cluster.users.uploads) == 21
    assert world.cluster.users.uploads["begun"].pieces == 1


def test_a_user_s_uploads_fill_only_their_own_room(world):
    for number in range(20):
        send(world, "me", f"mine-{number}", 100)
    with pytest.raises(Refused, match="uploads of me"):
        send(world, "me", "one more", 100)
    send(world, "bob", "his", 100)
    world.let_pass(601)
    send(world, "bob", "his second", 100)
    assert len(world.cluster.users.uploads) == 20


def test_instances_with_volumes_of_their_own_count_though_their_job_is_small(world, monkeypatch):
    many = [{"name": f"job-{n}", "count": 256, "volumes": ["data-%i"]} for n in range(100)]
    with pytest.raises(Refused, match="Apply these in parts"):
        world.apply(*many)
    monkeypatch.setattr(limits, "MOST_JOB_BYTES", 300 * 1024)
    world.apply(many[0])
    with pytest.raises(Refused, match="me may have at most"):
        world.apply(many[1])
