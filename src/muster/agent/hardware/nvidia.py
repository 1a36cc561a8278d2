"""NVIDIA's cards, through NVML."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pynvml as nvml
from msgspec.structs import replace

from muster.agent.hardware.topology import numa_node_of_device
from muster.model.hardware import Gpu

_NO_DRIVER = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
# An older card or driver lacks the feature, which says nothing against the card.
_CANNOT_TELL = (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND)


class Nvidia:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._started = False
        self._known: dict[int, tuple[str, Gpu]] = {}  # By NVML's index: the bus id and the card.

    def cards(self) -> tuple[list[Gpu], str]:
        """The cards in PCI order, as jobs number them, and the driver's problem if it has one."""
        try:
            if not self._started:
                nvml.nvmlInit()
                self._started = True
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            problem = "" if error.value in _NO_DRIVER else f"the NVIDIA driver: {error}"
            return [replace(card, problem=str(error)) for _, card in self._known.values()], problem
        handles = {}
        for number in sorted({*range(count), *self._known}):
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(number)
                self._known[number] = self._describe(handle)
                handles[number] = handle
            except nvml.NVMLError as error:
                unknown = ("", Gpu(number, f"unknown-{number}", "unknown"))
                bus_id, card = self._known.get(number, unknown)
                if error.value != nvml.NVML_ERROR_NO_PERMISSION:  # Such a card is someone else's.
                    self._known[number] = (bus_id, replace(card, problem=str(error)))
        order = sorted(self._known)
        if all(bus_id for bus_id, _ in self._known.values()):
            order.sort(key=lambda number: self._known[number][0])
        return [
            replace(
                self._known[number][1],
                index=index,
                peers=tuple(n for n, other in enumerate(order) if _linked(handles, number, other)),
            )
            for index, number in enumerate(order)
        ], ""

    def _describe(self, handle: Any) -> tuple[str, Gpu]:
        bus_id = nvml.nvmlDeviceGetPciInfo(handle).busId
        memory = _if_supported(nvml.nvmlDeviceGetMemoryInfo, handle)  # None if it is unified.
        return bus_id, Gpu(
            index=0,
            uuid=nvml.nvmlDeviceGetUUID(handle),
            model=nvml.nvmlDeviceGetName(handle),
            memory_bytes=memory.total if memory else 0,
            numa_node=numa_node_of_device(self._root, bus_id),
            problem=_problem(handle),
        )


def _problem(handle: Any) -> str:
    uncorrected = (nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC)
    if errors := _if_supported(nvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected):
        return f"uncorrected memory errors since its last reset: {errors}"
    # Only a failed remapping counts. NVIDIA documents a pending one as harmless to new work.
    if (rows := _if_supported(nvml.nvmlDeviceGetRemappedRows, handle)) and rows[3]:
        return "a faulty memory row could not be remapped"
    mig = _if_supported(nvml.nvmlDeviceGetMigMode, handle)
    if mig and mig[0] == nvml.NVML_DEVICE_MIG_ENABLE:
        return "it is in MIG mode, whose slices are not offered"
    return ""


def _linked(handles: dict[int, Any], first: int, second: int) -> bool:
    """Whether NVLink joins two cards. Unlike asking each link, this sees through a switch."""
    if first == second or first not in handles or second not in handles:
        return False
    try:
        by_nvlink = nvml.NVML_P2P_CAPS_INDEX_NVLINK
        status = nvml.nvmlDeviceGetP2PStatus(handles[first], handles[second], by_nvlink)
    except nvml.NVMLError:
        return False
    return bool(status == nvml.NVML_P2P_STATUS_OK)


def _if_supported(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except nvml.NVMLError as error:
        if error.value in _CANNOT_TELL:
            return None
        raise
