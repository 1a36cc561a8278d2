"""Asks `nvml_probe` what it sees, and never waits long for that."""

import contextlib
import select
import subprocess
import sys

import msgspec
from msgspec import Struct

_PATIENCE_S = 10.0


class Seen(Struct, omit_defaults=True):
    """One card. What could not be asked is left empty."""

    bus_id: str = ""
    uuid: str = ""
    model: str = ""
    minor: int | None = None  # Of its device file.
    memory_bytes: int = 0
    peers: list[int] = []  # By NVML's numbers.
    problem: str = ""
    is_hidden: bool = False  # The agent may not open it, and so nor may its jobs.
    xid: int = 0  # A critical error since the last look.
    load: float | None = None  # From 0 to 1.
    processes: dict[int, int] = {}  # Its memory, by pid.


class Look(Struct, omit_defaults=True):
    cards: list[Seen] = []  # By NVML's numbers.
    failure: str = ""
    has_driver: bool = True


class Probe:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_late = False

    def look(self) -> Look | None:
        """None while it does not answer. No second one is started meanwhile."""
        if self._process is None:
            command = [sys.executable, "-P", "-m", "muster.agent.hardware.nvml_probe"]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                command,
                0,
                stdin=pipe,
                stdout=pipe,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        assert self._process.stdin
        assert self._process.stdout
        if not self._is_late:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(b"\n")
        patience_s = 0 if self._is_late else _PATIENCE_S
        self._is_late = not select.select([self._process.stdout], (), (), patience_s)[0]
        if self._is_late:
            return None
        try:
            return msgspec.json.decode(self._process.stdout.readline(), type=Look)
        except msgspec.DecodeError:
            return Look(failure="its library has crashed")

    def release(self) -> None:
        """Lets go of NVML until the next look."""
        if (process := self._process) and process.stdin and process.stdout:
            self._process = None
            process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            process.stdout.close()
            process.kill()
