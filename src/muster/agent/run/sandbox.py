"""All that an attempt's command runs in: its account, files, environment and container."""

import asyncio
import contextlib
import os
from dataclasses import dataclass

from muster.agent.run import accounts
from muster.agent.run.containers import Container
from muster.agent.run.scratch import Scratch
from muster.agent.run.upload_cache import UploadCache
from muster.errors import MusterError
from muster.model.wire.attempts import Order


@dataclass(frozen=True)
class SandboxContext:
    node: str
    default_env: dict[str, str]
    home: str  # The agent's MUSTER_HOME.
    uploads: UploadCache


class Sandbox:
    def __init__(self, order: Order, scratch_root: str, context: SandboxContext) -> None:
        self.account: accounts.Account | None = None
        self._order, self._context = order, context
        self._has_files = bool(order.upload or order.hosts)
        self._scratch = Scratch(scratch_root, order.attempt_id)
        self._knows_account = not accounts.may_need_account(order)

    @property
    def needs_preparing(self) -> bool:
        return bool(self._has_files or self._order.image or not self._knows_account)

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
        order, host_file = self._order, self._scratch.host_file
        env = order.env | ({"MUSTER_HOSTFILE": host_file} if order.hosts else {})
        if container := self.container:
            shared = [*self.volumes, *[host_file] * bool(order.hosts)]
            return container.run_command(env, self.workdir, shared, cgroup)
        return list(order.argv), self.default_env | env

    async def look_up_account(self) -> None:
        if not self._knows_account:
            node = self._context.node
            self.account = await asyncio.to_thread(accounts.account_for, self._order, node)
            self._knows_account = True

    async def prepare(self) -> None:
        """Sets it all up. Raises `MusterError` if the job is at fault, OSError if the node is."""
        await self.look_up_account()
        order, account, context = self._order, self.account, self._context
        if account:
            for variable in order.grant.volumes:
                accounts.open_way_to(order.env[variable], context.home)
                if variable in order.own_volumes:
                    accounts.hand_over(order.env[variable], account)
        if self._has_files:
            archive = order.upload and await context.uploads.path_of(order.upload, order.user)
            making = asyncio.to_thread(self._scratch.make, order.hosts, archive, account)
            task = asyncio.ensure_future(making)
            try:
                await asyncio.shield(task)
            finally:  # A thread cannot be called off, and `clear` must come after it.
                await asyncio.gather(task, return_exceptions=True)
        if container := self.container:
            await container.pull(context.node)

    async def clear(self, *, ended_well: bool) -> str:
        """Removes the container and scratch files. Returns a note of any that the job wrote."""
        if self._order.image and not ended_well:
            with contextlib.suppress(MusterError):
                await self.look_up_account()
                await Container(self._order, self.account, self.default_env).remove()
        if self._has_files and await asyncio.to_thread(self._scratch.clear):
            where = os.path.normpath(self._scratch.work)
            return f"the files that it wrote are in {where} on {self._context.node}"
        return ""
