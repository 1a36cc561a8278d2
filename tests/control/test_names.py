"""Names belong to their owners, and every submission has a number."""

import pytest

from muster.control.jobs import commands
from muster.control.users.access import Caller
from muster.errors import Refused
from muster.model.codec import encode
from muster.model.records import Job, Table
from muster.store import migrations

ANN, BOB, ADMIN = Caller("ann"), Caller("bob"), Caller("root", admin=True)


def meant(world, reference, user):
    """It must be the same for a request that reads and for one that changes."""
    read = world.cluster.jobs.names.read_one(world.store, reference, user)
    found = world.request("look", lambda c: c.jobs.lookup(reference, user), reference, user=user)
    assert (found and found.record.id) == (read and read.id)
    return read and read.id


def test_a_bare_name_is_the_caller_s_live_job_then_the_only_live_one_then_their_latest(world):
    hers, his = world.run("train", by=ANN).id, world.run("train", by=BOB).id
    assert [meant(world, "train", user) for user in ("ann", "bob", "cy")] == [hers, his, his]
    world.end(*world.attempts(his))
    assert [meant(world, "train", user) for user in ("ann", "bob", "cy")] == [hers] * 3
    world.end(*world.attempts(hers))
    world.restart_server()
    assert [meant(world, "train", user) for user in ("ann", "bob", "cy")] == [hers, his, his]
    assert [meant(world, f"{user}/train", "bob") for user in ("ann", "cy")] == [hers, None]


def test_numbers_rise_through_a_restart_and_a_name_beats_one(world):
    first = world.run("a").id
    world.end(*world.attempts("a"))
    world.restart_server()
    second = world.run("b").id
    assert [meant(world, number, "me") for number in "123"] == [first, second, None]
    named = world.run("1").id
    assert [meant(world, number, "me") for number in "13"] == [named, named]


def test_a_deleted_job_leaves_no_name_or_number_and_takes_nobody_else_s(world):
    hers, his = world.run("train", by=ANN).id, world.run("train", by=BOB).id
    world.end(*world.attempts(hers))
    world.ask(commands.delete, hers)
    kept = [list(world.store.scan(table, str)) for table in (Table.NAMES, Table.NUMBERS)]
    assert [[job_id for _, job_id in rows] for rows in kept] == [[his], [his]]


def test_only_an_admin_s_apply_updates_another_s_service(world):
    hers = world.run("web", by=ANN, kind="service").id
    assert world.run("web", by=ADMIN, kind="service", count=2).id == hers
    assert world.run("web", by=BOB, kind="service").id != hers
    assert (world.job(hers).count, world.job("bob/web").count) == (2, 1)


def test_after_means_one_s_own_job_unless_another_s_is_spelt_out(world):
    hers = world.run("prepare", by=ANN).id
    with pytest.raises(Refused, match="give ann/prepare"):
        world.run("early", by=BOB, after="prepare")
    world.run("explicit", by=BOB, after="ann/prepare")
    world.end(*world.attempts(world.run("prepare", by=BOB).id))
    world.run("own", by=BOB, after="prepare")
    assert (world.job("own").state, world.record("explicit").after) == ("running", [hers])


def test_jobs_that_the_migration_leaves_unnumbered_keep_their_names(world, monkeypatch):
    old, new = (world.run(name).id for name in ("old", "new"))
    for job_id in (old, new):
        world.end(*world.attempts(job_id))
    tables = world.store.tables
    tables[Table.NAMES], tables[Table.NUMBERS] = {"old": encode(old), "new": encode(new)}, {}
    for job_id, record in list(world.store.scan(Table.JOBS, Job)):
        record.number = None
        tables[Table.JOBS][job_id] = encode(record)
    monkeypatch.setattr(migrations, "_MOST_NUMBERED", 1)
    world.store.commit(migrations.number_jobs(world.store))
    world.restart_server()
    assert [meant(world, name, "me") for name in ("old", "me/old", "new", "1")] == [
        old,
        old,
        new,
        new,
    ]
    again = world.run("old", command="changed").id
    assert (meant(world, "old", "cy"), sorted(tables[Table.NAMES])) == (again, ["new/me", "old/me"])


def test_numbered_instances_have_numbers_that_no_later_job_gets(world):
    world.run("sweep", indexes="5,9,11", numbered=True)
    orders = [world.nodes["a"].orders[one.id] for one in world.attempts("sweep")]
    assert [order.env["MUSTER_INSTANCE_NUMBER"] for order in orders] == ["1", "2", "3"]
    world.restart_server()
    world.run("next")
    assert (world.job("sweep").number, world.job("next").number) == (1, 4)
