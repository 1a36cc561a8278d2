"""File systems that are small, full or hung, for real daemons to meet."""

import contextlib
import os
import subprocess

import pytest

from tests.support import needs


@contextlib.contextmanager
def small(directory, size):
    needs.root("mount a small file system")
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "small", directory], check=True)
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill(directory):
    """Takes all the room that is left. Returns the file that has it."""
    with contextlib.suppress(OSError), open(directory / "filler", "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(2**20))
    return directory / "filler"


@contextlib.contextmanager
def hung(directory):
    """Covers it with a FUSE mount that never answers, as one from a dead file server would not."""
    needs.root("mount a file system that hangs")
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs /dev/fuse")
    with open("/dev/fuse", "r+b", buffering=0) as device:
        options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0,allow_other"
        command = ["mount", "-i", "-t", "fuse", "-o", options, "hung", directory]
        subprocess.run(command, pass_fds=[device.fileno()], check=True)
        try:
            yield
        finally:
            subprocess.run(["umount", "-i", "--no-canonicalize", "--lazy", directory], check=True)
