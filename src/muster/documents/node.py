"""Nodes as people describe them: in an agent's flags, or in a file for `simulate`."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from muster.documents.convert import BadValue, Path, convert, parse_each
from muster.model.hardware import Core, Gpu, Hardware, NumaNode
from muster.model.node import BUILT_IN, CPU, MEMORY, hardware_total
from muster.model.quantities import Cpu, Size
from muster.model.selectors import Taint, parse_taint
from muster.model.spec import MAX_CARDS, Count, LabelKey, Labels, Name, Section, Several


def read_node_labels(document: object, path: Path) -> dict[str, str]:
    labels = convert(document, Labels, path)
    if "node" in labels:
        raise BadValue((*path, "node"), "in a selector this key is the node's name; use another")
    return labels


def read_taints(texts: Several, path: Path) -> tuple[Taint, ...]:
    return tuple(sorted(set(parse_each(texts, parse_taint, path))))


class NodeResources(Section, frozen=True):
    cpu: Cpu
    memory: Size
    gpu: Annotated[int, Meta(ge=0, le=MAX_CARDS)] = 0
    gpu_model: str = ""
    numa_nodes: Annotated[int, Meta(ge=1, le=256)] = 1
    threads_per_core: Annotated[int, Meta(ge=1, le=8)] = 1
    custom: dict[LabelKey, Annotated[int, Meta(ge=0, le=2**53)]] = {}


class NodeDescription(Section, frozen=True):
    """Nodes for `simulate`."""

    kind: Literal["node"]
    name: Name
    resources: NodeResources
    count: Count | None = None
    labels: Labels = {}
    taints: Several = ()

    @property
    def names(self) -> Iterable[str]:
        return (
            [self.name] if self.count is None else (f"{self.name}-{n}" for n in range(self.count))
        )

    @property
    def total(self) -> dict[str, int]:
        has = self.resources
        return {
            **has.custom,
            CPU: int(has.cpu),
            MEMORY: int(has.memory),
            **hardware_total(self.hardware),
        }

    @property
    def hardware(self) -> Hardware:
        """Made-up hardware, with cores, memory and cards divided evenly among NUMA nodes."""
        has = self.resources
        zones, width = range(has.numa_nodes), has.threads_per_core
        count = has.cpu // (1000 * width)
        return Hardware(
            tuple(NumaNode(zone, has.memory // len(zones)) for zone in zones),
            tuple(
                Core(tuple(range(n * width, (n + 1) * width)), n * len(zones) // count, -1)
                for n in range(count)
            ),
            tuple(
                Gpu(n, f"card-{n}", has.gpu_model, numa_node=n * len(zones) // has.gpu)
                for n in range(has.gpu)
            ),
        )

    @property
    def parsed_taints(self) -> tuple[Taint, ...]:
        return read_taints(self.taints, ("taints",))


def read_node_description(document: object) -> NodeDescription:
    description = convert(document, NodeDescription)
    if description.resources.cpu > 16_384_000:
        raise BadValue(("resources", "cpu"), "expected at most 16384 threads")
    if reserved := description.resources.custom.keys() & BUILT_IN:
        raise BadValue(("resources", "custom", min(reserved)), "this is not a custom resource")
    read_node_labels(description.labels, ("labels",))
    read_taints(description.taints, ("taints",))
    return description
