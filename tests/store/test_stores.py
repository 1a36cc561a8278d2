"""What holds of every store."""

import gzip
import io
from contextlib import closing
from functools import partial
from random import Random

import pytest

from muster.errors import BadInput, MusterError
from muster.model.records import Changes
from muster.store import backup
from muster.store.base import LAST_KEY, DamagedStore, Format
from muster.store.postgres import PostgresStore
from muster.store.sqlite import SqliteStore
from tests.support.cluster import eventually
from tests.support.world import MemoryStore

FIRST = Format("a test store", 7)


def doubled(store):
    changes = Changes()
    for key, number in store.scan("numbers", int):
        changes.put("numbers", key, 2 * number)
    return changes


def fail(store):
    raise MusterError("test", "this migration fails")


def place(kind, request):
    """What opens a new store of this kind, each time that it is called."""
    if kind == "sqlite":
        path = request.getfixturevalue("tmp_path_factory").mktemp("store") / "odd name?#%.db"
        make = partial(SqliteStore, path)
    else:
        make = partial(PostgresStore, request.getfixturevalue("postgres").new_database())

    def opened(format=FIRST):
        store = make(format)
        try:
            eventually(lambda: not store.election or store.election.stand("here:1", 1))
        except MusterError:
            store.close()
            raise
        return closing(store)

    return opened


@pytest.fixture(params=["sqlite", "postgres"])
def opened(request):
    """A store of format 1 with the numbers 0 to 1999."""
    opened = place(request.param, request)
    with opened() as store:
        changes = Changes()
        for number in range(2000):
            changes.put("numbers", f"{number:04}", number)
        store.commit(changes)
    return opened


def numbers(opened, format=FIRST):
    with opened(format) as store:
        return [number for _, number in store.scan("numbers", int)]


def test_puts_deletes_and_purges_are_there_after_reopening(opened):
    with opened() as store:
        changes = Changes()
        changes.delete("numbers", "0001")
        changes.put("numbers", "1500", -1)
        changes.purge("numbers", "1")
        store.commit(changes)
        assert (store.get("numbers", "0001", int), store.get("numbers", "0002", int)) == (None, 2)
    assert numbers(opened) == [0, *range(2, 1000)]


def test_it_agrees_with_a_dictionary_under_random_changes(opened):
    rng, model = Random(1), MemoryStore()

    def key():
        return "".join(rng.choices("aA/_-9'%", k=rng.randint(1, 3)))

    with opened() as store:
        for _ in range(60):
            changes = Changes()
            for _ in range(rng.choice([0, 1, 7, 100])):
                changes.put(rng.choice("xy"), key(), rng.choice([None, 1, "é\0'", {"a": [2]}]))
            for _ in range(rng.choice([0, 0, 3])):
                changes.purge(rng.choice("xy"), key())
            store.commit(changes)
            model.commit(changes)
            for table in "xy":
                for span in (("", LAST_KEY, 1000), (key(), key() + "\0é", 5)):
                    assert store.rows(table, *span) == model.rows(table, *span)
                assert store.last_key(table, prefix := key()[0]) == model.last_key(table, prefix)


def test_each_migration_runs_once(opened):
    third = Format("a test store", 7, [doubled, doubled])
    assert numbers(opened, third)[1] == numbers(opened, third)[1] == 4


def test_a_failed_migration_leaves_the_version_before_it(opened):
    with pytest.raises(MusterError, match="this migration fails"):
        opened(Format("a test store", 7, [doubled, fail]))
    assert numbers(opened, Format("a test store", 7, [fail]))[1] == 2


def test_a_newer_store_or_another_kind_is_refused(opened):
    numbers(opened, Format("a test store", 7, [doubled]))
    with pytest.raises(MusterError, match="format 2, from a newer Muster"):
        opened()
    with pytest.raises(DamagedStore, match="it is not something else"):
        opened(Format("something else", 8))


def test_a_record_that_does_not_decode_is_named(opened):
    with opened() as store, pytest.raises(DamagedStore, match="numbers/0007"):
        store.get("numbers", "0007", str)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_backup_is_of_one_moment_and_is_migrated_where_it_is_loaded(opened, kind, request):
    with opened() as store:
        chunks = backup.chunks_of(store)
        begun = next(chunks) + next(chunks)
        store.commit(doubled(store))
        header, pages = backup.read(io.BytesIO(begun + b"".join(chunks)), "it")
    other, second = place(kind, request), Format("a test store", 7, [doubled])
    with other(second) as store:
        changes = Changes()
        changes.put("numbers", "stale", -1)
        store.commit(changes)
        store.load(header.muster_backup, pages)
    assert numbers(other, second) == list(range(0, 4000, 2))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: b"", "not a backup"),
        (gzip.decompress, "not a backup"),
        (lambda data: gzip.compress(b"a log\n"), "not a backup"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:-6] + b"\0\0" + data[-4:], "damaged"),
        (lambda data: gzip.compress(gzip.decompress(data).rpartition(b"{")[0]), "cut short"),
    ],
)
def test_a_damaged_backup_changes_nothing(opened, damage, words):
    with opened() as store:
        file = io.BytesIO(damage(b"".join(backup.chunks_of(store))))
        store.commit(doubled(store))
        with pytest.raises(BadInput, match=words):
            store.load(1, backup.read(file, "it")[1])
    assert numbers(opened) == list(range(0, 4000, 2))
