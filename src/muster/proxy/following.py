"""Follows one job's endpoints on the server. While that is away, the last list stands."""

import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import structlog

from muster.client.calls import Calls
from muster.errors import BadInput, MusterError, NotFound, Unavailable
from muster.model.api.jobs import DETAILS, ENDPOINTS, EndpointsQuery

log = structlog.get_logger()
_WAIT_MS = 5000  # Short, so that a server that has frozen is soon left for its successor.
_RETRY_S = 0.2


class Target(NamedTuple):
    job: str  # With its owner, so that another user's job of that name never gets the traffic.
    port: str


def look_up(calls: Calls, given: str) -> Target:
    """Reads `JOB[:PORT_NAME]`. It waits for the server, which may be starting just now too."""
    reference, _, port = given.partition(":")
    has_told = False
    while True:
        try:
            job = calls.call(DETAILS, job=reference)
            break
        except Unavailable as error:
            if not has_told:
                log.warning("waiting for the server", why=error.message)
            has_told = True
            time.sleep(_RETRY_S)
    ports = list(job.spec.get("ports", ()))
    if not ports:
        raise BadInput(f"{job.name} has no ports; give it `ports: [http]`, and use $PORT_HTTP")
    if port not in ports and (port or len(ports) > 1):
        choices = " or ".join(f"{reference}:{name}" for name in ports)
        raise BadInput(f"expected one of {job.name}'s ports, as {choices}")
    return Target(f"{job.owner}/{job.name}", port or ports[0])


def follow(calls: Calls, target: Target, tell: Callable[[list[str]], object]) -> NoReturn:
    """Tells the addresses at each change. It blocks, so give it a thread."""
    version, problem = "", ""
    while True:
        try:
            found = calls.call(ENDPOINTS, EndpointsQuery(version, _WAIT_MS), job=target.job)
        except (MusterError, OSError) as error:
            if isinstance(error, NotFound) and version:
                version = ""
                tell([])
            if not problem:
                log.warning("cannot follow it", job=target.job, why=(problem := str(error)))
            time.sleep(_RETRY_S)
            continue
        if problem:
            log.info("following it again", job=target.job)
        if found.version != version:
            each = (item.addresses.get(target.port) for item in found.items)
            tell([address for address in each if address])
        version, problem = found.version, ""
