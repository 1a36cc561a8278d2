"""The bare interpreter that forks keepers. It ends with its agent.

A request is a message on the socket that is its standard input. Its data is one byte, and its first
descriptor is a file that holds the `Launch`, which only the new keeper reads. The others are the
`status` file, the keeper's ends of `news` and `control`, and any `Keeper.extras`.

A fork costs more than a short task does. So a keeper whose attempt was short closes all that it
held, and becomes a *spare*: it offers the agent a socket of its own, on the forker's standard
output, and waits a moment for another request there. That has the `Launch` as its data.
"""

import _socket  # The `socket` module would add a megabyte for one call.
import gc
import marshal
import os
import select
import signal
import sys
import time

from muster.agent.keeper import status
from muster.agent.keeper.launch import MOST_REQUEST_BYTES, Launch
from muster.agent.keeper.log_file import LogFile
from muster.agent.keeper.watch import Keeper
from muster.processes import own

_SHORT_S = 5.0
_SPARE_S = 0.5
_MOST_ATTEMPTS = 1000  # Of one keeper.
_OFFERS = 3  # Its descriptor. Those above it belong to one attempt.
_MOST_DESCRIPTORS = 256


def main() -> None:
    os.dup2(1, _OFFERS, inheritable=False)
    requests = _socket.socket(fileno=os.dup(0))
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    os.close(nothing)
    # `killall python` is a common way to clear a GPU, and should cost no results.
    own.set_name(b"muster-keeper")
    # Handled, not ignored: exec resets a handler, so commands start with every default.
    ignored = [n for n in signal.valid_signals() if signal.getsignal(n) == signal.SIG_IGN]
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, *ignored):
        signal.signal(number, _do_nothing)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the keepers.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    gc.disable()  # A collection would write to every shared page. Keepers make no cycles.
    while True:
        data, descriptors = _receive(requests)
        if not descriptors:
            return
        try:
            if os.fork() == 0:
                _live(requests, data, descriptors)
        except OSError as error:
            status.note_no_start(descriptors[1], error)
        for descriptor in descriptors:
            os.close(descriptor)


def _do_nothing(number: int, frame: object) -> None:
    pass


def _receive(inbox: _socket.socket) -> tuple[bytes, list[int]]:
    room = _socket.CMSG_SPACE(32)
    data, ancillary, _, _ = inbox.recvmsg(MOST_REQUEST_BYTES, room, _socket.MSG_CMSG_CLOEXEC)
    return data, memoryview(ancillary[0][2]).cast("i").tolist() if ancillary else []


def _live(requests: _socket.socket, data: bytes, descriptors: list[int]) -> None:
    try:
        requests.close()
        os.setsid()
        signal.signal(signal.SIGCHLD, _do_nothing)
        for left in reversed(range(_MOST_ATTEMPTS)):
            began = time.monotonic()
            if not (_keep(data, descriptors) and left and time.monotonic() < began + _SHORT_S):
                break
            signal.set_wakeup_fd(-1)
            os.closerange(_OFFERS + 1, _MOST_DESCRIPTORS)
            data, descriptors = _wait_as_spare()
            if not descriptors:
                break
    finally:
        os._exit(0)


def _keep(data: bytes, descriptors: list[int]) -> bool:
    """Keeps one attempt. Returns whether this process may go on to another."""
    if len(data) == 1:
        data = os.pread(file := descriptors.pop(0), os.fstat(file).st_size, 0)
        os.close(file)
    launch, (status_file, news, control, *extras) = Launch(**marshal.loads(data)), descriptors
    child_signals, wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
    try:
        log_file = LogFile(launch) if launch.log_file else None
        own.become_subreaper()
        keeper = Keeper(launch, status_file, news, control, child_signals, (*extras,), log_file)
    except OSError as error:
        status.note_no_start(status_file, error)
        return False
    keeper.run()
    return launch.may_share_keeper


def _wait_as_spare() -> tuple[bytes, list[int]]:
    """Raises OSError if the agent has gone, or has more offers than it can use."""
    inbox, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    offers = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, _OFFERS)
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, theirs.fileno().to_bytes(4, sys.byteorder))
    offers.sendmsg([b"."], [rights], _socket.MSG_DONTWAIT)
    offers.detach()
    theirs.close()
    if not select.select([inbox], (), (), _SPARE_S)[0]:
        inbox.shutdown(_socket.SHUT_RD)  # From here a request is either in the inbox or refused.
    request = _receive(inbox)
    inbox.close()
    return request
