"""Keeps a cgroup's processes from opening some devices, under cgroup v1 or v2.

v2 has no file for that. The kernel asks a BPF program that is attached to the cgroup, and here that
is a few instructions for each device. Either way the rule lasts as long as the cgroup.
"""

import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterable

Device = tuple[int, int]  # The major and minor number of a character device.

_BPF = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}  # The system call.
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI = 15, 6, 2
_CHARACTER_DEVICE = 2
_LOAD_WORD, _AND, _SKIP_UNLESS, _SET, _EXIT = 0x61, 0x57, 0x55, 0xB7, 0x95


def device_of(path: str) -> Device | None:
    try:
        info = os.stat(path)
    except OSError:
        return None
    return (os.major(info.st_rdev), os.minor(info.st_rdev)) if stat.S_ISCHR(info.st_mode) else None


def deny_under_v1(directory: str, devices: Iterable[Device]) -> None:
    for major, minor in devices:
        with open(f"{directory}/devices.deny", "wb", buffering=0) as file:
            file.write(b"c %d:%d rwm" % (major, minor))


def deny_under_v2(directory: str, devices: Iterable[Device]) -> None:
    program = _load(devices)
    try:
        cgroup = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _bpf(
                _PROG_ATTACH,
                struct.pack("IIII", cgroup, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI),
            )
        finally:
            os.close(cgroup)
    finally:
        os.close(program)


def works_under_v2() -> bool:
    try:
        os.close(_load(()))
    except OSError:
        return False
    return True


def _load(devices: Iterable[Device]) -> int:
    """Register 1 points at the access with the device's type, its major and its minor."""

    def instruction(
        code: int, target: int = 0, source: int = 0, offset: int = 0, value: int = 0
    ) -> bytes:
        return struct.pack("BBhi", code, source << 4 | target, offset, value)

    def answer(may_open: int) -> list[bytes]:
        return [instruction(_SET, 0, value=may_open), instruction(_EXIT)]

    code = [instruction(_LOAD_WORD, 2 + field, 1, 4 * field) for field in range(3)]
    code.append(instruction(_AND, 2, value=0xFFFF))
    for major, minor in devices:
        for register, value in ((2, _CHARACTER_DEVICE), (3, major), (4, minor)):
            code.append(instruction(_SKIP_UNLESS, register, offset=6 - register, value=value))
        code += answer(0)
    code += answer(1)
    text, licence = (
        ctypes.create_string_buffer(b"".join(code)),
        ctypes.create_string_buffer(b"Apache-2.0"),
    )
    pointers = ctypes.addressof(text), ctypes.addressof(licence)
    return _bpf(_PROG_LOAD, struct.pack("IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(code), *pointers))


def _bpf(command: int, attributes: bytes) -> int:
    if (number := _BPF.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    call = ctypes.CDLL(None, use_errno=True).syscall
    result: int = call(
        ctypes.c_long(number), ctypes.c_long(command), attributes, ctypes.c_long(len(attributes))
    )
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
