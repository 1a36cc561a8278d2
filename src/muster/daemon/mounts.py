"""This process's mount table. Unlike psutil's, it says which subtree a mount shows."""

import os
import re
from pathlib import Path
from typing import NamedTuple


class Mount(NamedTuple):
    subtree: Path
    point: Path
    kind: str
    options: list[str]


def mounts() -> list[Mount]:
    found = []
    for line in Path("/proc/self/mountinfo").read_bytes().splitlines():
        fields = [os.fsdecode(_unescape(field)) for field in line.split(b" ")]
        kind, _, options = fields[fields.index("-", 6) + 1 :][:3]
        found.append(Mount(Path(fields[3]), Path(fields[4]), kind, options.split(",")))
    return found


def mount_of(path: Path) -> Mount:
    above = [mount for mount in mounts() if path.resolve().is_relative_to(mount.point)]
    outside_a_chroot = Mount(Path("/"), Path("/"), "unknown", [])
    return max(reversed(above), key=lambda mount: len(mount.point.parts), default=outside_a_chroot)


def _unescape(field: bytes) -> bytes:
    return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field)
