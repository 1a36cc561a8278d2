"""A provider that is a program of its own."""

import asyncio
import contextlib
import os
import re
import signal
from asyncio.subprocess import PIPE, Process

import msgspec
import psutil
import structlog

from muster.agent.hardware import host
from muster.agent.providers.supervisor import Fault
from muster.home import make_private_directory, read_text, write_text
from muster.model.tokens import hash_of
from muster.model.wire import providers as wire
from muster.processes.family import start_ticks

log = structlog.get_logger()
_LOGGED_LINES = 100  # Of its stderr in one run. The rest are logged at debug level.
_EXIT_PATIENCE_S = 0.5


class PlugIn:
    built_in = False

    def __init__(self, argv: list[str], node: str, directory: str) -> None:
        script = next((word for word in argv[1:2] if os.path.isfile(word)), argv[0])
        self.name = (
            re.sub(r"[^A-Za-z0-9._-]", "", os.path.basename(script)).lstrip("._-")[:63] or "plug-in"
        )
        self._argv = argv
        self._directory = os.path.join(directory, "providers")
        self._pid_file = os.path.join(self._directory, f".running-{hash_of(repr(argv))[:16]}")
        self._env = {name: value for name, value in os.environ.items() if name != "MUSTER_TOKEN"}
        self._env |= {"MUSTER_NODE": node, "MUSTER_PROVIDER_STATE": self._directory}
        self._process: Process | None = None
        self._stderr: asyncio.Task[None] | None = None
        self._last_stderr_line = ""

    async def open(self) -> None:
        try:
            make_private_directory(self._directory)
            await self._end_predecessor()
            self._process = process = await asyncio.create_subprocess_exec(
                *self._argv,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env=self._env,
                limit=wire.MAX_LINE_BYTES,
                start_new_session=True,
            )
            self._last_stderr_line = ""
            self._stderr = asyncio.create_task(self._log_stderr(process))
            write_text(self._pid_file, f"{process.pid} {_identity(process.pid)}")
        except OSError as error:
            raise Fault(f"cannot run {self._argv[0]}: {error.strerror}") from None

    def send(self, message: wire.ToProvider) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(msgspec.json.encode(message) + b"\n")

    async def receive(self) -> wire.FromProvider:
        assert self._process
        assert self._process.stdout
        assert self._stderr
        try:
            while (line := await self._process.stdout.readline()).isspace():
                await asyncio.sleep(0)
        except ValueError:
            raise Fault(f"it wrote a line of over {wire.MAX_LINE_BYTES // 2**20} MiB") from None
        if line:
            try:
                return wire.decode_from_provider(line)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                said = line.decode(errors="replace").strip()[:80]
                raise Fault(f"it wrote {said!r}: {error}") from None
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_PATIENCE_S):
                await self._process.wait()
                await asyncio.shield(self._stderr)
        code = self._process.returncode
        ending = "closed its output"
        if code is not None:
            ending = f"exited with code {code if code >= 0 else 128 - code}"
        raise Fault(f"it {ending}" + (self._last_stderr_line and f": {self._last_stderr_line}"))

    async def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            # Not `wait`, which would also wait for any stray process that holds one of its pipes.
            while process.returncode is None:
                await asyncio.sleep(0.01)
            process._transport.close()  # type: ignore[attr-defined]
        if self._stderr:
            self._stderr.cancel()

    async def _end_predecessor(self) -> None:
        """Kills the copy that a killed agent left, which could still act on its last orders."""
        pid, _, identity = (read_text(self._pid_file) or "0").partition(" ")
        if int(pid) and _identity(int(pid)) == identity and start_ticks(int(pid)):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(int(pid), signal.SIGKILL)
            await _until_gone(int(pid))

    async def _log_stderr(self, process: Process) -> None:
        assert process.stderr
        lines = 0
        while chunk := await process.stderr.read(65536):
            for text in chunk.decode(errors="replace").strip().splitlines()[-10:]:
                self._last_stderr_line, lines = text[:300], lines + 1
                say = log.info if lines <= _LOGGED_LINES else log.debug
                say("provider says", provider=self.name, text=self._last_stderr_line)
            await asyncio.sleep(0.01)


async def _until_gone(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.02)


def _identity(pid: int) -> str:
    return f"{host.boot_id()} {start_ticks(pid)}"
