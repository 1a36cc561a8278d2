"""An attempt's own files outside the agent's state: its uploaded code, and its gang's host file.

The directory is the agent's, so a job cannot move or replace it. Only `work` in it is the job's.
"""

import contextlib
import os
import shutil
import stat
import tarfile
import zlib
from pathlib import PurePosixPath

from muster.agent.accounts import Account
from muster.errors import MusterError
from muster.model.states import Reason
from muster.model.uploads import MAX_FILES, MAX_UNPACKED_BYTES

_LONGEST_HEADER = 65_536


class Scratch:
    def __init__(self, root: str, attempt_id: str) -> None:
        self.path = os.path.join(root, f"muster-{attempt_id}")
        self.work = f"{self.path}/work"
        self.host_file = f"{self.path}/hosts"
        self._stamp = f"{self.path}/unpacked"  # Unpacked files have its time.

    def make(self, hosts: tuple[str, ...], archive: str | None, account: Account | None) -> None:
        os.mkdir(self.path, 0o700)
        if hosts:
            with open(self.host_file, "w", encoding="ascii") as file:
                file.writelines(f"{host}\n" for host in hosts)
            os.chmod(self.host_file, 0o644)
        if archive:
            os.close(os.open(self._stamp, os.O_CREAT, 0o600))
            unpack(archive, self.work, os.stat(self._stamp).st_mtime_ns - 10**9, account)
        os.chmod(self.path, 0o711)

    def clear(self) -> bool:
        """True if the job made or changed files there, which are left."""
        try:
            facts = os.lstat(self.path)
            if facts.st_uid != os.geteuid() or not stat.S_ISDIR(facts.st_mode):
                return False
            with contextlib.suppress(FileNotFoundError, RecursionError):
                _remove_unchanged(self.work, os.stat(self._stamp).st_mtime_ns - 10**9)
            for file in (self.host_file, self._stamp):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(file)
            os.rmdir(self.path)
        except OSError:
            return os.path.lexists(self.work)
        return False


class _ShortHeader(tarfile.TarInfo):
    """The library reads an extended header whole, however long it says that it is."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> "_ShortHeader":
        member = super().frombuf(buf, encoding, errors)
        if member.type == tarfile.GNUTYPE_SPARSE or (
            not member.isreg() and member.size > _LONGEST_HEADER
        ):
            raise ValueError("it has a header that `muster run` does not write")
        return member


def unpack(archive: str, target: str, time_ns: int, account: Account | None) -> None:
    """Links are made last, and nobody else can enter yet, so nothing is written through one."""
    os.mkdir(target, 0o700)
    links, room = [], MAX_UNPACKED_BYTES
    try:
        with tarfile.open(archive, "r|gz", tarinfo=_ShortHeader) as tar:
            for number, member in enumerate(tar):
                name, room = PurePosixPath(member.name), room - member.size
                if name.is_absolute() or ".." in name.parts or not 0 < len(name.parts) < 200:
                    raise ValueError(f"{member.name[:100]!a} is not a path inside it")
                if room < 0 or number >= MAX_FILES:
                    raise ValueError("it is too large")
                path = os.path.join(target, name)
                os.makedirs(path if member.isdir() else os.path.dirname(path), 0o755, exist_ok=True)
                if member.issym():
                    links.append((member.linkname, path))
                elif member.isreg() and (source := tar.extractfile(member)):
                    with open(path, "xb") as file:
                        shutil.copyfileobj(source, file)
                    os.chmod(path, 0o755 if member.mode & 0o100 else 0o644)
                elif not member.isdir():
                    raise ValueError(f"{member.name[:100]!a} is no file, directory or link")
        for destination, path in links:
            os.symlink(destination, path)
    except (
        tarfile.TarError,
        zlib.error,
        ValueError,
        RecursionError,
        FileExistsError,
        NotADirectoryError,
    ) as error:
        shutil.rmtree(target)
        raise MusterError(Reason.BAD_UPLOAD, f"its upload cannot be unpacked: {error}") from None
    except BaseException:
        shutil.rmtree(target)
        raise
    for directory, directories, files in os.walk(target):
        for path in [directory, *(os.path.join(directory, name) for name in directories + files)]:
            os.utime(path, ns=(time_ns, time_ns), follow_symlinks=False)
            if account:
                os.lchown(path, account.uid, account.gid)


def _remove_unchanged(work: str, time_ns: int) -> None:
    """By descriptors, following no link, since its user may be changing it meanwhile."""
    for path, directories, files, parent in os.fwalk(work, topdown=False):
        is_cache = os.path.basename(path) == "__pycache__"
        for name in files + directories:
            with contextlib.suppress(OSError):
                facts = os.lstat(name, dir_fd=parent)
                if stat.S_ISDIR(facts.st_mode):
                    os.rmdir(name, dir_fd=parent)
                elif facts.st_mtime_ns == time_ns or (is_cache and name.endswith(".pyc")):
                    os.unlink(name, dir_fd=parent)
    os.rmdir(work)
