"""For pods with volume claims or resource claims, Muster finds the nodes that kube-scheduler does.

MUSTER_TEST_SEED chooses other clusters for the slow variant.
"""

import json
import os
from collections import Counter
from random import Random

import pytest

from tests.oracle.device_cases import DeviceCase
from tests.oracle.objects import name_of
from tests.oracle.recorder import record
from tests.oracle.volume_cases import VolumeCase
from tests.support import needs
from tests.support.control_plane import ControlPlane
from tests.support.simulating import simulate

SEED = int(os.environ.get("MUSTER_TEST_SEED", "2"))
SLOW = [pytest.mark.slow, pytest.mark.timeout(900)]
MISMATCHES_SHOWN = 5


@pytest.fixture(scope="module")
def plane():
    needs.program("kube-scheduler")
    with ControlPlane() as plane:
        labels = {"resource.kubernetes.io/admin-access": "true"}
        plane.call("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": labels}})
        yield plane


@pytest.fixture(
    scope="module",
    params=[
        # With these seeds, few probes turn on many rules. Choose again if a generator changes.
        pytest.param((VolumeCase, 40, 35), id="volumes"),
        pytest.param((DeviceCase, 40, 27), id="devices"),
        pytest.param((VolumeCase, 300, SEED), id=f"many-volumes-{SEED}", marks=SLOW),
        pytest.param((DeviceCase, 300, SEED), id=f"many-devices-{SEED}", marks=SLOW),
    ],
)
def recordings(request, plane):
    case, wanted, seed = request.param
    random, recordings = Random(seed), []
    while wanted:
        recording = record(plane, case(random).objects)
        assert recording.verdicts, "kube-scheduler answered every probe with an error"
        recordings.append(recording._replace(verdicts=recording.verdicts[:wanted]))
        wanted -= len(recordings[-1].verdicts)
    return recordings


def test_probes_fit_on_no_nodes_on_some_and_on_all(recordings):
    """Or else a scheduler that ignored claims, or refused them all, might agree."""
    sorts = Counter()
    for cluster, verdicts in recordings:
        nodes = sum(one["kind"] == "Node" for one in cluster)
        sorts.update({0: "none", nodes: "all"}.get(len(one.feasible), "some") for one in verdicts)
    least = {"none": 0.1, "some": 0.3, "all": 0.02}
    assert all(sorts[sort] >= share * sorts.total() for sort, share in least.items()), sorts


def test_the_same_nodes_are_feasible(recordings, tmp_path):
    mismatches = []
    for number, (cluster, verdicts) in enumerate(recordings):
        (directory := tmp_path / f"cluster-{number}").mkdir()
        items = cluster + [verdict.pod for verdict in verdicts]
        result = simulate(directory, {"kind": "List", "items": items}, feasible=True)
        found = {placement.name: placement.feasible for placement in result.placements}
        for verdict in verdicts:
            if (ours := found.get(name_of(verdict.pod))) != verdict.feasible:
                mismatches.append(describe(verdict, ours, cluster, directory))
    if mismatches:
        shown = [f"{len(mismatches)} probes differ.", *mismatches[:MISMATCHES_SHOWN]]
        pytest.fail("\n\n".join(shown), pytrace=False)


def describe(verdict, ours, cluster, directory):
    pod = verdict.pod
    lines = [
        f"{name_of(pod)} in {directory / 'input.yaml'}",
        f"Muster:         {ours}",
        f"kube-scheduler: {verdict.feasible}, saying: {verdict.message}",
    ]
    for one in (pod, *claims_of(pod, cluster)):
        said = {"annotations": one["metadata"].get("annotations")}
        said |= {key: one.get(key) for key in ("spec", "status")}
        lines.append(f"{one['kind']} {name_of(one)}: {json.dumps(said)}")
    return "\n".join(lines)


def claims_of(pod, cluster):
    """Those that it names, and those made for it, which name it as their owner."""
    spec = json.dumps(pod["spec"])
    for one in cluster:
        owners = [owner["name"] for owner in one["metadata"].get("ownerReferences", [])]
        if one["kind"].endswith("Claim") and (
            f'"{name_of(one)}"' in spec or name_of(pod) in owners
        ):
            yield one
