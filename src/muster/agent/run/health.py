"""Health checks: probing a service, and judging when it has been unhealthy for too long."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import aiohttp

from muster.model.quantities import Duration
from muster.model.wire.attempts import Check
from muster.model.wording import join_address

# A service with no check is healthy once it has not crashed for this long.
SETTLE_S = 1.0
_LOOPBACK = "127.0.0.1"
_FIRST_PROBE_S = 0.05
_STARTING_INTERVAL_S = 1.0


class Problem(NamedTuple):
    message: str = ""  # Empty if the service is well.
    quote: str = ""  # What the check's command printed.


Probe = Callable[[], Awaitable[Problem]]


async def watch(
    check: Check, probe: Probe, report: Callable[[bool, Problem], None], *, healthy: bool
) -> None:
    """Reports each verdict, and returns when the service has been unhealthy for too long."""
    give_up_at = time.monotonic() + check.start_within_s
    pause_s, failures = _FIRST_PROBE_S, 0
    while True:
        await asyncio.sleep(check.interval_s if healthy else min(pause_s, check.interval_s))
        pause_s = min(pause_s * 1.5, _STARTING_INTERVAL_S)
        problem, quote = await probe()
        failures = failures + 1 if problem else 0
        if not problem:
            healthy = True
        elif healthy and failures >= check.failures:
            message = f"health check failed {failures} times in a row: {problem}"
            return report(False, Problem(message, quote))
        elif not healthy and time.monotonic() >= give_up_at:
            limit = Duration(round(check.start_within_s * 1000))
            return report(False, Problem(f"not healthy within {limit}: {problem}", quote))
        report(healthy, Problem(problem and f"health check: {problem}", quote))


async def probe_port(check: Check) -> Problem:
    """Probes loopback, and if that fails, the address in the service's endpoints."""
    hosts = dict.fromkeys([_LOOPBACK, check.host or _LOOPBACK])
    found: dict[str, list[str]] = {}
    for host in hosts:
        if not (problem := await _probe(check, host)):
            return Problem()
        found.setdefault(problem, []).append(host)
    what = f"GET {check.path}" if check.kind == "http" else "connect"
    words = "; ".join(f"of {' and '.join(where)}: {problem}" for problem, where in found.items())
    return Problem(f"{what} on port {check.port} {words}")


async def _probe(check: Check, host: str) -> str:
    try:
        async with asyncio.timeout(check.timeout_s):
            return await (_get if check.kind == "http" else _connect)(check, host)
    except TimeoutError:
        return f"no answer within {check.timeout_s:g}s"
    except OSError as error:
        if error.errno and error.errno > 0:
            return os.strerror(error.errno)
        return "connection failed"
    except (aiohttp.ClientError, ValueError):
        return "the answer was not HTTP"


async def _get(check: Check, host: str) -> str:
    url = f"http://{join_address(host, check.port)}{check.path}"
    async with aiohttp.request("GET", url, allow_redirects=False) as response:
        return "" if 200 <= response.status < 400 else f"status {response.status}"


async def _connect(check: Check, host: str) -> str:
    _, writer = await asyncio.open_connection(host, check.port)
    writer.close()
    return ""
