"""Puts a generated cluster on an API server, and records kube-scheduler's verdict on each probe."""

import itertools
import json
from typing import NamedTuple

from tests.oracle.objects import KINDS, Uid, make, name_of, pod
from tests.oracle.scheduler import REFUSAL, kube_scheduler
from tests.support.cluster import eventually
from tests.support.control_plane import AT_ONCE, PODS

CANARY = "canary"


class Verdict(NamedTuple):
    pod: dict
    feasible: list
    message: str


class Recording(NamedTuple):
    cluster: list  # All but the probes, as `kubectl get -o json` gives them.
    verdicts: list


def record(plane, objects):
    """Leaves out a probe that kube-scheduler answers with an error, as that is no verdict."""
    for kind in KINDS:
        plane.call("DELETE", _path(kind), AT_ONCE)
    probes = [name_of(one) for one in objects if _is_probe(one)]
    _create(plane, [_gated(one) if _is_probe(one) else one for one in objects])
    with kube_scheduler(plane) as passed:
        _await_full_caches(plane, passed)
        for name in probes:
            plane.call("PATCH", f"{PODS}/{name}", {"spec": {"schedulingGates": None}})
        refusals = {name: _await_refusal(plane, name) for name in probes}
    listed = _list_all(plane)
    pods = {name_of(one): one for one in listed if _is_probe(one)}
    verdicts = [
        Verdict(pods[name], passed.get(name, []), refusal["message"])
        for name, refusal in refusals.items()
        if refusal["reason"] == "Unschedulable"
    ]
    for verdict in verdicts:
        said = f" {len(verdict.feasible)} {REFUSAL}" if verdict.feasible else REFUSAL
        assert (said in verdict.message) == bool(verdict.feasible), verdict
    return Recording([one for one in listed if not _is_probe(one)], verdicts)


def _is_probe(one):
    return one["kind"] == "Pod" and "nodeName" not in one["spec"]


def _gated(probe):
    """A probe must exist before the claims that it owns, and not be tried until later."""
    return probe | {"spec": probe["spec"] | {"schedulingGates": [{"name": "example.com/wait"}]}}


def _path(kind):
    version, path = KINDS[kind]
    return f"/api/v1/{path}" if version == "v1" else f"/apis/{version}/{path}"


def _create(plane, objects):
    uids = {}
    for one in sorted(objects, key=lambda one: list(KINDS).index(one["kind"])):
        kind, name = one["kind"], name_of(one)
        body = json.loads(json.dumps(one, default=uids.__getitem__))
        uids[Uid(kind, name)] = plane.call("POST", _path(kind), body)["metadata"]["uid"]
        if "status" in body and kind != "Node":  # Only a node is created with its status.
            plane.call("PATCH", f"{_path(kind)}/{name}/status", {"status": body["status"]})


def _list_all(plane):
    listed = [plane.call("GET", "/api/v1/namespaces/default")]
    for kind, (version, _) in KINDS.items():
        for name, one in plane.items(_path(kind)).items():
            if not name.startswith(CANARY):
                listed.append({"apiVersion": version, "kind": kind} | one)
    for one in listed:
        one["metadata"].pop("managedFields", None)
    return listed


def _await_refusal(plane, name):
    def refusal():
        conditions = plane.call("GET", f"{PODS}/{name}")["status"].get("conditions", [])
        return next((one for one in conditions if one["reason"] != "SchedulingGated"), None)

    return eventually(refusal)


def _await_full_caches(plane, passed):
    """Waits until kube-scheduler can use a volume and claims that were made after it started.

    It may try its first pod while its caches of those are still filling. They fill in order, so
    once they hold the newest object they hold the others.
    """
    numbers = itertools.count()

    def fits(**spec):
        name = f"{CANARY}-{next(numbers)}"
        _create(plane, [pod(name, **spec)])
        _await_refusal(plane, name)
        return name in passed

    assert fits()
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
    source = {"csi": {"driver": CANARY, "volumeHandle": CANARY}}
    volume = make("PersistentVolume", CANARY, spec={"capacity": size} | modes | source)
    wanted = {"resources": {"requests": size}, "volumeName": CANARY}
    claim = make("PersistentVolumeClaim", CANARY, spec=wanted | modes)
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    _create(plane, [volume, claim, make("ResourceClaim", CANARY, spec={})])
    eventually(
        lambda: fits(
            volumes=[{"name": CANARY, "persistentVolumeClaim": {"claimName": CANARY}}],
            resourceClaims=[{"name": CANARY, "resourceClaimName": CANARY}],
        )
    )
