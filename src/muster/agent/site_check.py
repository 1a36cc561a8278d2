"""Runs the site's own health check of the node: at the start, at intervals, and when asked."""

import asyncio
import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Callable

from muster.agent.hardware import shortages
from muster.model.wording import exited_with, last_line

_SHORTEST_TIMEOUT_S = 10.0
_SHORTEST_PAUSE_S = 1.0  # So that an array of failures does not keep it running.
_POLL_S = 0.02


class SiteCheck:
    def __init__(self, command: str, interval_s: float, tell: Callable[[str], None]) -> None:
        """`tell` is given what is wrong after each run, or "" for a pass."""
        self._command, self._interval_s, self._tell = command, interval_s, tell
        self._is_wanted = asyncio.Event()
        self._next_verdict = asyncio.Event()  # Of a run that has yet to begin.

    def ask(self) -> asyncio.Event:
        """Has it run soon. The event is set once it has."""
        self._is_wanted.set()
        return self._next_verdict

    async def run(self) -> None:
        while True:
            self._is_wanted.clear()
            verdict, self._next_verdict = self._next_verdict, asyncio.Event()
            try:
                self._tell(await self._run_once())
            except OSError as error:  # A shortage that passes is told of elsewhere.
                if not shortages.in_words(error.errno):
                    self._tell(f"it cannot be run: {error.strerror}")
            verdict.set()
            await asyncio.sleep(_SHORTEST_PAUSE_S)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._interval_s - _SHORTEST_PAUSE_S):
                    await self._is_wanted.wait()

    async def _run_once(self) -> str:
        timeout_s = max(self._interval_s, _SHORTEST_TIMEOUT_S)
        # Not a pipe, which whatever it leaves running would hold open.
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                self._command,
                shell=True,
                env={name: value for name, value in os.environ.items() if name != "MUSTER_TOKEN"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                async with asyncio.timeout(timeout_s):
                    while process.poll() is None:
                        await asyncio.sleep(_POLL_S)
            except TimeoutError:
                self._tell(words := f"it took over {timeout_s:g}s")
                os.killpg(process.pid, signal.SIGKILL)
                while process.poll() is None:  # On a hung mount, more would only pile up.
                    await asyncio.sleep(_SHORTEST_PAUSE_S)
                return words
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
            output.seek(max(output.seek(0, os.SEEK_END) - 2000, 0))
            printed = last_line(output.read().decode(errors="replace"))[-500:]
        return (printed or exited_with(process.returncode)) if process.returncode else ""
