"""The tracker of PersistentVolumeClaims: where they let a pod go, and how they come to be bound."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from muster.kube import objects, translate
from muster.kube.claims.reach import Reach, only_at, reaches, rows_in
from muster.kube.claims.storage import Storage, Volume, Wanted, allowed_by, bytes_in, class_of
from muster.kube.claims.tracker import Progress, Tracker, is_made_for
from muster.kube.translate import Held, PodClaims
from muster.model.request import Attachment, Need
from muster.model.spec import MAX_COUNT
from muster.model.states import Reason
from muster.scheduler.supply import Undo, Verdict
from muster.scheduler.table import NodeTable, NodeTraits

# A volume that is on more nodes counts as new on each, or every bind would change every shape.
_MOST_SHARING = 16
_MOST_SHUNNED = 16
_FOR_MANY_NODES = {"ReadWriteMany", "ReadOnlyMany"}


@dataclass
class _Promise:
    claim_uid: str
    node: str
    volume: str  # A free one, or empty to have one provisioned for that node.
    was_asked_for: bool = False  # Whether the claim has been seen to name the node.


def is_bound(claim: objects.Claim) -> bool:
    return bool(claim.spec.volume_name) and claim.metadata.annotations.bind_completed is not None


def ephemeral_claim_name(pod: objects.Pod, volume: objects.Volume) -> str:
    return f"{pod.name}-{volume.name}"


class Volumes(Tracker):
    def __init__(self, table: NodeTable) -> None:
        super().__init__(table, "volumes")
        self.claims: dict[str, objects.Claim] = {}
        self.storage = Storage()
        self.limits: dict[str, dict[str, int]] = {}  # By node and driver.
        self._claims_of_volume: dict[str, dict[str, None]] = {}
        self._volumes_naming: dict[str, dict[str, None]] = {}  # By claim.
        self._holders: dict[str, dict[str, dict[str, None]]] = {}  # Pods, by claim and node.
        self._on_node: dict[str, dict[str, None]] = {}
        self._promises: dict[str, _Promise] = {}
        self._set_aside: dict[str, str] = {}  # Free volumes that are not, with each one's claim.
        self._given_up_on: dict[str, deque[str]] = {}  # Nodes where a claim's provisioner failed.

    def set_claim(self, key: str, claim: objects.Claim | None) -> None:
        if claim:
            bytes_in(claim.spec.resources.requests)  # Raises BadValue before anything has changed.
        if before := self.claims.pop(key, None):
            _note(self._claims_of_volume, before.spec.volume_name, key, False)
        if claim:
            self.claims[key] = claim
            _note(self._claims_of_volume, claim.spec.volume_name, key, True)
        if claim is None or is_bound(claim):
            self._given_up_on.pop(key, None)
        elif (promise := self._promises.get(key)) and claim.metadata.annotations.selected_node:
            promise.was_asked_for = True
        self._note_version(_claim_path(key), claim)
        self._review_promise(key)
        self.changed[key] = None

    def set_volume(self, name: str, source: objects.PersistentVolume | None) -> None:
        before = self.storage.volumes.get(name)
        self._note_reaches(self.storage.set_volume(name, source))
        self._note_version(_volume_path(name), source)
        for volume, is_in in ((before and before.source, False), (source, True)):
            if volume and (claim := volume.spec.claim_ref):
                _note(self._volumes_naming, key := f"{claim.namespace}/{claim.name}", name, is_in)
                self.changed[key] = None
        self.changed |= self._claims_of_volume.get(name, {})
        if promised_to := self._set_aside.get(name):
            self.changed[promised_to] = None
            self._review_promise(promised_to)

    def set_class(self, name: str, source: objects.StorageClass | None) -> None:
        self.storage.classes.pop(name, None)
        if source:
            self.storage.classes[name] = source
        self._note_reaches([()])
        self.changed |= self._claims_of_volume.get("", {})

    def set_driver(self, name: str, source: objects.CsiDriver | None) -> None:
        drivers = self.storage.reporting_drivers
        (drivers.add if source and source.spec.storage_capacity else drivers.discard)(name)
        self._note_reaches([()])

    def set_capacity(self, key: str, source: objects.StorageCapacity | None) -> None:
        self._note_reaches(self.storage.set_capacity(key, source))

    def set_limits(self, node: str, source: objects.CsiNode | None) -> None:
        self.limits.pop(node, None)
        if source:
            counts = {driver.name: driver.allocatable.count for driver in source.spec.drivers}
            self.limits[node] = {driver: n for driver, n in counts.items() if n is not None}

    def claims_in(self, pod: objects.Pod) -> Iterator[str]:
        for volume in pod.spec.volumes:
            if volume.persistent_volume_claim:
                yield f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}"
            elif volume.ephemeral:
                yield f"{pod.namespace}/{ephemeral_claim_name(pod, volume)}"

    def exclusive_claims_of(self, pod: str) -> list[str]:
        """Those that no other pod can have meanwhile."""
        claims = filter(None, map(self.claims.get, self.claims_of(pod)))
        return [claim.name for claim in claims if "ReadWriteOncePod" in claim.spec.access_modes]

    def note_holder(self, pod: str, node: str, *, holds: bool) -> None:
        """Records that a pod has its volumes on a node, or no longer."""
        for key in self.claims_of(pod):
            nodes = self._holders.setdefault(key, {})
            before = len(nodes)
            _note(nodes, node, pod, holds)
            _note(self._on_node, node, pod, holds)
            if len(nodes) != before and min(len(nodes), before) <= _MOST_SHARING:
                self.changed[key] = None
            if not nodes:
                del self._holders[key]

    def with_limits(self, node: NodeTraits) -> NodeTraits:
        """The node with its attach limits, as `RoomToAttach` reads them, and what is attached."""
        limits = self.limits.get(node.name)
        if not limits:
            return node
        keys = {key for pod in self._on_node.get(node.name, ()) for key in self.claims_of(pod)}
        counts = Counter(self._driver_of(self.claims[key]) for key in keys if key in self.claims)
        resources = {driver: Attachment(driver, 0).resource for driver in limits}
        total = {resources[driver]: limit + 1 for driver, limit in limits.items()}
        attached = {resources[driver]: counts[driver] for driver in limits if counts[driver]}
        return replace(node, total={**node.total, **total}, booked=attached)

    def resolve(self, pod: objects.Pod) -> PodClaims | Held:
        reach: Reach = ()
        wanted, shunned = [], list[str]()
        attached_at: dict[str, list[tuple[str, ...]]] = {}
        for key in dict.fromkeys(self.claims_in(pod)):
            if problem := self._problem_with(key, pod):
                return Held(Reason.VOLUME_NOT_READY, f"{_its(key)} {problem}")
            claim, holders = self.claims[key], self._holders.get(key, {})
            reach += self._reach_of(key)
            if self._is_open(key):
                wanted.append(self._wanted_by(key))
                shunned += self._given_up_on.get(key, ())
            if driver := self._driver_of(claim):
                nodes = tuple(sorted(holders)) if len(holders) <= _MOST_SHARING else ()
                attached_at.setdefault(driver, []).append(nodes)
        attachments = (
            Attachment(driver, len(each), tuple(sorted(filter(None, each))))
            for driver, each in sorted(attached_at.items())
        )
        wanted.sort(key=lambda one: one.size_bytes)  # Equals stay in the pod's order.
        needs = (Need(self.name, tuple(wanted)),) if wanted else ()
        return PodClaims(needs, reach, attachments=tuple(attachments), shunned=tuple(shunned))

    def judge(self, wanted: tuple[Wanted, ...], node: NodeTraits, if_empty: bool) -> Verdict:
        found = self._match(self._unsettled(wanted), node, {} if if_empty else self._set_aside)
        if isinstance(found, str):
            return Verdict(0, lack=found)
        if not if_empty and any(self._is_out_of_reach(one.shared_name, node) for one in wanted):
            return Verdict(0, lack="no access to the volume that it shares with other pods")
        return Verdict(MAX_COUNT)

    def take(self, wanted: tuple[Wanted, ...], node: NodeTraits) -> Undo:
        found = self._match(unsettled := self._unsettled(wanted), node, self._set_aside)
        assert not isinstance(found, str)
        volumes = {volume.source.name: volume.reach for volume in found if volume}
        unsettle = self._settle_in_trial(
            {
                one.shared_name: volume.reach if volume else self._reach_of_new(one, node.name)
                for one, volume in zip(unsettled, found, strict=True)
                if one.shared_name
            }
        )

        def undo() -> None:
            unsettle()
            for name in volumes:
                self._set_aside.pop(name, None)
            self._note_reaches(list(volumes.values()))

        self._set_aside |= dict.fromkeys(volumes, "")
        self._note_reaches(list(volumes.values()))
        return undo

    def _promise(self, pod: objects.Pod, node: NodeTraits) -> None:
        keys = filter(self._is_open, self.claims_of(pod.key))
        wanted = [(self._wanted_by(key), key) for key in keys]
        wanted.sort(key=lambda pair: pair[0].size_bytes)  # As `resolve` had them judged.
        found = self._match([one for one, _ in wanted], node, self._set_aside)
        assert not isinstance(found, str)
        for (one, key), volume in zip(wanted, found, strict=True):
            name = volume.source.name if volume else ""
            self._promises[key] = _Promise(
                self.claims[key].metadata.uid, node.name, name, one.only_new
            )
            self.changed[key] = None
            if volume:
                self._set_aside[name] = key
                self._note_reaches([volume.reach])

    def _progress(self, key: str, pod: objects.Pod, node: NodeTraits) -> Progress:
        claim, promise = self.claims.get(key), self._promises.get(key)
        if claim is None or claim.is_being_deleted:
            return Progress(failure=f"{_its(key)} was deleted")
        if is_bound(claim):
            if not (volume := self.storage.volumes.get(claim.spec.volume_name)):
                return Progress(f"the volume of {_its(key)} to appear")
            failure = f"{_its(key)} was bound to a volume that this node cannot reach"
            return Progress(failure="" if reaches(volume.reach, node) else failure)
        if promise is None:
            return Progress(failure=f"{_its(key)} has changed")
        if promise.volume:
            return self._progress_of_binding(key, claim, promise.volume)
        awaited, selected = (
            f"{_its(key)} to be provisioned",
            claim.metadata.annotations.selected_node,
        )
        if selected:
            failure = f"{_its(key)} is being provisioned for {selected}"
            return Progress(awaited) if selected == promise.node else Progress(failure=failure)
        if promise.was_asked_for:
            self._given_up_on.setdefault(key, deque(maxlen=_MOST_SHUNNED)).append(promise.node)
            return Progress(failure=f"the provisioner of {_its(key)} gave up on {promise.node}")
        patch = {"metadata": {"annotations": {"volume.kubernetes.io/selected-node": promise.node}}}
        return Progress(awaited, self._write(key, _claim_path(key), claim, patch))

    def _progress_of_binding(self, key: str, claim: objects.Claim, name: str) -> Progress:
        """Points the volume at its claim. The controller manager then completes the binding."""
        volume, awaited = self.storage.volumes.get(name), f"{_its(key)} to be bound to {name}"
        if volume and _names(volume, claim):
            return Progress(awaited)
        if volume is None or not volume.is_free:
            return Progress(failure=f"the volume {name} is no longer free")
        reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": claim.metadata.uid}
        patch: dict[str, Any] = {
            "metadata": {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}},
            "spec": {"claimRef": reference | {"namespace": claim.namespace, "name": claim.name}},
        }
        return Progress(awaited, self._write(key, _volume_path(name), volume.source, patch))

    def _review_promise(self, key: str) -> None:
        if (promise := self._promises.get(key)) is None:
            return
        claim = self.claims.get(key)
        is_open = claim and not is_bound(claim) and claim.metadata.uid == promise.claim_uid
        path = _volume_path(promise.volume) if promise.volume else _claim_path(key)
        if path in self._written or (is_open and key in self._placed):
            return
        del self._promises[key]
        self.changed[key] = None
        self._set_aside.pop(promise.volume, None)
        if (volume := self.storage.volumes.get(promise.volume)) and volume.is_free:
            self._note_reaches([volume.reach])

    def _problem_with(self, key: str, pod: objects.Pod) -> str:
        claim = self.claims.get(key)
        if claim is None or claim.is_being_deleted:
            return "is being deleted" if claim else "does not exist"
        made = (ephemeral_claim_name(pod, each) for each in pod.spec.volumes if each.ephemeral)
        if claim.name in made and not is_made_for(claim, pod):
            return "was not made for this pod"
        if "ReadWriteOncePod" in claim.spec.access_modes and (nodes := self._holders.get(key)):
            return f"is ReadWriteOncePod, and a pod on {next(iter(nodes))} has it"
        if name := claim.spec.volume_name:
            if not is_bound(claim):
                return f"is not yet bound to the volume {name} that it names"
            return "" if name in self.storage.volumes else f"has lost its volume {name}"
        if not (name := class_of(claim)):
            return "is not bound to a volume, and has no storage class"
        if name not in self.storage.classes:
            return f"is not bound to a volume, and its storage class {name} does not exist"
        if self.storage.classes[name].volume_binding_mode != "WaitForFirstConsumer":
            return f"is not bound to a volume yet, which is up to the provisioner of {name}"
        return ""

    def _is_open(self, key: str) -> bool:
        """Whether a volume has yet to be chosen for the claim."""
        return not is_bound(self.claims[key]) and key not in self._promises

    def _reach_of(self, key: str) -> Reach:
        claim, promise = self.claims[key], self._promises.get(key)
        name = claim.spec.volume_name or (promise.volume if promise else "")
        if volume := self.storage.volumes.get(name):
            return volume.reach
        if promise:
            return self._reach_of_new(self._wanted_by(key), promise.node)
        return only_at(node) if (node := claim.metadata.annotations.selected_node) else ()

    def _reach_of_new(self, wanted: Wanted, node: str) -> Reach:
        """Where a volume that has yet to be provisioned for a node is expected to be of use.

        One for many nodes is trusted to reach them, or a gang that shares it could never start.
        No pod is bound until the volume has shown where it really is.
        """
        storage_class = self.storage.classes.get(wanted.class_name)
        if storage_class and not _FOR_MANY_NODES.isdisjoint(wanted.access_modes):
            return allowed_by(storage_class)
        return only_at(node)

    def _wanted_by(self, key: str) -> Wanted:
        claim = self.claims[key]
        spec = claim.spec
        wanted = Wanted(
            bytes_in(spec.resources.requests),
            class_of(claim),
            tuple(sorted(spec.access_modes)),
            spec.volume_mode,
            spec.volume_attributes_class_name,
            translate.label_selector(spec.selector) or (),
            only_new=bool(claim.metadata.annotations.selected_node),
            shared_name=self._shared_name(key),
        )
        for name in self._volumes_naming.get(key, ()):
            if _names(volume := self.storage.volumes[name], claim) and volume.can_hold(wanted):
                return wanted._replace(prebound=name)
        return wanted

    def _driver_of(self, claim: objects.Claim) -> str:
        if volume := self.storage.volumes.get(claim.spec.volume_name):
            return volume.driver
        storage_class = self.storage.classes.get(class_of(claim))
        return storage_class.provisioner if storage_class else ""

    def _unsettled(self, wanted: tuple[Wanted, ...]) -> list[Wanted]:
        return [one for one in wanted if one.shared_name not in self._taken_in_trial]

    def _match(
        self, wanted: list[Wanted], node: NodeTraits, taken: dict[str, str]
    ) -> list[Volume | None] | str:
        """A free volume for each claim, or None where one is to be made. Or what the node lacks."""
        found: list[Volume | None] = []
        for one in wanted:
            chosen = [volume.source.name for volume in found if volume]
            found.append(self.storage.free_volume(one, node, taken, chosen))
            if found[-1] is None and (lack := self.storage.lack_of_new_volume(one, node)):
                return lack
        return found

    def _note_reaches(self, changed: list[Reach]) -> None:
        for reach in set(changed):
            self.note_change(rows_in(self.table, reach))


def _names(volume: Volume, claim: objects.Claim) -> bool:
    reference = volume.source.spec.claim_ref
    return (
        reference is not None
        and f"{reference.namespace}/{reference.name}" == claim.key
        and reference.uid in ("", claim.metadata.uid)
    )


def _its(key: str) -> str:
    return f"its persistentVolumeClaim {key.partition('/')[2]}"


def _claim_path(key: str) -> str:
    return "/api/v1/namespaces/{}/persistentvolumeclaims/{}".format(*key.split("/", 1))


def _volume_path(name: str) -> str:
    return f"/api/v1/persistentvolumes/{name}"


def _note(index: dict[str, dict[str, None]], key: str, item: str, is_in: bool) -> None:
    items = index.setdefault(key, {})
    if is_in:
        items[item] = None
    else:
        items.pop(item, None)
    if not items:
        del index[key]
