"""A release that changes a default changes no job that was submitted before it."""

import msgspec
import pytest

from muster.control.jobs import commands
from muster.errors import MusterError
from muster.model import defaults
from muster.model.records import Table
from muster.model.spec import Health, JobSpec
from tests.support.world import ME


@pytest.fixture
def change_defaults(monkeypatch):
    """As a later release would, to a `grace` of a minute and a share of two threads."""

    def change():
        todays = defaults.todays
        later = {"grace": "1m", "resources": {"cpu": "2", "numa": "prefer"}}
        monkeypatch.setattr(defaults, "todays", lambda kind: todays(kind) | later)

    return change


def rewrite_versions(world, change):
    rows = world.store.tables[Table.VERSIONS]
    for key, body in rows.items():
        change(version := msgspec.json.decode(body))
        rows[key] = msgspec.json.encode(version)


def orders(world):
    return [(one.grace_s, one.grant.cpu_milli) for one in world.nodes["a"].orders.values()]


@pytest.mark.parametrize("by_first_release", [False, True])
def test_old_jobs_keep_theirs_and_apply_sees_no_change(world, change_defaults, by_first_release):
    job = {"count": 2, "parallel": 1, "command": ["a", "b"]}
    world.run("old", **job)
    if by_first_release:
        rewrite_versions(world, lambda version: version.pop("defaults"))
    change_defaults()
    world.restart_server()
    world.reconnect()
    for _ in range(2):
        world.end(*world.attempts("old"))
    assert world.run("old", **job).action == "unchanged"
    assert world.run("old", grace="30s", **job).action == "unchanged"
    world.ask(commands.rerun, "old", ME)
    world.run("new")
    assert orders(world) == [(30, 1000), (30, 1000), (30, 1000), (60, 2000)]
    assert world.run("old", **job).action == "unchanged"


def test_what_was_stored_decides_and_not_the_code(world):
    world.run("job", resources={"cpu": 9})
    rewrite_versions(world, lambda version: version["defaults"].update(grace="7s"))
    world.restart_server()
    world.add_node("large", cpu=9)
    world.reconnect()
    assert [order.grace_s for order in world.nodes["large"].orders.values()] == [7]


@pytest.mark.parametrize("kind", ["task", "service"])
def test_every_default_is_stored_and_is_still_the_first_releases(kind):
    """If you change or add one, say here what a job of the first release gets for it."""
    assert defaults.todays(kind) == defaults.of_first_release({"kind": kind})
    given = {"name": "a", "command": "b", "kind": kind, "health": {}}
    spec = defaults.filled_in(given, defaults.todays(kind))
    assert spec == JobSpec("a", "b", kind, health=Health(), resources=spec.resources)


@pytest.mark.parametrize("news", [{"future": ["a"]}, {"kind": "cron"}, {"resources": {"tpu": 1}}])
def test_a_job_with_a_newer_key_is_not_called_damage(world, news):
    world.run("job")
    rewrite_versions(world, lambda version: version["spec"].update(news))
    with pytest.raises(MusterError, match="from a newer Muster") as caught:
        world.restart_server()
    assert caught.value.reason == "store_too_new"
