"""Which nodes a job may use: its partitions, constraint and node lists, as Muster's selectors."""

import re
from functools import cached_property
from itertools import product
from typing import NamedTuple

from muster.client.admin import AdminClient
from muster.errors import BadInput
from muster.model.api.nodes import NodeView
from muster.model.placement import parse_nodes
from muster.model.selectors import NODE_NAME, matches
from muster.slurm import hostlists
from muster.slurm.flags import Given
from muster.slurm.submission import DEFAULT_PARTITION, PARTITION_LABEL

_WORD = r"[A-Za-z0-9][A-Za-z0-9._/-]*"
_MOST_SELECTORS = 32


class Size(NamedTuple):
    gpus: int
    cpus: int
    memory_mib: int

    @classmethod
    def of(cls, amounts: dict[str, int | float]) -> "Size":
        gpus, cpus, memory = (int(amounts.get(name, 0)) for name in ("gpu", "cpu", "memory"))
        return cls(gpus, cpus, memory >> 20)

    def holds(self, other: "Size") -> bool:
        return all(ours >= theirs for ours, theirs in zip(self, other, strict=True))


class Nodes:
    """It asks the server for the nodes only when they are needed, which for most jobs is never."""

    def __init__(self, client: AdminClient, options: Given) -> None:
        self._client = client
        self.partitions = [*filter(None, options.get("partition", "").split(","))] or [
            DEFAULT_PARTITION
        ]
        self.required = list(dict.fromkeys(hostlists.expand(options.get("nodelist", ""))))
        self._excluded = hostlists.expand(options.get("exclude", ""))
        self._features = _alternatives_in(options.get("constraint", ""))
        for word in (*self.partitions, *self.required, *self._excluded):
            if not re.fullmatch(_WORD, word) or word.startswith("/"):
                raise BadInput(f"{word!r} is not the name of a partition or a node")

    @cached_property
    def selectors(self) -> list[str]:
        """A node must match one of them."""
        partitions = [f"{PARTITION_LABEL} in ({','.join(self.partitions)})"]
        partitions += [f"!{PARTITION_LABEL}"] * (DEFAULT_PARTITION in self.partitions)
        lists = {"in": self.required, "notin": self._excluded}
        names = [f"node {word} ({','.join(each)})" for word, each in lists.items() if each]
        return [
            ", ".join([one, *features, *names])
            for one, features in product(partitions, self._features)
        ]

    @cached_property
    def eligible(self) -> list[NodeView]:
        selectors = list(map(parse_nodes, self.selectors))
        return [
            node
            for node in self._all
            if any(matches(each, node.labels | {NODE_NAME: node.name}) for each in selectors)
        ]

    @cached_property
    def sizes(self) -> list[Size]:
        return [Size.of(node.total) for node in self.eligible]

    def check_names(self) -> None:
        """Refuses a partition, node or feature that no node has."""
        partitions = {node.labels.get(PARTITION_LABEL, DEFAULT_PARTITION) for node in self._all}
        if self._all and (unknown := set(self.partitions) - partitions):
            known = ", ".join(sorted(partitions)[:20])
            raise BadInput(f"invalid partition specified: {min(unknown)}; there is {known}")
        if unknown := {*self.required, *self._excluded} - {node.name for node in self._all}:
            raise BadInput(f"Invalid node name specified: {min(unknown)}")
        wanted = [parse_nodes(",".join(features)) for features in self._features if features]
        if wanted and not any(matches(each, node.labels) for each in wanted for node in self._all):
            raise BadInput("Invalid feature specification: no node has those labels")

    @cached_property
    def _all(self) -> list[NodeView]:
        return [node for page in self._client.nodes() for node in page]


def _alternatives_in(constraint: str) -> list[list[str]]:
    """Reads `a&(b|c)` as [[a, b], [a, c]]. As in Slurm, `&` and `|` apply from left to right."""
    tokens = re.findall(rf"{_WORD}(?:={_WORD})?|\S", constraint)
    advice = f"--constraint={constraint}: expected labels of nodes, with &, | and parentheses"

    def read(depth: int) -> list[list[str]]:
        found, sign = list[list[str]]([[]]), "&"
        while True:
            token = tokens.pop(0) if tokens else ""
            if not (token[:1].isalnum() or (token == "(" and not depth)):
                raise BadInput(advice)
            more = read(1) if token == "(" else [[token]]
            found = found + more if sign == "|" else [a + b for a, b in product(found, more)]
            if (sign := tokens.pop(0) if tokens else "") == ")" * depth:
                return found
            if sign not in ("&", ",", "|") or 2 * len(found) > _MOST_SELECTORS:
                raise BadInput(advice)

    return read(0) if tokens else [[]]
