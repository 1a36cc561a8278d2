"""Finds and signals the descendants of this process.

The caller is a subreaper, so an orphan becomes its child, and neither setsid nor a double fork
leaves the family. That holds without cgroups and without privilege.
"""

import os
import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

STEP_RUNNER = b"muster-step"  # The name of the process whose descendants are a step's.
_PARENT = 1
_START_TICKS = 19


def start_ticks(pid: int) -> int | None:
    """When the process began. With the boot id and the pid, this names it for good."""
    fields = _stat(pid)
    return int(fields[_START_TICKS]) if fields else None


def ask_descendants_to_end(spared: tuple[bytes, ...], *, hang_up: bool = False) -> None:
    """Sends SIGTERM, and then SIGCONT, without which a stopped process would never see it.

    `hang_up` adds SIGHUP, since a shell on a terminal ignores SIGTERM.
    """
    signal_descendants(signal.SIGTERM, *[signal.SIGHUP] * hang_up, signal.SIGCONT, spared=spared)


def signal_descendants(
    *numbers: int, spared: tuple[bytes, ...] = (), below: bytes | None = None
) -> None:
    """Signals all but those with a `spared` name, or only those `below` a process of that name."""
    children_of = _way_to_children()
    family = [(pid, below is None) for pid in children_of(os.getpid())]
    for pid, is_meant in family:
        are_meant = is_meant or _name(pid) == below
        family += [(child, are_meant) for child in children_of(pid)]
    for pid, is_meant in family:
        try:
            if is_meant and (not spared or _name(pid) not in spared):
                for number in numbers:
                    os.kill(pid, number)
        except OSError:
            pass  # Gone since the scan, or not ours to signal.


def signal_command(pid: int, number: int, helpers: tuple[bytes, ...]) -> None:
    """Signals the command and none of its children. In a container it is below the `helpers`."""
    children_of = _way_to_children()
    line = children_of(os.getpid()) if helpers else [pid]
    for each in line:
        try:
            if helpers and _name(each) in helpers:
                line += children_of(each)
            else:
                os.kill(each, number)
        except OSError:
            pass


def _way_to_children() -> "Callable[[int], list[int]]":
    """Most kernels list a process's children. Otherwise all processes are scanned."""
    if os.path.exists("/proc/thread-self/children"):
        return _listed_children
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and (fields := _stat(int(name))):
            children.setdefault(int(fields[_PARENT]), []).append(int(name))
    return lambda pid: children.pop(pid, [])


def _listed_children(pid: int) -> list[int]:
    children: list[int] = []
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    for thread in threads:
        try:
            with open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as file:
                children += map(int, file.read().split())
        except OSError:
            pass
    return children


def _name(pid: int) -> bytes:
    try:
        with open(f"/proc/{pid}/comm", "rb", buffering=0) as file:
            return file.read().strip()
    except OSError:
        return b""


def _stat(pid: int) -> list[bytes]:
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            return os.read(descriptor, 1024).rpartition(b")")[2].split()
        finally:
            os.close(descriptor)
    except OSError:
        return []
