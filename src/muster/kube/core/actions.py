"""What the core asks its shell to write to the API server."""

from typing import NamedTuple

from muster.kube.core.pods import Pod


class Bind(NamedTuple):
    pod: Pod
    node: str
    note: str  # For its event.


class Evict(NamedTuple):
    pod: Pod
    note: str


class Tell(NamedTuple):
    """Sets a waiting pod's condition and nominated node."""

    pod: Pod
    message: str
    nominated: str


class Announce(NamedTuple):
    about: Pod | str  # Or a node.
    reason: str
    note: str
    is_warning: bool = True


Action = Bind | Evict | Tell | Announce
