"""A node as its agent describes it."""

from collections.abc import Sized
from typing import Annotated, Literal

from msgspec import Meta, Struct

from muster.model.hardware import WHOLE_CARD, Hardware
from muster.model.quantities import Cpu
from muster.model.selectors import Taint
from muster.model.spec import Labels
from muster.model.wire.attempts import Amount
from muster.model.wire.features import FIRST_FEATURES
from muster.model.wording import about_size

CPU = "cpu"  # Thousandths of a thread.
MEMORY = "memory"  # Bytes.
CORES = "cores"
GPU = "gpu"  # Thousandths of a card.
PORTS = "dynamic ports"  # Counted like any resource, so that drawing one never fails.
DISK = "disk"  # Bytes, for volumes.
# Thousandths of a thread, which its owners may take back. The total is what they leave idle.
REVOCABLE = "revocable cpu"
BUILT_IN = frozenset((CPU, MEMORY, CORES, GPU, DISK))
# Below Linux's ephemeral range, which outgoing connections draw from.
DYNAMIC_PORTS = range(20_000, 32_000)
IN_THOUSANDTHS = (CPU, GPU, REVOCABLE)

CHECK_PENDING = "it has yet to finish its first run"  # As `Offer.failed_check`.

Amounts = dict[str, Amount]


class Enforcement(Struct, frozen=True):
    """Which of its jobs' limits a node enforces."""

    cgroups: Literal["v2", "v1", "none"]
    cpu: bool
    """Whether CPU shares are enforced."""
    memory: bool
    """Whether memory limits are enforced."""
    message: str = ""
    """What is not enforced, and why."""
    cores: Literal["cpuset", "affinity", "none"] = "affinity"
    """How jobs are kept to their cores. `cpuset` holds any job, `affinity` holds a job that does
    not move itself, and `none` holds no job."""
    gpus: bool = False
    """Whether a job can open only its own GPUs, among those whose device files are known."""


class Offer(Struct, frozen=True):
    total: Amounts
    labels: Labels
    enforcement: Enforcement
    taints: tuple[Taint, ...] = ()
    hardware: Hardware = Hardware()
    containers: bool = False  # It has podman.
    features: tuple[str, ...] = FIRST_FEATURES  # Of its agent.
    failed_check: Annotated[str, Meta(max_length=500)] = ""  # What the site's health check said.


def hardware_total(hardware: Hardware) -> Amounts:
    return {
        CORES: sum(core.whole for core in hardware.cores),
        GPU: WHOLE_CARD * sum(not gpu.problem for gpu in hardware.gpus),
    }


def check_offer(offer: Offer) -> None:
    """Raises ValueError for an offer that the scheduler could not work with."""
    hardware, total = offer.hardware, offer.total
    cpu_ids, zones = hardware.cpu_ids, [node.id for node in hardware.numa_nodes]
    limits: dict[str, tuple[Sized, int]] = {
        "resources": (total, 256),
        "labels": (offer.labels, 1000),
        "taints": (offer.taints, 100),
        "features": (offer.features, 1000),
        "threads": (cpu_ids, 8192),
        "NUMA nodes": ({*zones, *(core.numa_node for core in hardware.cores)}, 256),
        "GPUs": (hardware.gpus, 256),
        "devices": (hardware.devices, 4096),
    }
    for what, (items, most) in limits.items():
        if len(items) > most:
            raise ValueError(f"a node can have at most {most:,} {what}")
    if not (CPU in total and MEMORY in total):
        raise ValueError("a node must offer cpu and memory")
    names = (cpu_ids, zones, [g.index for g in hardware.gpus], [g.uuid for g in hardware.gpus])
    if (
        any(len(set(each)) < len(each) for each in names)
        or not all(core.cpu_ids for core in hardware.cores)
        or any(node.memory_bytes < 0 for node in hardware.numa_nodes)
        or any(total.get(name, 0) != amount for name, amount in hardware_total(hardware).items())
    ):
        raise ValueError("the node's hardware does not add up")


def amount_for_json(resource: str, amount: int) -> int | float:
    return amount / 1000 if resource in IN_THOUSANDTHS else amount


def amount_in_words(resource: str, amount: int) -> str:
    if resource in (MEMORY, DISK, "ephemeral-storage") or resource.startswith("hugepages-"):
        return about_size(amount)
    return str(Cpu(amount)) if resource in IN_THOUSANDTHS else f"{amount:,}"
