"""Kubernetes objects in few words, for an API server or for the core."""

from muster.kube.groups import PLUGINS, VERSIONS

DRIVER = "cards.example.com"


def node(name, cpu=4, labels=None, **resources):
    size = {"cpu": str(cpu), "memory": "64Gi", "pods": "110"} | resources
    labels = {"kubernetes.io/hostname": name} | (labels or {})
    return {"metadata": {"name": name, "labels": labels}, "status": {"capacity": size}}


def container(cpu=1, *, pinned=False, name="main", **more):
    amounts = {"cpu": str(cpu), "memory": "1Gi"}
    resources = {"limits": amounts} if pinned else {"requests": amounts}
    return {"name": name, "image": "pause", "resources": resources} | more


def with_gpus(count, resource="nvidia.com/gpu"):
    """A pod's `containers`."""
    return [{"name": "main", "image": "pause", "resources": {"limits": {resource: count}}}]


def pod(name, cpu=1, *, pinned=False, labels=None, annotations=None, controller=None, **spec):
    """`controller` is its owner's kind, or KIND/NAME."""
    spec = {"schedulerName": "muster", "containers": [container(cpu, pinned=pinned)]} | spec
    metadata = {"name": name, "labels": labels or {}, "annotations": annotations or {}}
    if controller:
        kind, uid, *_ = f"{controller}/owner".split("/")
        owner = {"apiVersion": "apps/v1", "kind": kind, "name": uid, "uid": uid}
        metadata["ownerReferences"] = [owner | {"controller": True}]
    return {"metadata": metadata, "spec": spec}


def member_of(group, api=PLUGINS, task=""):
    """The arguments that make a pod a member of a PodGroup."""
    if api == PLUGINS:
        return {"labels": {f"{PLUGINS}/pod-group": group}}
    return {"annotations": {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": task}}


def pod_group(name, minimum, api=PLUGINS, topology_key="", **spec):
    return {
        "apiVersion": f"{api}/{VERSIONS[api]}",
        "kind": "PodGroup",
        "metadata": {"name": name, "annotations": {"muster/topology-key": topology_key}},
        "spec": {"minMember": minimum} | spec,
    }


def cards(node, count):
    """A ResourceSlice, whose cards are in pairs."""
    devices = [{"name": f"card-{n}", "attributes": {"pair": {"int": n // 2}}} for n in range(count)]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    return {"metadata": {"name": node}, "spec": spec}


def card_class():
    selector = {"cel": {"expression": f"device.driver == '{DRIVER}'"}}
    return {"metadata": {"name": "card"}, "spec": {"selectors": [selector]}}


def card_claim(name, count=1):
    request = {"name": "cards", "exactly": {"deviceClassName": "card", "count": count}}
    return {"metadata": {"name": name}, "spec": {"devices": {"requests": [request]}}}


def claiming(claim):
    """A pod's `resourceClaims`."""
    return [{"name": "cards", "resourceClaimName": claim}]


def volume_claim(name, storage_class, size="1Gi"):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return {"metadata": {"name": name}, "spec": spec | {"storageClassName": storage_class}}


def local_volume(name, storage_class, node, size="1Gi"):
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": size},
        "storageClassName": storage_class,
        "local": {"path": "/mnt/disk"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    }
    return {"metadata": {"name": name}, "spec": spec, "status": {"phase": "Available"}}


def storage_class(name, provisioner="kubernetes.io/no-provisioner", **more):
    late = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return {"metadata": {"name": name}} | late | more


def mounting(claim):
    """A pod's `volumes`."""
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


def topology(name, free, *, size=8, policy="single-numa-node", scope="pod", **attributes):
    names = {
        "fingerprint": "nodeTopologyPodsFingerprint",
        "method": "nodeTopologyPodsFingerprintMethod",
    }
    said = {"topologyManagerPolicy": policy, "topologyManagerScope": scope}
    said |= {names[key]: value for key, value in attributes.items()}
    zones = [
        {
            "name": f"node-{number}",
            "type": "Node",
            "resources": [
                {"name": "cpu", "capacity": str(size), "allocatable": size, "available": cpus}
            ],
        }
        for number, cpus in enumerate(free)
    ]
    return {
        "apiVersion": "topology.node.k8s.io/v1alpha2",
        "kind": "NodeResourceTopology",
        "metadata": {"name": name},
        "attributes": [{"name": key, "value": value} for key, value in said.items()],
        "zones": zones,
    }
