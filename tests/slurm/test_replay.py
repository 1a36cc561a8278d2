"""Muster's commands do what Slurm's were recorded to do, or differ as the manual says.

In `differences.txt`, a case's script is a comment that names its row in one of the manual's
tables. A case with no result there is not replayed: it would wait in vain, or race.
"""

from pathlib import Path

import pytest

from tests.slurm import casefile
from tests.slurm.cluster import comparable
from tests.support.needs import REPOSITORY

CASES = casefile.load()
DIFFERENCES = {
    case.name: case
    for case in casefile.parse("", Path(__file__).with_name("differences.txt").read_text("utf-8"))
}
REPLAYED = [case for case in CASES if DIFFERENCES.get(case.id, case).recorded]
SLOW = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.id, marks=SLOW if case.slow or number % 8 else ())
        for number, case in enumerate(REPLAYED)
    ],
)
def test_a_case(slurm, case):
    expected = comparable(DIFFERENCES.get(case.id, case).recorded)
    assert casefile.render_result(slurm.run_case(case)) == casefile.render_result(expected)


def test_each_difference_is_real_and_in_the_manual():
    pages = REPOSITORY.glob("docs/*/*slurm*.md")
    manual, recorded = "".join(map(Path.read_text, pages)), {c.id: c.recorded for c in CASES}
    for name, difference in DIFFERENCES.items():
        assert f"\n| {difference.script.removeprefix('#').strip()} |" in manual, name
        assert difference.recorded != comparable(recorded[name]), name
