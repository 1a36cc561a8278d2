"""The hardware that an agent offers."""

import os
from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from muster.agent.hardware.nvidia import Nvidia, has_library
from muster.agent.hardware.topology import read_topology
from muster.documents.devices import read_devices
from muster.errors import BadInput
from muster.model.hardware import CUDA_VARIABLE, Gpu, Hardware


class Discovery:
    def __init__(self, sysfs: str | None, devices_file: str | None) -> None:
        root = Path(sysfs or "/")
        self.is_this_machine = root.resolve() in (Path("/"), Path("/sys"))
        self._root = Path("/") if self.is_this_machine else root
        self._devices_file = devices_file and os.path.abspath(devices_file)
        self.topology = read_topology(self._root)
        self._declared: list[tuple[str, str]] = []
        self.nvidia = Nvidia(self._root) if self.is_this_machine and not devices_file else None
        self.every_card: tuple[Gpu, ...] = ()  # At the last look, with those that are not ours.

    @property
    def may_have_cards(self) -> bool:
        return bool(self._devices_file) or (self.nvidia is not None and has_library())

    @property
    def is_quick(self) -> bool:
        """Whether a look cannot hang."""
        return self.nvidia is None

    def hardware(self, held: Collection[str] = ()) -> Hardware:
        """The topology with its cards, which are read afresh since they fail and recover."""
        found = self.nvidia.look(held) if self.nvidia else Hardware()
        cards = list(found.gpus)
        if self._devices_file:
            cards = read_devices(self._devices_file)
            identities = [(card.uuid, card.model) for card in cards]
            if identities[: len(self._declared)] != self._declared:
                # The others would be renumbered, and one that is in use granted again.
                raise BadInput(
                    f"{self._devices_file}: a GPU was removed or moved; give it a 'problem' instead"
                )
            self._declared = identities
        self.every_card = tuple(cards)
        is_renumbered = found.is_renumbered or any(card.is_faulty for card in cards)
        if (listed := os.environ.get(CUDA_VARIABLE)) is not None:
            ours = visible([card for card in cards if card.variable == CUDA_VARIABLE], listed)
            cards = [card for card in cards if card in ours or card.variable != CUDA_VARIABLE]
        return replace(
            self.topology, gpus=tuple(cards), problem=found.problem, is_renumbered=is_renumbered
        )


def visible(cards: list[Gpu], listed: str) -> list[Gpu]:
    """The cards that CUDA would see: by index or UUID prefix, up to the first unclear name."""
    chosen = []
    for name in map(str.strip, listed.split(",")):
        if name.isdecimal():
            named = [card for card in cards if card.index == int(name)]
        else:
            named = [card for card in cards if name and card.uuid.startswith(name)]
        if len(named) != 1:
            break
        chosen += named
    return chosen
