"""All that a node's providers have and are doing, as its agent tells the server."""

from typing import Annotated

from msgspec import Meta, Struct

from muster.model.node import Amounts, Offer, amount_in_words, check_offer
from muster.model.wire.attempts import Words
from muster.model.wire.providers import (
    Label,
    OperationState,
    Parameters,
    Reservations,
    Version,
    VolumeState,
)
from muster.model.wording import counted

MAX_PROVIDERS = 32


class Provider(Struct, frozen=True, omit_defaults=True):
    name: Label
    version: Version = ""
    kinds: tuple[Label, ...] = ()
    total: Amounts = {}  # Its share of the node's, unless it has a problem.
    reservations: Reservations = {}
    problem: Words = ""


class Share(Struct, frozen=True, omit_defaults=True):
    provider: Provider
    volumes: tuple[VolumeState, ...] = ()
    operations: Annotated[tuple[OperationState, ...], Meta(max_length=1000)] = ()
    listed: tuple[Label, ...] = ()  # Those of them that the provider has been seen to have.


class Supply(Struct, frozen=True):
    offer: Offer
    shares: Annotated[tuple[Share, ...], Meta(max_length=MAX_PROVIDERS)] = ()

    def __post_init__(self) -> None:
        check_offer(self.offer)

    def __str__(self) -> str:
        total = (f"{name} {amount_in_words(name, n)}" for name, n in self.offer.total.items())
        versions = (
            f"{share.provider.name}@{'down' if share.provider.problem else share.provider.version}"
            for share in self.shares
        )
        tracked = counted(sum(len(share.operations) for share in self.shares), "operation")
        return f"{', '.join(total)}; from {' '.join(versions)}; {tracked}"


class OperationOrder(Struct, frozen=True):
    id: Label
    provider: Label
    kind: Label
    version: Version
    parameters: Parameters
    holds: Amounts
    was_listed: bool = False  # Then it is only to be tracked, and never passed on again.
