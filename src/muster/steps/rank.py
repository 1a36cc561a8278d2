"""What one rank is to run, and the way from the runner's fork to that program."""

import errno
import os
import resource
import signal

from muster.processes import own
from muster.processes.programs import exec_as_a_shell_would

PMI_DESCRIPTOR = 30  # Scripts use those below 10 for themselves.
EXIT_NOT_STARTED = 125
_CARD_VARIABLES = (b"CUDA_VISIBLE_DEVICES", b"ROCR_VISIBLE_DEVICES")
TAKES_INPUT, TRUNCATES, HAS_PMI, CHOOSES_CARDS = b"i", b"t", b"p", b"c"


class Order:
    """It travels as words joined by NUL, which no argument, variable or path can hold."""

    def __init__(
        self,
        flags: bytes,
        workdir: bytes,
        stdout: bytes,
        stderr: bytes,
        cards: list[int],
        argv: list[bytes],
        env: dict[bytes, bytes],
    ) -> None:
        """An empty path means the runner's directory, or a pipe to the runner."""
        self.flags, self.workdir, self.stdout, self.stderr = flags, workdir, stdout, stderr
        self.cards, self.argv, self.env = cards, argv, env

    def encode(self) -> bytes:
        cards = b" ".join([b"%d" % card for card in self.cards])
        words = [self.flags, self.workdir, self.stdout, self.stderr, cards, b"%d" % len(self.argv)]
        return b"\0".join([*words, *self.argv, encode_variables(self.env)])

    @staticmethod
    def decode(data: bytes) -> "Order":
        flags, workdir, stdout, stderr, cards, count, rest = data.split(b"\0", 6)
        *argv, env = rest.split(b"\0", int(count))
        positions = list(map(int, cards.split()))
        return Order(flags, workdir, stdout, stderr, positions, argv, decode_variables(env))


def encode_variables(env: dict[bytes, bytes]) -> bytes:
    return b"\0".join([name + b"=" + value for name, value in env.items()])


def decode_variables(data: bytes) -> dict[bytes, bytes]:
    return dict([word.partition(b"=")[::2] for word in data.split(b"\0") if word])


def become_rank(
    order: Order, base_env: dict[bytes, bytes], descriptors: list[int], open_files: tuple[int, int]
) -> None:
    """Execs the rank's program, with `descriptors` as its 0, 1, 2 and PMI. Never returns.

    A failure is told on its standard error. Files are opened here, so that a file system that
    hangs holds up this rank and not the runner.
    """
    code, subject = EXIT_NOT_STARTED, b"cannot start"
    try:
        for number, descriptor in zip((0, 1, 2, PMI_DESCRIPTOR), descriptors, strict=False):
            os.dup2(descriptor, number)
        os.setsid()
        own.die_with_parent()
        env = base_env | order.env
        if CHOOSES_CARDS in order.flags:
            subject = b"its instance lacks a GPU that it was to have"
            env |= _chosen_cards(order.cards, base_env)
        if order.workdir:
            subject = b"cannot enter " + order.workdir
            os.chdir(order.workdir)
            env[b"PWD"] = os.getcwdb()
        mode = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_TRUNC * (TRUNCATES in order.flags)
        for number, path in ((1, order.stdout), (2, order.stderr)):
            if path:
                subject = b"cannot write " + path
                os.dup2(os.open(path, mode | os.O_NOCTTY, 0o666), number)
        resource.setrlimit(resource.RLIMIT_NOFILE, open_files)
        _restore_signals()
        code, subject = 126, order.argv[0]
        exec_as_a_shell_would(order.argv, {b"PATH": os.defpath.encode()} | env)
    except OSError as error:
        cause = os.strerror(error.errno or errno.EINVAL).encode()
        if code == 126 and error.errno == errno.ENOENT:
            code, cause = 127, b"command not found"
        os.write(2, b"muster: %s: %s\n" % (subject, cause))
    finally:
        os._exit(code)


def _chosen_cards(positions: list[int], env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    variable = max(_CARD_VARIABLES, key=lambda name: bool(env.get(name)))
    names = [name for name in env.get(variable, b"").split(b",") if name]
    if any(position >= len(names) for position in positions):
        raise OSError(errno.ENODEV, "")
    return {variable: b",".join([names[position] for position in positions])}


def _restore_signals() -> None:
    """They were blocked for the fork, so one that was sent meanwhile takes effect now."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if signal.getsignal(number) not in (signal.SIG_DFL, None):
            signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
