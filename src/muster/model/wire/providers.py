"""What a provider and its agent say to each other: for a plug-in, one JSON object a line.

docs/reference/provider-protocol.md describes it. Within one `PROTOCOL`, a field may be added if it
has a default.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct, json

from muster.model.hardware import Hardware
from muster.model.node import Amounts
from muster.model.spec import ResourceName
from muster.model.wire.attempts import Amount, Words

PROTOCOL = 1
MAX_LINE_BYTES = 1024 * 1024
MAX_OPERATIONS = 200  # Pending at one provider.
MAX_VOLUMES = 1000  # Of one provider.

# These become directory names, so nothing else may pass for one.
Label = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}\Z")]
Version = Annotated[str, Meta(max_length=100)]
Text = Annotated[str, Meta(pattern=r"^[^\x00]{0,4096}\Z")]
Environment = Annotated[
    dict[Annotated[str, Meta(pattern=r"^(?!MUSTER_)[A-Za-z_][A-Za-z0-9_]{0,99}\Z")], Text],
    Meta(max_length=32),
]
Parameters = Annotated[dict[Label, Words], Meta(max_length=32)]
Reservations = Annotated[dict[Words, Amounts], Meta(max_length=100)]  # By user.


class Kind(StrEnum):
    """The operations that Muster itself plans. A plug-in may have others."""

    CREATE_VOLUME = "create_volume"
    GROW_VOLUME = "grow_volume"
    DELETE_VOLUME = "delete_volume"
    RESERVE = "reserve"
    UNRESERVE = "unreserve"


VOLUME_KINDS = (Kind.CREATE_VOLUME, Kind.GROW_VOLUME, Kind.DELETE_VOLUME)
STALE = "stale"


class Device(Struct, frozen=True, omit_defaults=True):
    id: Annotated[str, Meta(pattern=r"^[^\x00-\x20,]{1,100}\Z")]
    numa_node: Amount | None = None
    env: Environment = {}


class Resource(Struct, frozen=True, omit_defaults=True):
    name: ResourceName
    count: Amount = 0
    devices: Annotated[tuple[Device, ...], Meta(max_length=1024)] = ()
    numa_node: Amount | None = None
    env: Environment = {}


class VolumeState(Struct, frozen=True, omit_defaults=True):
    name: Label
    size_bytes: Annotated[int, Meta(ge=0, le=2**50)]
    path: Annotated[str, Meta(pattern=r"^/[^\x00]{0,999}\Z")]
    owner: Words = ""
    problem: Words = ""


class OperationState(Struct, frozen=True, omit_defaults=True):
    id: Label
    state: Literal["pending", "finished", "failed", "dropped"]
    message: Words = ""
    reason: Label | None = None
    # These say what it is, to an agent or server that no longer knows.
    kind: Label = "unknown"
    parameters: Parameters = {}
    holds: Amounts = {}


class Line(Struct, frozen=True, tag_field="type", tag=str.lower, omit_defaults=True):
    pass


class Subscribe(Line, frozen=True):
    protocol: int
    name: Label
    kinds: Annotated[tuple[Label, ...], Meta(max_length=32)] = ()


class State(Line, frozen=True):
    """A provider's whole state, each time, so that an outcome and its effect come together."""

    revision: Amount = 0  # Of the last message that it has read.
    version: Version = ""
    resources: Annotated[tuple[Resource, ...], Meta(max_length=64)] = ()
    volumes: Annotated[tuple[VolumeState, ...], Meta(max_length=MAX_VOLUMES)] = ()
    operations: Annotated[tuple[OperationState, ...], Meta(max_length=2 * MAX_OPERATIONS)] = ()
    # Only built-in providers have these.
    hardware: Hardware | None = None
    reservations: Reservations = {}


class Poll(Line, frozen=True):
    revision: int


class Apply(Line, frozen=True, omit_defaults=False):
    revision: int
    id: Label
    kind: Label
    version: Version  # The provider's, as it was when this was planned.
    parameters: Parameters
    holds: Amounts  # What is counted against the node's free resources until it ends.


class Acknowledge(Line, frozen=True):
    revision: int
    id: Label


ToProvider = Poll | Apply | Acknowledge
FromProvider = Subscribe | State
decode_from_provider: Callable[[bytes], FromProvider] = json.Decoder(FromProvider).decode
