"""What the trackers of volumes and of devices have in common."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

from muster.kube import objects
from muster.kube.claims.reach import Reach, reaches
from muster.kube.translate import Held, PodClaims
from muster.scheduler.supply import Supply, Undo
from muster.scheduler.table import NodeTable, NodeTraits


class Write(NamedTuple):
    """A merge patch that lands only on one version of its object, so it is safe to repeat."""

    tracker: "Tracker"
    claim: str  # Whose sake it is for.
    path: str
    subresource: str
    patch: dict[str, Any]

    @property
    def version(self) -> str:
        return str(self.patch["metadata"]["resourceVersion"])


class Progress(NamedTuple):
    """How far a placed pod's claims have got. All three are empty when it can be bound."""

    awaited: str = ""
    writes: tuple[Write, ...] = ()
    failure: str = ""  # Why it must be placed afresh.


class Tracker(Supply):
    """Claims and pods go by their keys, `NAMESPACE/NAME`."""

    def __init__(self, table: NodeTable, name: str) -> None:
        super().__init__(table, name)
        self.users: dict[str, dict[str, None]] = {}  # The pods that name each claim.
        self.changed: dict[str, None] = {}  # Claims whose users must be looked at again.
        self._claims_of: dict[str, tuple[str, ...]] = {}  # By pod.
        self._placed: dict[str, dict[str, objects.Pod]] = {}  # The users that await a bind.
        self._written: dict[str, str] = {}  # By path, the version that a write may still change.
        self._taken_in_trial: dict[str, Reach] = {}  # Shared claims that one user has settled.

    @abstractmethod
    def claims_in(self, pod: objects.Pod) -> Iterable[str]:
        """The keys of the claims that a pod names."""

    @abstractmethod
    def resolve(self, pod: objects.Pod) -> PodClaims | Held:
        """What the pod's claims ask of a node, or why it cannot be placed anywhere yet."""

    @abstractmethod
    def _promise(self, pod: objects.Pod, node: NodeTraits) -> None:
        """Chooses what meets those of the pod's claims that are open."""

    @abstractmethod
    def _progress(self, key: str, pod: objects.Pod, node: NodeTraits) -> Progress:
        """How far one claim has got."""

    @abstractmethod
    def _review_promise(self, key: str) -> None:
        """Drops a claim's promise if it is kept, or nobody needs it and no write may yet land."""

    def note_user(self, pod: str, source: objects.Pod | None) -> None:
        """Records which claims a pod names. None is for a pod that has gone."""
        keys = tuple(dict.fromkeys(self.claims_in(source))) if source else ()
        if keys == (before := self._claims_of.get(pod, ())):
            return
        for key in set(before) - set(keys):
            del self.users[key][pod]
            if not self.users[key]:
                del self.users[key]
        for key in keys:
            self.users.setdefault(key, {})[pod] = None
            if len(self.users[key]) == 2:
                self.changed[key] = None
        self._claims_of[pod] = keys
        if not keys:
            del self._claims_of[pod]

    def claims_of(self, pod: str) -> tuple[str, ...]:
        return self._claims_of.get(pod, ())

    def promise(self, pod: objects.Pod, node: NodeTraits) -> None:
        """Sets aside what the pod needs on a node that the engine has found to suit it."""
        if keys := self.claims_of(pod.key):
            self._promise(pod, node)
            for key in keys:
                self._placed.setdefault(key, {})[pod.key] = pod

    def progress(self, pod: objects.Pod, node: NodeTraits) -> list[Progress]:
        return [self._progress(key, pod, node) for key in self.claims_of(pod.key)]

    def withdraw(self, pod: str) -> None:
        """Notes that a placed pod has been bound, or will not be."""
        for key in self.claims_of(pod):
            if self._placed.get(key, {}).pop(pod, None) and not self._placed[key]:
                del self._placed[key]
                self._review_promise(key)

    def may_land(self, write: Write) -> bool:
        """False once the watch has shown another version of its object."""
        return self._written.get(write.path) == write.version

    def note_refusal(self, write: Write) -> None:
        """Notes that a write surely did not land, and never will."""
        if self.may_land(write):
            del self._written[write.path]
            self.changed[write.claim] = None
            self._review_promise(write.claim)

    def _write(
        self, claim: str, path: str, to: objects.Object, patch: dict[str, Any]
    ) -> tuple[Write, ...]:
        """Makes a write, unless one is under way. The watch tells how that ended."""
        if path in self._written:
            return ()
        self._written[path] = version = to.metadata.resource_version
        patch["metadata"] = patch.get("metadata", {}) | {"resourceVersion": version}
        return (Write(self, claim, path, "/status" if "status" in patch else "", patch),)

    def _note_version(self, path: str, source: objects.Object | None) -> None:
        if source is None or self._written.get(path) != source.metadata.resource_version:
            self._written.pop(path, None)

    def _shared_name(self, key: str) -> str:
        """The key if several pods name the claim. Leaving it out lets pods share a shape."""
        return key if len(self.users.get(key, ())) > 1 else ""

    def _is_out_of_reach(self, shared_name: str, node: NodeTraits) -> bool:
        return not reaches(self._taken_in_trial.get(shared_name, ()), node)

    def _settle_in_trial(self, settled: dict[str, Reach]) -> Undo:
        """Ties the other users of shared claims to where the first has had them met."""
        rows = range(len(self.table.nodes) if settled else 0)

        def undo() -> None:
            for name in settled:
                del self._taken_in_trial[name]
            self.note_change(rows)

        self._taken_in_trial |= settled
        self.note_change(rows)
        return undo


def is_made_for(claim: objects.Object, pod: objects.Pod) -> bool:
    """Whether a claim that comes from a pod's template is that pod's, and not a namesake's."""
    return not pod.metadata.uid or bool(
        claim.controller and claim.controller.uid == pod.metadata.uid
    )
