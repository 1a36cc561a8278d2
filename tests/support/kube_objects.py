"""Kubernetes objects in few words, for an API server or for the core."""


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


def pod(name, cpu=1, *, pinned=False, labels=None, **spec):
    spec = {"schedulerName": "muster", "containers": [container(cpu, pinned=pinned)]} | spec
    return {"metadata": {"name": name, "labels": labels or {}}, "spec": spec}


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
