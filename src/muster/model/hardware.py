"""A machine's cores, NUMA nodes and cards."""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

NO_NUMA_NODE = -1
WHOLE_CARD = 1000
CUDA_VARIABLE = "CUDA_VISIBLE_DEVICES"


class Core(Struct, frozen=True, array_like=True):
    cpu_ids: tuple[int, ...]
    numa_node: int  # It may be one whose memory we cannot use, which `numa_nodes` leaves out.
    l3: int  # The lowest CPU that shares its L3 cache, or -1.
    whole: bool = True  # False if a sibling is someone else's, so that it cannot be had alone.


class NumaNode(Struct, frozen=True):
    id: int
    memory_bytes: int
    distances: tuple[tuple[int, int], ...] = ()  # To other nodes, by id.


class Gpu(Struct, frozen=True, omit_defaults=True):
    """One GPU of a node."""

    index: int
    uuid: str
    model: str
    memory_bytes: int = 0
    numa_node: int | None = None
    peers: tuple[int, ...] = ()
    """The indexes of the GPUs that NVLink joins it to."""
    problem: str = ""
    """Why the GPU is not offered to jobs. It is empty if the GPU is offered."""
    variable: str = CUDA_VARIABLE
    """The environment variable that tells a job its GPUs."""
    is_taken: bool = False
    """Whether the `problem` is only that a process outside Muster uses the GPU, and no fault."""
    device: str = ""
    """The GPU's device file, if that is known."""

    @property
    def is_faulty(self) -> bool:
        return bool(self.problem) and not self.is_taken


class NamedDevice(Struct, frozen=True, array_like=True):
    """One unit of a provider's resource."""

    resource: str
    id: str
    numa_node: int | None


class Hardware(Struct, frozen=True, cache_hash=True):
    numa_nodes: tuple[NumaNode, ...] = ()
    cores: tuple[Core, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    problem: str = ""  # Why cards that may be there cannot be listed.
    devices: tuple[NamedDevice, ...] = ()
    is_renumbered: bool = False  # CUDA may number the cards otherwise, for one that is not listed.
    card_memory_nodes: tuple[int, ...] = ()  # NUMA nodes that are cards' memory, as on a GH200.

    @property
    def cpu_ids(self) -> list[int]:
        return sorted(cpu for core in self.cores for cpu in core.cpu_ids)

    def cpu_ids_of(self, numa_nodes: Iterable[int]) -> list[int]:
        return sorted(
            cpu for n in numa_nodes for c in self.cores if c.numa_node == n for cpu in c.cpu_ids
        )


def faults_of(hardware: Hardware) -> list[str]:
    cards = [
        f"GPU {gpu.index} is not offered: {gpu.problem}" for gpu in hardware.gpus if gpu.problem
    ]
    return [*cards, hardware.problem] if hardware.problem else cards


@lru_cache(maxsize=4096)
def is_model(model: str, wanted: tuple[str, ...]) -> bool:
    """Matches a model by whole words, in any case: `NVIDIA A100-SXM4-80GB` is A100, not A10."""
    return not wanted or any(_words(name) in _words(model) for name in wanted)


def _words(text: str) -> str:
    return " " + " ".join(re.findall(r"[^\W_]+", text.lower())) + " "


def id_ranges(ids: Iterable[int]) -> str:
    """Writes ids as the kernel does: `0-3,8`."""
    spans: list[list[int]] = []
    for number in sorted(ids):
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)
