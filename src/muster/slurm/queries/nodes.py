"""Muster's nodes, in Slurm's terms."""

import math
from itertools import chain

from muster.client.admin import AdminClient
from muster.model.api.nodes import NodeView
from muster.slurm.queries.words import MIB, NULL, natural_order
from muster.slurm.submission import DEFAULT_PARTITION, PARTITION_LABEL

# With their short forms, in the order in which they are listed.
STATES = {
    "down": "down",
    "draining": "drng",
    "drained": "drain",
    "mixed": "mix",
    "allocated": "alloc",
    "idle": "idle",
}


class Node:
    def __init__(self, view: NodeView) -> None:
        self.view, self.name = view, view.name
        self.partition = view.labels.get(PARTITION_LABEL) or DEFAULT_PARTITION
        self.cpus = math.ceil(view.total["cpu"])
        self.used_cpus = math.ceil(self._used("cpu"))
        self.memory_mib = int(view.total["memory"] // MIB)
        self.used_memory_mib = math.ceil(self._used("memory") / MIB)
        self.gpus, self.used_gpus = int(view.total.get("gpu", 0)), math.ceil(self._used("gpu"))
        self.is_closed = view.scheduling != "open"
        self.is_usable = view.state == "ready" and not self.is_closed

    @property
    def load(self) -> str:
        """Its state if nothing kept work off it."""
        if not self.view.attempts:
            return "idle"
        return "allocated" if self.used_cpus >= self.cpus else "mixed"

    @property
    def state(self) -> str:
        if self.view.state != "ready":
            return "down"
        if self.is_closed:
            return "draining" if self.view.attempts else "drained"
        return self.load

    @property
    def is_responding(self) -> bool:
        return self.view.connected and self.view.state == "ready"

    @property
    def reason(self) -> str:
        return "" if self.is_usable else self.view.message

    @property
    def features(self) -> str:
        labels = sorted(item for item in self.view.labels.items() if item[0] != PARTITION_LABEL)
        words = (key if value in ("", "true") else f"{key}={value}" for key, value in labels)
        return ",".join(words) or NULL

    @property
    def gres(self) -> str:
        return f"gpu:{self.gpus}" if self.gpus else NULL

    def _used(self, resource: str) -> float:
        return round(self.view.total.get(resource, 0) - self.view.free.get(resource, 0), 3)


def list_nodes(client: AdminClient) -> list[Node]:
    nodes = map(Node, chain.from_iterable(client.nodes()))
    return sorted(nodes, key=lambda node: natural_order(node.name))


def default_partition(nodes: list[Node]) -> str:
    """The one that is marked so, for clients that must name one."""
    partitions = {node.partition for node in nodes}
    return DEFAULT_PARTITION if DEFAULT_PARTITION in partitions else min(partitions, default="")
