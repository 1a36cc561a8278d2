"""Commands, flags, routes, keys, codes, Python names and stored fields are only ever added to."""

import json
import re

import pytest

from tests.compatibility import internals, surface
from tests.compatibility.recorded import rows_of
from tests.compatibility.values import plain

# The beginnings of lines about stored fields that a migration has since rewritten, such as
# "stored jobs.held". Nothing else may be excused.
MIGRATED = ()
# A job key's default may change for new jobs. A test of its own holds it for those already stored.
JOB_DEFAULT = re.compile(r"stored versions\.spec\.(\S+): is (.*) if left out")


def test_all_that_a_release_offered_is_still_there(release):
    assert all(line.startswith("stored ") for line in MIGRATED)
    lines = release.text("surface.txt.gz").splitlines()
    broken = surface.broken([one for one in lines if not JOB_DEFAULT.match(one)], surface.facts())
    broken = [line for line in broken if not line.partition(": ")[2].startswith(MIGRATED)]
    assert not broken, "\n".join(broken)


def test_a_stored_job_keeps_the_defaults_of_its_release(release):
    defaults = JOB_DEFAULT.findall(release.text("surface.txt.gz"))
    decode, kind = internals.find("decode_record"), internals.find("table versions")
    rows = rows_of((release.folder / "backup.gz").read_bytes())
    versions = [record for table, _, record in rows if table == "versions"]
    assert defaults
    assert versions
    for record in versions:
        today = plain(decode(json.dumps(record).encode(), kind).spec)
        for path, default in defaults:
            # One that is null stands for no limit, or for a value that is worked out.
            if default != "null" and _at(record["spec"], path) is None:
                assert _at(today, path) in (None, json.loads(default)), (today["name"], path)


def _at(document, path):
    for key in path.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


@pytest.mark.parametrize(
    ("present", "is_broken"),
    [
        (["run: exists", "run: requires a", "run --new: takes 1"], False),
        (["run: exists", "walk: exists", "walk: requires b"], False),
        (["run: exists", "run: requires b"], True),
        (["run: requires a"], True),
    ],
)
def test_things_may_be_added_but_not_demanded(present, is_broken):
    assert bool(surface.broken(["run: exists", "run: requires a"], present)) == is_broken
