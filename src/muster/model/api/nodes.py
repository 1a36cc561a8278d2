"""Nodes, their history and their maintenance."""

from datetime import datetime
from typing import Any

from msgspec import Struct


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
