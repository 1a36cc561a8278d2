"""Looks after the node itself: clears its disk, and tells the server what it is short of."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial

from muster.agent.hardware import shortages
from muster.agent.logs.directory import LogDirectory
from muster.agent.run.upload_cache import UploadCache
from muster.daemon.threads import in_thread
from muster.model.wording import about_size

_CHECK_S = 3.0
_SWEEP_S = 600.0
Tell = Callable[[str, str], None]  # Takes a subject, and what is wrong with it or else "".


async def clear_disk(
    logs: LogDirectory, uploads: UploadCache, owner_of_held: Callable[[str], str | None], tell: Tell
) -> None:
    """Sweeps the logs every ten minutes, and sooner when they come fast or room is short."""
    sweep_at, was_short = 0.0, False
    while True:
        with contextlib.suppress(OSError):
            is_short = logs.lacking_bytes() > 0
            has_grown = logs.retired_bytes > (0 if is_short else logs.limits.total_bytes // 20)
            if has_grown or is_short > was_short or time.monotonic() >= sweep_at:
                sweep_at = time.monotonic() + _SWEEP_S
                if is_short:
                    uploads.trim(0)
                await in_thread(partial(logs.sweep, owner_of_held, time.time()))
            was_short = logs.lacking_bytes() > 0
            words = f"the agent's state directory has under {about_size(logs.free_bytes // 2)} free"
            tell("disk", words if logs.lacking_bytes() > logs.free_bytes // 2 else "")
        await asyncio.sleep(_CHECK_S)


async def tell_of_shortages(processes: shortages.Processes, tell: Tell) -> None:
    while True:
        tell("files", shortages.shortage_of_files())
        tell("processes", processes.shortage())
        await asyncio.sleep(_CHECK_S)
