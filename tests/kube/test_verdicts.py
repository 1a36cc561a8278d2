"""Agreement with what the real kube-scheduler found feasible.

MUSTER_TEST_VERDICTS can name a fresh recording to use instead.
"""

import gzip
import json
import os

import pytest
import yaml

from tests.support import needs
from tests.support.simulating import simulate


@pytest.fixture(scope="module")
def cases():
    path = os.environ.get("MUSTER_TEST_VERDICTS")
    with gzip.open(path or needs.shared("data/kube-verdicts/verdicts.jsonl.gz")) as lines:
        return [json.loads(line) for line in lines]


@pytest.mark.parametrize("form", ["pod", "submitted"])
@pytest.mark.parametrize(
    "write", [json.dumps, lambda value: yaml.dump(value, Dumper=yaml.CDumper)], ids=["json", "yaml"]
)
def test_the_same_nodes_are_feasible(cases, form, write, tmp_path):
    assert cases
    for number, case in enumerate(cases):
        items = case["cluster"] + [probe[form] for probe in case["probes"]]
        result = simulate(tmp_path, write({"kind": "List", "items": items}), feasible=True)
        found = {placement.name: placement.feasible for placement in result.placements}
        expected = {probe["pod"]["metadata"]["name"]: probe["feasible"] for probe in case["probes"]}
        assert (number, found, result.notes.warnings()) == (number, expected, [])
