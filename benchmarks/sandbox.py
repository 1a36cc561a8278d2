"""Runs a benchmark again inside namespaces of its own. Needs root and util-linux.

A peer sees only loopback, takes a fresh cgroup for the root of every hierarchy, and cannot leave
a process behind.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from muster.daemon.mounts import Mount, mounts

_INSIDE = "MUSTER_BENCHMARK_SANDBOX"


def enter() -> None:
    """Returns only inside the sandbox."""
    if os.environ.get(_INSIDE):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        for mount in _cgroup_mounts():
            subprocess.run(["umount", mount.point], check=True)
            options = ",".join(mount.options)
            subprocess.run(
                ["mount", "-t", mount.kind, "-o", options, "none", mount.point], check=True
            )
        return
    homes = [_own_directory(mount) for mount in _cgroup_mounts()]
    children = [home / f"benchmark-{os.getpid()}" for home in homes]
    try:
        for child in children:
            child.mkdir()
            for setting in ("cpuset.cpus", "cpuset.mems"):
                if (child / setting).exists() and (child.parent / setting).exists():
                    (child / setting).write_text((child.parent / setting).read_text())
            (child / "cgroup.procs").write_text("0")
        namespaces = ["--net", "--mount", "--cgroup", "--pid", "--mount-proc", "--kill-child"]
        command = ["unshare", *namespaces, *sys.orig_argv]
        sys.exit(subprocess.run(command, env=os.environ | {_INSIDE: "1"}, check=False).returncode)
    finally:
        for child in children:
            with contextlib.suppress(OSError):
                (child.parent / "cgroup.procs").write_text("0")
                for directory, _, _ in os.walk(child, topdown=False):
                    os.rmdir(directory)


def _cgroup_mounts() -> list[Mount]:
    return [mount for mount in mounts() if mount.kind in ("cgroup", "cgroup2")]


def _own_directory(mount: Mount) -> Path:
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers.split(",")[0] in (mount.options if mount.kind == "cgroup" else [""]):
            return mount.point / Path(path).relative_to(mount.subtree)
    raise LookupError(mount.point)
