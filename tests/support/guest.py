"""Runs a Python script as root in a QEMU guest that has pure cgroup v2 and no network.

The guest's root is an initramfs of busybox, this Python and this checkout, at their own paths.
Its first process is a shell, or this machine's systemd with no service but the script.
"""

import json
import os
import platform
import re
import stat
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import needs

PACKAGES = [
    *("aiohappyeyeballs", "aiohttp", "aiosignal", "attr", "click", "frozenlist", "httptools"),
    *("idna", "msgspec", "multidict", "muster", "numpy", "propcache", "psutil", "structlog"),
    *("pynvml", "yaml", "typing_extensions", "uvloop", "yarl", "cryptography", "_cffi_backend"),
    *("prometheus_client", "cronsim"),
]
UNUSED = re.compile(r"/(tests?|idlelib|tkinter|lib2to3|ensurepip|config-[^/]*)/|\.opt-|\.a$")
PYTHON = """#!/bin/sh
export PYTHONHOME={home} PYTHONPATH={path} LD_LIBRARY_PATH={libraries}
exec {python} "$@"
"""
MUSTER = """#!/bin/sh
exec /python -m muster "$@"
"""
INIT = """#!/bin/busybox sh
/bin/busybox mkdir -p /proc /sys /dev /tmp /root /usr/bin /usr/sbin /sbin
/bin/busybox --install -s
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mount -t cgroup2 none /sys/fs/cgroup
ip link set lo up
exec {first_process}
"""
MAIN = """#!/bin/sh
HOME=/root PATH=/bin:/usr/bin:/usr/local/bin /python /script.py > /dev/ttyS1
/bin/busybox poweroff -f
"""
SYSTEMD = Path("/lib/systemd/systemd")
SYSTEMD_FILES = {
    "/etc/machine-id": "1" * 32,  # Without it, this is a first boot, which enables every unit.
    "/etc/os-release": "ID=guest\n",
    # There is no journal, and the console is what a failure shows.
    "/etc/systemd/system.conf": "[Manager]\nDefaultStandardOutput=tty\nLogTarget=console\n",
    "/etc/systemd/system/main.service": "[Service]\nExecStart=/main\n",
    **{f"/etc/systemd/system/{name}.target": "[Unit]\n" for name in ("sysinit", "multi-user")},
}


def run_in_guest(script, directory, *qemu_flags, units=(), programs=()):
    """What the script prints, as JSON. With `units`, systemd boots, and has those files."""
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 machine")
    kernels = [
        *map(Path, filter(None, [os.environ.get("MUSTER_TEST_KERNEL")])),
        *Path("/boot").glob("vmlinuz-*"),
    ]
    kernel = next((path for path in kernels if os.access(path, os.R_OK)), None)
    if kernel is None:
        pytest.skip("needs a Linux kernel in /boot or named by MUSTER_TEST_KERNEL")
    qemu, answer = needs.program("qemu-system-x86_64"), directory / "answer"
    programs = [
        *(Path(needs.program(name)) for name in programs),
        *(_systemd_programs() if units else ()),
    ]
    _write_initramfs(directory / "initramfs", script, needs.program("busybox"), units, programs)
    console = subprocess.run(
        [
            *(qemu, "-accel", "tcg", "-cpu", "max", "-m", "2G", "-nic", "none", "-no-reboot"),
            *("-display", "none", "-serial", "stdio", "-serial", f"file:{answer}", *qemu_flags),
            *("-kernel", kernel, "-initrd", directory / "initramfs"),
            *("-append", "console=ttyS0 quiet panic=-1 no_timer_check"),
        ],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=True,
    ).stdout
    assert answer.read_text().strip(), console.decode(errors="replace")[-5000:]
    return json.loads(answer.read_text())


def _write_initramfs(archive, script, busybox, units, programs):
    python = Path(sys.executable).resolve()
    stdlib = Path(sysconfig.get_path("stdlib"))
    files = {path for path in stdlib.rglob("*") if "site-packages" not in path.parts}
    import_paths = set()
    for name in PACKAGES:
        origin = Path(find_spec(name).origin)
        if origin.name == "__init__.py":
            files.update(origin.parent.rglob("*"), origin.parent.with_suffix(".libs").glob("*"))
            import_paths.add(str(origin.parent.parent))
        else:
            files.add(origin)
    files = {path for path in files if path.is_file() and not UNUSED.search(str(path))} | {python}
    binaries = [python, busybox, *programs, *(path for path in files if path.suffix == ".so")]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    libraries = {Path(os.path.normpath(path)) for path in re.findall(r"(/\S+) \(0x", linked)}
    launcher = PYTHON.format(
        home=sys.base_prefix,
        path=":".join(import_paths),
        libraries=":".join({str(path.parent) for path in libraries}),
        python=python,
    )
    first_process = f"{SYSTEMD} --unit=main.service" if units else "/main"
    made = {
        "/init": INIT.format(first_process=first_process).encode(),
        "/main": MAIN.encode(),
        "/python": launcher.encode(),
        "/usr/local/bin/muster": MUSTER.encode(),
        "/script.py": script.read_bytes(),
        "/bin/busybox": Path(busybox).read_bytes(),
    }
    if units:
        made |= {path: text.encode() for path, text in SYSTEMD_FILES.items()}
        made |= {f"/etc/systemd/system/{unit.name}": unit.read_bytes() for unit in units}
    files |= {*libraries, *programs}
    with archive.open("wb") as out:
        for parent in sorted({parent for path in [*files, *made] for parent in Path(path).parents}):
            _add(out, parent, stat.S_IFDIR)
        for path in files:
            _add(out, path, stat.S_IFREG, path.read_bytes(), path.stat().st_mtime)
        for path, data in made.items():
            _add(out, path, stat.S_IFREG, data)
        _add(out, "TRAILER!!!", 0)


def _systemd_programs():
    executor = SYSTEMD.parent.glob("systemd-executor")  # It came with systemd 255.
    return [Path(needs.program(str(SYSTEMD))), Path(needs.program("systemctl")), *executor]


def _add(out, path, kind, data=b"", mtime=0):
    """One member in cpio's `newc` format. Python checks bytecode against the source's time."""
    name = os.fsencode(path).lstrip(b"/") + b"\0"
    mode = 0o644 if kind == stat.S_IFREG and name.startswith(b"etc/") else 0o755
    fields = (0, kind | mode, 0, 0, 1, int(mtime), len(data), 0, 0, 0, 0, len(name), 0)
    for part in (b"070701" + b"".join(b"%08X" % field for field in fields) + name, data):
        out.write(part + bytes(-len(part) % 4))
