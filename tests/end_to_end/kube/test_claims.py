"""Volumes and devices, with the real controller manager doing its half."""

from tests.support.cluster import eventually
from tests.support.control_plane import AT_ONCE, NODES, PODS
from tests.support.kube_live import (
    CLAIMS,
    DEVICE_CLAIMS,
    DEVICES,
    STORAGE,
    VOLUMES,
    bound,
    create,
    log_of,
    start,
    waits,
    where,
)
from tests.support.kube_objects import (
    card_claim,
    card_class,
    cards,
    claiming,
    local_volume,
    mounting,
    node,
    pod,
    storage_class,
    volume_claim,
)
from tests.support.meddling import meddling, refused, timed_out

SELECTED = "volume.kubernetes.io/selected-node"
PROVISIONER = "disks.example.com"


def test_a_stateful_set_gets_the_local_volumes_that_are_large_enough(plane, home):
    plane.start_controllers("persistentvolume-binder", "statefulset")
    create(plane, NODES, *map(node, "abc"))
    create(plane, f"{STORAGE}/storageclasses", storage_class("local"))
    sizes = {"a": "1Gi", "b": "5Gi", "c": "9Gi"}
    create(plane, VOLUMES, *(local_volume(at, "local", at, size) for at, size in sizes.items()))
    template = pod("", labels={"app": "db"})
    spec = {"replicas": 3, "podManagementPolicy": "Parallel", "template": template}
    spec |= {"selector": {"matchLabels": {"app": "db"}}}
    spec |= {"volumeClaimTemplates": [volume_claim("data", "local", "2Gi")]}
    start(home, plane)
    body = {"metadata": {"name": "db"}, "spec": spec}
    create(plane, "/apis/apps/v1/namespaces/default/statefulsets", body)
    eventually(lambda: sorted(map(str, where(plane).values())) == ["None", "b", "c"])
    for name, at in where(plane).items():
        assert plane.items(CLAIMS)[f"data-{name}"]["spec"].get("volumeName") == at
        if not at:
            waits(plane, name, "0/3 nodes are available")


def test_a_provisioner_is_sent_to_allowed_nodes_with_capacity_until_one_works(plane, home):
    plane.start_controllers("persistentvolume-binder")
    create(plane, NODES, *(node(name, labels={"zone": name}) for name in "abcd"))
    allowed = [{"matchLabelExpressions": [{"key": "zone", "values": ["b", "c", "d"]}]}]
    cloud = storage_class("cloud", PROVISIONER, allowedTopologies=allowed)
    create(plane, f"{STORAGE}/storageclasses", cloud)
    driver = {"metadata": {"name": PROVISIONER}, "spec": {"storageCapacity": True}}
    create(plane, f"{STORAGE}/csidrivers", driver)
    for zone, size in {"a": "9Gi", "b": "1Gi", "c": "9Gi", "d": "9Gi"}.items():
        capacity = {"metadata": {"name": zone}, "storageClassName": "cloud", "capacity": size}
        capacity["nodeTopology"] = {"matchLabels": {"zone": zone}}
        create(plane, f"{STORAGE}/namespaces/default/csistoragecapacities", capacity)
    create(plane, CLAIMS, volume_claim("data", "cloud", "2Gi"))
    create(plane, PODS, pod("p", volumes=mounting("data")))
    start(home, plane)

    def selected():
        return plane.items(CLAIMS)["data"]["metadata"].get("annotations", {}).get(SELECTED)

    first = eventually(selected)
    assert "data to be provisioned" in home.muster("why", "p").stdout
    plane.call("PATCH", f"{CLAIMS}/data", {"metadata": {"annotations": {SELECTED: None}}})
    second = eventually(selected)
    assert ({first, second}, where(plane)) == ({"c", "d"}, {"p": None})
    made, claim = local_volume("made", "cloud", second, "2Gi"), plane.items(CLAIMS)["data"]
    made["spec"]["claimRef"] = {key: claim["metadata"][key] for key in ("namespace", "name", "uid")}
    create(plane, VOLUMES, made)
    assert bound(plane, "p") == second


def test_an_immediate_claim_is_said_to_wait_for_its_provisioner(plane, home):
    create(plane, NODES, node("a"))
    at_once = storage_class("now", PROVISIONER, volumeBindingMode="Immediate")
    create(plane, f"{STORAGE}/storageclasses", at_once)
    create(plane, CLAIMS, volume_claim("data", "now"))
    create(plane, PODS, pod("p", volumes=mounting("data")))
    start(home, plane)
    waits(plane, "p", "which is up to the provisioner of now", "SchedulerError")


def test_claims_from_a_template_get_matching_cards_which_come_free_with_their_pods(plane, home):
    plane.start_controllers("resourceclaim")
    create(plane, NODES, node("a"))
    create(plane, f"{DEVICES}/deviceclasses", card_class())
    create(plane, f"{DEVICES}/resourceslices", cards("a", 5))
    spec = card_claim("", 2)["spec"]
    spec["devices"]["constraints"] = [{"matchAttribute": "cards.example.com/pair"}]
    template = {"metadata": {"name": "pair"}, "spec": {"spec": spec}}
    create(plane, f"{DEVICES}/namespaces/default/resourceclaimtemplates", template)
    start(home, plane)
    claims = [{"name": "cards", "resourceClaimTemplateName": "pair"}]
    for name in "pqr":
        create(plane, PODS, pod(name, resourceClaims=claims))
        if name != "r":
            bound(plane, name)
    waits(plane, "r", "too few devices free for its request cards (needs 2 devices)")

    def cards_of(name):
        (claim,) = (one for key, one in plane.items(DEVICE_CLAIMS).items() if key[0] == name)
        assert [user["name"] for user in claim["status"]["reservedFor"]] == [name]
        return [result["device"] for result in claim["status"]["allocation"]["devices"]["results"]]

    freed = cards_of("p")
    assert sorted([freed, cards_of("q")]) == [["card-0", "card-1"], ["card-2", "card-3"]]
    plane.call("PATCH", f"{PODS}/p/status", {"status": {"phase": "Succeeded"}})
    bound(plane, "r")
    assert cards_of("r") == freed


def test_an_allocation_that_lands_after_its_error_and_its_pod_s_end_is_given_to_nobody_else(
    plane, home
):
    create(plane, NODES, node("a"))
    create(plane, f"{DEVICES}/deviceclasses", card_class())
    create(plane, f"{DEVICES}/resourceslices", cards("a", 1))
    create(plane, DEVICE_CLAIMS, card_claim("late"), card_claim("rival"))
    create(plane, PODS, pod("late", resourceClaims=claiming("late")))
    tries = []

    async def meddle(request, send):
        if request.path.endswith("resourceclaims/late/status"):
            tries.append(send)
            return timed_out()

    with meddling(plane, meddle) as kubeconfig:
        start(home, plane, kubeconfig=kubeconfig)
        eventually(lambda: tries)
        plane.call("DELETE", f"{PODS}/late", AT_ONCE)
        create(plane, PODS, pod("rival", resourceClaims=claiming("rival")))
        waits(plane, "rival", "too few devices free")
        plane.call("PATCH", f"{DEVICE_CLAIMS}/late", {"metadata": {"labels": {"new": "version"}}})
        bound(plane, "rival")


def test_under_the_released_role_plain_pods_are_still_bound(plane, home):
    """That role does not name the kinds that only gangs and claims need."""
    newer = ("storageclasses", "csidrivers", "csistoragecapacities", "podgroups")
    create(plane, NODES, node("a"))
    create(plane, PODS, pod("p"))

    async def meddle(request, send):
        if request.path.endswith(newer) or request.path.startswith(DEVICES):
            return refused()

    with meddling(plane, meddle) as kubeconfig:
        start(home, plane, kubeconfig=kubeconfig)
        bound(plane, "p")
    assert "apply the newest rbac.yaml" in log_of(home)
