"""Settings of this process that the standard library has no call for."""

import ctypes

_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36
_SIGKILL = 9
_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_ulong, ctypes.c_ulong]


def set_name(name: bytes) -> None:
    _prctl(_PR_SET_NAME, name, 0, 0, 0)


def become_subreaper() -> None:
    """Makes an orphan among its descendants its own child."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    """setuid clears this."""
    _prctl(_PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
