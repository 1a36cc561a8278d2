"""The file in which an agent's cards are declared."""

from collections import Counter
from typing import Annotated

from msgspec import Meta

from muster.documents.convert import BadValue, convert
from muster.documents.job_file import MAX_FILE_BYTES, read_bytes
from muster.documents.yaml_tree import parse
from muster.errors import BadInput
from muster.model.hardware import CUDA_VARIABLE, Gpu
from muster.model.quantities import Size
from muster.model.spec import MAX_CARDS, Section, VariableName

Small = Annotated[int, Meta(ge=0, le=4095)]


class Declared(Section, frozen=True):
    model: Annotated[str, Meta(max_length=200)]
    count: Annotated[int, Meta(ge=1, le=MAX_CARDS)] = 1
    uuid: Annotated[str, Meta(max_length=200)] | None = None
    memory: Size | None = None
    numa_node: Small | None = None
    peers: tuple[Small, ...] = ()
    variable: VariableName = CUDA_VARIABLE
    problem: Annotated[str, Meta(max_length=200)] = ""
    device: (
        Annotated[
            str,
            Meta(
                max_length=200, pattern="^/.+$", description="a path, such as /dev/dri/renderD128"
            ),
        ]
        | None
    ) = None


def read_devices(path: str) -> list[Gpu]:
    """Cards are numbered from 0 in the file's order."""
    entries: list[Declared] = []
    for document in parse(read_bytes(path, MAX_FILE_BYTES), path):
        for item in document.items():
            try:
                entry = convert(item.value, Declared)
                if entries and entry.variable != entries[0].variable:
                    raise BadValue(("variable",), "all of a node's GPUs must have the same one")
            except BadValue as error:
                raise BadInput(f"{item.where(error.path)}: {error.message}") from None
            entries += [entry] * entry.count
            if len(entries) > MAX_CARDS:
                raise BadInput(f"{item.where()}: a node can have at most {MAX_CARDS} GPUs")
    cards = [
        Gpu(
            index=index,
            uuid=entry.uuid or f"card-{index}",
            model=entry.model,
            memory_bytes=int(entry.memory or 0),
            numa_node=entry.numa_node,
            peers=tuple(
                other
                for other, theirs in enumerate(entries)
                if other != index and (other in entry.peers or index in theirs.peers)
            ),
            problem=entry.problem,
            variable=entry.variable,
            device=entry.device or "",
        )
        for index, entry in enumerate(entries)
    ]
    if repeated := [uuid for uuid, n in Counter(card.uuid for card in cards).items() if n > 1]:
        raise BadInput(f"{path}: two GPUs have the uuid {repeated[0]!r}")
    if shared := [path for path, n in Counter(c.device for c in cards).items() if path and n > 1]:
        raise BadInput(f"{path}: two GPUs have the device {shared[0]}; give each its own entry")
    return cards
