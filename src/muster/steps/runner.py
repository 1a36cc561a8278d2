"""The runner: it starts a step's ranks in one instance, and tells the launcher what they do.

It is one `poll` loop. When the last rank has exited it ends whatever they left running, sends
`FINISHED`, and stays until the launcher has acknowledged all of it. A keeper's SIGTERM reaches the
ranks by itself, and only tells the runner not to wait for a launcher after that.
"""

import _socket  # The `socket` module would add a megabyte to the keepers' interpreter.
import os
import resource
import select
import signal
import time

from muster.processes import family, own
from muster.steps import channel, rank

NEVER = float("inf")
# With this much that the launcher has not acknowledged, ranks wait as they would for a full pipe.
MOST_KEPT_BYTES = 4 * 1024 * 1024
# Those that a launcher passes on. A runner may be below another, and must outlive them.
FORWARDED = tuple(
    signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM")
)
_STOP_GRACE_S = 5.0
_LEFTOVER_GRACE_S = 2.0  # What a rank leaves may be a filter that is finishing its output.
_LAST_WORDS_S = 5.0
_READ_BYTES = 65536


def main(env: dict[bytes, bytes] | None = None) -> None:
    """Serves the socket that is standard input, and exits. Ranks get `env`, or else our own.

    If that socket listens, launchers may come and go. Otherwise the step ends with its connection.
    """
    own.set_name(family.STEP_RUNNER)
    own.become_subreaper()
    os.dup2(0, rank.PMI_DESCRIPTOR, inheritable=False)  # So that no rank's pipe gets that number.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    socket = _socket.socket(fileno=rank.PMI_DESCRIPTOR)
    _Runner(socket, dict(os.environb) if env is None else env).run()
    os._exit(0)


class _Runner:
    def __init__(self, socket: _socket.socket, env: dict[bytes, bytes]) -> None:
        socket.setblocking(False)
        self._socket = socket
        self._listens = bool(socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_ACCEPTCONN))
        self._connection = -1 if self._listens else socket.fileno()
        self._channel = channel.Channel()
        self._env = {name: value for name, value in env.items() if name != b"PMI_FD"}
        self._running: dict[int, int] = {}  # Ranks, by pid.
        self._sources: dict[int, tuple[int, int]] = {}  # By descriptor: a kind and a rank.
        self._pmi: dict[int, int] = {}  # Descriptors, by rank.
        self._inputs: list[int] = []
        self._unwritten: dict[int, bytes] = {}  # By descriptor, of input and PMI.
        self._owes_input_taken = False
        self._expects_ranks, self._is_finished, self._is_called_off = True, False, False
        self._stop_at = self._kill_at = self._leave_at = NEVER
        self._open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._open_files[1],) * 2)
        self._signals, wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
        for number in (*FORWARDED, signal.SIGCHLD, signal.SIGPIPE):
            signal.signal(number, lambda number, frame: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def run(self) -> None:
        while not self._may_leave():
            ready = self._wait()
            if self._signals in ready and signal.SIGTERM in os.read(self._signals, 4096):
                self._is_called_off, self._expects_ranks = True, False
            for descriptor in ready & self._sources.keys():
                if self._channel.unacknowledged_bytes < 2 * MOST_KEPT_BYTES:
                    self._copy(descriptor)
            if self._listens and self._socket.fileno() in ready:
                self._accept()
            elif self._connection in ready:
                self._receive()
            self._write_to_ranks()
            self._reap()
            self._meet_deadlines()
            self._transmit()

    def _may_leave(self) -> bool:
        if not self._is_finished:
            return False
        if self._is_called_off:
            patience_s = _LAST_WORDS_S if self._connection >= 0 else 0
            self._leave_at = min(self._leave_at, time.monotonic() + patience_s)
        return not self._channel.unacknowledged_bytes or time.monotonic() >= self._leave_at

    def _wait(self) -> set[int]:
        to_read = [self._signals, self._connection, self._socket.fileno() if self._listens else -1]
        if self._channel.unacknowledged_bytes < MOST_KEPT_BYTES:
            to_read += self._sources
        events = dict.fromkeys(to_read, select.POLLIN)
        for descriptor in [*self._unwritten, self._connection if self._channel.outgoing else -1]:
            events[descriptor] = events.get(descriptor, 0) | select.POLLOUT
        poll = select.poll()
        for descriptor in events.keys() - {-1}:
            poll.register(descriptor, events[descriptor])
        left_s = min(self._stop_at, self._kill_at, self._leave_at) - time.monotonic()
        return {each for each, _ in poll.poll(None if left_s == NEVER else max(left_s, 0) * 1000)}

    def _accept(self) -> None:
        """The newest connection counts, since an older one may be dead without our knowing."""
        self._disconnect()
        try:
            self._connection = self._socket._accept()[0]  # type: ignore[attr-defined]
        except OSError:
            return
        os.set_blocking(self._connection, False)
        self._channel.begin_connection()

    def _disconnect(self) -> None:
        if not self._listens:
            self._is_called_off = True
            self._stop(_STOP_GRACE_S)
        elif self._connection >= 0:
            os.close(self._connection)
        self._connection = -1

    def _receive(self) -> None:
        if (data := _read(self._connection)) == b"":
            self._disconnect()
        for kind, number, body in self._channel.receive(data or b""):
            if kind == channel.VARIABLES:
                self._env |= rank.decode_variables(body)
            elif kind == channel.START and self._expects_ranks:
                self._start(number, rank.Order.decode(body))
            elif kind == channel.ALL_STARTED:
                self._expects_ranks = False
            elif kind == channel.SIGNAL:
                family.signal_descendants(signal.Signals[body.decode()])
            elif kind == channel.STOP:
                self._stop(_STOP_GRACE_S)
            elif kind == channel.INPUT:
                self._take_input(body)
            elif kind == channel.PMI and (socket := self._pmi.get(number)):
                self._unwritten[socket] = self._unwritten.get(socket, b"") + body

    def _transmit(self) -> None:
        if self._connection >= 0 and self._channel.outgoing:
            try:
                del self._channel.outgoing[: os.write(self._connection, self._channel.outgoing)]
            except BlockingIOError:
                pass
            except OSError:
                self._disconnect()

    def _start(self, number: int, order: rank.Order) -> None:
        pairs: list[tuple[int, int]] = []  # Our end and its end, in the order of `become_rank`.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            for step in (-1, 1, 1):
                ours, theirs = os.pipe()[::step]
                pairs.append((ours, theirs))
            if rank.HAS_PMI in order.flags:
                ours, theirs = [end.detach() for end in _socket.socketpair()]
                pairs.append((ours, theirs))
            if (pid := os.fork()) == 0:
                rank.become_rank(order, self._env, [end for _, end in pairs], self._open_files)
        except OSError as error:
            for ours, _ in pairs:
                os.close(ours)
            words = f"muster: cannot start: {error.strerror}\n"
            self._channel.send(channel.STDERR, number, words.encode())
            self._channel.send(channel.EXITED, number, b"%d" % rank.EXIT_NOT_STARTED)
            return
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            for _, theirs in pairs:
                os.close(theirs)
        self._running[pid] = number
        kinds = (channel.INPUT, channel.STDOUT, channel.STDERR, channel.PMI)
        for kind, (ours, _) in zip(kinds, pairs, strict=False):
            os.set_blocking(ours, False)
            if kind == channel.PMI:
                self._pmi[number] = ours
            if kind != channel.INPUT:
                self._sources[ours] = kind, number
            elif rank.TAKES_INPUT in order.flags:
                self._inputs.append(ours)
            else:
                os.close(ours)

    def _take_input(self, data: bytes) -> None:
        if data:
            self._unwritten |= dict.fromkeys(self._inputs, data)
            self._owes_input_taken = True
        while self._inputs and not data:
            os.close(self._inputs.pop())

    def _write_to_ranks(self) -> None:
        for descriptor, data in list(self._unwritten.items()):
            try:
                self._unwritten[descriptor] = data[os.write(descriptor, data) :]
            except BlockingIOError:
                pass
            except OSError:  # The rank has closed it.
                self._unwritten[descriptor] = b""
            if not self._unwritten[descriptor]:
                del self._unwritten[descriptor]
        if self._owes_input_taken and not self._unwritten.keys() & self._inputs:
            self._owes_input_taken = False
            self._channel.send(channel.INPUT_TAKEN)

    def _copy(self, descriptor: int, most_bytes: int = _READ_BYTES) -> None:
        kind, number = self._sources[descriptor]
        if (data := _read(descriptor, most_bytes)) is not None:
            self._channel.send(kind, number, data)
        if data == b"":
            del self._sources[descriptor]
            self._unwritten.pop(descriptor, None)
            if kind == channel.PMI:
                del self._pmi[number]
            os.close(descriptor)

    def _copy_last(self, number: int | None = None) -> None:
        """Takes all that the pipes of one rank, or of all, can hold, even beyond the limit."""
        for descriptor, (_, whose) in list(self._sources.items()):
            if number in (None, whose):
                self._copy(descriptor, 1024 * 1024)

    def _reap(self) -> None:
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if (number := self._running.pop(child[0], None)) is not None:
                    self._copy_last(number)
                    code = os.waitstatus_to_exitcode(child[1])
                    self._channel.send(channel.EXITED, number, b"%d" % code)
        except ChildProcessError:
            if not (self._expects_ranks or self._is_finished):
                self._copy_last()
                self._sources.clear()
                self._channel.send(channel.FINISHED)
                self._is_finished, self._stop_at, self._kill_at = True, NEVER, NEVER
        else:
            if not (self._expects_ranks or self._running) and self._kill_at == NEVER:
                self._stop_at = min(self._stop_at, time.monotonic() + _LEFTOVER_GRACE_S)

    def _meet_deadlines(self) -> None:
        now = time.monotonic()
        if now >= self._stop_at:
            self._stop(_LEFTOVER_GRACE_S)
        if now >= self._kill_at:
            family.signal_descendants(signal.SIGKILL)
            self._kill_at = now + 0.1  # Again, for those forked meanwhile.

    def _stop(self, grace_s: float) -> None:
        self._expects_ranks, self._stop_at = False, NEVER
        if self._kill_at == NEVER and not self._is_finished:
            self._kill_at = time.monotonic() + grace_s
            family.ask_descendants_to_end(())


def _read(descriptor: int, most_bytes: int = _READ_BYTES) -> bytes | None:
    """Nothing at its end, and None if it has nothing yet."""
    try:
        return os.read(descriptor, most_bytes)
    except BlockingIOError:
        return None
    except OSError:
        return b""
