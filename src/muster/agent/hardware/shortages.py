"""What a node can run short of besides its offer, and how jobs are kept from taking all of it."""

import contextlib
import errno
import os
import resource
from pathlib import Path

from muster.agent.hardware import cgroups

# Running attempts need some files too, to be heard and stopped.
_SPARE_FILES = 24
_SPARE_PROCESSES = 4
_LARGEST_DEFAULT_PROCESSES = 32_768
_WORDS = {
    errno.EMFILE: "its agent has too many open files",
    errno.ENFILE: "it has too many open files",
    errno.EAGAIN: "it allows no more processes, or none for this user",
    errno.ENOMEM: "it is out of memory",
    errno.ENOSPC: "its disk is full",
    errno.EDQUOT: "its disk quota is used up",
}


def in_words(number: int | None) -> str:
    """Names the shortage that this errno stands for, or is empty if it stands for none."""
    return _WORDS.get(number or 0, "")


def check_files() -> None:
    """Raises OSError unless this process could open a good many more files."""
    opened = [os.open("/", os.O_PATH)]
    try:
        while len(opened) <= _SPARE_FILES:
            opened.append(os.dup(opened[0]))
    finally:
        for descriptor in opened:
            os.close(descriptor)


def oom_score(memory_bytes: int, node_bytes: int) -> int:
    """A job's `oom_score_adj`, which the kernel adds to its size in thousandths of the memory.

    Work that reserved none is thus killed before any that is within its reservation, however
    small, and both before the daemons and keepers.
    """
    return max(500 - 500 * memory_bytes // max(node_bytes, 1), 1) if memory_bytes else 1000


class Processes:
    """Limits on processes, each thread of which counts as one."""

    def __init__(self, roots: cgroups.Roots, of_attempt: int | None) -> None:
        self._limits = cgroups.process_limits(roots)
        kernel = (Path("/proc/sys/kernel", name).read_text() for name in ("pid_max", "threads-max"))
        of_node = min(*map(int, kernel), *self._limits.values())
        self.of_attempt = of_attempt or min(of_node // 4, _LARGEST_DEFAULT_PROCESSES)
        self.of_user = max(of_node // 2, self.of_attempt)

    def shortage(self) -> str:
        for directory, most in self._limits.items():
            with contextlib.suppress(OSError):
                if int((directory / "pids.current").read_text()) + _SPARE_PROCESSES > most:
                    return f"it is at the limit of {most:,} processes in {directory}"
        return ""


def shortage_of_files() -> str:
    try:
        check_files()
    except OSError as error:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return f"{in_words(error.errno)}, with a limit of {most:,}"
    return ""
