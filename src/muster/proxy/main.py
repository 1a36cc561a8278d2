"""Starts a proxy: looks up its jobs, follows each in a thread, and serves."""

import asyncio
import socket
from collections.abc import Callable, Sequence
from functools import partial

import structlog

from muster.client.calls import Calls
from muster.daemon.running import first_to_end
from muster.daemon.threads import in_thread
from muster.model.wording import join_address
from muster.proxy import following, http, tcp
from muster.proxy.pool import Pool

log = structlog.get_logger()


async def run_proxy(
    new_calls: Callable[[], Calls],
    jobs: Sequence[str],
    listener: socket.socket,
    *,
    hold_s: float,
    is_tcp: bool,
) -> None:
    pool, loop = Pool(hold_s), asyncio.get_running_loop()

    async def follow(given: str) -> None:
        calls = new_calls()
        target = await in_thread(partial(following.look_up, calls, given))

        def tell(addresses: list[str]) -> None:
            loop.call_soon_threadsafe(pool.set_addresses, ":".join(target), addresses)

        await in_thread(partial(following.follow, calls, target, tell))

    log.info("proxy ready", address=join_address(*listener.getsockname()[:2]))
    await first_to_end((tcp if is_tcp else http).serve(listener, pool), *map(follow, jobs))
