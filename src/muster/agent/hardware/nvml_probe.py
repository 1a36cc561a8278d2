"""The process that talks to NVML, so that a hang or a crash in it costs the agent nothing.

For each line on its standard input it looks at the cards, and prints a `Look` as a line of JSON.
Whoever has NVML open blocks a card's reset, so it ends with its input. Until then, it hears of the
driver's XID errors.
"""

import contextlib
import sys
from collections.abc import Callable
from ctypes import byref
from typing import Any

import msgspec
import pynvml as nvml

from muster.agent.hardware.nvml_look import Look, Seen

_NO_DRIVER = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
# An older card or driver lacks the feature, which says nothing against the card.
_CANNOT_TELL = (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
# A program's own errors, after which the card is well. NVIDIA's device plug-in ignores the same.
_HARMLESS_XIDS = (13, 31, 43, 45, 68, 109)
_MOST_EVENTS = 1000


def main() -> None:
    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        return _print(Look(failure=str(error), has_driver=error.value not in _NO_DRIVER))
    events, watched = _if_possible(nvml.nvmlEventSetCreate), set[int]()
    for _ in sys.stdin:
        try:
            _print(_look(events, watched))
        except nvml.NVMLError as error:
            _print(Look(failure=str(error)))
    if events:
        _if_possible(nvml.nvmlEventSetFree, events)
    _if_possible(nvml.nvmlShutdown)


def _print(look: Look) -> None:
    print(msgspec.json.encode(look).decode(), flush=True)


def _look(events: Any, watched: set[int]) -> Look:
    cards, handles = [Seen() for _ in range(nvml.nvmlDeviceGetCount())], {}
    for number, card in enumerate(cards):
        try:
            handles[number] = nvml.nvmlDeviceGetHandleByIndex(number)
            _describe(handles[number], card)
        except nvml.NVMLError as error:
            is_denied = error.value == nvml.NVML_ERROR_NO_PERMISSION
            card.is_hidden, card.problem = is_denied and number not in handles, str(error)
    for number, handle in handles.items():
        cards[number].peers = [n for n in handles if n != number and _linked(handle, handles[n])]
        if events and number not in watched:
            watched.add(number)
            _if_possible(
                nvml.nvmlDeviceRegisterEvents, handle, nvml.nvmlEventTypeXidCriticalError, events
            )
    for _ in range(_MOST_EVENTS if events else 0):
        if not (event := _if_possible(nvml.nvmlEventSetWait_v2, events, 0)):
            break
        if (
            event.eventType == nvml.nvmlEventTypeXidCriticalError
            and event.eventData not in _HARMLESS_XIDS
        ):
            uuid = _if_possible(nvml.nvmlDeviceGetUUID, event.device)
            for card in (card for card in cards if uuid and card.uuid == uuid):
                card.xid = card.xid or event.eventData
    return Look(cards)


def _describe(handle: Any, card: Seen) -> None:
    card.bus_id, card.uuid = nvml.nvmlDeviceGetPciInfo(handle).busId, nvml.nvmlDeviceGetUUID(handle)
    card.minor = _if_possible(nvml.nvmlDeviceGetMinorNumber, handle)
    try:
        card.model = nvml.nvmlDeviceGetName(handle)
    except UnicodeDecodeError as error:
        card.model = error.object.decode(errors="replace")
    memory = _if_supported(nvml.nvmlDeviceGetMemoryInfo, handle)  # None if it is unified.
    card.memory_bytes, card.problem = memory.total if memory else 0, _problem(handle)
    if rates := _if_possible(nvml.nvmlDeviceGetUtilizationRates, handle):
        card.load = min(rates.gpu, 100) / 100
    processes = _if_possible(nvml.nvmlDeviceGetComputeRunningProcesses, handle)
    for process in (
        processes or _if_possible(nvml.nvmlDeviceGetComputeRunningProcesses_v2, handle) or ()
    ):
        card.processes[process.pid] = process.usedGpuMemory or 0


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
    fabric = nvml.c_nvmlGpuFabricInfo_t()
    _if_possible(nvml.nvmlDeviceGetGpuFabricInfo, handle, byref(fabric))
    if fabric.state and (fabric.state != nvml.NVML_GPU_FABRIC_STATE_COMPLETED or fabric.status):
        return "it has not joined the NVLink fabric; check Fabric Manager"
    return ""


def _linked(first: Any, second: Any) -> bool:
    """Whether NVLink joins two cards. Unlike asking each link, this sees through a switch."""
    status = _if_possible(
        nvml.nvmlDeviceGetP2PStatus, first, second, nvml.NVML_P2P_CAPS_INDEX_NVLINK
    )
    return bool(status == nvml.NVML_P2P_STATUS_OK)


def _if_supported(query: Callable[..., Any], *arguments: object) -> Any:
    try:
        return query(*arguments)
    except nvml.NVMLError as error:
        if error.value in _CANNOT_TELL:
            return None
        raise


def _if_possible(query: Callable[..., Any], *arguments: object) -> Any:
    """For what a card can do without."""
    with contextlib.suppress(nvml.NVMLError):
        return query(*arguments)


if __name__ == "__main__":
    main()
