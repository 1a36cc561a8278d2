"""Starts `muster kube` against a control plane, and looks at what it did."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

from tests.support.cluster import eventually
from tests.support.control_plane import (
    PODS,
)

EVENTS = "/apis/events.k8s.io/v1/namespaces/default/events"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
VOLUMES = "/api/v1/persistentvolumes"
STORAGE = "/apis/storage.k8s.io/v1"
DEVICES = "/apis/resource.k8s.io/v1"
DEVICE_CLAIMS = f"{DEVICES}/namespaces/default/resourceclaims"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/muster"


def start(home, plane, *flags, kubeconfig=None):
    flags = ("--kubeconfig", kubeconfig or plane.kubeconfig, *flags)
    return home.start("kube", *flags, "--log-file", home.work / "kube.log")


def log_of(home):
    return (home.work / "kube.log").read_text() if (home.work / "kube.log").exists() else ""


def create(plane, path, *objects):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda one: plane.call("POST", path, one), objects))


def where(plane):
    return {name: one["spec"].get("nodeName") for name, one in plane.items(PODS).items()}


def bound(plane, name):
    return eventually(lambda: where(plane)[name])


def waits(plane, name, words, reason="Unschedulable"):
    def condition():
        conditions = plane.call("GET", f"{PODS}/{name}")["status"].get("conditions", [])
        return next((one for one in conditions if words in one.get("message", "")), None)

    found = eventually(condition)
    assert (found["type"], found["status"], found["reason"]) == (
        "PodScheduled",
        "False",
        reason,
    )


def notes(plane, name):
    events = plane.items(EVENTS).values()
    return [(one["reason"], one["note"]) for one in events if one["regarding"]["name"] == name]


def get(home, path):
    with closing(HTTPConnection((home.home / "kube/address").read_text().strip())) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
