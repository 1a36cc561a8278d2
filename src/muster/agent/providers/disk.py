"""Volumes as directories under one root. Sizes are booked, and not enforced.

The journal lies in the root itself, so it comes and goes with the disk. The agent remembers apart
from it which disk was there, so that a mount point with nothing on it is not taken for a new one.
"""

import contextlib
import os
import secrets
import shutil
import stat
import threading
from pathlib import Path

import structlog

from muster.agent.providers.journalled import Booking, Journal, Journalled, OperationFailed
from muster.agent.providers.machine import version_of
from muster.agent.providers.supervisor import Fault
from muster.daemon.mounts import mounts
from muster.home import holder_of, make_private_directory, read_text, sync_directory, write_text
from muster.model.node import DISK
from muster.model.wire import providers as wire
from muster.model.wire.providers import Kind
from muster.model.wording import about_size

log = structlog.get_logger()
_TRASH = "trash-"
_EMPTYING_PATIENCE_S = 2.0  # A delete that takes longer finishes in the background.


class DiskProvider(Journalled):
    kinds = wire.VOLUME_KINDS

    def __init__(
        self, root: str, size_bytes: int | None, agent_directory: str, *, make_root: bool = False
    ) -> None:
        super().__init__(os.path.join(root, ".muster"))
        self._root = root
        self._chosen_bytes = size_bytes
        self._size_bytes = 0
        self._make_root = make_root
        self._agent_directory = agent_directory
        self._identity_file = os.path.join(agent_directory, f"disk-{version_of(root)}")
        self._identity = read_text(self._identity_file)
        self.name = f"disk-{self._identity or version_of(root)[:8]}"

    def start(self) -> wire.Subscribe:
        if self._identity is None:
            self._adopt_disk()
        self._journal = self._load()
        usage = os.statvfs(self._root)
        self._size_bytes = self._chosen_bytes or usage.f_blocks * usage.f_frsize
        self._empty_trash()
        return super().start()

    def _adopt_disk(self) -> None:
        if self._make_root:
            make_private_directory(self._root)
        if not os.path.isdir(self._root):
            raise Fault(f"{self._root} is not a directory")
        self._journal = self._read() or Journal(identity=secrets.token_hex(4))
        self._check_not_in_use(self._journal)
        self._journal.agent_directory = self._agent_directory
        os.makedirs(self._directory, 0o700, exist_ok=True)
        self._save()
        sync_directory(self._root)
        write_text(self._identity_file, self._journal.identity)
        self._identity, self.name = self._journal.identity, f"disk-{self._journal.identity}"

    def _load(self) -> Journal:
        journal = self._read()
        if journal is None or journal.identity != self._identity:
            what = "is missing" if journal is None else "is not the one that was there before"
            raise Fault(
                f"the disk at {self._root} {what}. Mount it, or to accept what is there now, "
                f"remove {self._identity_file} and restart the agent"
            )
        self._check_not_in_use(journal)
        return journal

    def _check_not_in_use(self, journal: Journal) -> None:
        other = journal.agent_directory
        if other not in ("", self._agent_directory) and holder_of(other):
            raise Fault(f"{self._root} is in use by the agent in {other}")

    def _describe(self) -> wire.State:
        volumes = tuple(
            wire.VolumeState(
                name, booking.size_bytes, self._path(name), booking.owner, self._problem(name)
            )
            for name, booking in self._journal.volumes.items()
        )
        failed = [volume.name for volume in volumes if volume.problem]
        version = version_of((self._size_bytes, failed))
        return wire.State(0, version, (wire.Resource(DISK, self._size_bytes),), volumes)

    def _check(self, kind: str, parameters: dict[str, str]) -> None:
        name, volumes = parameters["name"], self._journal.volumes
        path = self._path(name)
        if kind == Kind.DELETE_VOLUME:
            real = Path(os.path.realpath(self._root), name)
            if mounted := [mount.point for mount in mounts() if mount.point.is_relative_to(real)]:
                message = f"{mounted[0]} is a mount point; unmount it first"
                raise OperationFailed("volume_in_use", message)
            return
        if kind == Kind.CREATE_VOLUME and (name in volumes or os.path.lexists(path)):
            raise OperationFailed("name_in_use", f"{path} exists already")
        if kind == Kind.CREATE_VOLUME and len(volumes) >= wire.MAX_VOLUMES:
            message = f"a disk can have at most {wire.MAX_VOLUMES:,} volumes"
            raise OperationFailed("no_room", message)
        if kind == Kind.GROW_VOLUME and (name not in volumes or self._problem(name)):
            raise OperationFailed("volume_missing", f"{path} is missing")
        others = sum(booking.size_bytes for key, booking in volumes.items() if key != name)
        if others + int(parameters["size_bytes"]) > self._size_bytes:
            left = about_size(max(self._size_bytes - others, 0))
            raise OperationFailed("no_room", f"it can have at most {left} of {self._root}")

    def _carry_out(self, operation: wire.OperationState) -> None:
        parameters, volumes = operation.parameters, self._journal.volumes
        name = parameters["name"]
        try:
            if operation.kind == Kind.CREATE_VOLUME:
                with contextlib.suppress(FileExistsError):  # Ours, from before a crash.
                    os.mkdir(self._path(name), 0o700)
            elif operation.kind == Kind.DELETE_VOLUME and name in volumes:
                # Renaming is all or nothing, and moves a link instead of following it.
                with self._opened() as own, contextlib.suppress(FileNotFoundError):
                    os.rename(self._path(name), _TRASH + secrets.token_hex(8), dst_dir_fd=own)
        except OSError as error:
            raise OperationFailed("node_error", f"{self._path(name)}: {error.strerror}") from None
        sync_directory(self._root)
        if operation.kind == Kind.DELETE_VOLUME:
            volumes.pop(name, None)
            self._empty_trash()
        else:
            owner = volumes[name].owner if name in volumes else parameters.get("owner", "")
            volumes[name] = Booking(int(parameters["size_bytes"]), owner)
        self._keep_ballast()

    def _path(self, name: str) -> str:
        if name.startswith(".") or "/" in name or not name:
            raise OperationFailed("bad_input", f"{name!r} cannot be the name of a volume")
        return os.path.join(self._root, name)

    def _problem(self, name: str) -> str:
        try:
            is_directory = stat.S_ISDIR(os.lstat(self._path(name)).st_mode)
        except FileNotFoundError:
            return f"{self._path(name)} is missing"
        return "" if is_directory else f"{self._path(name)} is no longer a directory"

    def _empty_trash(self) -> None:
        def empty() -> None:
            try:
                with self._opened() as own:
                    for name in [entry for entry in os.listdir(own) if entry.startswith(_TRASH)]:
                        with contextlib.suppress(FileNotFoundError):  # Another thread has it.
                            _remove_all(own, name)
            except (OSError, RecursionError) as error:
                log.warning("a deleted volume's files remain", root=self._root, error=str(error))

        thread = threading.Thread(target=empty, daemon=True)
        thread.start()
        thread.join(_EMPTYING_PATIENCE_S)


def _remove_all(parent: int, name: str) -> None:
    if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        return os.unlink(name, dir_fd=parent)
    try:
        shutil.rmtree(name, dir_fd=parent)
    except PermissionError:  # Such as Go's module cache, whose directories are read-only.
        os.chmod(name, 0o700, dir_fd=parent)
        for _, directories, _, descriptor in os.fwalk(name, dir_fd=parent):
            for child in directories:
                if stat.S_ISDIR(os.lstat(child, dir_fd=descriptor).st_mode):
                    os.chmod(child, 0o700, dir_fd=descriptor)
        shutil.rmtree(name, dir_fd=parent)
