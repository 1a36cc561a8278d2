"""This machine's CPU and memory, its boot id, and the environment that jobs start from."""

import os
import pwd
from pathlib import Path

import psutil

from muster.agent.hardware import cgroups
from muster.model.hardware import Hardware
from muster.model.node import CPU, MEMORY, Amounts

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def total(
    hardware: Hardware, cpu_milli: int | None, memory_bytes: int | None, is_this_machine: bool
) -> Amounts:
    """CPU and memory to offer: as given, or else the hardware's within our cgroup's limits."""
    limits = cgroups.own_limits() if is_this_machine else {}
    has = {
        CPU: 1000 * len(hardware.cpu_ids),
        MEMORY: sum(n.memory_bytes for n in hardware.numa_nodes),
    }
    allowed = {name: min(amount, limits.get(name, amount)) for name, amount in has.items()}
    return {CPU: int(cpu_milli or allowed[CPU]), MEMORY: int(memory_bytes or allowed[MEMORY])}


def in_use() -> tuple[int, int] | None:
    """What the whole machine uses: thousandths of a thread since the last call, and MiB."""
    try:
        memory = psutil.virtual_memory()
        cpu_milli = round(psutil.cpu_percent() * 10 * (psutil.cpu_count() or 1))
    except OSError:  # A heartbeat must go out even if no file can be opened.
        return None
    return cpu_milli, max(memory.total - memory.available, 0) >> 20


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def default_environment() -> dict[str, str]:
    try:
        account = pwd.getpwuid(os.getuid())
        user, home = account.pw_name, account.pw_dir
    except KeyError:  # As in many containers.
        user, home = str(os.getuid()), "/"
    return {"PATH": _DEFAULT_PATH, "USER": user, "HOME": os.environ.get("HOME") or home}
