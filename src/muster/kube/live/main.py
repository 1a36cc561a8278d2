"""Listens, stands for election, and schedules for as long as it leads."""

import contextlib
import gc
import os
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

import structlog
from aiohttp import web

from muster.daemon.running import first_to_end
from muster.daemon.sockets import bind
from muster.daemon.state_lock import lock_state
from muster.errors import MusterError
from muster.home import Home, host_node_name, is_locked, read_text, write_text
from muster.kube.core.view import Settings
from muster.kube.live import api, status
from muster.kube.live.election import Election
from muster.kube.live.scheduler import Scheduler
from muster.model.tokens import new_token
from muster.model.wording import join_address

log = structlog.get_logger()


@dataclass(frozen=True)
class KubeOptions:
    kubeconfig: str | None
    context: str | None
    settings: Settings
    listen: tuple[str, int]
    lease_namespace: str | None  # None for no election.


async def run_kube(home: Home, options: KubeOptions) -> None:
    identity, token = _identity(home), new_token("0" * 32)
    scheduler: Scheduler | None = None
    gc.set_threshold(50_000)  # Most of what a burst allocates stays, and is no use to go through.
    async with api.connect(options.kubeconfig, options.context) as server:
        election = None
        if options.lease_namespace:
            election = Election(server, options.lease_namespace, options.settings.name, identity)
        app = status.application(
            lambda: scheduler, lambda: election.leader if election else "", token
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        await runner.setup()
        try:
            listener = bind(*options.listen)
            await web.SockSite(runner, listener).start()
            address = join_address(*listener.getsockname()[:2])
            log.info("kube ready", address=address, server=server.host, identity=identity)
            while True:
                if election:
                    await _stand_by(election, home, address, token)
                may_write = (lambda: election.is_held) if election else (lambda: True)
                scheduler = Scheduler(server, options.settings, identity, may_write)
                with _published(home, address, token):
                    await first_to_end(scheduler.run(), *([election.keep()] if election else []))
                scheduler = None
        finally:
            await runner.cleanup()
            # A successor must wait out the lease if a write of ours may still land.
            if election and not (scheduler and scheduler.has_unsettled_writes):
                await election.resign()


async def _stand_by(election: Election, home: Home, address: str, token: str) -> None:
    """Waits to lead. Meanwhile it tells commands who does, unless they can reach that one."""
    is_reached = is_locked(home.kube_address_file)
    with contextlib.nullcontext() if is_reached else _published(home, address, token):
        await election.win()


def _identity(home: Home) -> str:
    """A name for the lease. A restart that gets the home's lock reuses it, and so waits less."""
    try:
        lock_state(home.kube_directory, "a scheduler")
    except MusterError as error:
        if error.reason != "state_locked":
            raise
        return f"{host_node_name()}_{secrets.token_hex(8)}"
    path = os.path.join(home.kube_directory, "identity")
    write_text(path, own := read_text(path) or secrets.token_hex(8))
    return f"{host_node_name()}_{own}"


@contextlib.contextmanager
def _published(home: Home, address: str, token: str) -> Iterator[None]:
    """Writes the address and token for commands in this home, which find the latest leader."""
    write_text(home.kube_token_file, token)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(home.kube_address_file)  # Another may have that one locked.
    write_text(home.kube_address_file, address)
    with open(home.kube_address_file, "rb+") as file:
        os.lockf(file.fileno(), os.F_LOCK, 0)
        yield
