"""Copies an attempt's output to a file that its user named.

That file is often on a shared file system, where any call may hang for good. So a process of its
own, the *writer*, makes every such call, as the user, and the keeper only feeds it through a pipe.
The writer is not among the keeper's descendants, or the attempt could not end while it hung.

The writer reports in lines on a second pipe: its pid, and then an errno (0 for none) for the
opening and one for all the writing.
"""

import errno
import os
import select
import signal
import time

from muster.agent.keeper.launch import Launch, become_user

_OPEN_PATIENCE_S = 60.0
_FLUSH_PATIENCE_S = 2.0
_MOST_PENDING_BYTES = 4 * 1024 * 1024


class LogFile:
    def __init__(self, launch: Launch) -> None:
        """Starts the writer. Do this before the keeper is a subreaper, or it would adopt it."""
        (their_pipe, self.pipe), (self.reports, their_reports) = os.pipe(), os.pipe()
        if (parent := os.fork()) == 0:
            try:
                if os.fork() == 0:
                    _write(launch, their_pipe, their_reports)
            finally:
                os._exit(0)
        os.waitpid(parent, 0)
        os.close(their_pipe)
        os.close(their_reports)
        os.set_blocking(self.pipe, False)
        self.pending = b""
        self.error = 0
        self.give_up_at = time.monotonic() + _OPEN_PATIENCE_S
        self._reported: list[int] = []

    @property
    def was_opened(self) -> bool:
        return self._reported[1:2] == [0]

    def read_reports(self) -> None:
        text = os.read(self.reports, 100)
        self._reported += [int(word) for word in text.split() if word.isdigit()]
        self.error = self.error or max(self._reported[1:], default=0)
        if self.was_opened:
            self.give_up_at = float("inf")
        if not text:
            os.close(self.reports)
            self.reports = -1
            if len(self._reported) < 3:  # It was killed, or could not be forked.
                self.error = self.error or errno.ECANCELED

    def write(self, data: bytes = b"") -> None:
        """Hands the writer as much as it takes now. The rest stays `pending`."""
        if len(self.pending) < _MOST_PENDING_BYTES:
            self.pending += data
        elif data:
            self.error = self.error or errno.ETIMEDOUT
        try:
            self.pending = self.pending[os.write(self.pipe, self.pending) :]
        except BlockingIOError:
            pass
        except OSError:  # The writer has gone, and its reports say why.
            self.pending = b""

    def finish(self) -> None:
        """Gives the writer a moment for the rest, and kills it if it has hung."""
        until = time.monotonic() + _FLUSH_PATIENCE_S
        while self.pending and select.select((), [self.pipe], (), _left_s(until))[1]:
            self.write()
        os.close(self.pipe)
        while self.reports >= 0 and select.select([self.reports], (), (), _left_s(until))[0]:
            self.read_reports()
        if self.reports >= 0 or self.pending:
            self.error = self.error or errno.ETIMEDOUT
        if self.reports >= 0 and self._reported:  # Its open pipe shows that the pid is still its.
            try:  # noqa: SIM105
                os.kill(self._reported[0], signal.SIGKILL)
            except OSError:
                pass


def _left_s(until: float) -> float:
    return max(until - time.monotonic(), 0)


def _write(launch: Launch, pipe: int, reports: int) -> None:
    signal.set_wakeup_fd(-1)
    for descriptor in set(range(3, 64)) - {pipe, reports}:
        os.closerange(descriptor, descriptor + 1)  # With `news`, it would pass for a live keeper.
    os.write(reports, b"%d\n" % os.getpid())
    try:
        become_user(launch)
        path = os.path.join(launch.workdir, launch.log_file or b"")
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY, 0o666)
        os.write(reports, b"0\n")
        while data := os.read(pipe, 65536):
            while data:
                data = data[os.write(file, data) :]
        os.close(file)  # NFS may tell of a full disk only now.
        os.write(reports, b"0\n")
    except OSError as error:
        os.write(reports, b"%d\n" % (error.errno or errno.EIO))
