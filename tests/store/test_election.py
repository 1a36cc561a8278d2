from contextlib import ExitStack, closing

import pytest

from muster.errors import MusterError, Refused, Unavailable
from muster.model.records import Changes
from muster.store.base import SILENT_POLLS, Format
from muster.store.postgres import PostgresStore
from tests.support.cluster import eventually
from tests.support.postgres import PASSWORD

FORMAT = Format("a test store", 7)


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def pair(url):
    """A leader and a standby."""
    with ExitStack() as stack:
        first, second = (stack.enter_context(closing(PostgresStore(url, FORMAT))) for _ in "ab")
        assert first.stand("a:1", 100) == 100
        yield first, second


def write(store, value):
    changes = Changes()
    changes.put("t", "key", value)
    changes.delete("t", "other")
    store.commit(changes)


def test_a_leader_that_renews_stays_and_a_standby_cannot_write(pair):
    leader, standby = pair
    for _ in range(2 * SILENT_POLLS):
        leader.renew()
        assert (standby.stand("b:1", 1), standby.leader_address) == (None, "a:1")
    write(leader, 1)
    with pytest.raises(Unavailable, match="not the leader"):
        write(standby, 2)
    with pytest.raises(Refused, match="a server is using"):
        standby.load(1, [])
    assert standby.get("t", "key", int) == 1


def test_a_silent_leader_is_deposed_even_in_the_middle_of_a_transaction(pair):
    leader, standby = pair
    leader._db.execute("BEGIN")
    write(leader, 1)
    assert not any(standby.stand("b:1", 1) for _ in range(SILENT_POLLS))
    assert eventually(lambda: standby.stand("b:1", 1)) == 101
    for deed in (lambda: write(leader, 2), lambda: leader.commit(Changes()), leader.renew):
        with pytest.raises(Unavailable):
            deed()
    assert standby.get("t", "key", int) is None


def test_the_number_is_checked_in_each_write_even_if_the_lock_has_not_held(pair):
    leader, standby = pair
    leader._db.execute("SELECT pg_advisory_unlock_all()")
    assert standby.stand("b:1", 1) == 101
    changes = Changes()
    changes.put("t", "other", 1)
    standby.commit(changes)
    for deed in (lambda: write(leader, 2), lambda: leader.commit(Changes())):
        with pytest.raises(Unavailable, match="not the leader"):
            deed()
    assert list(standby.scan("t", int)) == [("other", 1)]


def test_clusters_in_two_databases_have_a_leader_each(pair, postgres):
    with closing(PostgresStore(postgres.new_database(), FORMAT)) as other:
        assert other.stand("c:1", 5) == 5


def test_commits_are_synced_whatever_the_database_is_set_to(postgres, url):
    postgres.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    with closing(PostgresStore(url, FORMAT)) as store:
        assert store._fetch_row("SHOW synchronous_commit") == ("on",)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda url: url.replace("muster:", "nobody:"), "password authentication failed"),
        (lambda url: url + "x", "does not exist"),
        (lambda url: url + "?colour=red", "expected postgresql://"),
        (lambda url: url.replace("@", "%@"), "expected postgresql://"),
        # What libpq takes for the host is then loopback, so that no name is looked up.
        (lambda url: f"postgresql://127.0.0.1:{PASSWORD}/x@127.0.0.1/db", "write / as %2F"),
        (lambda url: f"postgresql://127.0.0.1:1/{PASSWORD}@127.0.0.1/db", "write / as %2F"),
        (lambda url: f"postgresql://me:x@127.0.0.1:1/{PASSWORD}@127.0.0.1/db", "@ as %40"),
    ],
)
def test_an_error_names_the_cause_and_not_the_password(url, spoil, words):
    with pytest.raises(MusterError, match=words) as caught:
        PostgresStore(spoil(url), FORMAT)
    assert PASSWORD not in caught.value.message
