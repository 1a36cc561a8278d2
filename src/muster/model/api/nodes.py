"""Nodes, their history and their maintenance."""

from datetime import datetime
from types import NoneType
from typing import Annotated, Any

from msgspec import Meta, Struct

from muster.model.api.base import READERS, Page, PageQuery, Route
from muster.model.quantities import Duration


class NodeView(Struct, kw_only=True):
    """A node, with what it offers and what is free."""

    name: str
    state: str
    """`ready` or `unreachable`."""
    connected: bool
    """Whether the node's agent is connected to the server."""
    scheduling: str
    """`open`, `cordoned` or `draining`."""
    message: str
    """Why the node is unreachable, or is not open."""
    host: str
    """The host name or address at which the node's services are reached."""
    labels: dict[str, str]
    taints: list[str]
    gpus: list[dict[str, Any]]
    """The node's GPUs. Each is a `Gpu`."""
    problems: list[str]
    """Faults that the node reports, such as a GPU that is out of use, in words."""
    containers: bool
    """Whether the node can run jobs that have an `image`."""
    total: dict[str, int | float]
    """What the node offers: `cpu`, `memory`, `cores`, `gpu`, `disk`, and plug-ins' resources."""
    free: dict[str, int | float]
    """What is neither granted nor reserved, with the same keys as `total`."""
    revocable: dict[str, int | float]
    """The idle `cpu` that the node lends to revocable jobs, if there is any."""
    reserved: dict[str, dict[str, int | float]]
    """What `muster reserve` keeps on the node, by user."""
    providers: list[dict[str, Any]]
    """The sources of the node's resources, each with `name`, `version`, the `kinds` of operation
    that it takes, its `total`, and its `problem`."""
    attempts: int
    """How many attempts are on the node."""
    orphans: int
    """How many attempts run there that the server's database does not list."""
    enforcement: dict[str, Any]
    """Which limits the node enforces, as an `Enforcement`."""
    generation: int
    """The generation in which the scheduler's view of the node last changed."""
    closed_by: str | None = None
    """What closed the node to new work: `admin`, `check` or `failures`. Null if it is open."""


class ChangeView(Struct):
    """One change to the scheduler's view of a node."""

    generation: int
    """The generation that the change made."""
    time: datetime
    cause: str
    """What caused the change, as a code such as `placed` or `released`."""
    message: str
    free: dict[str, int | float]
    """What was free on the node afterwards, by resource."""


class NumaView(Struct):
    id: int
    memory_bytes: int
    cores: list[list[int]]  # Each as the ids of its threads.


class Roll(Struct):
    """One node's answer to a roll call."""

    node: str
    answered: bool
    attempts: int
    """How many attempts are on the node."""
    orphans: int
    """How many attempts run there that the server's database does not list."""
    repairs: int
    """How many repairs were made during this roll call."""


class CordonBody(Struct):
    reason: Annotated[str, Meta(max_length=500)] = ""


class DrainBody(CordonBody):
    deadline: Duration | None = None


class ForgetBody(Struct):
    force: bool = False


class RollCallBody(Struct):
    nodes: tuple[str, ...] = ()
    stop_orphans: bool = False


NODES = Route("GET /v1/nodes", PageQuery, Page[NodeView], "List nodes", READERS)
NODE = Route("GET /v1/nodes/{node}", NoneType, NodeView, "One node", READERS)
HISTORY = Route(
    "GET /v1/nodes/{node}/history", PageQuery, Page[ChangeView], "A node's history", READERS
)
TOPOLOGY = Route(
    "GET /v1/nodes/{node}/topology",
    NoneType,
    list[NumaView],
    "A node's NUMA nodes and cores",
    READERS,
)
CORDON = Route("POST /v1/nodes/{node}/cordon", CordonBody, NodeView, "Close a node")
UNCORDON = Route("POST /v1/nodes/{node}/uncordon", NoneType, NodeView, "Open a node")
DRAIN = Route("POST /v1/nodes/{node}/drain", DrainBody, NodeView, "Begin to empty a node")
FORGET = Route("DELETE /v1/nodes/{node}", ForgetBody, NodeView, "Forget a node")
ROLL_CALL = Route("POST /v1/roll-call", RollCallBody, list[Roll], "Call the roll")
