"""Claims and volumes: where they let a pod go, and how many are attached to each node."""

from collections import Counter
from typing import NamedTuple

from muster.kube import objects, translate
from muster.kube.core.pods import Pod
from muster.model.request import AnyOf, Attachment

# Volumes of the older kinds are served by these drivers, and count against their limits.
_MIGRATED = {
    "aws_elastic_block_store": "ebs.csi.aws.com",
    "gce_persistent_disk": "pd.csi.storage.gke.io",
    "azure_disk": "disk.csi.azure.com",
    "cinder": "cinder.csi.openstack.org",
}
# A volume that is on more nodes counts as new on each, or every bind would change every shape.
_MOST_SHARING = 16


class _Claim(NamedTuple):
    volume: str
    is_for_one_pod: bool
    is_going: bool


class _Volume(NamedTuple):
    reach: tuple[AnyOf, ...]
    driver: str


def claims_of(pod: objects.Pod) -> tuple[str, ...]:
    """The keys of a pod's claims. An ephemeral volume's claim is named after the pod."""
    names = (
        volume.persistent_volume_claim.claim_name
        if volume.persistent_volume_claim
        else f"{pod.name}-{volume.name}"
        for volume in pod.spec.volumes
        if volume.persistent_volume_claim or volume.ephemeral is not None
    )
    return tuple(dict.fromkeys(f"{pod.namespace}/{name}" for name in names))


class Volumes:
    """Indexes claims, volumes and their pods. Each change returns the claims that it affects."""

    def __init__(self) -> None:
        self.claims: dict[str, _Claim] = {}
        self.volumes: dict[str, _Volume] = {}
        self.limits: dict[str, dict[str, int]] = {}  # By node and driver.
        self.users: dict[str, dict[Pod, None]] = {}  # By claim.
        self._claims_of_volume: dict[str, set[str]] = {}
        self._holders: dict[str, dict[str, dict[Pod, None]]] = {}  # By claim and node.
        self._on_node: dict[str, dict[Pod, None]] = {}

    def set_claim(self, key: str, claim: objects.Claim | None) -> list[str]:
        if before := self.claims.pop(key, None):
            self._claims_of_volume[before.volume].discard(key)
            if not self._claims_of_volume[before.volume]:
                del self._claims_of_volume[before.volume]
        if claim:
            alone = "ReadWriteOncePod" in claim.spec.access_modes
            going = claim.metadata.deletion_timestamp is not None
            self.claims[key] = _Claim(claim.spec.volume_name, alone, going)
            self._claims_of_volume.setdefault(claim.spec.volume_name, set()).add(key)
        return [] if before == self.claims.get(key) else [key]

    def set_volume(self, name: str, volume: objects.PersistentVolume | None) -> list[str]:
        before = self.volumes.pop(name, None)
        if volume:
            older = (driver for key, driver in _MIGRATED.items() if getattr(volume.spec, key))
            driver = volume.spec.csi.driver if volume.spec.csi else next(older, "")
            self.volumes[name] = _Volume(tuple(translate.volume_reach(volume)), driver)
        changed = before != self.volumes.get(name)
        return sorted(self._claims_of_volume.get(name, ())) if changed else []

    def note_user(self, pod: Pod, *, uses: bool) -> None:
        for key in pod.claims:
            _note(self.users, key, pod, uses)

    def note_holder(self, pod: Pod, node: str, *, holds: bool) -> list[str]:
        changed = []
        for key in pod.claims:
            nodes = self._holders.setdefault(key, {})
            before = len(nodes)
            _note(nodes, node, pod, holds)
            _note(self._on_node, node, pod, holds)
            if len(nodes) != before and min(len(nodes), before) <= _MOST_SHARING:
                changed.append(key)
            if not nodes:
                del self._holders[key]
        return changed

    def resolve(self, pod: Pod) -> translate.PodVolumes | str:
        """What the pod's claims come to, or why it cannot be placed anywhere yet."""
        reach: list[AnyOf] = []
        attached_at: dict[str, list[tuple[str, ...]]] = {}
        for key in pod.claims:
            claim, its = self.claims.get(key), f"its persistentVolumeClaim {key.partition('/')[2]}"
            if claim is None or claim.is_going:
                return f"{its} {'is being deleted' if claim else 'does not exist'}"
            volume = self.volumes.get(claim.volume)
            if volume is None:
                return (
                    f"{its} is not bound to a volume, and Muster does "
                    "not provision volumes that wait for their first consumer"
                )
            holders = self._holders.get(key, {})
            if claim.is_for_one_pod and holders:
                return f"{its} is ReadWriteOncePod, and a pod on {next(iter(holders))} has it"
            reach += volume.reach
            if volume.driver:
                nodes = tuple(sorted(holders)) if len(holders) <= _MOST_SHARING else ()
                attached_at.setdefault(volume.driver, []).append(nodes)
        attachments = (
            Attachment(driver, len(each), tuple(sorted(filter(None, each))))
            for driver, each in sorted(attached_at.items())
        )
        return translate.PodVolumes(tuple(reach), tuple(attachments))

    def attachments_on(self, node: str) -> tuple[dict[str, int], dict[str, int]]:
        """The node's attach limits, as `RoomToAttach` reads them, and how many are attached."""
        limits = self.limits.get(node)
        if not limits:
            return {}, {}
        pods = self._on_node.get(node, ())
        names = {
            self.claims[key].volume for pod in pods for key in pod.claims if key in self.claims
        }
        counts = Counter(self.volumes[name].driver for name in names if name in self.volumes)
        resources = {driver: Attachment(driver, 0).resource for driver in limits}
        return (
            {resources[driver]: limit + 1 for driver, limit in limits.items()},
            {resources[driver]: counts[driver] for driver in limits if counts[driver]},
        )


def _note(index: dict[str, dict[Pod, None]], key: str, pod: Pod, is_in: bool) -> None:
    pods = index.setdefault(key, {})
    if is_in:
        pods[pod] = None
    else:
        pods.pop(pod, None)
    if not pods:
        del index[key]
