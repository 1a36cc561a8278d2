import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from muster.errors import MusterError
from muster.model.records import Changes
from muster.store.base import DamagedStore, Format
from muster.store.sqlite import SqliteStore
from tests.store.test_stores import FIRST, doubled


@pytest.fixture
def path(tmp_path):
    """A store of format 1 with the numbers 0 to 1999."""
    path = tmp_path / "odd name?#%.db"
    with closing(SqliteStore(path, FIRST)) as store:
        changes = Changes()
        for number in range(2000):
            changes.put("numbers", f"{number:04}", number)
        store.commit(changes)
    return path


def numbers(path, format=FIRST):
    with closing(SqliteStore(path, format)) as store:
        return [number for _, number in store.scan("numbers", int)]


def test_only_its_owner_can_read_it(path):
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_newer_store_is_refused_and_untouched_even_with_a_log_to_replay(path, tmp_path):
    crashed = tmp_path / "crashed.db"
    with closing(SqliteStore(path, Format("a test store", 7, [doubled]))):
        shutil.copy(path, crashed)
        shutil.copy(f"{path}-wal", f"{crashed}-wal")
    before = crashed.read_bytes()
    with pytest.raises(MusterError, match="format 2, from a newer Muster"):
        SqliteStore(crashed, FIRST)
    assert crashed.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"not a database" * 100,
        lambda data: data[:8192] + b"\xff" * 4096 + data[12288:],
    ],
)
def test_a_damaged_store_is_refused_and_untouched(path, damage):
    damaged = damage(path.read_bytes())
    path.write_bytes(damaged)
    with pytest.raises(DamagedStore, match="left untouched"):
        SqliteStore(path, FIRST)
    assert path.read_bytes() == damaged


def test_a_new_store_takes_nothing_from_the_log_of_one_that_was_moved_away(path, tmp_path):
    with closing(SqliteStore(path, Format("a test store", 7, [doubled]))):
        shutil.copy(f"{path}-wal", tmp_path / "log")
    os.remove(path)
    shutil.copy(tmp_path / "log", f"{path}-wal")
    assert numbers(path) == []


def test_any_number_of_changes_fits_the_999_variables_of_an_old_sqlite(path):
    with closing(SqliteStore(path, FIRST)) as store:
        store._db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        changes = doubled(store)
        for number in range(1000, 2000):
            changes.delete("numbers", f"{number:04}")
        store.commit(changes)
        store.load(1, list(store.snapshot()))
    assert numbers(path) == list(range(0, 2000, 2))


@pytest.mark.parametrize(
    ("trouble", "blames_disk"), [("PRAGMA max_page_count = 1", True), ("DROP TABLE records", False)]
)
def test_only_the_disks_own_failures_are_blamed_on_it(path, trouble, blames_disk):
    changes = Changes()
    changes.put("numbers", "large", "x" * 100_000)
    with closing(SqliteStore(path, FIRST)) as store:
        store._db.execute(trouble)
        with pytest.raises(MusterError, match="cannot write") as caught:
            store.commit(changes)
    assert ("free space" in caught.value.message) == blames_disk
