"""Commands that run beside an attempt's own: health checks, those of `muster exec`, and steps.

Each has the attempt's user, environment and cgroup, and a keeper of its own, so that it leaves
nothing behind.
"""

import asyncio
import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence

from muster.agent import keeper
from muster.agent.keeper.launch import Launch
from muster.agent.logs.files import read_tail
from muster.agent.run.health import Problem
from muster.agent.run.keeper_link import Forker, KeeperLink
from muster.agent.run.steps import Runners
from muster.model.wire.attempts import Check
from muster.model.wording import last_line

_EXEC_GRACE_S = 2.0


class SideCommands:
    def __init__(self, forker: Forker, directory: str) -> None:
        """`directory` is that of the attempt's own keeper."""
        self._forker = forker
        self.runners = Runners(forker, directory)
        self._links: set[KeeperLink] = set()
        self._users_own: set[KeeperLink] = set()  # Those that a user's signal is for.
        self.killed = 0  # How many died of a SIGKILL that was not their keeper's.

    async def check(self, launch: Launch, check: Check) -> Problem | None:
        """Runs a health command. None if the node could not."""
        with _made_a_side_command(launch, "check", grace_s=0, time_limit_s=check.timeout_s):
            try:
                self._forker.spawn(launch)
                status = await self._run_to_end(launch)
                printed = last_line(read_tail(launch.directory))
            except OSError:
                return None
        if "ended_at" not in status or status.get("start_error", "").startswith("fork"):
            return None
        if "start_error" in status:
            number = int(status["start_error"].split()[1])
            return Problem(f"{check.argv[0]}: {os.strerror(number)}")
        if "stopped_by" in status:
            return Problem(f"the command took over {check.timeout_s:g}s")
        if status["exit_code"] == "0":
            return Problem()
        return Problem(f"the command exited with code {status['exit_code']}", printed)

    async def rehearse(self, launch: Launch) -> dict[str, str]:
        """Takes the steps that come before the command, and returns the keeper's last status."""
        log_file, launch.directory = launch.log_file, os.path.dirname(launch.directory)
        with _made_a_side_command(launch, "rehearsal", grace_s=0, time_limit_s=None):
            launch.is_rehearsal, launch.log_file = True, log_file
            launch.cgroup_join_files, launch.volumes = [], []
            self._forker.spawn(launch)
            return await self._run_to_end(launch)

    async def run(self, launch: Launch, stdio: Sequence[int]) -> dict[str, str]:
        """Runs a command on these three descriptors, and returns its keeper's last status."""
        with (
            _made_a_side_command(launch, "exec", grace_s=_EXEC_GRACE_S, time_limit_s=None),
            contextlib.ExitStack() as stack,
        ):
            tether, our_end = os.pipe()
            stack.callback(os.close, our_end)
            try:
                self._forker.spawn(launch, [*stdio, tether])
            finally:
                os.close(tether)
            return await self._run_to_end(launch, is_users_own=True)

    def signal(self, number: int) -> None:
        """Signals every process of the commands that a user started. Health checks get none."""
        for link in [*self._users_own, *(runner.link for runner in self.runners.values())]:
            link.ask(keeper.SIGNAL, f"{number} all")

    async def end_all(self) -> None:
        self._links.update(runner.link for runner in self.runners.values())
        while self._links:
            await asyncio.gather(*map(_stop, links := list(self._links)))
            self._links.difference_update(links)

    async def _run_to_end(self, launch: Launch, *, is_users_own: bool = False) -> dict[str, str]:
        self._links.add(link := KeeperLink(launch.directory, keeper.REQUESTS))
        if is_users_own:
            self._users_own.add(link)
        try:
            await link.until_gone()
            status = link.read_status()
            self.killed += status.get("exit_code") in ("-9", "137") and "stopped_by" not in status
            return status
        finally:
            self._users_own.discard(link)
            await _stop(link)
            self._links.discard(link)


@contextlib.contextmanager
def _made_a_side_command(
    launch: Launch, kind: str, grace_s: float, time_limit_s: float | None
) -> Iterator[None]:
    """Gives `launch` a directory for as long as it runs."""
    launch.make_side_command(f"{kind}-{secrets.token_hex(4)}")
    launch.grace_s, launch.time_limit_s = grace_s, time_limit_s
    try:
        yield
    finally:
        shutil.rmtree(launch.directory, ignore_errors=True)


async def _stop(link: KeeperLink) -> None:
    if link.alive:
        link.ask(keeper.STOP)
    await link.until_gone()
