"""What the core asks its shell to write to the API server."""

from typing import NamedTuple

from muster.kube.claims.tracker import Write
from muster.kube.core.pods import Gang, GroupStatus, Pod


class Bind(NamedTuple):
    pod: Pod
    node: str
    note: str  # For its event.


class Evict(NamedTuple):
    """All are marked before any is deleted, so that the next leader can finish with a gang."""

    pods: tuple[Pod, ...]
    reason: str  # For their events.
    note: str


class Tell(NamedTuple):
    """Sets a waiting pod's condition and nominated node."""

    pod: Pod
    reason: str
    message: str
    nominated: str


class Report(NamedTuple):
    """Sets a PodGroup's status."""

    gang: Gang
    status: GroupStatus


class Announce(NamedTuple):
    about: Pod | str  # Or a node.
    reason: str
    note: str
    is_warning: bool = True


Action = Bind | Evict | Write | Tell | Report | Announce
