"""The agent's `--scratch` as a whole: who may use it when, and whether it works.

Each user's files are written and removed one attempt at a time, so an array that unpacks slowly
delays only its owner. Whenever work there is slow or fails, a probe finds out if the disk is why.
"""

import asyncio
import os
import tempfile
from collections.abc import Callable
from typing import TypeVar

from muster.daemon.threads import Lanes, in_thread

T = TypeVar("T")
_SLOW_S = 1.0
_HUNG_S = 10.0


class ScratchDisk:
    def __init__(self, root: str) -> None:
        self._root, self._lanes = root, Lanes()
        self._in_doubt = asyncio.Event()
        self._is_hung = False
        self._work: set[asyncio.Task[object]] = set()

    def check_answers(self) -> None:
        if self._is_hung:
            raise OSError(f"--scratch {self._root} does not answer")

    async def run(self, user: str, work: Callable[[], T], *, must_happen: bool = False) -> T:
        """Runs `work` at the user's turn, or raises OSError once the disk is known to hang.

        Work that `must_happen` then stays in line, for when the disk is back.
        """
        task = asyncio.create_task(self._lanes.run(user, work))
        self._work.add(task)
        task.add_done_callback(self._work.discard)
        try:
            while True:
                self.check_answers()
                if (await asyncio.wait([task], timeout=_SLOW_S))[0]:
                    return task.result()
                self._in_doubt.set()
        except OSError:
            self._in_doubt.set()
            raise
        finally:
            if not must_happen:
                task.cancel()

    async def watch(self, tell: Callable[[str], None]) -> None:
        """Probes the disk while it is in doubt, and tells what is wrong with it, or else ""."""
        while await self._in_doubt.wait():
            try:
                probe = in_thread(lambda: os.rmdir(tempfile.mkdtemp("", "muster-", self._root)))
                if not (await asyncio.wait([probe], timeout=_HUNG_S))[0]:
                    self._is_hung = True
                    tell(f"--scratch {self._root} does not answer, so uploads and gangs cannot run")
                await probe
            except OSError as error:
                tell(f"--scratch {self._root} cannot be used: {error.strerror}")
            else:
                tell("")
                self._in_doubt.clear()
            self._is_hung = False
            await asyncio.sleep(_SLOW_S)
