"""The runners of the steps that other attempts, or users outside, have launched into an attempt.

Each is a side command that outlives the agent. Among the attempt's files it has:

    step-ID/        its keeper's files
    step-ID.socket  where it listens for its launcher, whose bytes the agent passes on

A launcher that is away may be dead, or only unable to reach us. So the time that a runner waits for
one counts only while this node is in touch with the server, and begins anew with each connection.
"""

import asyncio
import contextlib
import glob
import os
import shutil
import socket
from collections.abc import Callable, Iterable, Iterator

from muster.agent import keeper
from muster.agent.keeper.launch import Launch
from muster.agent.run.keeper_link import Forker, KeeperLink
from muster.errors import Refused

MOST_STEPS = 256  # In one attempt. Each has a keeper, which is outside its cgroup.
_SILENT_PATIENCE_S = 600
_LEFT_PATIENCE_S = 10  # For a launcher whose connection was closed, perhaps by a proxy.
_PREFIX = "step-"


class Runner:
    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.link = KeeperLink(directory, keeper.REQUESTS)
        self._launchers = 0
        self._patience_s = _SILENT_PATIENCE_S

    @contextlib.contextmanager
    def connected(self, has_left: Callable[[], bool]) -> Iterator[socket.socket]:
        """A connection for a launcher. At its end, `has_left` says whether that closed its own."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.setblocking(False)
            with _socket_path(self.directory) as path:
                connection.connect(path)
            self._launchers += 1
            try:
                yield connection
            finally:
                self._launchers -= 1
                self._patience_s = _LEFT_PATIENCE_S if has_left() else _SILENT_PATIENCE_S

    def count_second(self, *, was_reachable: bool) -> None:
        could_have_come = was_reachable and not self._launchers
        self._patience_s = self._patience_s - 1 if could_have_come else _SILENT_PATIENCE_S
        if self._patience_s == 0:
            self.link.ask(keeper.STOP)


class Runners(dict[str, Runner]):
    """Those of one attempt, by the step's id."""

    def __init__(self, forker: Forker, directory: str) -> None:
        self._forker, self._directory = forker, directory

    def adopt(self) -> None:
        """Takes over any that an earlier agent left in the attempt's directory."""
        for name in glob.glob(f"{_PREFIX}*/", root_dir=self._directory):
            self[name[len(_PREFIX) : -1]] = Runner(f"{self._directory}/{name[:-1]}")

    def start(self, step_id: str, launch: Launch, attempts_keeper: KeeperLink) -> None:
        """Its keeper is tethered to the attempt's, so it ends with that even with no agent."""
        self.clear_ended()
        if len(self) >= MOST_STEPS:
            raise Refused("too_many_steps", f"it already runs {MOST_STEPS} steps")
        launch.make_side_command(f"{_PREFIX}{step_id}")
        launch.runs_step = True
        os.makedirs(self._directory, 0o700, exist_ok=True)
        with socket.socket(socket.AF_UNIX) as listener, contextlib.ExitStack() as stack:
            stack.callback(os.close, tether := attempts_keeper.open_tether())
            try:
                with _socket_path(launch.directory) as path:
                    listener.bind(path)
                listener.listen()
                self._forker.spawn(launch, [*[listener.fileno()] * 3, tether])
            except OSError:
                _remove(launch.directory)
                raise
        self[step_id] = Runner(launch.directory)

    def clear_ended(self) -> None:
        for step_id in [step_id for step_id, runner in self.items() if not runner.link.alive]:
            _remove(self.pop(step_id).directory)


async def end_abandoned(
    of_attempts: Callable[[], Iterable[Runners]], connection: Callable[[], object]
) -> None:
    """Stops runners whose launcher stays away. `connection` is ours to the server, or None."""
    while True:
        before = connection()
        await asyncio.sleep(1)
        was_reachable = before is not None and connection() is before
        for runners in filter(None, of_attempts()):
            runners.clear_ended()
            for runner in runners.values():
                runner.count_second(was_reachable=was_reachable)


@contextlib.contextmanager
def _socket_path(directory: str) -> Iterator[str]:
    """A short way to the runner's socket, whose address may have only 107 bytes."""
    parent, name = os.path.split(directory)
    descriptor = os.open(parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{name}.socket"
    finally:
        os.close(descriptor)


def _remove(directory: str) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    with contextlib.suppress(OSError):
        os.unlink(f"{directory}.socket")
