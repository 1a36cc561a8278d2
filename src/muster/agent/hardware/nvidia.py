"""NVIDIA's cards: which there are, which cannot run CUDA, and which a stranger is using."""

import contextlib
import ctypes
from collections.abc import Collection
from pathlib import Path

import psutil
from msgspec.structs import replace

from muster.agent.hardware.nvml_look import Look, Probe, Seen
from muster.agent.hardware.topology import numa_node_of_device
from muster.model.hardware import Gpu, Hardware

_TAKEN_SHARE = 0.1  # Of a card's memory. Below it are a desktop, a monitor or an idle context.


def has_library() -> bool:
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return False
    return True


def keeper_of(pid: int) -> int | None:
    """The pid of the keeper that this process is under."""
    with contextlib.suppress(psutil.Error):
        return next(
            (p.pid for p in psutil.Process(pid).parents() if p.name() == "muster-keeper"), None
        )
    return None


class Nvidia:
    def __init__(self, root: Path) -> None:
        self._root, self._probe = root, Probe()
        self._known: dict[str, Seen] = {}  # By UUID.
        self._uuids: dict[int, str] = {}  # By NVML's number.
        self._xids: dict[str, int] = {}  # By UUID. Nothing shows that a reset has cleared one.
        self._were_held: Collection[str] = ()
        self._found = Hardware()
        self.latest: dict[str, Seen] = {}  # By UUID, if the last look was answered.

    def look(self, held: Collection[str]) -> Hardware:
        """The cards in PCI order, as jobs number them. `held` are the UUIDs that jobs have."""
        self.latest = {}
        if not has_library():
            return self._found
        look = self._probe.look()
        if look is None or look.failure:  # What runs on them may be well, so none is faulty.
            words = (
                f"the NVIDIA driver: {look.failure}"
                if look
                else "the NVIDIA driver does not answer"
            )
            if look:
                self._probe.release()
            cards = [
                c if c.problem else replace(c, problem=words, is_taken=True)
                for c in self._found.gpus
            ]
            return replace(
                self._found,
                gpus=tuple(cards),
                problem="" if look and not look.has_driver else words,
            )
        self._take_in(look)
        self._found = self._hardware(look, {*held, *self._were_held})
        self._were_held = held
        # XIDs come of running work, and a faulty card wants a reset.
        if not held or any(card.is_faulty for card in self._found.gpus):
            self._probe.release()
        return self._found

    def _take_in(self, look: Look) -> None:
        """A card that stops answering, or is no longer listed, stays with what was known of it."""
        problems = dict.fromkeys(self._known, "it is no longer listed")
        for number, card in enumerate(look.cards):
            if card.uuid:
                self._known[card.uuid] = self.latest[card.uuid] = card
                self._uuids[number] = card.uuid
                if card.xid:
                    self._xids.setdefault(card.uuid, card.xid)
            elif number in self._uuids or not card.is_hidden:
                problems[self._uuids.setdefault(number, f"unknown-{number}")] = card.problem
        for uuid, problem in problems.items():
            if uuid.startswith("unknown-") and uuid not in self._uuids.values():
                del self._known[uuid]  # It has answered at last.
            elif uuid not in self.latest:
                last = self._known.get(uuid, Seen(uuid=uuid))
                self._known[uuid] = replace(last, problem=problem, peers=[], processes={})

    def _hardware(self, look: Look, held: Collection[str]) -> Hardware:
        numbers = {uuid: number for number, uuid in self._uuids.items()}
        order = sorted(self._known, key=lambda uuid: numbers.get(uuid, len(numbers)))
        if all(card.bus_id for card in self._known.values()):
            order.sort(key=lambda uuid: self._known[uuid].bus_id)
        lacks_manager = bool(order) and self._lacks_fabric_manager()
        cards = []
        for index, card in enumerate(map(self._known.__getitem__, order)):
            fault = (
                card.problem
                or "its NVSwitches need Fabric Manager, which is not running" * lacks_manager
            )
            if xid := self._xids.get(card.uuid):
                fault = f"XID error {xid}; reset it, and restart the agent"
            stranger = "" if fault or card.uuid in held else _stranger_on(card)
            cards.append(
                Gpu(
                    index=index,
                    uuid=card.uuid,
                    model=card.model or "unknown",
                    memory_bytes=card.memory_bytes,
                    numa_node=numa_node_of_device(self._root, card.bus_id) if card.bus_id else None,
                    peers=tuple(
                        n for n, other in enumerate(order) if numbers.get(other) in card.peers
                    ),
                    problem=fault or stranger,
                    is_taken=bool(stranger),
                    device="" if card.minor is None else f"/dev/nvidia{card.minor}",
                )
            )
        is_renumbered = any(card.is_hidden for card in look.cards) or any(
            c.is_faulty for c in cards
        )
        return Hardware(gpus=tuple(cards), is_renumbered=is_renumbered)

    def _lacks_fabric_manager(self) -> bool:
        """Before the H100, NVML cannot say. From inside a container, nor can we."""
        if not any(self._root.glob("proc/driver/nvidia-nvswitch/devices/*")):
            return False
        names = {process.info["name"] or "" for process in psutil.process_iter(["name"])}
        return "kthreadd" in names and not any(name.startswith("nv-fabricmanage") for name in names)


def _stranger_on(card: Seen) -> str:
    strangers = {pid: size for pid, size in card.processes.items() if keeper_of(pid) is None}
    if sum(strangers.values()) <= _TAKEN_SHARE * card.memory_bytes:
        return ""
    pid = max(strangers, key=strangers.__getitem__)
    words = f"it is in use outside Muster, by process {pid}"
    with contextlib.suppress(psutil.Error, UnicodeError):
        process = psutil.Process(pid)
        words += f" ({process.name()!a} of {process.username()})"
    return words
