"""Where a node keeps its logs, and which go when there are too many or the disk is nearly full."""

import contextlib
import glob
import math
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from muster.agent.keeper.output import SEGMENT_PREFIX

_OWNER = "owner"
_MOST_KEPT_FREE_BYTES = 512 * 2**20
# A user with less than this is not what fills a disk, so clearing theirs would not help.
_SPARED_BYTES = 2**20


@dataclass(frozen=True)
class LogLimits:
    attempt_bytes: int
    total_bytes: int
    age_s: float


class LogDirectory:
    """`<job id>/<attempt id>/` has a keeper's files while it runs, and afterwards its log alone.

    `<job id>/owner` is a link whose target is the name of the job's user.
    """

    def __init__(self, root: Path, limits: LogLimits) -> None:
        root.mkdir(0o700, exist_ok=True)
        self.limits = limits
        self.retired_bytes = 0  # Since the last sweep.
        self.free_bytes = min(shutil.disk_usage(root).total // 8, _MOST_KEPT_FREE_BYTES)  # To keep.
        self._root = root

    def of_attempt(self, job_id: str, attempt_id: str) -> str:
        return f"{self._root}/{job_id}/{attempt_id}"

    def job_of(self, attempt_id: str) -> str | None:
        return next(map(os.path.dirname, glob.iglob(f"*/{attempt_id}", root_dir=self._root)), None)

    def lacking_bytes(self) -> int:
        """How far the disk is below the room that is to be kept free."""
        return max(self.free_bytes - shutil.disk_usage(self._root.parent).free, 0)

    def retire(self, directory: str, owner: str) -> None:
        """Removes all but the log of an attempt that has ended."""
        job, has_log = os.path.dirname(directory), False
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(directory)):
                if entry.name.startswith(SEGMENT_PREFIX):
                    self.retired_bytes += entry.stat().st_blocks * 512
                    has_log = True
                elif entry.is_dir():
                    shutil.rmtree(entry)
                else:
                    os.unlink(entry)
            if has_log:
                os.symlink(owner, f"{job}/{_OWNER}")  # Unlike a file, it needs no free block.
            else:
                os.rmdir(directory)
                os.rmdir(job)

    def delete_job(self, job_id: str) -> None:
        shutil.rmtree(self._root / job_id, ignore_errors=True)

    def sweep(self, owner_of_held: Callable[[str], str | None], now: float) -> None:
        """Removes the logs of ended attempts: the old, and then the largest user's oldest.

        Those that the agent still holds stay. When the disk is short they count for their owner.
        """
        self.retired_bytes = 0
        ended, live = Counter[str](), Counter[str]()
        # Only jobs are listed, by their oldest log, since there may be millions of logs.
        jobs = defaultdict[str, list[tuple[float, str]]](list)
        for job in glob.iglob("*", root_dir=self._root):
            owner, oldest_at = self._owner_of(job), math.inf
            for ended_at, size, directory in self._logs_of(job):
                if holder := owner_of_held(os.path.basename(directory)):
                    live[holder] += size
                elif now - ended_at > self.limits.age_s:
                    shutil.rmtree(directory, ignore_errors=True)
                else:
                    ended[owner], oldest_at = ended[owner] + size, min(oldest_at, ended_at)
            jobs[owner].append((oldest_at, job))
        logs = {
            owner: (log for _, job in sorted(each) for log in sorted(self._logs_of(job)))
            for owner, each in jobs.items()
        }
        excess, lacking = ended.total() - self.limits.total_bytes, self.lacking_bytes()
        while (excess > 0 or lacking > 0) and (sizes := ended if excess > 0 else ended + live):
            owner = max(sizes, key=sizes.__getitem__)
            free = (
                log for log in logs.get(owner, ()) if not owner_of_held(os.path.basename(log[2]))
            )
            if (excess <= 0 and sizes[owner] <= _SPARED_BYTES) or not (oldest := next(free, None)):
                break
            _, size, directory = oldest
            shutil.rmtree(directory, ignore_errors=True)
            ended[owner], excess, lacking = ended[owner] - size, excess - size, lacking - size
        self._remove_empty_jobs(now)

    def _owner_of(self, job: str) -> str:
        try:
            return os.readlink(f"{self._root}/{job}/{_OWNER}")
        except OSError:
            return job  # The first release named none, so each of its jobs counts by itself.

    def _logs_of(self, job: str) -> Iterator[tuple[float, int, str]]:
        """When each last changed, its size and its directory."""
        for name in glob.iglob("*", root_dir=self._root / job):
            with contextlib.suppress(OSError):  # The job may have been deleted meanwhile.
                if name != _OWNER:
                    directory = f"{self._root}/{job}/{name}"
                    size = sum(file.stat().st_blocks * 512 for file in os.scandir(directory))
                    yield os.stat(directory).st_mtime, size, directory

    def _remove_empty_jobs(self, now: float) -> None:
        for name in glob.glob("*", root_dir=self._root):
            job = self._root / name
            with contextlib.suppress(OSError):
                # A younger one may be about to be used.
                if now - job.stat().st_mtime > 60 and set(os.listdir(job)) <= {_OWNER}:
                    (job / _OWNER).unlink(missing_ok=True)
                    job.rmdir()
