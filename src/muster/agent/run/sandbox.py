"""All that an attempt's command runs in: its account, files, environment and container."""

import contextlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from muster.agent.hardware.network import interface_for
from muster.agent.run import accounts
from muster.agent.run.containers import Container
from muster.agent.run.mpi import mpirun_variables
from muster.agent.run.scratch import Scratch, interpreter_of
from muster.agent.run.scratch_disk import ScratchDisk
from muster.agent.run.secrets import Fetch, Secrets
from muster.agent.run.upload_cache import UploadCache
from muster.daemon.threads import Lanes
from muster.errors import MusterError
from muster.model.given_variables import with_list_of_given
from muster.model.wire.attempts import Order

# Without it, gloo gives its peers whatever the host's name resolves to: on Debian, 127.0.1.1.
_GLOO_VARIABLE = "GLOO_SOCKET_IFNAME"


@dataclass(frozen=True)
class SandboxContext:
    node: str
    default_env: dict[str, str]
    home: str  # The agent's MUSTER_HOME.
    uploads: UploadCache
    scratch: ScratchDisk
    lanes: Lanes  # By user, for their account and their volumes.
    server_addresses: Callable[[], str]  # As this node reaches them, with commas.
    fetch: Fetch  # From the server, by path.


class Sandbox:
    def __init__(self, order: Order, scratch_root: str, context: SandboxContext) -> None:
        self.account: accounts.Account | None = None
        self._order, self._context = order, context
        self._has_files = bool(order.upload or order.hosts or order.script is not None)
        self._scratch = Scratch(scratch_root, order.attempt_id)
        self._secrets = Secrets(order)
        self._may_have_files = self._has_files  # An attempt that was adopted may.
        self.node_env: dict[str, str] = {}  # What only this node can tell.
        self._knows_account = not accounts.may_need_account(order)

    @property
    def needs_preparing(self) -> bool:
        order = self._order
        return bool(self._has_files or order.image or order.secrets or not self._knows_account)

    @property
    def default_env(self) -> dict[str, str]:
        account = self.account
        theirs = {"USER": account.name, "HOME": account.home} if account else {}
        return self._context.default_env | theirs

    @property
    def workdir(self) -> str | None:
        return self._scratch.work if self._order.upload else self._order.workdir

    @property
    def volumes(self) -> list[str]:
        return [self._order.env[variable] for variable in self._order.grant.volumes]

    @property
    def container(self) -> Container | None:
        return Container(self._order, self.account, self.default_env) if self._order.image else None

    def command(self, cgroup: str | None) -> tuple[list[str], dict[str, str]]:
        order, scratch, argv = self._order, self._scratch, list(self._order.argv)
        if order.script is not None:
            argv = [*interpreter_of(order.script), scratch.script, *argv]
        argv[:0] = order.wrapper
        if container := self.container:
            shared = [*self.volumes, *[scratch.host_file] * bool(order.hosts)]
            shared += [scratch.script] * (order.script is not None)
            shared += self._secrets.files.values()
            return container.run_command(argv, self._env(), self.workdir, shared, cgroup)
        return argv, self.default_env | self._env()

    def side_command(
        self, argv: Iterable[str], *, stdin: bool = False, term: str | None = None
    ) -> tuple[list[str], dict[str, str]]:
        """The argv and environment of another command in it. `term` is its terminal's type."""
        if container := self.container:
            return container.exec_command(argv, stdin=stdin, term=term)
        return list(argv), self.default_env | self._env() | ({"TERM": term} if term else {})

    def _env(self) -> dict[str, str]:
        order = self._order
        env = order.env | ({"MUSTER_HOSTFILE": self._scratch.host_file} if order.hosts else {})
        env |= self.node_env
        if order.token:
            env |= {"MUSTER_ADDRESS": self._context.server_addresses(), "MUSTER_TOKEN": order.token}
        if order.hosts and not order.image and "MUSTER_TOKEN" in env:  # Or it could not launch.
            interface = env.get(_GLOO_VARIABLE, "").partition(",")[0]
            env = mpirun_variables(order.grant, self._scratch.host_file, interface, env) | env
        if order.own_variables is not None:
            env = with_list_of_given(env, order.own_variables)
        return env | self._secrets.variables()

    async def look_up_account(self) -> None:
        if not self._knows_account:
            look_up = partial(accounts.account_for, self._order, self._context.node)
            self.account = await self._context.lanes.run(self._order.user, look_up)
            self._knows_account = True

    async def look_up_interface(self) -> None:
        order = self._order
        if order.hosts and _GLOO_VARIABLE not in order.env | self.node_env:
            find = partial(interface_for, order.hosts[order.index], order.hosts)
            if interface := await self._context.lanes.run(order.user, find):
                self.node_env[_GLOO_VARIABLE] = interface

    async def prepare(self) -> None:
        """Sets it all up. Raises `MusterError` if the job is at fault, OSError if the node is."""
        order, context, self._may_have_files = self._order, self._context, False
        await self.look_up_account()
        if self.account and order.grant.volumes:
            await context.lanes.run(order.user, partial(self._open_volumes, self.account))
        if self._has_files:
            archive = order.upload and await context.uploads.path_of(order.upload, order.user)
            context.scratch.check_answers()
            self._may_have_files = True
            making = partial(self._scratch.make, order.hosts, archive, self.account, order.script)
            await context.scratch.run(order.user, making)
        await self.look_up_interface()
        if container := self.container:
            await container.pull(context.node)
        if order.secrets:
            await self._secrets.prepare(context.fetch, self.account)

    async def clear(self, *, ended_well: bool) -> str:
        """Removes secrets, container and scratch files. Returns a note of what the job wrote."""
        self._secrets.remove()
        if self._order.image and not ended_well:
            with contextlib.suppress(MusterError, OSError):
                await self.look_up_account()
                await Container(self._order, self.account, self.default_env).remove()
        where = f"{os.path.normpath(self._scratch.work)} on {self._context.node}"
        try:
            # In the owner's lane, this comes after any unpacking that is still under way.
            if self._may_have_files and await self._context.scratch.run(
                self._order.user, self._scratch.clear, must_happen=True
            ):
                return f"the files that it wrote are in {where}"
        except OSError:
            return f"any files that it wrote are in {where}"
        return ""

    def _open_volumes(self, account: accounts.Account) -> None:
        order = self._order
        for variable in order.grant.volumes:
            accounts.open_way_to(order.env[variable], self._context.home)
            if variable in order.own_volumes:
                accounts.hand_over(order.env[variable], account)
