"""What this process needs of Linux, and the standard library has no call for."""

import ctypes
import os

_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36
_SIGKILL, _MFD_CLOEXEC = 9, 1
_libc = ctypes.CDLL(None, use_errno=True)
_prctl = _libc.prctl
_prctl.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_ulong, ctypes.c_ulong]


def set_name(name: bytes) -> None:
    _prctl(_PR_SET_NAME, name, 0, 0, 0)


def become_subreaper() -> None:
    """Makes an orphan among its descendants its own child."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    """setuid clears this."""
    _prctl(_PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)


def memory_file() -> int:
    """Opens a file that is never on a disk. Some builds of Python lack `os.memfd_create`."""
    if (descriptor := int(_libc.memfd_create(b"muster", _MFD_CLOEXEC))) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return descriptor
