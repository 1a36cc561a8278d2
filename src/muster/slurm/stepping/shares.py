"""Numbers an allocation's steps, and shares its CPUs and cards among those that run at once.

All of a script's `srun`s run on one machine, so they agree through one file there. It holds the
next step's number, and each CPU and card is a byte of it, which a step locks for as long as it
lives. So a step that is killed frees its share, and nothing needs the server.
"""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator

from muster.errors import MusterError

_BYTES_A_NODE = 1 << 20
CPUS, CARDS = 0, _BYTES_A_NODE // 2  # Where each begins, within a node's bytes.


class Shares:
    def __init__(self, job_id: str, holder_pid: int) -> None:
        directory = f"/tmp/muster-steps-{os.getuid()}"
        with contextlib.suppress(FileExistsError):
            os.mkdir(directory, 0o700)
        found = os.lstat(directory)
        if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
            raise MusterError("not_ours", f"{directory} is another user's; have it removed")
        if not os.path.exists(path := f"{directory}/{job_id}-{holder_pid}"):
            _remove_those_of_ended_jobs(directory)
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps other steps from taking anything meanwhile."""
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, 0)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, 0)

    def next_number(self) -> int:
        with self.turn():
            number = int(os.pread(self._file, 20, 0) or 0)
            os.pwrite(self._file, b"%d" % (number + 1), 0)
        return number

    def free(self, node: int, kind: int, total: int) -> list[int]:
        """Those of a node's CPUs or cards that no other step has. Call it in a turn."""
        found = [unit for unit in range(total) if self._lock(node, kind, unit, fcntl.LOCK_EX)]
        for unit in found:
            self._lock(node, kind, unit, fcntl.LOCK_UN)
        return found

    def take(self, node: int, kind: int, units: list[int]) -> None:
        for unit in units:
            self._lock(node, kind, unit, fcntl.LOCK_EX)

    def _lock(self, node: int, kind: int, unit: int, how: int) -> bool:
        flags = how if how == fcntl.LOCK_UN else how | fcntl.LOCK_NB
        try:
            fcntl.lockf(self._file, flags, 1, (node + 1) * _BYTES_A_NODE + kind + unit)
        except (BlockingIOError, PermissionError):
            return False
        return True


def _remove_those_of_ended_jobs(directory: str) -> None:
    for name in os.listdir(directory):
        if not os.path.exists(f"/proc/{name.rpartition('-')[2]}"):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{directory}/{name}")
