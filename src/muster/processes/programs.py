"""Finds a program on the `PATH` that it is to have, and becomes it."""

import errno
import os


def _candidates(program: bytes, env: dict[bytes, bytes]) -> list[bytes]:
    if b"/" in program:
        return [program]
    paths = [(entry or b".") + b"/" + program for entry in env[b"PATH"].split(b":")]
    return [path for path in paths if os.access(path, os.F_OK)]


def find_and_exit(argv: list[bytes], env: dict[bytes, bytes]) -> None:
    """Fails only if the program is surely absent. The real start tells of anything else."""
    for path in _candidates(argv[0], env):
        os.stat(path)
        os._exit(0)
    raise OSError(errno.ENOENT, "")


def exec_as_a_shell_would(argv: list[bytes], env: dict[bytes, bytes]) -> None:
    """Text with no `#!` line is run by /bin/sh."""
    failure = OSError(errno.ENOENT, "")
    for path in _candidates(argv[0], env):
        try:
            os.execve(path, argv, env)
        except OSError as error:
            if error.errno == errno.ENOEXEC and _is_text(path):
                os.execve("/bin/sh", [b"sh", path, *argv[1:]], env)
            failure = error
    raise failure


def _is_text(path: bytes) -> bool:
    return b"\0" not in os.read(os.open(path, os.O_RDONLY), 128)
