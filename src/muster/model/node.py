"""A node as its agent describes it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from muster.model.spec import Labels

CPU = "cpu"  # Thousandths of a thread.
MEMORY = "memory"  # Bytes.

Amounts = dict[str, Annotated[int, Meta(ge=0, le=2**53)]]


class Enforcement(Struct, frozen=True):
    cgroups: Literal["v2", "v1", "none"]
    cpu: bool
    memory: bool
    message: str = ""  # What is not enforced, and why.


class Offer(Struct, frozen=True):
    total: Amounts
    labels: Labels
    enforcement: Enforcement
