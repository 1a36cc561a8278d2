"""A node as its agent describes it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from muster.model.hardware import WHOLE_CARD, Hardware
from muster.model.quantities import Cpu
from muster.model.selectors import Taint
from muster.model.spec import Labels
from muster.model.wording import about_size

CPU = "cpu"  # Thousandths of a thread.
MEMORY = "memory"  # Bytes.
CORES = "cores"
GPU = "gpu"  # Thousandths of a card.
PORTS = "dynamic ports"  # Counted like any resource, so that drawing one never fails.
# Below Linux's ephemeral range, which outgoing connections draw from.
DYNAMIC_PORTS = range(20_000, 32_000)
IN_THOUSANDTHS = (CPU, GPU)

Amounts = dict[str, Annotated[int, Meta(ge=0, le=2**53)]]


class Enforcement(Struct, frozen=True):
    cgroups: Literal["v2", "v1", "none"]
    cpu: bool
    memory: bool
    message: str = ""  # What is not enforced, and why.
    # How cores are held: against any job, against one that does not move itself, or not at all.
    cores: Literal["cpuset", "affinity", "none"] = "affinity"


class Offer(Struct, frozen=True):
    total: Amounts
    labels: Labels
    enforcement: Enforcement
    taints: tuple[Taint, ...] = ()
    hardware: Hardware = Hardware()


def hardware_total(hardware: Hardware) -> Amounts:
    return {
        CORES: sum(core.whole for core in hardware.cores),
        GPU: WHOLE_CARD * sum(not gpu.problem for gpu in hardware.gpus),
    }


def amount_for_json(resource: str, amount: int) -> int | float:
    return amount / 1000 if resource in IN_THOUSANDTHS else amount


def amount_in_words(resource: str, amount: int) -> str:
    if resource in (MEMORY, "ephemeral-storage") or resource.startswith("hugepages-"):
        return about_size(amount)
    return str(Cpu(amount)) if resource in IN_THOUSANDTHS else f"{amount:,}"
