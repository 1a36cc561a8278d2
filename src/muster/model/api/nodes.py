"""Nodes, their history and their maintenance."""

from datetime import datetime
from types import NoneType
from typing import Annotated, Any

from msgspec import Meta, Struct

from muster.model.api.base import READERS, Page, PageQuery, Route
from muster.model.quantities import Duration


class NodeView(Struct, kw_only=True):
    name: str
    state: str
    connected: bool
    scheduling: str
    message: str  # Why it is unreachable, or not open.
    host: str
    labels: dict[str, str]
    taints: list[str]
    gpus: list[dict[str, Any]]
    problems: list[str]
    containers: bool
    total: dict[str, int | float]
    free: dict[str, int | float]
    revocable: dict[str, int | float]
    reserved: dict[str, dict[str, int | float]]  # By user.
    providers: list[dict[str, Any]]
    attempts: int
    orphans: int
    enforcement: dict[str, Any]
    generation: int
    closed_by: str | None = None  # admin, check or failures


class ChangeView(Struct):
    generation: int
    time: datetime
    cause: str
    message: str
    free: dict[str, int | float]


class NumaView(Struct):
    id: int
    memory_bytes: int
    cores: list[list[int]]  # Each as the ids of its threads.


class Roll(Struct):
    node: str
    answered: bool
    attempts: int
    orphans: int
    repairs: int  # Made during this call.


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
