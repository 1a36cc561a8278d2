"""The bare interpreter that forks a keeper for each request. It ends with its agent.

A request is some descriptors on the socket that is its standard input: a file that holds the
`Launch`, the `status` file, the keeper's ends of `news` and `control`, and any `Keeper.extras`.
"""

import _socket  # The `socket` module would add a megabyte for one call.
import gc
import marshal
import os
import signal

from muster.agent.keeper import status
from muster.agent.keeper.launch import Launch
from muster.agent.keeper.log_file import LogFile
from muster.agent.keeper.watch import Keeper
from muster.processes import own


def main() -> None:
    requests = _socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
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
        _, ancillary, _, _ = requests.recvmsg(1, _socket.CMSG_SPACE(32), _socket.MSG_CMSG_CLOEXEC)
        if not ancillary:
            return
        descriptors = memoryview(ancillary[0][2]).cast("i").tolist()
        try:
            if os.fork() == 0:
                _keep(requests.fileno(), *descriptors)
        except OSError as error:
            status.note_no_start(descriptors[1], error)
        for descriptor in descriptors:
            os.close(descriptor)


def _do_nothing(number: int, frame: object) -> None:
    pass


def _keep(
    requests: int, launch_file: int, status_file: int, news: int, control: int, *extras: int
) -> None:
    try:
        os.close(requests)
        os.setsid()
        launch = Launch(**marshal.loads(os.pread(launch_file, os.fstat(launch_file).st_size, 0)))
        os.close(launch_file)
        child_signals, wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, _do_nothing)
        try:
            log_file = LogFile(launch) if launch.log_file else None
            own.become_subreaper()
            keeper = Keeper(launch, status_file, news, control, child_signals, extras, log_file)
        except OSError as error:
            return status.note_no_start(status_file, error)
        keeper.run()
    finally:
        os._exit(0)
