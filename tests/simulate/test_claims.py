import pytest

from muster.errors import BadInput
from tests.support.kube import node, pod, pod_spec, thing, workload
from tests.support.simulating import simulate

NODES = [node("a", 64), node("b", 64)]
DUMPED = {"uid": "1"}
FROM_TEMPLATE = [{"name": "gpu", "resourceClaimTemplateName": "one"}]


def storage_class(provisioner="disks", mode="WaitForFirstConsumer", metadata=None, **keys):
    keys |= {"provisioner": provisioner, "volumeBindingMode": mode}
    return thing("StorageClass", "fast", metadata=metadata, **keys)


LOCAL = storage_class("kubernetes.io/no-provisioner")


def local_volume(name, host, size="10Gi"):
    terms = [{"matchExpressions": [{"key": "host", "operator": "In", "values": [host]}]}]
    spec = {"storageClassName": "fast", "capacity": {"storage": size}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
    return thing("PersistentVolume", name, spec=spec)


def wants(size="5Gi", **spec):
    return {"storageClassName": "fast", "resources": {"requests": {"storage": size}}} | spec


def claim(metadata=None, **spec):
    return thing("PersistentVolumeClaim", "data", metadata=metadata, spec=wants(**spec))


def mounting(name="data"):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def ephemeral(**spec):
    return [{"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": wants(**spec)}}}]


def stateful(replicas, **spec):
    claims = [{"metadata": {"name": "data"}, "spec": wants(**spec)}]
    return workload("StatefulSet", "db", replicas=replicas, volumeClaimTemplates=claims)


def replicas(count, kind="Deployment", **spec):
    return workload(kind, "web", pod_spec(**spec), replicas=count)


def of_devices(kind, name, **spec):
    return thing(kind, name, spec=spec) | {"apiVersion": "resource.k8s.io/v1"}


def gpus(host, count):
    devices = [{"name": f"gpu-{number}"} for number in range(count)]
    keys = {"driver": "gpus", "pool": {"name": host}, "nodeName": host, "devices": devices}
    return of_devices("ResourceSlice", host, **keys)


ONE_GPU = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "gpu"}}]}}
GPU_CLASS = of_devices("DeviceClass", "gpu")
GPU_TEMPLATE = of_devices("ResourceClaimTemplate", "one", spec=ONE_GPU)


@pytest.mark.parametrize("work", [stateful(3), replicas(3, volumes=ephemeral())])
def test_each_replica_takes_a_free_volume_of_its_own(tmp_path, work):
    volumes = [local_volume("v1", "b"), local_volume("v2", "b"), local_volume("small", "a", "1Gi")]
    result = simulate(tmp_path, [*NODES, LOCAL, *volumes, work])
    assert (result.nodes, result.warnings) == (["b", "b", None], [])
    assert "no free volume that suits" in result.placements[2].message


def test_a_volume_that_a_manifest_s_claim_names_is_not_free(tmp_path):
    objects = [*NODES, LOCAL, local_volume("v", "b"), claim(volumeName="v"), stateful(1)]
    assert simulate(tmp_path, [*objects, pod("p", volumes=mounting())]).nodes == [None, "b"]


def test_a_claim_with_no_class_gets_the_default_one(tmp_path):
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    only_b = [{"matchLabelExpressions": [{"key": "host", "values": ["b"]}]}]
    objects = [*NODES, storage_class(metadata=default, allowedTopologies=only_b)]
    assert simulate(tmp_path, [*objects, stateful(2, storageClassName=None)]).nodes == ["b", "b"]


@pytest.mark.parametrize(
    ("mode", "nodes"),
    [
        ("ReadWriteOnce", ["a", "a"]),
        ("ReadWriteMany", ["a", "b"]),
        ("ReadWriteOncePod", ["a", None]),
    ],
)
def test_replicas_share_a_claim_as_its_access_mode_allows(tmp_path, mode, nodes):
    objects = [*NODES, storage_class(), claim(accessModes=[mode]), replicas(2, volumes=mounting())]
    assert simulate(tmp_path, objects).nodes == nodes


def test_attach_limits_count_bound_pods_and_placed_ones_and_each_volume_once(tmp_path):
    drivers = [{"name": "disks", "allocatable": {"count": 2}}]
    cluster = [node("a", 64), thing("CSINode", "a", spec={"drivers": drivers}), storage_class()]
    cluster += [claim(), pod("bound", nodeName="a", volumes=mounting())]
    work = [stateful(2), pod("p", volumes=mounting()), pod("q", volumes=mounting("data-db-0"))]
    assert simulate(tmp_path, cluster + work).nodes == ["a", None, "a", "a"]


def test_each_replica_gets_devices_of_its_own_from_a_template(tmp_path):
    cluster = [*NODES, GPU_CLASS, GPU_TEMPLATE, gpus("a", 2), gpus("b", 1)]
    work = [
        replicas(2, kind, resourceClaims=FROM_TEMPLATE) for kind in ("Deployment", "StatefulSet")
    ]
    result = simulate(tmp_path, cluster + work)
    assert (result.nodes, result.warnings) == (["b", "a", "a", None], [])
    assert "too few devices free" in result.placements[3].message


def test_pods_that_share_a_resource_claim_go_where_its_device_is(tmp_path):
    cluster = [*NODES, GPU_CLASS, gpus("a", 1), gpus("b", 1)]
    shared = [{"name": "gpu", "resourceClaimName": "ours"}]
    work = [
        of_devices("ResourceClaim", "ours", **ONE_GPU),
        replicas(3, cpu=30, resourceClaims=shared),
    ]
    assert simulate(tmp_path, cluster + work).nodes == ["a", "a", None]


def test_a_gang_that_lacks_devices_leaves_them_all_free(tmp_path):
    group = thing("PodGroup", "g", spec={"minMember": 2})
    objects = [node("a", 2), node("b", 0), GPU_CLASS, GPU_TEMPLATE, gpus("a", 2), gpus("b", 2)]
    objects.append(group | {"apiVersion": "scheduling.x-k8s.io/v1alpha1"})
    for name, cpu in (("large", 2), ("small", 1)):
        labels = {"scheduling.x-k8s.io/pod-group": "g"}
        objects.append(pod(name, labels, cpu=cpu, resourceClaims=FROM_TEMPLATE))
    objects.append(replicas(2, resourceClaims=FROM_TEMPLATE))
    assert simulate(tmp_path, objects).nodes == [None, None, "a", "a"]


@pytest.mark.parametrize(
    ("given", "spec", "warning", "held"),
    [
        ([], {"volumes": mounting()}, "the claim is not given", "data does not exist"),
        ([claim()], {"volumes": mounting()}, "StorageClass fast is not given", "fast does not"),
        (
            [claim(), storage_class(mode="Immediate")],
            {"volumes": mounting()},
            "binds at once",
            "is not bound to a volume yet",
        ),
        (
            [claim(DUMPED, volumeName="v"), local_volume("v", "a")],
            {"volumes": mounting()},
            "has yet to be bound",
            "is not yet bound to the volume v",
        ),
        (
            [GPU_CLASS, GPU_TEMPLATE],
            {"resourceClaims": FROM_TEMPLATE},
            "no ResourceSlice is given",
            "has not yet been made from its template",
        ),
        (
            [gpus("a", 1), of_devices("ResourceClaim", "ours", **ONE_GPU)],
            {"resourceClaims": [{"name": "gpu", "resourceClaimName": "ours"}]},
            "names the DeviceClass gpu",
            "names the DeviceClass gpu",
        ),
    ],
)
def test_what_holds_a_dumped_pod_only_warns_of_a_manifest(tmp_path, given, spec, warning, held):
    objects = [*NODES, *given, pod("manifest", **spec), pod("dumped", metadata=DUMPED, **spec)]
    result = simulate(tmp_path, objects, feasible=True)
    manifest, dumped = result.placements
    assert (manifest.feasible, dumped.feasible) == (["a", "b"], [])
    assert warning in result.warnings[0]
    assert held in dumped.message
    assert simulate(tmp_path, objects).nodes == ["a", None]


@pytest.mark.parametrize(
    "given",
    [[LOCAL], [storage_class(), thing("CSIDriver", "disks", spec={"storageCapacity": True})]],
)
def test_a_class_without_its_volumes_or_capacity_does_not_refuse_a_manifest(tmp_path, given):
    result = simulate(tmp_path, [node("a"), *given, stateful(1)])
    assert (result.nodes, "of its StorageClass fast is given" in result.warnings[0]) == (
        ["a"],
        True,
    )


def test_a_dump_that_lacks_a_kind_is_told_which(tmp_path):
    objects = [*NODES, claim(DUMPED), pod("p", metadata=DUMPED, volumes=mounting())]
    assert simulate(tmp_path, objects).warnings[0].startswith("no StorageClass is given")


@pytest.mark.parametrize(
    ("source", "path"),
    [
        (claim(size="5GB"), "spec.resources.requests.storage"),
        (local_volume("v", "a", "5GB"), "spec.capacity.storage"),
        (thing("CSIStorageCapacity", "c", capacity="5GB"), "capacity"),
        (stateful(1, size="5GB"), "spec.volumeClaimTemplates[0].spec.resources.requests.storage"),
        (pod("p", volumes=ephemeral(size="5GB")), "spec.volumes[0].ephemeral.volumeClaimTemplate"),
    ],
)
def test_a_size_that_is_no_quantity_is_refused_with_its_place(tmp_path, source, path):
    with pytest.raises(BadInput, match=r"input\.yaml:\d+: .* expected a quantity") as error:
        simulate(tmp_path, [source])
    assert f": {path}" in error.value.message


@pytest.mark.parametrize(("order", "nodes"), [(1, ["a"]), (-1, [None])])
def test_claims_of_one_size_are_matched_in_the_pod_s_order(tmp_path, order, nodes):
    """The claim that takes any volume, if it comes first, takes the one that the other needs."""
    labelled = local_volume("smaller", "a")
    labelled["metadata"]["labels"] = {"tier": "gold"}
    choosy = ephemeral(selector={"matchLabels": {"tier": "gold"}})[0] | {"name": "choosy"}
    objects = [node("a"), LOCAL, labelled, local_volume("larger", "a", "20Gi")]
    objects.append(pod("p", volumes=[choosy, *ephemeral()][::order]))
    assert simulate(tmp_path, objects).nodes == nodes
