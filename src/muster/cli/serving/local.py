"""`up` and `down`: a server and one agent in the background."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import click

from muster.cli.common.output import complain
from muster.cli.common.waiting import wait_for
from muster.client.admin import AdminClient
from muster.errors import MusterError, Unavailable
from muster.home import (
    Home,
    holder_of,
    host_node_name,
    is_locked,
    make_private_directory,
    read_text,
    write_text,
)

_START_TIMEOUT_S = 120.0
_STOP_TIMEOUT_S = 30.0
_POLL_S = 0.01


@click.command()
def up() -> None:
    """Start a server and an agent on this machine, in the background.

    Only what is not running is started, so this also brings back a daemon that was killed.
    """
    home = Home()
    if home.serves_others:
        address = home.locate().address
        return complain(f"the server is up at {address}; it serves others, so `up` adds no node")
    by_hand = holder_of(home.server_directory) and not os.path.exists(home.local_node_file)
    has_node = by_hand and any(node.connected for page in _client(home).nodes() for node in page)
    started = not has_node and _start(home)  # Another agent would offer this machine twice.
    address = home.locate().address
    complain(f"the cluster is {'up' if started else 'already up'} at {address}, in {home.path}")
    if os.path.exists(home.login_file):
        complain("commands still go to the server that you logged in to, until `muster logout`")


@click.command()
def down() -> None:
    """Stop every job, and then the daemons that `up` started. History is kept."""
    home = Home()
    node = None if home.serves_others else read_text(home.local_node_file)
    if node is None and holder_of(home.server_directory):
        raise MusterError(
            "not_started_by_up",
            f"this server (pid {holder_of(home.server_directory)}) was not started by `muster up`. "
            "Stop it the way it was started.",
        )
    if node is None or not os.path.exists(home.up_file):
        return complain("no cluster is running")
    _start(home, with_agent=False)  # Work outlives killed daemons, and only they can stop it.
    if any(view.name == node for page in _client(home).nodes() for view in page):
        _start(home)
    client = _client(home)
    with _one_at_a_time(home):
        while live := [job for page in client.job_pages() for job in page if not job.finished_at]:
            for job in [client.stop(job.id, wait=False) for job in live]:
                wait_for(client, job, "finished")
        for directory in (home.agent_directory(node), home.server_directory):
            _end_daemon(directory)
        os.unlink(home.up_file)
    complain("the cluster is down")


def start_unless_configured() -> None:
    """Does `up`, unless there is an address, a login, or a server that is started by hand."""
    home = Home()
    node = read_text(home.local_node_file)
    if click.get_current_context().params["address"] or os.path.exists(home.login_file):
        return
    if home.serves_others or (node is None and os.path.exists(home.server_directory)):
        return
    if node and holder_of(home.server_directory) and holder_of(home.agent_directory(node)):
        with _one_at_a_time(home):  # Another command may be in the middle of starting them.
            return
    if _start(home):
        complain(f"started a local cluster in {home.path}; `muster down` stops it")


def _start(home: Home, *, with_agent: bool = True) -> bool:
    """Starts the daemons that are not running, and returns whether there were any."""
    if sys.platform != "linux":
        raise MusterError("needs_linux", "a local cluster needs Linux; set MUSTER_ADDRESS")
    with _one_at_a_time(home):
        node = read_text(home.local_node_file) or host_node_name()
        write_text(home.local_node_file, node)
        was_up = os.path.exists(home.up_file)
        write_text(home.up_file, "")
        started = {}
        if not holder_of(home.server_directory):
            started["server"] = _spawn(home, "server")
        if with_agent and not holder_of(home.agent_directory(node)):
            started["agent"] = _spawn(home, "agent", "--name", node)
        try:
            awaited = node if with_agent else None
            _wait_until(lambda: _is_ready(home, awaited, started), _START_TIMEOUT_S, "start")
        except BaseException:
            for process in started.values():
                process.terminate()
                process.wait()
            if not was_up:
                os.unlink(home.up_file)
            raise
        return bool(started)


def _spawn(home: Home, role: str, *arguments: str) -> subprocess.Popen[bytes]:

    env = {name: value for name, value in os.environ.items() if not name.startswith("MUSTER_")}
    log_file = os.path.join(home.path, f"{role}.log")
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "muster", role, *arguments, "--log-file", log_file],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=os.open(_last_words_file(home, role), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600),
        cwd="/",
        env=env | {"MUSTER_HOME": home.path},
        start_new_session=True,
    )


def _last_words_file(home: Home, role: str) -> str:
    return os.path.join(home.path, f"{role}.stderr")


def _is_ready(home: Home, node: str | None, started: dict[str, subprocess.Popen[bytes]]) -> bool:
    for role, process in started.items():
        if process.poll() is not None:
            said = (read_text(_last_words_file(home, role)) or "").rpartition("\n")[2]
            cause = said.removeprefix("muster: ") or f"it said nothing; is {home.path}'s disk full?"
            raise MusterError("start_failed", f"the {role} did not start: {cause}")
    try:
        if not is_locked(home.address_file):  # Until then, a `muster kube` here would answer.
            return False
        connected = [view.name for page in _client(home).nodes() for view in page if view.connected]
        return node is None or node in connected
    except Unavailable:
        return False


def _client(home: Home) -> AdminClient:
    return AdminClient(lambda: [home.locate()])


def _end_daemon(directory: str) -> None:
    import psutil  # It is slow to load, and `run` and `apply` import this module.

    if pid := holder_of(directory):
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            process.send_signal(signal.SIGTERM)
            _wait_until(
                lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE,
                _STOP_TIMEOUT_S,
                "stop",
            )


def _wait_until(condition: Callable[[], bool], timeout_s: float, verb: str) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            message = f"the daemons did not {verb} within {timeout_s:.0f}s"
            raise Unavailable("timed_out", f"{message}; see their logs in the home")
        time.sleep(_POLL_S)


@contextlib.contextmanager
def _one_at_a_time(home: Home) -> Iterator[None]:
    make_private_directory(home.path)
    descriptor = os.open(os.path.join(home.path, "up.lock"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        os.lockf(descriptor, os.F_LOCK, 0)
        yield
    finally:
        os.close(descriptor)
