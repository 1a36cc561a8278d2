"""What is to be placed, and what became of it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any, NamedTuple

from msgspec import UNSET, Struct, UnsetType

from muster.kube.groups import Group
from muster.kube.translate import Held
from muster.model.request import Request
from muster.model.wire.attempts import Grant
from muster.simulate.claims import Claimant

NO_GRANT = Grant(0)


@dataclass(eq=False, slots=True)
class Gang:
    """A PodGroup."""

    name: str
    group: Group
    bound: list[str] = field(default_factory=list)  # The task of each member that has a node.


class Member(NamedTuple):
    gang: Gang
    task: str


@dataclass(slots=True)
class Work:
    """Instances that are alike."""

    namespace: str
    name: str
    indexes: range
    request: Request | Held | Claimant  # Held if no node could take it.
    priority: int
    held: tuple[str, str] | None = None  # Why it is not even tried: a reason and a message.
    is_gang: bool = False  # Of a job, which is a gang by itself.
    member: Member | None = None

    def request_at(self, index: int) -> Request | Held:
        request = self.request
        return request.request_at(index) if isinstance(request, Claimant) else request


class Placement(Struct, gc=False):
    namespace: str
    name: str
    index: int
    node: str | None
    gpus: list[dict[str, Any]]
    cpu_ids: tuple[int, ...]
    numa_nodes: tuple[int, ...]
    reason: str | None
    message: str
    feasible: list[str] | UnsetType = UNSET


@dataclass(slots=True)
class Outcome:
    """Where one piece of work went. Once an instance does not fit, the rest are not tried."""

    work: Work
    nodes: list[str]
    unplaced: tuple[str, str] | None = None  # A reason and a message.
    feasible: list[str] | UnsetType = UNSET
    grants: list[Grant] = field(default_factory=list)  # For each node, where the fit is exact.

    def add(self, node: str, grant: Grant | None) -> None:
        """Records where the next instance went."""
        if isinstance(claimant := self.work.request, Claimant):
            claimant.note_placed(self.work.indexes[len(self.nodes)], node)
        self.nodes.append(node)
        if grant is not None:
            self.grants.append(grant)

    def placements(self) -> Iterator[Placement]:
        work = self.work
        nodes, grants = chain(self.nodes, repeat(None)), chain(self.grants, repeat(NO_GRANT))
        for index, node, grant in zip(work.indexes, nodes, grants, strict=False):
            reason, message = self.unplaced if node is None and self.unplaced else (None, "")
            exact = ([share.for_json() for share in grant.gpus], grant.cpu_ids, grant.numa_nodes)
            yield Placement(
                work.namespace, work.name, index, node, *exact, reason, message, self.feasible
            )
