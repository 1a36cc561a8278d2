"""The objects and random choices that volume cases and device cases share."""

from dataclasses import dataclass

from tests.support import kube_objects

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
ZONES = ["east", "west", "north"]
PROBES_PER_CLUSTER = 14

# Each kind's version and path, in the order of creation: a `Uid` must name an earlier object.
KINDS = {
    "Node": ("v1", "nodes"),
    "Pod": ("v1", "namespaces/default/pods"),
    "PersistentVolumeClaim": ("v1", "namespaces/default/persistentvolumeclaims"),
    "PersistentVolume": ("v1", "persistentvolumes"),
    "StorageClass": ("storage.k8s.io/v1", "storageclasses"),
    "CSIDriver": ("storage.k8s.io/v1", "csidrivers"),
    "CSINode": ("storage.k8s.io/v1", "csinodes"),
    "CSIStorageCapacity": ("storage.k8s.io/v1", "namespaces/default/csistoragecapacities"),
    "DeviceClass": ("resource.k8s.io/v1", "deviceclasses"),
    "ResourceSlice": ("resource.k8s.io/v1", "resourceslices"),
    "ResourceClaimTemplate": ("resource.k8s.io/v1", "namespaces/default/resourceclaimtemplates"),
    "ResourceClaim": ("resource.k8s.io/v1", "namespaces/default/resourceclaims"),
}


@dataclass(frozen=True)
class Uid:
    """Stands for an object's uid, which only the API server can choose."""

    kind: str
    name: str


def make(kind, name, **fields):
    return {"kind": kind, "metadata": {"name": name}} | fields


def name_of(one):
    return one["metadata"]["name"]


def pod(name, **spec):
    """So small that only its claims can keep it from a node."""
    return {"kind": "Pod"} | kube_objects.pod(name, cpu="10m", **spec)


def owned_by(pod_name):
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod_name, "uid": Uid("Pod", pod_name)}
    return {"ownerReferences": [owner | {"controller": True}]}


def node_selector(key, *values, operator="In"):
    expression = {"key": key, "operator": operator, "values": list(values)}
    return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}


class Case:
    """A random cluster, in `objects`. Its pods that have no node are the probes."""

    def __init__(self, random):
        self.random, self.objects = random, []
        self.nodes = [f"node-{number}" for number in range(random.randint(4, 6))]
        for number, name in enumerate(self.nodes):
            labels = {} if number > 2 and self.chance(0.2) else {ZONE: ZONES[number % len(ZONES)]}
            self.objects.append({"kind": "Node"} | kube_objects.node(name, labels=labels))

    def add(self, kind, name, **fields):
        self.objects.append(make(kind, name, **fields))
        return self.objects[-1]

    def new_name(self, prefix):
        return f"{prefix}-{len(self.objects)}"

    def chance(self, probability):
        return self.random.random() < probability

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def some(self, values, most):
        return self.random.sample(values, self.random.randint(1, most))
