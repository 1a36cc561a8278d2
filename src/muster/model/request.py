"""What one instance asks of the scheduler, whether it comes from a job or from a pod."""

from collections.abc import Hashable
from typing import Literal

from msgspec import Struct

from muster.model.selectors import Selector, Toleration
from muster.model.zones import Aligned

ANY_ADDRESS = "0.0.0.0"
AnyOf = tuple[Selector, ...]  # A node must match one of them, so the empty one matches none.


class HostPort(Struct, frozen=True, order=True):
    number: int
    protocol: str = "TCP"
    address: str = ANY_ADDRESS


class Attachment(Struct, frozen=True, order=True):
    """A pod's volumes of one CSI driver."""

    driver: str
    count: int
    attached_at: tuple[tuple[str, ...], ...] = ()  # The nodes of each that is attached already.

    @property
    def resource(self) -> str:
        return f"volumes of {self.driver}"


class Need(Struct, frozen=True, cache_hash=True):
    """Particular things that a pod claims of its node, such as devices. A `Supply` judges it."""

    supply: str
    wanted: Hashable  # In that supply's own terms.


class Shape(Struct, frozen=True, cache_hash=True):
    """Everything that decides whether one node, by itself, suits an instance.

    Equal shapes are one equivalence class, whichever jobs they come from. Every tuple is sorted.
    """

    amounts: tuple[tuple[str, int], ...]  # No amount is zero.
    strategy: Literal["pack", "spread"] = "pack"
    nodes: AnyOf = ((),)
    volume_nodes: tuple[AnyOf, ...] = ()  # Where each of its volumes can be reached.
    device_nodes: tuple[AnyOf, ...] = ()  # Likewise for the devices that it has been given.
    needs: tuple[Need, ...] = ()
    preferred_nodes: tuple[tuple[int, Selector], ...] = ()  # With weights from 1 to 100.
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    cores: int = 0
    gpus: int = 0
    gpu_milli: int = 0  # Of each card.
    gpu_models: tuple[str, ...] = ()
    numa: Literal["prefer", "single", "any"] = "prefer"
    custom: tuple[str, ...] = ()  # Those of its amounts that a node may have as named devices.
    user: str = ""  # Whose reservations it may use.
    aligned: Aligned | None = None  # What a kubelet will keep within its NUMA zones.
    attachments: tuple[Attachment, ...] = ()
    packed: tuple[str, ...] = ()  # Those of its amounts that are accelerators, other than `gpu`.
    container: bool = False
    features: tuple[str, ...] = ()  # That its node's agent must have.

    @property
    def needs_exact_fit(self) -> bool:
        return bool(self.cores or self.gpus or self.custom or self.numa == "single")


class PeerSelector(Struct, frozen=True, cache_hash=True):
    """Selects instances by their labels and namespace. Those that it matches are *peers*."""

    selector: Selector | None  # None matches nothing.
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None  # Adds namespaces.


class AffinityTerm(Struct, frozen=True, cache_hash=True):
    """Peers in one domain: on the nodes that have the same value for the label `key`."""

    peers: PeerSelector
    key: str


class Spread(Struct, frozen=True):
    term: AffinityTerm
    required: bool
    max_skew: int = 1
    min_domains: int = 1
    only_selected_nodes: bool = True
    only_tolerated_nodes: bool = False


class Affinity(Struct, frozen=True, cache_hash=True):
    """The labels by which others select an instance, and its own terms about them."""

    namespace: str = "default"
    labels: tuple[tuple[str, str], ...] = ()
    near: tuple[AffinityTerm, ...] = ()
    apart: tuple[AffinityTerm, ...] = ()
    preferred: tuple[tuple[int, AffinityTerm], ...] = ()  # A negative weight keeps apart.
    spreads: tuple[Spread, ...] = ()
    terminating: bool = False


class Request(Struct, frozen=True, cache_hash=True):
    shape: Shape
    affinity: Affinity = Affinity()
