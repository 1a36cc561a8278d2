"""Running as a daemon: its log, its signals, and tasks that end together."""

import asyncio
import contextlib
import gc
import logging
import logging.handlers
import os
import resource
import signal
from collections.abc import Callable, Coroutine
from typing import Any

import structlog
import uvloop

from muster.home import make_private_directory

LOG_FILE_BYTES = 10 * 1024 * 1024
_OOM_SCORE = -900  # When memory runs out, nearly anything else is killed first.
# What this process was started with, before `run_daemon` raises it. Jobs get this.
INHERITED_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)


class _PrivateLogFile(logging.handlers.RotatingFileHandler):
    def _open(self) -> Any:
        descriptor = os.open(self.baseFilename, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        return open(descriptor, "a", encoding="utf-8", errors="backslashreplace")


def is_lost_connection(error: BaseException | None) -> bool:
    """Whether this is uvloop's error for a write after the peer has gone, which is no fault."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_lost_connection, error.exceptions))
    return isinstance(error, RuntimeError) and "the handler is closed" in str(error)


def set_up_logging(path: str | None, level: str) -> None:
    handler: logging.Handler = logging.StreamHandler()
    if path:
        make_private_directory(os.path.dirname(os.path.abspath(path)))
        handler = _PrivateLogFile(path, maxBytes=LOG_FILE_BYTES, backupCount=1)
    handler.addFilter(lambda line: not (line.exc_info and is_lost_connection(line.exc_info[1])))
    logging.raiseExceptions = False  # A full disk is reported to callers, not by the logger.
    logging.basicConfig(handlers=[handler], format="%(message)s")
    logging.getLogger("muster").setLevel(logging.DEBUG)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.format_exc_info,
            structlog.processors.LogfmtRenderer(
                key_order=["time", "level", "event"], bool_as_flag=False
            ),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=lambda: logging.getLogger("muster"),
        cache_logger_on_first_use=True,
    )


def run_daemon(main: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Runs `main` until it ends, or until SIGTERM or SIGINT."""

    async def until_signalled() -> None:
        task = asyncio.create_task(main())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    _, hard_limit = INHERITED_OPEN_FILES
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write(str(_OOM_SCORE))  # Only root may. Jobs raise their own in any case.
    gc.freeze()  # The modules are here to stay.
    gc.enable()
    uvloop.run(until_signalled())


async def first_to_end(*work: Coroutine[Any, Any, None]) -> None:
    """Runs these together until one returns or raises, and then cancels the rest."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
