"""An attempt's own files outside the agent's state: its upload, script and gang's host file.

The directory is the agent's, so a job cannot move or replace it. Only `work` in it is the job's.
"""

import contextlib
import errno
import gzip
import json
import os
import shutil
import stat
import tarfile
import time
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

from muster.agent.run.accounts import Account
from muster.errors import MusterError
from muster.home import read_text, write_text
from muster.model.states import Reason
from muster.model.uploads import MAX_DEPTH, MAX_FILES, MAX_UNPACKED_BYTES

_LONGEST_HEADER = 65_536
_ALL_HEADERS = 4096 * MAX_FILES
_NODE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS, errno.EMFILE, errno.ENFILE)


class Scratch:
    def __init__(self, root: str, attempt_id: str) -> None:
        self.path = os.path.join(root, f"muster-{attempt_id}")
        self.work = f"{self.path}/work"
        self.host_file = f"{self.path}/hosts"
        self.script = f"{self.path}/script"
        self._manifest = f"{self.path}/unpacked"  # Each unpacked file's fingerprint.

    def make(
        self,
        hosts: tuple[str, ...],
        archive: str | None,
        account: Account | None,
        script: str | None = None,
    ) -> None:
        os.mkdir(self.path, 0o700)
        if script is not None:
            with open(self.script, "w", encoding="utf-8", newline="") as file:
                file.write(script)
            os.chmod(self.script, 0o500)
            if account:
                os.chown(self.script, account.uid, account.gid)
        if hosts:
            with open(self.host_file, "w", encoding="ascii") as file:
                file.writelines(f"{host}\n" for host in hosts)
            os.chmod(self.host_file, 0o644)
        if archive:
            unpack(archive, self.work, account)
            files = {path: _fingerprint(os.lstat(path)) for path in _paths_in(self.work)}
            write_text(self._manifest, json.dumps(files))
        os.chmod(self.path, 0o711)

    def clear(self) -> bool:
        """Removes all but the files that the job made or changed. True if there are any."""
        try:
            info = os.lstat(self.path)
            if info.st_uid != os.geteuid() or not stat.S_ISDIR(info.st_mode):
                return False
            names = set(os.listdir(self.path))
            if "work" in names:
                with contextlib.suppress(FileNotFoundError, RecursionError):
                    _remove_unchanged(self.work, json.loads(read_text(self._manifest) or "{}"))
            for name in names - {"work"}:
                os.unlink(f"{self.path}/{name}")
            os.rmdir(self.path)
        except OSError:
            return os.path.lexists(self.work)
        return False


def interpreter_of(script: str) -> list[str]:
    """What runs a script: its `#!` line, split as Linux splits it, or else /bin/sh.

    The script is not executed itself, since scratch space is often mounted `noexec`.
    """
    line = script.partition("\n")[0].strip()
    return (line.startswith("#!") and line[2:].split(None, 1)) or ["/bin/sh"]


class _LimitedGzip(gzip.GzipFile):
    """An archive that gives out only as many bytes as its reader has been allowed.

    `tarfile` reads an extended header whole, however long that says it is, and which of its methods
    see the header first differs between Pythons. Counting the bytes works on all of them.
    """

    allowed = _LONGEST_HEADER

    def read(self, size: int | None = -1) -> bytes:
        if self.allowed <= 0:
            raise ValueError("it has a header that `muster run` does not write")
        data = super().read(size)
        self.allowed -= len(data)
        return data


def _members(archive: str) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Each entry, with its content if it is a file. Raises ValueError at the first limit passed."""
    contents_bytes = 0
    with (
        _LimitedGzip(archive) as file,
        tarfile.open(fileobj=file, mode="r|", bufsize=16_384) as tar,
    ):
        for number, member in enumerate(iter(tar.next, None)):
            headers_bytes = member.offset_data - contents_bytes
            contents_bytes += member.size
            if (
                contents_bytes > MAX_UNPACKED_BYTES
                or headers_bytes > _ALL_HEADERS
                or number >= MAX_FILES
            ):
                raise ValueError("it is too large")
            if member.issparse() or member.size < 0:
                raise ValueError("it has a header that `muster run` does not write")
            # The library would keep every header until the end.
            tar.members.clear()  # type: ignore[attr-defined]
            tar.pax_headers = {}
            file.allowed = member.size + _LONGEST_HEADER
            yield member, tar.extractfile(member) if member.isreg() else None
            file.allowed = _LONGEST_HEADER


def unpack(archive: str, target: str, account: Account | None) -> None:
    """Unpacks an upload. Links are made last, in private, so nothing is written through one."""
    os.mkdir(target, 0o700)
    links = []
    try:
        for member, content in _members(archive):
            name = PurePosixPath(member.name)
            if name.is_absolute() or ".." in name.parts or not 0 < len(name.parts) <= MAX_DEPTH:
                raise ValueError(f"{member.name[:100]!a} is not a path inside it")
            path = os.path.join(target, name)
            os.makedirs(path if member.isdir() else os.path.dirname(path), 0o755, exist_ok=True)
            if member.issym():
                links.append((member.linkname, path))
            elif content:
                with open(path, "xb") as file:
                    shutil.copyfileobj(content, file)
                os.chmod(path, 0o755 if member.mode & 0o100 else 0o644)
            elif not member.isdir():
                raise ValueError(f"{member.name[:100]!a} is no file, directory or link")
        for destination, path in links:
            os.symlink(destination, path)
    except Exception as error:  # The library raises all sorts for a damaged archive.
        shutil.rmtree(target)
        if isinstance(error, OSError) and error.errno in _NODE_ERRNOS:
            raise
        raise MusterError(Reason.BAD_UPLOAD, f"its upload cannot be unpacked: {error}") from None
    earlier = time.time() - 1  # So that even a write within this tick of the clock shows.
    for path in [target, *_paths_in(target)]:
        os.utime(path, (earlier, earlier), follow_symlinks=False)
        if account:
            os.lchown(path, account.uid, account.gid)


def _paths_in(top: str) -> Iterator[str]:
    for directory, directories, files in os.walk(top):
        yield from (os.path.join(directory, name) for name in directories + files)


def _fingerprint(info: os.stat_result) -> list[int]:
    return [info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns]


def _remove_unchanged(work: str, unpacked: dict[str, list[int]]) -> None:
    """Removes what is as it was unpacked. It follows no link, as the user may be changing it."""
    for path, directories, files, parent in os.fwalk(work, topdown=False):
        is_cache = os.path.basename(path) == "__pycache__"
        for name in files + directories:
            with contextlib.suppress(OSError):
                info = os.lstat(name, dir_fd=parent)
                is_unchanged = unpacked.get(os.path.join(path, name)) == _fingerprint(info)
                if stat.S_ISDIR(info.st_mode):
                    os.rmdir(name, dir_fd=parent)
                elif is_unchanged or (is_cache and name.endswith(".pyc")):
                    os.unlink(name, dir_fd=parent)
    os.rmdir(work)
