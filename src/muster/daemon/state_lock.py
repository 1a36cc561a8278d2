"""A daemon's state directory has one user, on one host."""

import fcntl
import os
import socket
from pathlib import Path

import structlog

from muster import home
from muster.daemon.mounts import mount_of
from muster.errors import MusterError

log = structlog.get_logger()

_NETWORK_FILE_SYSTEMS = frozenset(
    ("nfs", "nfs4", "cifs", "smb3", "ceph", "lustre", "gpfs", "beegfs", "afs", "wekafs", "9p")
) | {"fuse.sshfs", "fuse.glusterfs", "fuse.ceph-fuse"}


def lock_state(directory: str, what: str) -> None:
    """Locks a state directory until this process ends, however it ends."""
    home.make_private_directory(directory)
    descriptor = os.open(os.path.join(directory, home.LOCK), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise MusterError(
            "state_locked",
            f"{what} is already running on {directory} (pid {home.holder_of(directory)}). Stop "
            "it first, or use another MUSTER_HOME.",
        ) from None
    # In place and of one length, so that it is never empty and needs no free space.
    os.pwrite(descriptor, f"{os.getpid():10}\n".encode(), 0)
    claim_for_host(directory, mount_of(Path(directory)).kind, socket.gethostname())


def is_on_network(directory: Path) -> bool:
    return mount_of(directory).kind in _NETWORK_FILE_SYSTEMS


def claim_for_host(directory: str, file_system: str, host: str) -> None:
    """Records the host. Refuses another's state on a network disk; local state was just moved."""
    host_file = os.path.join(directory, "host")
    if file_system in _NETWORK_FILE_SYSTEMS:
        owner = home.read_text(host_file)
        if owner not in (None, host):
            raise MusterError(
                "state_of_another_host",
                f"{directory} belongs to the host {owner}. Set MUSTER_HOME to a local directory, "
                f"or remove {host_file} if that host is gone for good.",
            )
        log.warning(
            "state is on a network file system, where locks and syncs may not hold; set "
            "MUSTER_HOME to a local directory",
            directory=directory,
            file_system=file_system,
        )
    home.write_text(host_file, host)
