import pytest

from muster.control.jobs import commands, retention
from muster.control.users import idempotency
from muster.errors import Refused
from muster.model.records import Job, Table
from tests.support.world import ME


def finish(world, name, count=1):
    world.run(name, count=count)
    while attempts := world.attempts(name):
        world.end(attempts[0])


def due(world):
    rows = world.store.scan(Table.FINISHED_JOBS, str)
    oldest = [world.store.require(Table.JOBS, job_id, Job) for _, job_id in rows]
    return [record.name for record in retention.due_of(world.cluster, oldest)]


def test_a_job_is_due_by_when_it_finished(world):
    world.run("long")
    finish(world, "short")
    world.advance(86_400)
    world.end(world.attempts("long")[0])
    world.advance(29 * 86_400 - 1)
    assert due(world) == []
    world.advance(1)
    assert due(world) == ["short"]


def test_beyond_the_limit_the_oldest_go_but_none_at_once(world, monkeypatch):
    monkeypatch.setattr(retention, "KEPT_INSTANCES", 4)
    for name in "abc":
        finish(world, name, 3)
        world.advance(1)
    assert due(world) == []
    world.advance(retention.SHORTEST_S)
    world.restart_server()
    assert due(world) == ["a", "b"]
    world.ask(commands.delete, "c")
    assert due(world) == ["a"]


def test_an_expired_job_leaves_its_name_to_the_job_that_has_it_now(world):
    finish(world, "job")
    old = world.record("job").id
    world.ask(commands.rerun, "job", ME)
    world.ask(lambda cluster, job_id: cluster.jobs.erase(cluster.jobs.find(job_id)), old)
    assert world.record("job").id != old
    left = {table for table, rows in world.store.tables.items() if any(old in key for key in rows)}
    assert left == {Table.USAGE}


def test_an_answer_outlasts_a_restart_and_not_its_time(world):
    calls = []

    def ask(request="this"):
        answer = idempotency.once(
            world.cluster, "key", request, lambda _: calls.append(1) or len(calls)
        )
        world.step()
        return answer

    assert ask() == b"1"
    world.restart_server()
    assert ask() == b"1"
    with pytest.raises(Refused, match="another request"):
        ask("that")
    world.advance(idempotency.KEPT_S)
    world.step()
    assert not world.store.tables[Table.ANSWERS]
    assert ask() == b"2"
