"""Runs one of the commands, and turns whatever ends it into a message and an exit status."""

import contextlib
import gc
import os
import sys
from functools import partial
from importlib import import_module
from typing import NoReturn

from muster.client.admin import AdminClient
from muster.errors import MusterError
from muster.home import Home
from muster.slurm.messages import say_error

EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
# Clients read it to choose among flags. It is that of the Slurm that the tests compare with.
VERSION = "slurm 22.05.8"


def main(command: str) -> NoReturn:
    """Each command's module has a `run(client, arguments)`, which returns the exit status."""
    gc.disable()  # As in `muster` itself.
    sys.argv[0], status = command, 1
    try:
        status = _run(command, sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = EXIT_INTERRUPTED
    except BrokenPipeError:
        status = EXIT_BROKEN_PIPE
    except (MusterError, OSError) as error:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        status = 255 if getattr(error, "exit_status", 1) == 255 else 1
        say_error(error.message if isinstance(error, MusterError) else _in_words(error))
    os._exit(status)


def _in_words(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.filename else str(error)


def _run(command: str, arguments: list[str]) -> int:
    if arguments[:1] in (["-V"], ["--version"]):
        print(VERSION)
        return 0
    address, token = os.environ.get("MUSTER_ADDRESS"), os.environ.get("MUSTER_TOKEN", "").strip()
    client = AdminClient(partial(Home().find_servers, address, token or None))
    return int(import_module(f"muster.slurm.{command}").run(client, arguments))
