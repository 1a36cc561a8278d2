"""A Kubernetes node's NUMA zones as its kubelet sees them, and what a pod needs within them."""

from typing import Literal

from msgspec import Struct

Amounts = tuple[tuple[str, int], ...]  # Sorted, in Kubernetes' names, with CPU in thousandths.
Policy = Literal["none", "best-effort", "restricted", "single-numa-node"]
ZoneScore = Literal["fewest-nodes", "least-allocated", "most-allocated", "balanced"]


class Part(Struct, frozen=True):
    """A container's share of what the kubelet aligns."""

    amounts: Amounts
    lasting: bool  # False for an init container, whose share those after it can use again.


class Aligned(Struct, frozen=True, cache_hash=True):
    parts: tuple[Part, ...]  # In the order in which they are admitted.
    whole: Amounts  # The most that the pod holds at one time.


class Stock(Struct, frozen=True):
    """One resource, with an entry for each zone."""

    name: str
    capacity: tuple[int, ...]
    allocatable: tuple[int, ...]
    available: tuple[int, ...]


class Charge(Struct, frozen=True):
    """A pod that the report does not cover, so that nobody knows yet which zone it took."""

    aligned: Aligned
    admitted: bool
    together: bool = False  # It is a member of the gang that is being fitted.


class Zones(Struct, frozen=True, cache_hash=True):
    ids: tuple[int, ...] = ()  # Ascending.
    stocks: tuple[Stock, ...] = ()
    distances: tuple[tuple[int, ...], ...] = ()
    policy: Policy = "none"
    pod_scope: bool = False
    most_zones: int = 8
    charges: tuple[Charge, ...] = ()
    doubt: str = ""  # Why this view is not fresh, in words that can follow "a node with".

    @property
    def can_refuse(self) -> bool:
        return self.policy in ("restricted", "single-numa-node") and bool(self.ids)
