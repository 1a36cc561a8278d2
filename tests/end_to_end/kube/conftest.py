from contextlib import closing, suppress

import pytest

from tests.support.cluster import Cluster
from tests.support.control_plane import (
    AT_ONCE,
    GROUPS,
    NODES,
    PODS,
    TOPOLOGIES,
    ApiError,
    ControlPlane,
)
from tests.support.kube_live import (
    BUDGETS,
    CLAIMS,
    DEVICE_CLAIMS,
    DEVICES,
    EVENTS,
    LEASE,
    STORAGE,
    VOLUMES,
)

KEPT_BY_FINALIZERS = (DEVICE_CLAIMS, VOLUMES)
MADE_BY_TESTS = (
    *(PODS, NODES, EVENTS, CLAIMS, BUDGETS, TOPOLOGIES, LEASE, *GROUPS.values()),
    *(f"{STORAGE}/{kind}" for kind in ("storageclasses", "csidrivers", "csinodes")),
    *(f"{DEVICES}/{kind}" for kind in ("deviceclasses", "resourceslices")),
    f"{STORAGE}/namespaces/default/csistoragecapacities",
    f"{DEVICES}/namespaces/default/resourceclaimtemplates",
    "/apis/apps/v1/namespaces/default/statefulsets",
)


@pytest.fixture(scope="session")
def standing():
    with ControlPlane() as plane:
        for value in (10, 100):
            body = {"metadata": {"name": f"p{value}"}, "value": value}
            plane.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", body)
        body = {"metadata": {"name": "p10-never"}, "value": 10, "preemptionPolicy": "Never"}
        plane.call("POST", "/apis/scheduling.k8s.io/v1/priorityclasses", body)
        plane.define_pod_groups()
        yield plane


@pytest.fixture
def plane(standing):
    yield standing
    if "kube-controller-manager" in standing.processes:
        standing.kill("kube-controller-manager")
    for path in KEPT_BY_FINALIZERS:
        for name in standing.items(path):
            standing.call("PATCH", f"{path}/{name}", {"metadata": {"finalizers": None}})
    for path in (*KEPT_BY_FINALIZERS, *MADE_BY_TESTS):
        with suppress(ApiError):
            standing.call("DELETE", path, AT_ONCE)


@pytest.fixture
def home(plane):
    starts = plane.api_server_starts
    with closing(Cluster()) as home:
        yield home
        logs = [path.read_text() for path in home.work.glob("*.log")]
    # An API server that has just started forbids everything until it has read its roles.
    assert plane.api_server_starts > starts or not any("forbidden" in text for text in logs)
