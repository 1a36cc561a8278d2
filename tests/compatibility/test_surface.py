"""Commands, flags, routes, keys, codes, Python names and stored fields are only ever added to."""

import pytest

from tests.compatibility import surface

# The beginnings of lines about stored fields that a migration has since rewritten, such as
# "stored jobs.held". Nothing else may be excused.
MIGRATED = ()


def test_all_that_a_release_offered_is_still_there(release):
    assert all(line.startswith("stored ") for line in MIGRATED)
    broken = surface.broken(release.text("surface.txt.gz").splitlines(), surface.facts())
    broken = [line for line in broken if not line.partition(": ")[2].startswith(MIGRATED)]
    assert not broken, "\n".join(broken)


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
