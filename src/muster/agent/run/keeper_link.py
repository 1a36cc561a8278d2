"""The agent's side of its keepers: starting one, hearing from it, and asking things of it."""

import asyncio
import contextlib
import errno
import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

import muster
from muster.agent import keeper
from muster.agent.keeper import status
from muster.agent.keeper.launch import MOST_REQUEST_BYTES, Launch
from muster.errors import Refused
from muster.processes import own

_RETRY_S = 0.2
_FORKER = (
    "import sys; sys.path.append(sys.argv[1]); import muster.agent.keeper.forker as f; f.main()"
)


class Forker:
    def __init__(self) -> None:
        self._start()

    def spawn(self, launch: Launch, extras: Collection[int] = ()) -> None:
        """Makes the keeper's directory and asks for a keeper. See `Keeper` for `extras`.

        The FIFOs count as held open while they travel. So even if the agent dies here, its
        successor cannot mistake a keeper that is about to start for one that never will.
        """
        try:
            os.mkdir(launch.directory, 0o700)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(launch.directory), 0o700, exist_ok=True)
            os.mkdir(launch.directory, 0o700)
        data, ours = marshal.dumps(vars(launch)), list[int]()
        try:
            status_file = f"{launch.directory}/{keeper.STATUS}"
            ours.append(os.open(status_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
            for name in (keeper.NEWS, keeper.CONTROL, *[keeper.INPUT] * bool(launch.input)):
                os.mkfifo(f"{launch.directory}/{name}", 0o600)
                ours.append(os.open(f"{launch.directory}/{name}", os.O_RDWR | os.O_NONBLOCK))
            suits_spare = launch.may_share_keeper and len(data) <= MOST_REQUEST_BYTES
            if not (suits_spare and self._ask_spare(data, [*ours, *extras])):
                self._ask_forker(data, [*ours, *extras])
        finally:
            for descriptor in ours:
                os.close(descriptor)

    def close(self) -> None:
        self._requests.close()
        self._offers.close()
        self._process.wait()

    def _ask_spare(self, data: bytes, descriptors: list[int]) -> bool:
        """False if none is waiting."""
        with contextlib.suppress(BlockingIOError):
            while offered := socket.recv_fds(self._offers, 1, 1)[1]:
                with (
                    contextlib.suppress(ConnectionError),  # It has tired of waiting.
                    socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET, 0, offered[0]) as inbox,
                ):
                    socket.send_fds(inbox, [data], descriptors)
                    return True
        return False

    def _ask_forker(self, data: bytes, descriptors: list[int]) -> None:
        """Passes the launch in a file, since later keepers are copies of the forker's memory."""
        with open(own.memory_file(), "wb") as file:
            file.write(data)
            file.flush()
            request = ([b"."], [file.fileno(), *descriptors])
            try:
                socket.send_fds(self._requests, *request)
            except ConnectionError:
                self.close()
                self._start()
                socket.send_fds(self._requests, *request)

    def _start(self) -> None:
        self._requests, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._offers, their_offers = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._offers.setblocking(False)
        with theirs, their_offers:
            # Keepers outlive the agent, so they must hold nothing of it: not its output, its
            # directory, its session or its environment, which may have a token in it.
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-P", "-c", _FORKER, Path(muster.__file__).parent.parent],
                stdin=theirs.fileno(),
                stdout=their_offers.fileno(),
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={k: v for k, v in os.environ.items() if k in ("LD_LIBRARY_PATH", "PYTHONHOME")},
                start_new_session=True,
            )


class KeeperLink:
    """The line to one keeper, whether just spawned, left by an earlier agent, or dead."""

    def __init__(self, directory: str, requests: Collection[str]) -> None:
        """`requests` are those that this keeper serves."""
        self._directory, self._requests = directory, requests
        self._waiters: set[asyncio.Future[None]] = set()
        self._news: int | None = None
        with contextlib.suppress(FileNotFoundError):
            self._news = os.open(f"{directory}/{keeper.NEWS}", os.O_RDONLY | os.O_NONBLOCK)
            asyncio.get_running_loop().add_reader(self._news, self._drain_news)
            self._drain_news()

    @property
    def alive(self) -> bool:
        return self._news is not None

    def read_status(self) -> dict[str, str]:
        return status.read(f"{self._directory}/{keeper.STATUS}")

    async def news(self) -> None:
        """Waits for news. None is missed, unless the caller has awaited since it last looked."""
        if self.alive:
            waiter = asyncio.get_running_loop().create_future()
            self._waiters.add(waiter)
            try:
                await waiter
            finally:
                self._waiters.discard(waiter)

    async def until_gone(self) -> None:
        while self.alive:
            await self.news()

    def ask(self, request: str, argument: str = "") -> None:
        """Sends one of `keeper.REQUESTS`. Raises `Refused` if this keeper is too old for it."""
        if request not in self._requests:
            raise Refused(
                "old_keeper",
                f"an older Muster started this attempt, and its keeper cannot "
                f"{keeper.REQUESTS[request]}. An attempt that starts now can.",
            )
        try:
            control = os.open(f"{self._directory}/{keeper.CONTROL}", os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(control, (request + (argument and f"{argument}\n")).encode())
            finally:
                os.close(control)
        except FileNotFoundError:
            if request != keeper.TELL_OF_OUTPUT:
                self.close()  # Its files were removed. As for a dead keeper, its work is killed.
        except OSError as error:  # Otherwise it has ended, which is all that any request wants.
            if error.errno in (errno.EMFILE, errno.ENFILE) and self.alive:
                asyncio.get_running_loop().call_later(_RETRY_S, self.ask, request, argument)

    def open_input(self) -> int:
        return os.open(f"{self._directory}/{keeper.INPUT}", os.O_WRONLY | os.O_NONBLOCK)

    def open_tether(self) -> int:
        """A descriptor that `select` finds readable once this keeper has gone, and no sooner."""
        return os.open(f"{self._directory}/{keeper.CONTROL}", os.O_WRONLY | os.O_NONBLOCK)

    def close(self) -> None:
        if self._news is not None:
            asyncio.get_running_loop().remove_reader(self._news)
            os.close(self._news)
            self._news = None
        self._wake()

    def _drain_news(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while self._news is not None:
                if not os.read(self._news, 65536):
                    self.close()
        self._wake()

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
