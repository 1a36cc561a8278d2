"""The objects of the scenarios `claims` and `gangs` of benchmarks.kube, as posts to make."""

from typing import Any
from uuid import UUID

Json = dict[str, Any]
Post = tuple[str, Json]

PODS = "/api/v1/namespaces/default/pods"
RESOURCES = "/apis/resource.k8s.io/v1"
CLAIMS = f"{RESOURCES}/namespaces/default/resourceclaims"
DRIVER = "gpu.nvidia.com"
GPUS_PER_NODE = 8
GROUP_API = "scheduling.x-k8s.io"
GROUP_LABEL = f"{GROUP_API}/pod-group"
GROUPS = f"/apis/{GROUP_API}/v1alpha1/namespaces/default/podgroups"


def device_class() -> Post:
    expression = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
    spec = {"selectors": [{"cel": {"expression": expression}}]}
    return f"{RESOURCES}/deviceclasses", {"metadata": {"name": DRIVER}, "spec": spec}


def resource_slice(number: int, node: str) -> Post:
    """Each card has its own uuid, so no two devices are alike, as in a real cluster."""
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {
                "type": {"string": "gpu"},
                "uuid": {"string": f"GPU-{UUID(int=number * GPUS_PER_NODE + index)}"},
                "productName": {"string": "NVIDIA H100 80GB HBM3"},
                "architecture": {"string": "Hopper"},
                "driverVersion": {"version": "570.86.10"},
                "index": {"int": index},
            },
            "capacity": {"memory": {"value": "81559Mi"}},
        }
        for index in range(GPUS_PER_NODE)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    return f"{RESOURCES}/resourceslices", {"metadata": {"name": node}, "spec": spec}


def with_claim(pod: Json) -> list[Post]:
    """The pod, and a claim of the same name for one card."""
    name = pod["metadata"]["name"]
    pod["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": name}]
    pod["spec"]["containers"][0]["resources"]["claims"] = [{"name": "gpu"}]
    requests = [{"name": "gpu", "exactly": {"deviceClassName": DRIVER}}]
    claim = {"metadata": {"name": name}, "spec": {"devices": {"requests": requests}}}
    return [(CLAIMS, claim), (PODS, pod)]


def pod_group_definition() -> Post:
    """Enough of scheduler-plugins' PodGroup to store one and to write its status."""
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {
        "name": "v1alpha1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
    }
    definition = {
        "metadata": {"name": f"podgroups.{GROUP_API}"},
        "spec": {
            "group": GROUP_API,
            "scope": "Namespaced",
            "names": {"plural": "podgroups", "kind": "PodGroup"},
            "versions": [version],
        },
    }
    return "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition


def pod_group(name: str, size: int) -> Post:
    kind = {"apiVersion": f"{GROUP_API}/v1alpha1", "kind": "PodGroup"}
    return GROUPS, kind | {"metadata": {"name": name}, "spec": {"minMember": size}}
