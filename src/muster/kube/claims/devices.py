"""The tracker of ResourceClaims: which devices are taken, and how a claim comes to have its own."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from muster.kube import objects
from muster.kube.claims import allocation
from muster.kube.claims.allocation import Unusable, held_by, held_in
from muster.kube.claims.allocator import Found, Lack, Wanted, allocate
from muster.kube.claims.reach import Reach, reaches
from muster.kube.claims.slices import Device, DeviceId, Slices
from muster.kube.claims.tracker import Progress, Tracker, Write, is_made_for
from muster.kube.translate import Held, PodClaims
from muster.model.request import Need
from muster.scheduler.rules.base import POINTS_PER_WEIGHT
from muster.scheduler.rules.kube import packing_points
from muster.scheduler.supply import Undo, Verdict
from muster.scheduler.table import NodeTable, NodeTraits

CLAIM_NOT_READY = "claim_not_ready"
_FINALIZER = "resource.kubernetes.io/delete-protection"
_MOST_CONSUMERS = 256  # Of one claim. The API server refuses more.
_MOST_SELECTORS_KNOWN = 4096


class _Promise(NamedTuple):
    claim_uid: str
    devices: list[DeviceId]
    reach: Reach
    allocation: dict[str, Any]


class Devices(Tracker):
    def __init__(self, table: NodeTable) -> None:
        super().__init__(table, "devices")
        self.claims: dict[str, objects.ResourceClaim] = {}
        self.classes: dict[str, objects.DeviceClassSpec] = {}
        self.slices = Slices(table)
        self._taken: Counter[DeviceId] = Counter()  # By allocations, promises and trials.
        self._promises: dict[str, _Promise] = {}
        self._known_selectors: set[tuple[str, ...]] = set()
        self._new_selectors: list[tuple[tuple[str, ...], Iterator[Device]]] = []

    def set_claim(self, key: str, claim: objects.ResourceClaim | None) -> None:
        before = self.claims.pop(key, None)
        if claim:
            self.claims[key] = claim
        was, now = (held_by(each.status.allocation) if each else [] for each in (before, claim))
        if was != now:
            self._count(now, 1)
            self._count(was, -1)
        self._note_version(_path_of(key), claim)
        self._review_promise(key)
        self.changed[key] = None

    def set_class(self, name: str, source: objects.DeviceClass | None) -> None:
        self.classes.pop(name, None)
        if source:
            self.classes[name] = source.spec
        self.changed |= {
            key: None for key, each in self.claims.items() if not each.status.allocation
        }

    def set_slice(self, name: str, source: objects.ResourceSlice | None) -> None:
        self.note_change(self.slices.set_slice(name, source))

    def claims_in(self, pod: objects.Pod) -> Iterator[str]:
        return (f"{pod.namespace}/{name}" for _, name in _claim_names(pod) if name)

    def resolve(self, pod: objects.Pod) -> PodClaims | Held:
        reach: Reach = ()
        wanted: dict[str, Wanted] = {}
        for source, name in _claim_names(pod):
            if not name:
                words = f"its resource claim {source.name} has not yet been made from its template"
                return Held(CLAIM_NOT_READY, words)
            try:
                claim = self._usable_claim(key := f"{pod.namespace}/{name}", source, pod)
                if claim.status.allocation:
                    reach += allocation.reach_of_allocation(claim.status.allocation)
                elif promise := self._promises.get(key):
                    reach += promise.reach
                else:
                    wanted[key] = self._wanted_by(key)
            except Unusable as error:
                return Held(CLAIM_NOT_READY, f"its ResourceClaim {name} {error}")
        needs = (Need(self.name, tuple(wanted.values())),) if wanted else ()
        return PodClaims(needs, device_nodes=reach)

    def evaluate_new_selectors(self, most: int) -> bool:
        """Evaluates selectors on so many devices ahead of need. Returns whether it did any.

        Done all at once, a costly selector on a large cluster could outlast the leader's lease.
        """
        while self._new_selectors:
            expressions, devices = self._new_selectors[-1]
            if [device.is_selected_by(expressions) for device in islice(devices, most)]:
                return True
            self._new_selectors.pop()
        return False

    def judge(self, wanted: tuple[Wanted, ...], node: NodeTraits, if_empty: bool) -> Verdict:
        if not if_empty and any(self._is_out_of_reach(one.shared_name, node) for one in wanted):
            return Verdict(0, lack="no access to the devices that it shares with other pods")
        found = allocate(
            self._unsettled(wanted), self.slices.at(node), () if if_empty else self._taken
        )
        if isinstance(found, Lack):
            return Verdict(0, lack=found.words, shortfall=found.shortfall)
        points = packing_points(found.left) - POINTS_PER_WEIGHT * found.later_choices
        return Verdict(found.room, points)

    def take(self, wanted: tuple[Wanted, ...], node: NodeTraits) -> Undo:
        claims = self._unsettled(wanted)
        found = self._allocate(claims, node)
        devices = [device for picks in found.picks for device in held_in(picks)]
        unsettle = self._settle_in_trial(
            {
                claim.shared_name: allocation.reach_of_picks(picks)
                for claim, picks in zip(claims, found.picks, strict=True)
                if claim.shared_name
            }
        )

        def undo() -> None:
            unsettle()
            self._count(devices, -1)

        self._count(devices, 1)
        return undo

    def needs_held_by(self, pod: str) -> tuple[Need, ...]:
        """What `give_back` takes for a placed pod: the devices that nobody shares with it."""
        devices = [
            device
            for key in self.claims_of(pod)
            if not self._shared_name(key) and (claim := self.claims.get(key))
            for device in (self._promises[key].devices if key in self._promises else ())
            or held_by(claim.status.allocation)
        ]
        return (Need(self.name, tuple(devices)),) if devices else ()

    def give_back(self, held: tuple[DeviceId, ...]) -> Undo:
        self._count(list(held), -1)
        return lambda: self._count(list(held), 1)

    def deallocate(
        self, key: str, is_waiting: Callable[[objects.Consumer], bool]
    ) -> tuple[Write, ...]:
        """Frees a claim that only waiting pods have, so that they are not tied to its nodes."""
        claim = self.claims.get(key)
        if not (claim and claim.status.allocation) or key in self._placed:
            return ()
        if not all(map(is_waiting, claim.status.reserved_for)):
            return ()
        self.changed[key] = None
        patch = {"status": dict.fromkeys(("allocation", "reservedFor", "devices"))}
        return self._write(key, _path_of(key), claim, patch)

    def _promise(self, pod: objects.Pod, node: NodeTraits) -> None:
        keys = [
            key
            for key in self.claims_of(pod.key)
            if not (self.claims[key].status.allocation or key in self._promises)
        ]
        found = self._allocate([self._wanted_by(key) for key in keys], node)
        for key, picks in zip(keys, found.picks, strict=True):
            claim, reach = self.claims[key], allocation.reach_of_picks(picks)
            status = allocation.as_status(claim, picks, self.classes)
            self._promises[key] = _Promise(claim.metadata.uid, held_in(picks), reach, status)
            self._count(held_in(picks), 1)
            self.changed[key] = None

    def _progress(self, key: str, pod: objects.Pod, node: NodeTraits) -> Progress:
        claim, its = self.claims.get(key), f"its ResourceClaim {key.partition('/')[2]}"
        if claim is None or claim.is_being_deleted:
            return Progress(failure=f"{its} was deleted")
        patch: dict[str, Any]
        consumers = self._consumers_with_placed(key)
        if claim.status.allocation:
            if not reaches(allocation.reach_of_allocation(claim.status.allocation), node):
                return Progress(failure=f"{its} was given devices that this node cannot reach")
            if _is_reserved_for(claim, pod):
                return Progress()
            patch = {"status": {"reservedFor": consumers}}
        elif (promise := self._promises.get(key)) is None:
            return Progress(failure=f"{its} has lost its devices")
        elif any(self._taken[device] > 1 for device in promise.devices):
            return Progress(failure=f"another scheduler gave away a device of {its}")
        elif _FINALIZER not in claim.metadata.finalizers:
            patch = {"metadata": {"finalizers": [*claim.metadata.finalizers, _FINALIZER]}}
        else:
            patch = {"status": {"allocation": promise.allocation, "reservedFor": consumers}}
        if all(consumer.uid != pod.metadata.uid for consumer in consumers):
            return Progress(failure=f"{its} is already in use by the most pods that a claim allows")
        return Progress(f"{its} to be reserved", self._write(key, _path_of(key), claim, patch))

    def _consumers_with_placed(self, key: str) -> list[objects.Consumer]:
        consumers = {each.uid: each for each in self.claims[key].status.reserved_for}
        for pod in self._placed.get(key, {}).values():
            uid = pod.metadata.uid
            consumers.setdefault(uid, objects.Consumer(pod.name, resource="pods", uid=uid))
        return list(consumers.values())[:_MOST_CONSUMERS]

    def _review_promise(self, key: str) -> None:
        if (promise := self._promises.get(key)) is None:
            return
        claim = self.claims.get(key)
        is_open = claim and not claim.status.allocation and claim.metadata.uid == promise.claim_uid
        if not (is_open and (key in self._placed or _path_of(key) in self._written)):
            del self._promises[key]
            self._count(promise.devices, -1)
            self.changed[key] = None

    def _usable_claim(
        self, key: str, source: objects.ResourceClaimSource, pod: objects.Pod
    ) -> objects.ResourceClaim:
        claim = self.claims.get(key)
        if claim is None or claim.is_being_deleted:
            raise Unusable("is being deleted" if claim else "does not exist")
        if source.resource_claim_template_name and not is_made_for(claim, pod):
            raise Unusable("was not made for this pod")
        if len(claim.status.reserved_for) >= _MOST_CONSUMERS and not _is_reserved_for(claim, pod):
            raise Unusable(f"is in use by {_MOST_CONSUMERS} pods, which is the most")
        if _path_of(key) in self._written and key not in self._placed:
            raise Unusable("is being changed")
        return claim

    def _wanted_by(self, key: str) -> Wanted:
        wanted = allocation.wanted_by(self.claims[key], self.classes)
        for choice in (choice for choices in wanted.requests for choice in choices):
            if choice.selectors not in self._known_selectors:
                if len(self._known_selectors) == _MOST_SELECTORS_KNOWN:
                    self._known_selectors.clear()
                self._known_selectors.add(choice.selectors)
                self._new_selectors.append((choice.selectors, self.slices.every_device()))
        return wanted._replace(shared_name=self._shared_name(key))

    def _unsettled(self, wanted: tuple[Wanted, ...]) -> list[Wanted]:
        return [one for one in wanted if one.shared_name not in self._taken_in_trial]

    def _allocate(self, claims: list[Wanted], node: NodeTraits) -> Found:
        found = allocate(claims, self.slices.at(node), self._taken)
        assert isinstance(found, Found)
        return found

    def _count(self, devices: list[DeviceId], sign: int) -> None:
        """Takes (1) or frees (-1) devices. One is counted twice as its promise comes true."""
        changed = []
        for device in devices:
            self._taken[device] += sign
            if self._taken[device] == (1 if sign > 0 else 0):
                changed.append(device)
            if not self._taken[device]:
                del self._taken[device]
        self.note_change(self.slices.rows_near(changed), is_relief=sign < 0)


def _claim_names(pod: objects.Pod) -> Iterator[tuple[objects.ResourceClaimSource, str]]:
    """Each of a pod's claims with its object's name, which is empty until that has been made."""
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    for source in pod.spec.resource_claims:
        name = source.resource_claim_name or made.get(source.name)
        if name != "":  # A status with no name says that no claim was needed.
            yield source, name or ""


def _is_reserved_for(claim: objects.ResourceClaim, pod: objects.Pod) -> bool:
    return any(consumer.uid == pod.metadata.uid for consumer in claim.status.reserved_for)


def _path_of(key: str) -> str:
    return "/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims/{}".format(*key.split("/", 1))
