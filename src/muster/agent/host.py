"""Facts about this machine."""

import os
import pwd
from pathlib import Path

import psutil

from muster.model.node import CPU, MEMORY, Amounts

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def total(cpu_milli: int | None, memory_bytes: int | None) -> Amounts:
    return {
        CPU: int(cpu_milli or len(os.sched_getaffinity(0)) * 1000),
        MEMORY: int(memory_bytes or psutil.virtual_memory().total),
    }


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def default_environment() -> dict[str, str]:
    try:
        account = pwd.getpwuid(os.getuid())
        user, home = account.pw_name, account.pw_dir
    except KeyError:  # As in many containers.
        user, home = str(os.getuid()), "/"
    return {"PATH": _DEFAULT_PATH, "USER": user, "HOME": os.environ.get("HOME") or home}
